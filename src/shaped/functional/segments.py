"""Sums and other reductions of the rows that share an index, as in graph networks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.value import AnyTensor
from shaped.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType, accumulator, i64, total_dtype
from shaped.functional.annotations import DT, Dims, Narrow, TensorOf, Wide
from shaped.functional.operands import in_full_precision, summable
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.elementwise import cast, keep
from shaped.ops.hosted import on_host
from shaped.ops.views import Flags, Inputs
from shaped.shapes.dims import Dim, product
from shaped.shapes.requirements import (
    Scalar,
    one_axis,
    require_alike,
    require_fit,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _along(positions: AnyTensor, x: AnyTensor, axis: int = 0) -> AnyTensor:
    """A vector with the rank of `x`, which lies along one axis."""
    return views.reshape(positions, views.resized((1,) * x.ndim, axis, positions.size))


def _index_add_rule(
    x: TensorType, axis: Dim, index: TensorType, values: TensorType, alpha: Scalar
) -> TensorType:
    call = "index_add"
    require_fit(call, alpha, require_alike(call, NUMBERS, x, require_tensor(call, values)))
    require_rank(call, require_tensor(call, index, INTEGERS), 0, 1)
    require_shape(
        call, "values", values, with_axis(x, one_axis(call, x, axis), product(index.shape)).shape, x
    )
    return x


@checked(_index_add_rule)
def index_add(
    x: Tensor[DT, *Dims], axis: int, index: TensorOf[Any], values: TensorOf[DT], *, alpha: float = 1
) -> Tensor[DT, *Dims]:
    """A copy of `x` with `out[index[i]] += alpha * values[i]`, for axis 0.

    >>> sh.zeros((2, 2)).index_add(0, sh.tensor([1, 1]), sh.ones((2, 2))).tolist()
    [[0.0, 0.0], [2.0, 2.0]]
    """
    axis %= x.ndim
    positions = _along(indexing.bounded(index, x._signature.shape[axis], "call index_add"), x, axis)
    is_plain = type(alpha) is int and alpha == 1
    return indexing.scatter(x, positions, values if is_plain else values * alpha, axis, add=True)


def _segmenting(call: str, allowed: tuple[type[DType], ...]) -> Callable[..., TensorType]:
    def rule(x: TensorType, segments: TensorType, count: Dim) -> TensorType:
        require_rank(call, require_tensor(call, x, allowed), 1)
        require_shape(call, "segments", require_tensor(call, segments, INTEGERS), x.shape[:1], x)
        shape = with_axis(x, 0, require_size(call, "count", count)).shape
        if call == "segment_softmax":
            return x
        return TensorType(total_dtype(x.dtype) if call == "segment_sum" else x.dtype, shape)

    return rule


def _positions(call: str, x: AnyTensor, segments: AnyTensor, count: int) -> AnyTensor:
    return _along(indexing.bounded(segments, count, f"call {call}", wraps=False), x)


def _total(x: AnyTensor, positions: AnyTensor, count: int) -> AnyTensor:
    return indexing.scatter(views.filled(x, 0, (count, *x.shape[1:])), positions, x, 0, add=True)


@overload
def segment_sum(x: TensorOf[Wide], segments: TensorOf[Any], count: int) -> TensorOf[Wide]: ...
@overload
def segment_sum(x: TensorOf[Narrow], segments: TensorOf[Any], count: int) -> TensorOf[i64]: ...
@overload
def segment_sum(x: TensorOf[DT], segments: TensorOf[Any], count: int) -> TensorOf[DT]: ...
@checked(_segmenting("segment_sum", ALL))
def segment_sum(x: TensorOf[Any], segments: TensorOf[Any], count: int) -> TensorOf[Any]:
    """`(count, ...)`, whose row `s` is the sum of the rows `i` of `x` with `segments[i] == s`, in any order.

    >>> sh.tensor([1, 2, 3]).segment_sum(sh.tensor([2, 0, 2]), 3).tolist()
    [2, 0, 4]
    """
    return _total(summable(x), _positions("segment_sum", x, segments, count), count)


@checked(_segmenting("segment_mean", FLOATS))
def segment_mean(x: TensorOf[DT], segments: TensorOf[Any], count: int) -> TensorOf[DT]:
    """The mean of each segment's rows, as in `segment_sum`. That of no rows is 0.

    >>> sh.tensor([1.0, 2.0, 4.0]).segment_mean(sh.tensor([2, 0, 2]), 3).tolist()
    [2.0, 0.0, 2.5]
    """
    return _mean(x, _positions("segment_mean", x, segments, count), count)


@in_full_precision
def _mean(x: AnyTensor, positions: AnyTensor, count: int) -> AnyTensor:
    sizes = _total(views.filled(positions, 1, positions.shape), positions, count)
    return _total(x, positions, count) / cast(sizes.maximum(1), x.dtype)


def _greatest(x: Array, positions: Array, count: int) -> Array:
    """`ufunc.at` is fast only for vectors, so it gets one column at a time, unless they are short."""
    columns, rows = x.reshape(len(x), math.prod(x.shape[1:])), positions.reshape(-1)
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    out = np.full((columns.shape[1], count), least, x.dtype)
    if len(rows) < 100:
        np.maximum.at(out.T, rows, columns)
    else:
        for peaks, column in zip(out, columns.T, strict=True):
            np.maximum.at(peaks, rows, column)
    return out.T.reshape(count, *x.shape[1:])


def _greatest_derivative(
    grad: AnyTensor, out: AnyTensor, x: AnyTensor, positions: AnyTensor, count: int
) -> AnyTensor:
    chosen = (x == indexing.gather(out, positions, 0)) | x.isnan()
    ties = _total(cast(chosen, accumulator(x.dtype)), positions, count).maximum(1)
    return keep(chosen, indexing.gather(cast(cast(grad, ties.dtype) / ties, grad.dtype), positions, 0))


def _each_greatest(inputs: Inputs, batched: Flags, count: int) -> AnyTensor:
    """The examples' segments are numbered apart."""
    x, positions = views.all_batched(inputs, batched)
    size = x.shape[0]
    apart = positions + _along(views.iota(size, x.device) * count, positions)
    return apply(SEGMENT_MAX, (x.flatten(0, 1), apart.flatten(0, 1)), size * count).unflatten(
        0, (size, count)
    )


