"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from shaped.core import ranks
from shaped.core.cell import Cell
from shaped.core.modes import recording
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, accumulator, f64
from shaped.errors import DTypeError
from shaped.functional.annotations import DT, Axes, Dims, RuleAxes, RulePerAxis, RuleShape, TensorOf
from shaped.functional.operands import in_full_precision, sorted_axes
from shaped.functional.reduction import average, safe_root
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import reduction, views
from shaped.ops.views import Sizes
from shaped.shapes.dims import Dim, differ, product, show
from shaped.shapes.requirements import (
    Scalar,
    many_axes,
    refusal,
    require_alike,
    require_fraction,
    require_number,
    require_rank,
    require_shape,
    require_size,
    require_sizes,
    require_tensor,
)
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


class _Norm(NamedTuple):
    """Scale to a mean square of 1 over `axes`, after subtracting the mean if `centred`.

    The weight is the same along `space`, some of the axes, which is averaged first. That takes one visit to
    each sample, goes through channels side by side, and gives sums that all three gradients share.
    """

    axes: Sizes
    eps: float
    centred: bool = True
    space: Sizes = ()


def _over_space(x: AnyTensor, norm: _Norm) -> AnyTensor:
    return average(x, norm.space, True) if norm.space else x


def _pooled(x: AnyTensor, norm: _Norm) -> AnyTensor:
    """The whole average of what `_over_space` gave. Each channel has a copy, so that loops need no groups."""
    whole = average(x, norm.axes, True)
    return views.broadcast(whole, (whole.shape[0], *x.shape[1:])) * 1 if norm.space else whole


def _moments(x: AnyTensor, norm: _Norm) -> tuple[AnyTensor, AnyTensor]:
    """The mean, and the variance: that within each `space`, plus that between them."""
    own = _over_space(x, norm)
    mean = _pooled(own, norm)
    between = (own - mean).square()
    return mean, _pooled(_over_space((x - own).square(), norm) + between if norm.space else between, norm)


def _standard(x: AnyTensor, norm: _Norm) -> tuple[AnyTensor, AnyTensor]:
    """`x` normalised, and the factor that scaled it."""
    if norm.space:
        mean, square = _moments(x, norm)
        x = x - mean
    else:
        x = x - _pooled(x, norm) if norm.centred else x
        square = _pooled(x.square(), norm)
    factor = (square + norm.eps).rsqrt()
    return x * factor, factor


@fused()
@in_full_precision
def _input_gradient(grad: AnyTensor, x: AnyTensor, weight: AnyTensor, norm: _Norm) -> AnyTensor:
    standard, factor = _standard(x, norm)
    along = standard * _pooled(_over_space(grad * standard, norm) * weight, norm)
    if norm.centred:
        along = along + _pooled(_over_space(grad, norm) * weight, norm)
    return (grad * weight - along) * factor


@fused()
@in_full_precision
def _bias_gradient(grad: AnyTensor, shape: Sizes, norm: _Norm) -> AnyTensor:
    return reduction.sum_to(reduction.total(grad, norm.space, True) if norm.space else grad, shape)


@fused()
@in_full_precision
def _weight_gradient(grad: AnyTensor, x: AnyTensor, shape: Sizes, norm: _Norm) -> AnyTensor:
    return _bias_gradient(grad * _standard(x, norm)[0], shape, norm)


@fused(
    derivative=(
        lambda grad, out, x, weight, bias, norm: _input_gradient(grad, x, weight, norm),
        lambda grad, out, x, weight, bias, norm: _weight_gradient(grad, x, weight.shape, norm),
        lambda grad, out, x, weight, bias, norm: _bias_gradient(grad, bias.shape, norm),
    )
)
@in_full_precision
def _affine_norm(x: AnyTensor, weight: AnyTensor, bias: AnyTensor, norm: _Norm) -> AnyTensor:
    return _standard(x, norm)[0] * weight + bias


def _normed(
    x: AnyTensor, weight: AnyTensor | None, bias: AnyTensor | None, shape: Sizes, norm: _Norm
) -> AnyTensor:
    return _affine_norm(x, _or_filled(weight, shape, x, 1), _or_filled(bias, shape, x, 0), norm)


