"""Normalisations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from shaped.core.cell import Cell
from shaped.core.checked import checked
from shaped.core.composite import fused
from shaped.core.value import AnyTensor
from shaped.dtypes import f64
from shaped.functional.annotations import DT, Axes, Dims, TensorOf
from shaped.functional.operands import in_full_precision, sorted_axes
from shaped.functional.reduction import average, safe_root
from shaped.ops import reduction, views
from shaped.ops.views import Sizes

if TYPE_CHECKING:
    from shaped.tensors import Tensor


class _Norm(NamedTuple):
    """Scale to a mean square of 1 over `axes`, after subtracting the mean if `centred`."""

    axes: Sizes
    eps: float
    centred: bool = True


def _standard(x: AnyTensor, norm: _Norm) -> tuple[AnyTensor, AnyTensor]:
    """`x` normalised, and the factor that scaled it."""
    if norm.centred:
        x = x - average(x, norm.axes, True)
    factor = (average(x * x, norm.axes, True) + norm.eps).rsqrt()
    return x * factor, factor


@fused()
@in_full_precision
def _input_gradient(grad: AnyTensor, x: AnyTensor, weight: AnyTensor, norm: _Norm) -> AnyTensor:
    standard, factor = _standard(x, norm)
    grad = grad * weight
    along = standard * average(grad * standard, norm.axes, True)
    return (grad - (along + average(grad, norm.axes, True) if norm.centred else along)) * factor


@fused()
@in_full_precision
def _weight_gradient(grad: AnyTensor, x: AnyTensor, shape: Sizes, norm: _Norm) -> AnyTensor:
    return reduction.sum_to(grad * _standard(x, norm)[0], shape)


@fused(
    derivative=(
        lambda grad, out, x, weight, bias, norm: _input_gradient(grad, x, weight, norm),
        lambda grad, out, x, weight, bias, norm: _weight_gradient(grad, x, weight.shape, norm),
        lambda grad, *_: grad,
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


@checked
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


@checked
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


@checked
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
    return views.reshape(_normed(grouped, weight, bias, (*groups, 1), _Norm((2, 3), float(eps))), shape)


@fused()
@in_full_precision
def _rescaled(
    x: AnyTensor, mean: AnyTensor, variance: AnyTensor, weight: AnyTensor, bias: AnyTensor, eps: float
) -> AnyTensor:
    return (x - mean) * ((variance + eps).rsqrt() * weight) + bias


@checked
def batch_norm(
    x: Tensor[DT, *Dims],
    running_mean: TensorOf[DT] | None,
    running_var: TensorOf[DT] | None,
    weight: TensorOf[DT] | None = None,
    bias: TensorOf[DT] | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor[DT, *Dims]:
    """Each channel of `(N, C, ...)` standardised by the running statistics, or in training by the batch's.

    Training also moves the running statistics, which must then be `Buffer`s, towards the batch's.

    >>> sh.tensor([[1.0], [5.0]]).batch_norm(None, None, training=True, eps=0).tolist()
    [[-1.0], [1.0]]
    """
    shape, axes = (x._signature.shape[1],) + (1,) * (x.ndim - 2), (0, *range(2, x.ndim))
    if not training:
        given = zip((running_mean, running_var, weight, bias), (0, 1, 1, 0), strict=True)
        mean, variance, scale, shift = [_or_filled(each, shape, x, default) for each, default in given]
        return _rescaled(x, mean, variance, scale, shift, float(eps))
    if running_mean is not None and running_var is not None and x.size:
        _track(x.detach(), axes, running_mean, running_var, momentum)
    return _normed(x, weight, bias, shape, _Norm(axes, float(eps)))


def _track(x: AnyTensor, axes: Sizes, mean: object, variance: object, momentum: float) -> None:
    if not (isinstance(mean, Cell) and isinstance(variance, Cell)):
        raise TypeError(
            "cannot train batch_norm with running statistics that are plain tensors: use nn.Buffer"
        )
    for running, batch in ((mean, x.mean(axes)), (variance, x.var(axes))):
        running._assign(running._snapshot() * (1 - momentum) + batch * momentum)


@checked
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


@checked
def normalize(x: Tensor[DT, *Dims], p: float = 2.0, axis: Axes = 1, eps: float = 1e-12) -> Tensor[DT, *Dims]:
    """`x / max(norm(x, p), eps)` along an axis.

    >>> sh.tensor([[1.0, 3.0]]).normalize(p=1).tolist()
    [[0.25, 0.75]]
    """
    return _unit_length(x, float(p), sorted_axes(x, axis), float(eps)) if x.size else x._snapshot()
