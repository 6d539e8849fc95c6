"""Activation functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, NUMBERS, largest_float
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.operands import as_tensor, in_full_precision, mapped
from shaped.functional.reduction import excess_of_exponentials
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import reduction, views
from shaped.ops.chain_rule import times
from shaped.ops.elementwise import mapping, unary_op
from shaped.ops.repeating import again
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    Scalar,
    one_axis,
    require_alike,
    require_choice,
    require_number,
    require_shape,
    require_tensor,
)
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

_CUBIC = 0.044715
# The tanh form of GELU is x * sigmoid(_STEEPNESS * (x + _CUBIC * x**3)).
_STEEPNESS = 2 * math.sqrt(2 / math.pi)


@fused()
def _rectified(grad: AnyTensor, out: AnyTensor) -> AnyTensor:
    return (out <= 0).where(0, grad)


RELU = unary_op(
    "relu", NUMBERS, lambda xp, x: xp.maximum(x, 0), lambda grad, out, x: _rectified(grad, out), slowness=4
)


@shape_rule(RELU.rule)
def relu(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`max(x, 0)`.

    >>> sh.tensor([-1.0, 2.0]).relu().tolist()
    [0.0, 2.0]
    """
    return mapped(RELU, x)


@fused()
def _leaky(x: AnyTensor, slope: AnyTensor) -> AnyTensor:
    return (x > 0).where(x, x * slope)


def _leaky_relu_rule(x: TensorType, negative_slope: Scalar) -> TensorType:
    require_number("leaky_relu", negative_slope)
    return require_tensor("leaky_relu", x, FLOATS)


@checked(_leaky_relu_rule)
def leaky_relu(x: Tensor[DT, *Dims], negative_slope: float = 0.01) -> Tensor[DT, *Dims]:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    >>> sh.tensor([-1.0, 2.0]).leaky_relu(0.5).tolist()
    [-0.5, 2.0]
    """
    return _leaky(x, as_tensor("leaky_relu", negative_slope, x._signature))


def _prelu_rule(x: TensorType, weight: TensorType) -> TensorType:
    require_alike("prelu", FLOATS, x, require_tensor("prelu", weight))
    if weight.shape not in ((), (1,)):
        require_shape("prelu", "the weight", weight, x.shape[1:2] or (1,), x)
    return x


@checked(_prelu_rule)
def prelu(x: Tensor[DT, *Dims], weight: TensorOf[DT]) -> Tensor[DT, *Dims]:
    """`leaky_relu` with a learned slope: one in all, or one for each channel on axis 1.

    >>> sh.tensor([[-1.0, -1.0]]).prelu(sh.tensor([0.5, 2.0])).tolist()
    [[-0.5, -2.0]]
    """
    return _leaky(x, views.reshape(weight, () if weight.size == 1 else (weight.size,) + (1,) * (x.ndim - 2)))


def _gate(x: AnyTensor, approximate: str) -> AnyTensor:
    if approximate == "tanh":
        return (x * (x * x * (_CUBIC * _STEEPNESS) + _STEEPNESS)).sigmoid()
    return (x * math.sqrt(0.5)).erf() * 0.5 + 0.5


@fused()
@in_full_precision
def _gelu_gradient(grad: AnyTensor, x: AnyTensor, approximate: str) -> AnyTensor:
    gate = _gate(x, approximate)
    if approximate == "tanh":
        slope = gate * (1 - gate) * (x * x * (3 * _CUBIC * _STEEPNESS) + _STEEPNESS)
    else:
        slope = (x * x * -0.5).exp() * (1 / math.sqrt(math.tau))
    return times(grad, gate + x * slope)


@fused(derivative=lambda grad, out, x, approximate: _gelu_gradient(grad, x, approximate))
@in_full_precision
def _gelu(x: AnyTensor, approximate: str) -> AnyTensor:
    return x * _gate(x, approximate)


def _gelu_rule(x: TensorType, approximate: str) -> TensorType:
    require_choice("gelu", "approximate", approximate, "none", "tanh")
    return require_tensor("gelu", x, FLOATS)


@checked(_gelu_rule)
def gelu(x: Tensor[DT, *Dims], approximate: Literal["none", "tanh"] = "none") -> Tensor[DT, *Dims]:
    """`x` times the normal distribution function of `x`, exact or in GPT-2's `tanh` form.

    >>> round(sh.tensor(1.0).gelu().item(), 4), round(sh.tensor(1.0).gelu("tanh").item(), 4)
    (0.8413, 0.8412)
    """
    return _gelu(x, approximate)


@fused()
@in_full_precision
def _silu_gradient(grad: AnyTensor, x: AnyTensor) -> AnyTensor:
    gate = again(x).sigmoid()
    return times(grad, gate * (x * (1 - gate) + 1))


@fused(derivative=lambda grad, out, x: _silu_gradient(grad, x))
@in_full_precision
def _silu(x: AnyTensor) -> AnyTensor:
    return x * x.sigmoid()


@checked(mapping("silu", FLOATS))
def silu(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`x * sigmoid(x)`.

    >>> sh.tensor([0.0, 100.0]).silu().tolist()
    [0.0, 100.0]
    """
    return _silu(x)