def _or_filled(given: AnyTensor | None, shape: Sizes, like: AnyTensor, value: float) -> AnyTensor:
    return views.filled(like, value, ()) if given is None else views.reshape(given, shape)


def _over_last(
    x: AnyTensor,
    sizes: int | Sequence[int],
    weight: AnyTensor | None,
    bias: AnyTensor | None,
    eps: float,
    centred: bool,
) -> AnyTensor:
    first = x.ndim - (1 if isinstance(sizes, int) else len(sizes))
    return _normed(x, weight, bias, x.shape[first:], _Norm(tuple(range(first, x.ndim)), float(eps), centred))


Optional = TensorType | None


def _require_parameters(
    call: str, x: TensorType, shape: RuleShape, eps: Scalar | None, **parameters: Optional
) -> None:
    require_alike(call, FLOATS, x, *parameters.values())
    require_number(call, 0 if eps is None else eps)
    for name, each in parameters.items():
        if each is not None:
            require_shape(call, name, each, shape, x)


def _trailing(call: str, x: TensorType, shape: RulePerAxis) -> RuleShape:
    sizes = require_sizes(call, shape if isinstance(shape, tuple | list) else (shape,))
    last = require_tensor(call, x).shape[-len(sizes) :]
    if not sizes or len(last) != len(sizes) or any(map(differ, last, sizes)):
        raise refusal(call, f"its last axes must be {show(sizes)}, and there must be at least one", x)
    return sizes


def _layer_norm_rule(
    x: TensorType, normalized_shape: RulePerAxis, weight: Optional, bias: Optional, eps: Scalar
) -> TensorType:
    _require_parameters(
        "layer_norm", x, _trailing("layer_norm", x, normalized_shape), eps, weight=weight, bias=bias
    )
    return x


@checked(_layer_norm_rule)
def layer_norm(
    x: Tensor[DT, *Dims],
    normalized_shape: int | Sequence[int],
    weight: TensorOf[DT] | None = None,
    bias: TensorOf[DT] | None = None,
    eps: float = 1e-5,
) -> Tensor[DT, *Dims]:
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axes, which have `normalized_shape`.

    >>> sh.tensor([[1.0, 5.0]]).layer_norm(2, eps=0).tolist()
    [[-1.0, 1.0]]
    """
    return _over_last(x, normalized_shape, weight, bias, eps, True)


def _rms_norm_rule(
    x: TensorType, normalized_shape: RulePerAxis, weight: Optional, eps: Scalar | None
) -> TensorType:
    _require_parameters("rms_norm", x, _trailing("rms_norm", x, normalized_shape), eps, weight=weight)
    return x


@checked(_rms_norm_rule)
def rms_norm(
    x: Tensor[DT, *Dims],
    normalized_shape: int | Sequence[int],
    weight: TensorOf[DT] | None = None,
    eps: float | None = None,
) -> Tensor[DT, *Dims]:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axes. `eps` defaults to that of f32, or of f64.

    >>> sh.tensor([[2.0, -2.0]]).rms_norm(2).tolist()
    [[1.0, -1.0]]
    """
    if eps is None:
        eps = 2.0**-52 if x._signature.dtype is f64 else 2.0**-23
    return _over_last(x, normalized_shape, weight, None, eps, False)


