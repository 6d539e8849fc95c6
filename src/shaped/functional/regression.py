"""Losses over the difference of two tensors, which must have equal shapes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, Reduction, TensorOf
from shaped.functional.operands import in_full_precision
from shaped.functional.reduction import safe_root
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.shapes.dims import differ, merge
from shaped.shapes.requirements import (
    Scalar,
    refusal,
    require_alike,
    require_choice,
    require_not_negative,
    require_tensor,
)
from shaped.shapes.types import TensorType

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


def reduced_losses(call: str, losses: TensorType, reduction: str, *more: str) -> TensorType:
    require_choice(call, "reduction", reduction, "mean", "sum", "none", *more)
    return losses if reduction == "none" else TensorType(losses.dtype, ())


def paired(call: str, x: TensorType, target: TensorType) -> TensorType:
    dtype = require_alike(call, FLOATS, x, require_tensor(call, target))
    if len(x.shape) != len(target.shape) or any(map(differ, x.shape, target.shape)):
        raise refusal(call, "a loss needs equal shapes", x, target)
    return TensorType(dtype, tuple(map(merge, x.shape, target.shape)))


def _mse_loss_rule(x: TensorType, target: TensorType, reduction: str) -> TensorType:
    return reduced_losses("mse_loss", paired("mse_loss", x, target), reduction)


@checked(_mse_loss_rule)
def mse_loss(x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean") -> TensorOf[DT]:
    """`(x - target)**2`.

    >>> sh.mse_loss(sh.tensor([1.0, 3.0]), sh.zeros((2,))).item()
    5.0
    """
    return _squared(x, target, reduction, False)


def _rmse_loss_rule(x: TensorType, target: TensorType) -> TensorType:
    return TensorType(paired("rmse_loss", x, target).dtype, ())


@checked(_rmse_loss_rule)
def rmse_loss(x: TensorOf[DT], target: TensorOf[DT]) -> Tensor[DT]:
    """The square root of the mean of `(x - target)**2`. At a perfect fit its gradient is 0.

    >>> sh.rmse_loss(sh.tensor([3.0, -3.0]), sh.zeros((2,))).item()
    3.0
    """
    return _squared(x, target, "mean", True)


def _l1_loss_rule(x: TensorType, target: TensorType, reduction: str) -> TensorType:
    return reduced_losses("l1_loss", paired("l1_loss", x, target), reduction)


@checked(_l1_loss_rule)
def l1_loss(x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean") -> TensorOf[DT]:
    """`|x - target|`.

    >>> sh.l1_loss(sh.tensor([1.0, -3.0]), sh.zeros((2,)), reduction="sum").item()
    4.0
    """
    return _absolute(x, target, reduction, 0.0, 1.0)


def _mae_loss_rule(x: TensorType, target: TensorType) -> TensorType:
    return TensorType(paired("mae_loss", x, target).dtype, ())


@checked(_mae_loss_rule)
def mae_loss(x: TensorOf[DT], target: TensorOf[DT]) -> Tensor[DT]:
    """The mean of `|x - target|`.

    >>> sh.mae_loss(sh.tensor([1.0, -3.0]), sh.zeros((2,))).item()
    2.0
    """
    return _absolute(x, target, "mean", 0.0, 1.0)


def _huber_loss_rule(x: TensorType, target: TensorType, reduction: str, delta: Scalar) -> TensorType:
    require_not_negative("huber_loss", "delta", delta)
    return reduced_losses("huber_loss", paired("huber_loss", x, target), reduction)


@checked(_huber_loss_rule)
def huber_loss(
    x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean", delta: float = 1.0
) -> TensorOf[DT]:
    """`d**2 / 2` where `d = |x - target|` is below `delta`, and `delta * (d - delta / 2)` elsewhere.

    >>> sh.huber_loss(sh.tensor([1.0, 5.0]), sh.zeros((2,)), reduction="none", delta=2.0).tolist()
    [0.5, 8.0]
    """
    return _absolute(x, target, reduction, float(delta), float(delta))


def _smooth_l1_loss_rule(x: TensorType, target: TensorType, reduction: str, beta: Scalar) -> TensorType:
    require_not_negative("smooth_l1_loss", "beta", beta)
    return reduced_losses("smooth_l1_loss", paired("smooth_l1_loss", x, target), reduction)


@checked(_smooth_l1_loss_rule)
def smooth_l1_loss(
    x: TensorOf[DT], target: TensorOf[DT], *, reduction: Reduction = "mean", beta: float = 1.0
) -> TensorOf[DT]:
    """`d**2 / (2 * beta)` where `d = |x - target|` is below `beta`, and `d - beta / 2` elsewhere.

    >>> sh.smooth_l1_loss(sh.tensor([1.0, 5.0]), sh.zeros((2,)), reduction="none", beta=2.0).tolist()
    [0.25, 4.0]
    """
    return _absolute(x, target, reduction, float(beta), 1.0)
