"""Losses over the difference of two tensors, which must have equal shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.checked import checked
from shaped.core.value import AnyTensor
from shaped.functional.annotations import DT, Reduction, TensorOf
from shaped.functional.operands import in_full_precision
from shaped.functional.reduction import safe_root
from shaped.graph.composite import fused

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def reduced(losses: AnyTensor, reduction: str) -> AnyTensor:
    """The mean or the sum of the losses, or for "none" the losses themselves."""
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


@fused()
@in_full_precision
def _squared(x: AnyTensor, target: AnyTensor, reduction: str, root: bool) -> AnyTensor:
    loss = reduced((x - target).square(), reduction)
    return safe_root(loss) if root else loss


@fused()
@in_full_precision
def _absolute(x: AnyTensor, target: AnyTensor, reduction: str, knee: float, slope: float) -> AnyTensor:
    """`slope * |x - target|`, rounded into a parabola within `knee` of 0."""
    gap = (x - target).abs()
    if knee:
        near = gap.clamp(max=knee)
        gap = near * near * (0.5 / knee) + (gap - near)
    return reduced(gap if slope == 1 else gap * slope, reduction)


@checked
def mse_loss(x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean") -> TensorOf[DT]:
    """`(x - target)**2`.

    >>> sh.mse_loss(sh.tensor([1.0, 3.0]), sh.zeros((2,))).item()
    5.0
    """
    return _squared(x, target, reduction, False)


@checked
def rmse_loss(x: TensorOf[DT], target: TensorOf[DT]) -> Tensor[DT]:
    """The square root of the mean of `(x - target)**2`. At a perfect fit its gradient is 0.

    >>> sh.rmse_loss(sh.tensor([3.0, -3.0]), sh.zeros((2,))).item()
    3.0
    """
    return _squared(x, target, "mean", True)


@checked
def l1_loss(x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean") -> TensorOf[DT]:
    """`|x - target|`.

    >>> sh.l1_loss(sh.tensor([1.0, -3.0]), sh.zeros((2,)), reduction="sum").item()
    4.0
    """
    return _absolute(x, target, reduction, 0.0, 1.0)


@checked
def mae_loss(x: TensorOf[DT], target: TensorOf[DT]) -> Tensor[DT]:
    """The mean of `|x - target|`.

    >>> sh.mae_loss(sh.tensor([1.0, -3.0]), sh.zeros((2,))).item()
    2.0
    """
    return _absolute(x, target, "mean", 0.0, 1.0)


@checked
def huber_loss(
    x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean", delta: float = 1.0
) -> TensorOf[DT]:
    """`d**2 / 2` where `d = |x - target|` is below `delta`, and `delta * (d - delta / 2)` elsewhere.

    >>> sh.huber_loss(sh.tensor([1.0, 5.0]), sh.zeros((2,)), reduction="none", delta=2.0).tolist()
    [0.5, 8.0]
    """
    return _absolute(x, target, reduction, float(delta), float(delta))


@checked
def smooth_l1_loss(
    x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean", beta: float = 1.0
) -> TensorOf[DT]:
    """`d**2 / (2 * beta)` where `d = |x - target|` is below `beta`, and `d - beta / 2` elsewhere.

    >>> sh.smooth_l1_loss(sh.tensor([1.0, 5.0]), sh.zeros((2,)), reduction="none", beta=2.0).tolist()
    [0.25, 4.0]
    """
    return _absolute(x, target, reduction, float(beta), 1.0)