SEGMENT_MAX = Op(
    "segment_max",
    lambda x, positions, count: with_axis(x, 0, count),
    on_host(_greatest),
    derivative=(_greatest_derivative, None),
    batch=_each_greatest,
    sized=(0,),
)


@checked(_segmenting("segment_max", NUMBERS))
def segment_max(x: TensorOf[DT], segments: TensorOf[Any], count: int) -> TensorOf[DT]:
    """The greatest of each segment's rows, as in `segment_sum`. That of no rows is `-inf`, or the least integer.

    >>> sh.tensor([1.0, 2.0, 4.0]).segment_max(sh.tensor([2, 0, 2]), 3).tolist()
    [2.0, -inf, 4.0]
    """
    return apply(SEGMENT_MAX, (x, _positions("segment_max", x, segments, count)), count)


@fused()
@in_full_precision
def _softmax_gradient(grad: AnyTensor, out: AnyTensor, positions: AnyTensor, count: int) -> AnyTensor:
    return out * (grad - indexing.gather(_total(grad * out, positions, count), positions, 0))


@fused(
    derivative=(lambda grad, out, x, positions, count: _softmax_gradient(grad, out, positions, count), None)
)
@in_full_precision
def _softmax(x: AnyTensor, positions: AnyTensor, count: int) -> AnyTensor:
    peaks = apply(SEGMENT_MAX, (x, positions), count)
    powers = (x - indexing.gather(keep(peaks != -math.inf, peaks), positions, 0)).exp()
    return powers * indexing.gather(_total(powers, positions, count).maximum(1).recip(), positions, 0)


@checked(_segmenting("segment_softmax", FLOATS))
def segment_softmax(x: Tensor[DT, *Dims], segments: TensorOf[Any], count: int) -> Tensor[DT, *Dims]:
    """`softmax` over the rows of each segment, as in `segment_sum`. The result has the shape of `x`.

    >>> sh.tensor([5.0, 2.0, 5.0]).segment_softmax(sh.tensor([2, 0, 2]), 3).tolist()
    [0.5, 1.0, 0.5]
    """
    return _softmax(x, _positions("segment_softmax", x, segments, count), count)
