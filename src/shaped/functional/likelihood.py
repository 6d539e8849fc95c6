"""The loss over log-probabilities."""

from __future__ import annotations

from typing import Any

from shaped.core import ranks
from shaped.dtypes import FLOATS, INTEGERS, accumulator, f64
from shaped.functional.annotations import DT, Reduction, TensorOf
from shaped.functional.regression import reduced_losses
from shaped.graph.checked import checked
from shaped.ops import indexing
from shaped.ops.elementwise import cast, keep
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    one_axis,
    require_alike,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType


def _nll_loss_rule(
    x: TensorType,
    target: TensorType,
    weight: TensorType | None,
    ignore_index: Dim,
    reduction: str,
    axis: Dim | None,
) -> TensorType:
    call = "nll_loss"
    require_alike(call, FLOATS, x, weight)
    require_rank(call, x, 1)
    require_size(call, "ignore_index", ignore_index, None)
    classes = min(1, len(x.shape) - 1) if axis is None else one_axis(call, x, axis)
    if weight is not None:
        require_shape(call, "weight", weight, (x.shape[classes],), x)
    shape = require_shape(
        call, "the labels", require_tensor(call, target, INTEGERS), with_axis(x, classes).shape, x
    )
    return reduced_losses(call, TensorType(x.dtype, shape), reduction)


@checked(_nll_loss_rule)
def nll_loss(
    x: TensorOf[DT],
    target: TensorOf[Any],
    *,
    weight: TensorOf[DT] | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    axis: int | None = None,
) -> TensorOf[DT]:
    """`-x` at the target class. Of `log_softmax(logits)` it is `cross_entropy`, whose arguments it takes.

    >>> sh.nll_loss(sh.tensor([[-1.0, -3.0], [-2.0, -5.0]]), sh.tensor([1, 0])).item()
    2.5
    """
    axis = min(1, x.ndim - 1) if axis is None else axis % x.ndim
    is_counted, wide = target != ignore_index, accumulator(x.dtype)
    labels = indexing.bounded(keep(is_counted, target), x.shape[axis], "call nll_loss", wraps=False)
    shares = cast(is_counted, wide) if weight is None else keep(is_counted, cast(weight[labels], wide))
    costs = -cast(indexing.gather(x, labels.unsqueeze(axis), axis).squeeze(axis), wide)
    losses = keep(shares != 0, costs) * shares
    if reduction == "none":
        return cast(losses, x.dtype)
    total = shares.sum()
    loss = cast(losses.sum() if reduction == "sum" else losses.sum() / (total == 0).where(1, total), x.dtype)
    if ranks.replicas is None or not loss.requires_grad:
        return loss
    if reduction == "sum":
        return ranks.replicas.sum_over(loss, target)
    return ranks.replicas.mean_over(loss, cast(total.detach(), f64))
