"""Rules of the losses, which never broadcast."""

from shaped.dtypes import FLOATS, INTEGERS, NUMBERS
from shaped.shapes.broadcasting import require_stretch
from shaped.shapes.dims import Dim, differ, merge, show
from shaped.shapes.requirements import (
    Scalar,
    one_axis,
    refusal,
    require_alike,
    require_choice,
    require_fraction,
    require_not_negative,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType


def _reduced(call: str, losses: TensorType, reduction: str, *more: str) -> TensorType:
    require_choice(call, "reduction", reduction, "mean", "sum", "none", *more)
    return losses if reduction == "none" else TensorType(losses.dtype, ())


def _paired(call: str, x: TensorType, target: TensorType) -> TensorType:
    dtype = require_alike(call, FLOATS, x, require_tensor(call, target))
    if len(x.shape) != len(target.shape) or any(map(differ, x.shape, target.shape)):
        raise refusal(call, "a loss needs equal shapes", x, target)
    return TensorType(dtype, tuple(map(merge, x.shape, target.shape)))


def mse_loss(x: TensorType, target: TensorType, *, reduction: str = "mean") -> TensorType:
    return _reduced("mse_loss", _paired("mse_loss", x, target), reduction)


def rmse_loss(x: TensorType, target: TensorType) -> TensorType:
    return TensorType(_paired("rmse_loss", x, target).dtype, ())


def l1_loss(x: TensorType, target: TensorType, *, reduction: str = "mean") -> TensorType:
    return _reduced("l1_loss", _paired("l1_loss", x, target), reduction)


def mae_loss(x: TensorType, target: TensorType) -> TensorType:
    return TensorType(_paired("mae_loss", x, target).dtype, ())


def huber_loss(
    x: TensorType, target: TensorType, *, reduction: str = "mean", delta: Scalar = 1.0
) -> TensorType:
    require_not_negative("huber_loss", "delta", delta)
    return _reduced("huber_loss", _paired("huber_loss", x, target), reduction)


def smooth_l1_loss(
    x: TensorType, target: TensorType, *, reduction: str = "mean", beta: Scalar = 1.0
) -> TensorType:
    require_not_negative("smooth_l1_loss", "beta", beta)
    return _reduced("smooth_l1_loss", _paired("smooth_l1_loss", x, target), reduction)


def kl_div(
    x: TensorType, target: TensorType, *, reduction: str = "mean", log_target: bool = False
) -> TensorType:
    return _reduced("kl_div", _paired("kl_div", x, target), reduction, "batchmean")


def binary_cross_entropy_with_logits(
    x: TensorType,
    target: TensorType,
    *,
    weight: TensorType | None = None,
    reduction: str = "mean",
    pos_weight: TensorType | None = None,
) -> TensorType:
    call = "binary_cross_entropy_with_logits"
    losses = _paired(call, x, target)
    require_alike(call, FLOATS, x, weight, pos_weight)
    for name, each in (("weight", weight), ("pos_weight", pos_weight)):
        if each is not None:
            require_stretch(call, name, each, losses.shape, x)
    return _reduced(call, losses, reduction)


def cross_entropy(
    x: TensorType,
    target: TensorType,
    *,
    weight: TensorType | None = None,
    ignore_index: Dim = -100,
    reduction: str = "mean",
    label_smoothing: Scalar = 0.0,
    axis: Dim | None = None,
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
        return _reduced(call, with_axis(_paired(call, x, target), classes), reduction)
    wanted = with_axis(x, classes).shape
    if len(wanted) != len(target.shape) or any(map(differ, wanted, target.shape)):
        advice = "; pass axis=-1 if they are last" if axis is None and len(x.shape) > 2 else ""
        cause = f"with classes on axis {classes}, the labels must have shape {show(wanted)}{advice}"
        raise refusal(call, cause, x, target)
    return _reduced(call, TensorType(x.dtype, tuple(map(merge, wanted, target.shape))), reduction)
