"""Running products, and running sums of exponentials."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Derivative, Op
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, NUMBERS, f64, i64, total_dtype
from shaped.functional.annotations import DT, Dims, Narrow, Wide
from shaped.functional.operands import summable
from shaped.functional.special import difference
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.chain_rule import times
from shaped.ops.elementwise import cast, keep
from shaped.ops.hosted import on_host
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import one_axis, require_tensor
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _shifted(x: AnyTensor, axis: int, places: int, fill: float) -> AnyTensor:
    """Element `i` is `x[i + places]`, or `fill` beyond the ends."""
    return views.pad(x, [(-places, places)] + [(0, 0)] * (x.ndim - axis - 1), fill)


@fused()
def _carried_back(terms: AnyTensor, factors: AnyTensor, axis: int) -> AnyTensor:
    """`out[i] = terms[i] + factors[i] * out[i + 1]`, in steps that double. It never divides, so zeros are safe."""
    places = 1
    while places < terms.shape[axis]:
        terms = terms + times(_shifted(terms, axis, places, 0), factors)
        factors = factors * _shifted(factors, axis, places, 0)
        places *= 2
    return terms


def _running(name: str, function: np.ufunc, derivative: Derivative) -> Op:
    def kernel(x: Array, axis: int) -> Array:
        return function.accumulate(x, axis, np.float64 if x.dtype.kind == "f" else x.dtype).astype(x.dtype)

    op: Op = Op(
        name,
        lambda x, axis: x,
        on_host(kernel),
        derivative=derivative,
        batch=lambda inputs, _, axis: apply(op, tuple(inputs), axis + 1),
    )
    return op


CUMPROD = _running(
    "cumprod",
    np.multiply,
    lambda grad, out, x, axis: times(
        _carried_back(grad, _shifted(x, axis, 1, 0), axis), _shifted(out, axis, -1, 1)
    ),
)


def _cumprod_rule(x: TensorType, axis: Dim) -> TensorType:
    one_axis("cumprod", require_tensor("cumprod", x, NUMBERS), axis)
    return TensorType(total_dtype(x.dtype), x.shape)


@overload
def cumprod(x: Tensor[Wide, *Dims], axis: int) -> Tensor[Wide, *Dims]: ...
@overload
def cumprod(x: Tensor[Narrow, *Dims], axis: int) -> Tensor[i64, *Dims]: ...
@overload
def cumprod(x: Tensor[DT, *Dims], axis: int) -> Tensor[DT, *Dims]: ...
@checked(_cumprod_rule)
def cumprod(x: Tensor[Any, *Dims], axis: int) -> Tensor[Any, *Dims]:
    """Running products along an axis, in the dtype that `prod` gives.

    >>> sh.tensor([2, 3, 4]).cumprod(0).tolist()
    [2, 6, 24]
    """
    return apply(CUMPROD, (summable(x),), axis % x.ndim) if x.size else summable(x._snapshot())


def _logcumsumexp_derivative(grad: AnyTensor, out: AnyTensor, x: AnyTensor, axis: int) -> AnyTensor:
    shares = difference(out, _shifted(out, axis, 1, math.inf)).exp()
    return times(_carried_back(grad, shares, axis), keep(x != -math.inf, difference(x, out).exp()))


LOGCUMSUMEXP = _running("logcumsumexp", np.logaddexp, _logcumsumexp_derivative)


def _logcumsumexp_rule(x: TensorType, axis: Dim) -> TensorType:
    one_axis("logcumsumexp", require_tensor("logcumsumexp", x, FLOATS), axis)
    return x


@checked(_logcumsumexp_rule)
def logcumsumexp(x: Tensor[DT, *Dims], axis: int) -> Tensor[DT, *Dims]:
    """`log(cumsum(exp(x)))`, without overflow.

    >>> sh.tensor([0.0, 1000.0, 0.0]).logcumsumexp(0).tolist()
    [0.0, 1000.0, 1000.0]
    """
    # The gradient is made of differences of results, which f32 would round too coarsely.
    return cast(apply(LOGCUMSUMEXP, (cast(x, f64),), axis % x.ndim), x.dtype) if x.size else x._snapshot()