@fused(derivative=lambda grad, out, x: times(grad, x.sigmoid()))
@in_full_precision
def _softplus(x: AnyTensor) -> AnyTensor:
    return x.relu() + (-x.abs()).exp().log1p()


@checked(mapping("softplus", FLOATS))
def softplus(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`log(1 + exp(x))`, without overflow.

    >>> sh.tensor([-1000.0, 1000.0]).softplus().tolist()
    [0.0, 1000.0]
    """
    return _softplus(x)


def less_peak(x: AnyTensor, axes: tuple[int]) -> AnyTensor:
    """`x` less its greatest element, as a constant. A row that is all `-inf` stays so."""
    return x - reduction.maximum(x.detach(), axes, True).maximum(-largest_float(x.dtype))


@fused()
@in_full_precision
def _softmax_gradient(grad: AnyTensor, out: AnyTensor, axes: tuple[int]) -> AnyTensor:
    return out * (grad - reduction.total(grad * out, axes, True))


@fused(derivative=lambda grad, out, x, axes: _softmax_gradient(grad, out, axes))
@in_full_precision
def _softmax(x: AnyTensor, axes: tuple[int]) -> AnyTensor:
    powers = less_peak(x, axes).exp()
    # The sum is at least 1, unless all of `x` is `-inf`.
    return powers * reduction.total(powers, axes, True).maximum(1).recip()


def _softmax_rule(x: TensorType, axis: Dim) -> TensorType:
    one_axis("softmax", require_tensor("softmax", x, FLOATS), axis)
    return x


@checked(_softmax_rule)
def softmax(x: Tensor[DT, *Dims], axis: int = -1) -> Tensor[DT, *Dims]:
    """`exp(x) / sum(exp(x))` along an axis. A row that is all `-inf` gives zeros.

    >>> sh.tensor([1000.0, 1000.0, float("-inf")]).softmax().tolist()
    [0.5, 0.5, 0.0]
    """
    return _softmax(x, (axis % x.ndim,)) if x.size else x._snapshot()


@fused()
@in_full_precision
def _log_softmax_gradient(grad: AnyTensor, out: AnyTensor, axes: tuple[int]) -> AnyTensor:
    total = reduction.total(grad, axes, True)
    # A probability near 1 would round to it, and cancel the gradient of its own class.
    return (out > -0.5).where((grad - total) - times(total, out.expm1()), grad - times(total, out.exp()))


@fused(derivative=lambda grad, out, x, axes: _log_softmax_gradient(grad, out, axes))
@in_full_precision
def _log_softmax(x: AnyTensor, axes: tuple[int]) -> AnyTensor:
    shifted = less_peak(x, axes)
    return shifted - excess_of_exponentials(shifted, axes, True).maximum(0).log1p()


def _log_softmax_rule(x: TensorType, axis: Dim) -> TensorType:
    one_axis("log_softmax", require_tensor("log_softmax", x, FLOATS), axis)
    return x


@checked(_log_softmax_rule)
def log_softmax(x: Tensor[DT, *Dims], axis: int = -1) -> Tensor[DT, *Dims]:
    """`log(softmax(x))`, without underflow. A row that is all `-inf` stays so.

    >>> sh.tensor([1000.0, 0.0]).log_softmax().tolist()
    [0.0, -1000.0]
    """
    return _log_softmax(x, (axis % x.ndim,)) if x.size else x._snapshot()
