"""Losses over logits and distributions. They stay finite for huge logits and for masked `-inf` entries."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from shaped.core import ranks
from shaped.core.native import NATIVE_FROM
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, INTEGERS, NUMBERS, f64, i64
from shaped.functional.activation import less_peak
from shaped.functional.annotations import DT, Reduction, TensorOf
from shaped.functional.operands import in_full_precision
from shaped.functional.regression import paired, reduced, reduced_losses
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.chain_rule import times
from shaped.ops.elementwise import cast, keep
from shaped.shapes.broadcasting import require_stretch
from shaped.shapes.dims import Dim, differ, merge, show
from shaped.shapes.requirements import (
    Scalar,
    one_axis,
    refusal,
    require_alike,
    require_fraction,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType

SMALLEST_BATCH = 16


def _weighted(share: AnyTensor, cost: AnyTensor) -> AnyTensor:
    """`share * cost`, where no share of an infinite cost is 0."""
    return share * ((share == 0) & cost.isinf()).where(0, cost)


def _smoothing(logs: AnyTensor, weights: AnyTensor | None, axis: int) -> AnyTensor:
    """The loss against the uniform distribution over the classes that are not masked."""
    allowed = logs != -math.inf
    costs = keep(allowed, -logs)
    total = (costs if weights is None else costs * weights).sum(axis, keepdims=True)
    return total / cast(allowed, logs.dtype).sum(axis, keepdims=True).maximum(1)


@in_full_precision
def _cross_entropy(
    x: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None,
    ignored: int,
    reduction: str,
    smoothing: float,
    axis: int,
) -> AnyTensor:
    classes, rows = x.shape[axis], views.resized(x.shape, axis, 1)
    along = views.resized((1,) * x.ndim, axis, classes)
    weights = None if weight is None else views.reshape(weight, along)
    logs = x.log_softmax(axis)
    counted = shares = None
    if target.dtype.kind == "float":
        losses = _weighted(target if weights is None else target * weights, -logs).sum(axis, keepdims=True)
    else:
        labels = views.reshape(target, rows)
        counted = labels != ignored
        labels = _bounded(labels, counted, classes)
        # A comparison fuses with the rest, where a gather would need all of `logs` in memory.
        losses = 0 - keep(_is_label(labels, x, axis), logs).sum(axis, keepdims=True)
        shares = cast(counted, x.dtype)
        if weight is not None:
            shares = shares * weight[cast(labels, i64)]
            losses = _weighted(shares, losses)
    if smoothing:
        losses = (losses * (1 - smoothing) if smoothing < 1 else 0) + _smoothing(
            logs, weights, axis
        ) * smoothing
    losses = views.reshape(losses if counted is None else keep(counted, losses), views.resized(x.shape, axis))
    if reduction != "mean" or shares is None:
        return reduced(losses, reduction)
    return losses.sum() / _divisor(shares)


def _divisor(shares: AnyTensor) -> AnyTensor:
    """What a mean over labels with these weights divides by."""
    total = shares.sum()
    return (total == 0).where(1, total)


def _bounded(labels: AnyTensor, counted: AnyTensor, classes: int) -> AnyTensor:
    return indexing.bounded(keep(counted, labels), classes, "call cross_entropy", wraps=False)


def _is_label(labels: AnyTensor, x: AnyTensor, axis: int) -> AnyTensor:
    classes = views.iota(x.shape[axis], x.device)
    return labels == views.reshape(classes, views.resized((1,) * x.ndim, axis, classes.size))


def _batch_work(x: AnyTensor, target: AnyTensor, *_: object) -> int:
    """A whole batch belongs to a loop, where one kernel in place of two dozen NumPy calls soon pays."""
    return NATIVE_FROM if target.size >= SMALLEST_BATCH else x.size


class _Rows(NamedTuple):
    """Logits less their peak, with the label's term kept apart: beside it, the others of a confident row vanish."""

    labels: AnyTensor
    is_label: AnyTensor
    powers: AnyTensor
    own: AnyTensor
    others: AnyTensor