def _group_norm_rule(
    x: TensorType, num_groups: Dim, weight: Optional, bias: Optional, eps: Scalar
) -> TensorType:
    require_rank("group_norm", require_tensor("group_norm", x), 2)
    channels = x.shape[1]
    if differ(channels // require_size("group_norm", "num_groups", num_groups, 1) * num_groups, channels):
        raise refusal("group_norm", f"{channels} channels do not divide into {num_groups} groups", x)
    _require_parameters("group_norm", x, (channels,), eps, weight=weight, bias=bias)
    return x


@checked(_group_norm_rule)
def group_norm(
    x: Tensor[DT, *Dims],
    num_groups: int,
    weight: TensorOf[DT] | None = None,
    bias: TensorOf[DT] | None = None,
    eps: float = 1e-5,
) -> Tensor[DT, *Dims]:
    """`(N, C, ...)` standardised within each group of channels of each sample, then scaled for each channel.

    >>> sh.tensor([[1.0, 5.0, 2.0, 0.0]]).group_norm(2, eps=0).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """
    batch, channels, *space = shape = x._signature.shape
    groups = (num_groups, channels // num_groups)
    grouped = views.reshape(x, (batch, *groups, math.prod(space)))
    norm = _Norm((2, 3), float(eps), space=(3,))
    return views.reshape(_normed(grouped, weight, bias, (*groups, 1), norm), shape)


@fused()
@in_full_precision
def _rescaled(
    x: AnyTensor, mean: AnyTensor, variance: AnyTensor, weight: AnyTensor, bias: AnyTensor, eps: float
) -> AnyTensor:
    return (x - mean) * ((variance + eps).rsqrt() * weight) + bias


def _batch_norm_rule(
    x: TensorType,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional,
    bias: Optional,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> TensorType:
    call = "batch_norm"
    require_rank(call, require_tensor(call, x), 2)
    require_fraction(call, "momentum", momentum)
    _require_parameters(call, x, x.shape[1:2], eps, weight=weight, bias=bias)
    for name, statistic in (("running_mean", running_mean), ("running_var", running_var)):
        if statistic is not None:
            if require_tensor(call, statistic).dtype is not accumulator(x.dtype):
                require_alike(call, FLOATS, x, statistic)
            require_shape(call, name, statistic, x.shape[1:2], x)
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise TypeError(
            "cannot call batch_norm without both running statistics, unless training with neither"
        )
    if training and product((x.shape[0], *x.shape[2:])) == 1:
        raise refusal(call, "training needs more than one value for each channel", x)
    return x


@checked(_batch_norm_rule)
def batch_norm(
    x: Tensor[DT, *Dims],
    running_mean: TensorOf[Any] | None,
    running_var: TensorOf[Any] | None,
    weight: TensorOf[DT] | None = None,
    bias: TensorOf[DT] | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor[DT, *Dims]:
    """Each channel of `(N, C, ...)` standardised by the running statistics, or in training by the batch's.

    Training also moves the running statistics, which must then be `Buffer`s, towards the batch's. For
    f16 and bf16 they are f32, since a variance would overflow and a mean would stall.

    >>> sh.tensor([[1.0], [5.0]]).batch_norm(None, None, training=True, eps=0).tolist()
    [[-1.0], [1.0]]
    """
    shape, axes = (x._signature.shape[1],) + (1,) * (x.ndim - 2), (0, *range(2, x.ndim))
    norm = _Norm(axes, float(eps), space=axes[1:])
    is_tracking = running_mean is not None and running_var is not None and x.size
    if not training:
        moments = running_mean, running_var
    elif ranks.replicas is not None and recording.get() and x.size:
        mean, variance, unbiased = _over_ranks(x, norm, ranks.replicas)
        moments = mean, variance
        if is_tracking:
            _track(running_mean, running_var, mean.detach(), unbiased.detach(), momentum)
    else:
        if is_tracking:
            held = x.detach()
            _track(running_mean, running_var, _batch_mean(held, norm), _variance(held, norm, 1), momentum)
        return _normed(x, weight, bias, shape, norm)
    given = zip((*moments, weight, bias), (0, 1, 1, 0), strict=True)
    mean, variance, scale, shift = [_or_filled(each, shape, x, default) for each, default in given]
    return _rescaled(x, mean, variance, scale, shift, float(eps))


def _over_ranks(x: AnyTensor, norm: _Norm, replicas: ranks.Replicas) -> list[AnyTensor]:
    """The mean, variance and unbiased variance of the ranks' batches joined."""
    count = x.size // x.shape[1]
    mean, variance = _batch_mean(x, norm).to_dtype(f64), _variance(x, norm, 0).to_dtype(f64)
    # One exchange serves, because f64 has the digits for a difference of squares.
    sums = replicas.total(
        views.concat([views.filled(mean, 1, (1,)), mean, variance + mean * mean], 0) * count
    )
    whole, (mean, square) = sums[0], (sums[1:] / sums[0]).chunk(2)
    variance = (square - mean * mean).relu()
    return [each.to_dtype(accumulator(x.dtype)) for each in (mean, variance, variance * whole / (whole - 1))]


@fused()
def _batch_mean(x: AnyTensor, norm: _Norm) -> AnyTensor:
    """For each channel. Like the variance, it comes from the sums that normalising needs anyway."""
    x = x.to_dtype(accumulator(x.dtype))
    return views.reshape(_pooled(_over_space(x, norm), norm), x.shape[1:2])


@fused()
def _variance(x: AnyTensor, norm: _Norm, correction: int) -> AnyTensor:
    x, count = x.to_dtype(accumulator(x.dtype)), x.size // x.shape[1]
    return views.reshape(_moments(x, norm)[1] * (count / (count - correction)), x.shape[1:2])


def _track(
    mean: object, variance: object, new_mean: AnyTensor, new_variance: AnyTensor, momentum: float
) -> None:
    if not (isinstance(mean, Cell) and isinstance(variance, Cell)):
        raise TypeError(
            "cannot train batch_norm with running statistics that are plain tensors: use nn.Buffer"
        )
    if not mean._signature.dtype is variance._signature.dtype is new_mean.dtype:
        raise DTypeError(
            "cannot train batch_norm with running statistics in half precision, which would overflow or stall: "
            "keep them in f32, with nn.Buffer(value, full_precision=True)"
        )
    for running, batch in ((mean, new_mean), (variance, new_variance)):
        running._assign(running._snapshot() * (1 - momentum) + batch * momentum)


def _standardize_rule(x: TensorType, axis: RuleAxes, eps: Scalar) -> TensorType:
    many_axes("standardize", require_tensor("standardize", x, FLOATS), axis)
    require_number("standardize", eps)
    return x


@checked(_standardize_rule)
def standardize(x: Tensor[DT, *Dims], axis: Axes = -1, eps: float = 1e-5) -> Tensor[DT, *Dims]:
    """`(x - mean) / sqrt(var + eps)` over any axes: what dfdx calls `normalize`.

    >>> sh.tensor([1.0, 5.0]).standardize(eps=0).tolist()
    [-1.0, 1.0]
    """
    return _normed(x, None, None, (), _Norm(sorted_axes(x, axis), float(eps)))


@fused()
@in_full_precision
def _unit_length(x: AnyTensor, p: float, axes: Sizes, eps: float) -> AnyTensor:
    if p == math.inf:
        length = reduction.maximum(x.abs(), axes, True)
    elif p == 2:
        length = safe_root(reduction.total(x * x, axes, True))
    else:
        total = reduction.total((x == 0).where(0, (x == 0).where(1, x.abs()) ** p), axes, True)
        length = (total == 0).where(0, (total == 0).where(1, total) ** (1 / p))
    return x / length.clamp(min=eps)


def _normalize_rule(x: TensorType, p: Scalar, axis: RuleAxes, eps: Scalar) -> TensorType:
    many_axes("normalize", require_tensor("normalize", x, FLOATS), axis)
    require_number("normalize", p)
    require_number("normalize", eps)
    if isinstance(p, int | float) and not p > 0:
        raise ValueError(f"cannot call normalize with p={p}: it must be positive")
    return x


@checked(_normalize_rule)
def normalize(x: Tensor[DT, *Dims], p: float = 2.0, axis: Axes = 1, eps: float = 1e-12) -> Tensor[DT, *Dims]:
    """`x / max(norm(x, p), eps)` along an axis.

    >>> sh.tensor([[1.0, 3.0]]).normalize(p=1).tolist()
    [[0.25, 0.75]]
    """
    return _unit_length(x, float(p), sorted_axes(x, axis), float(eps)) if x.size else x._snapshot()