def _rows(x: AnyTensor, target: AnyTensor, axis: int) -> _Rows:
    labels = views.reshape(target, views.resized(x.shape, axis, 1))
    is_label = _is_label(cast(labels, i64), x, axis)
    shifted = less_peak(x, (axis,)) if x.size else x
    powers = is_label.where(0, shifted.exp())
    own = keep(is_label, shifted).sum(axis, keepdims=True)
    return _Rows(labels, is_label, powers, own, powers.sum(axis, keepdims=True))


@fused(work=lambda grad, *call: _batch_work(*call))
@in_full_precision
def _plain_gradient(
    grad: AnyTensor, x: AnyTensor, target: AnyTensor, ignored: int, reduction: str, axis: int
) -> AnyTensor:
    labels, is_label, powers, own, others = _rows(x, target, axis)
    counted = labels != ignored
    if reduction == "mean":
        grad = grad / _divisor(cast(counted, x.dtype))
    shares = keep(counted, views.reshape(grad, labels.shape) if reduction == "none" else grad)
    total = others + own.exp()
    return times(shares / (total > 0).where(total, 1), is_label.where(-others, powers))


@fused(derivative=(lambda grad, out, *call: _plain_gradient(grad, *call), None), work=_batch_work)
@in_full_precision
def _plain_entropy(x: AnyTensor, target: AnyTensor, ignored: int, reduction: str, axis: int) -> AnyTensor:
    """The usual call, with labels and no weights or smoothing, whose gradient has a short form."""
    labels, _, _, own, others = _rows(x, target, axis)
    counted = labels != ignored
    _bounded(labels, counted, x.shape[axis])
    losses = keep(counted, (others + own.expm1()).maximum(0).log1p() - own)
    if reduction == "mean":
        # Counting first leaves the compiled gradient independent of the sum, so that it can share a pass.
        count = _divisor(cast(counted, x.dtype))
        return losses.sum() / count
    return reduced(views.reshape(losses, views.resized(x.shape, axis)), reduction)


_any_entropy = fused()(_cross_entropy)


def _cross_entropy_rule(
    x: TensorType,
    target: TensorType,
    weight: TensorType | None,
    ignore_index: Dim,
    reduction: str,
    label_smoothing: Scalar,
    axis: Dim | None,
) -> TensorType:
    call = "cross_entropy"
    require_alike(call, FLOATS, x, weight)
    require_rank(call, x, 1)
    require_size(call, "ignore_index", ignore_index, None)
    require_fraction(call, "label_smoothing", label_smoothing)
    classes = min(1, len(x.shape) - 1) if axis is None else one_axis(call, x, axis)
    if x.shape[classes] == 0:
        raise refusal(call, "there are no classes", x)
    if weight is not None:
        require_shape(call, "weight", weight, (x.shape[classes],), x)
    if require_tensor(call, target, NUMBERS).dtype not in INTEGERS:
        if len(target.shape) == len(x.shape) - 1:
            require_tensor(call, target, INTEGERS)
        return reduced_losses(call, with_axis(paired(call, x, target), classes), reduction)
    wanted = with_axis(x, classes).shape
    if len(wanted) != len(target.shape) or any(map(differ, wanted, target.shape)):
        advice = "; pass axis=-1 if they are last" if axis is None and len(x.shape) > 2 else ""
        cause = f"with classes on axis {classes}, the labels must have shape {show(wanted)}{advice}"
        raise refusal(call, cause, x, target)
    return reduced_losses(call, TensorType(x.dtype, tuple(map(merge, wanted, target.shape))), reduction)


@checked(_cross_entropy_rule)
def cross_entropy(
    x: TensorOf[DT],
    target: TensorOf[Any],
    *,
    weight: TensorOf[DT] | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    axis: int | None = None,
) -> TensorOf[DT]:
    """`-log_softmax(x)` at the target class, or averaged under target probabilities.

    The logits `x` are `(C,)` or `(N, C, ...)`, or have their classes on `axis`. `target` holds integer
    labels in that shape without the class axis, or probabilities in that very shape. Labels equal to
    `ignore_index` do not count, and a mean over no labels is 0.

    >>> round(sh.cross_entropy(sh.zeros((3, 2)), sh.tensor([0, 1, 1])).item(), 4)
    0.6931
    """
    classes = min(1, x.ndim - 1) if axis is None else axis % x.ndim
    has_labels = target.dtype.kind != "float"
    if weight is None and not label_smoothing and has_labels:
        loss = _plain_entropy(x, target, ignore_index, reduction, classes)
    else:
        loss = _any_entropy(x, target, weight, ignore_index, reduction, float(label_smoothing), classes)
    if ranks.replicas is None or not (has_labels and loss.requires_grad) or reduction == "none":
        return loss
    if reduction == "sum":
        return ranks.replicas.sum_over(loss, target)
    counted = target != ignore_index
    shares = counted if weight is None else keep(counted, weight.detach()[cast(keep(counted, target), i64)])
    return ranks.replicas.mean_over(loss, cast(shares, f64).sum())


@fused()
@in_full_precision
def _binary(
    x: AnyTensor, target: AnyTensor, weight: AnyTensor | None, positive: AnyTensor | None, reduction: str
) -> AnyTensor:
    losses = _weighted(target if positive is None else target * positive, (-x).softplus())
    losses = losses + _weighted(1 - target, x.softplus())
    return reduced(losses if weight is None else _weighted(weight, losses), reduction)


def _binary_cross_entropy_with_logits_rule(
    x: TensorType,
    target: TensorType,
    weight: TensorType | None,
    reduction: str,
    pos_weight: TensorType | None,
) -> TensorType:
    call = "binary_cross_entropy_with_logits"
    losses = paired(call, x, target)
    require_alike(call, FLOATS, x, weight, pos_weight)
    for name, each in (("weight", weight), ("pos_weight", pos_weight)):
        if each is not None:
            require_stretch(call, name, each, losses.shape, x)
    return reduced_losses(call, losses, reduction)


@checked(_binary_cross_entropy_with_logits_rule)
def binary_cross_entropy_with_logits(
    x: TensorOf[DT],
    target: TensorOf[DT],
    *,
    weight: TensorOf[DT] | None = None,
    reduction: Reduction = "mean",
    pos_weight: TensorOf[DT] | None = None,
) -> TensorOf[DT]:
    """`-weight * (pos_weight * target * log(sigmoid(x)) + (1 - target) * log(1 - sigmoid(x)))`.

    >>> sh.binary_cross_entropy_with_logits(sh.tensor([1e4, 1e4]), sh.tensor([1.0, 0.0])).item()
    5000.0
    """
    return _binary(x, target, weight, pos_weight, reduction)


@fused()
@in_full_precision
def _divergence(x: AnyTensor, target: AnyTensor, reduction: str, log_target: bool) -> AnyTensor:
    shares = target.exp() if log_target else target
    absent = shares == 0
    logs = absent.where(0, target) if log_target else absent.where(1, target).log()
    losses = _weighted(shares, logs - x)
    if reduction == "batchmean":
        return losses.sum() / (x.shape[0] if x.shape else 1)
    return reduced(losses, reduction)


def _kl_div_rule(x: TensorType, target: TensorType, reduction: str) -> TensorType:
    return reduced_losses("kl_div", paired("kl_div", x, target), reduction, "batchmean")


@checked(_kl_div_rule)
def kl_div(
    x: TensorOf[DT],
    target: TensorOf[DT],
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> TensorOf[DT]:
    """`target * (log(target) - x)` for log-probabilities `x`. `"batchmean"` gives the divergence per row.

    >>> logs = sh.tensor([[0.5, 0.5]]).log()
    >>> round(sh.kl_div(logs, sh.tensor([[1.0, 0.0]]), reduction="batchmean").item(), 4)
    0.6931
    """
    return _divergence(x, target, reduction, bool(log_target))
