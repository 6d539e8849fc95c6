"""Primitives whose positions are tensors.

The index of `gather` and `scatter` is i64 and in range: pass users' indices through `bounded` first.
It has the rank of `x`, and off `axis` each of its sizes is that of `x`, or 1.
"""

import math
from functools import lru_cache
from typing import Any

from shaped.core.device import CPU, Array
from shaped.core.dispatch import apply
from shaped.core.modes import tracer
from shaped.core.native import NATIVE_FROM
from shaped.core.op import Kernel, Op
from shaped.core.signature import Signature
from shaped.core.sizes import same, typical, unify
from shaped.core.value import AnyTensor
from shaped.dtypes import accumulator, boolean, i64
from shaped.ops import views
from shaped.ops.views import Flags, Inputs, Sizes
from shaped.shapes.types import TensorType

LARGEST_KEPT = 4096
# For a narrower row, finding its slot costs as much as storing its gradient.
NARROWEST_ROW = 8


def _bounded(xp: Any, index: Array, size: int, call: str, wraps: bool) -> Array:
    wide = index.astype(xp.int64, copy=False)
    if wraps and index.dtype.kind == "i":
        wide = wide + (wide >> 63 & size)
    wrong = wide.view(xp.uint64) >= size
    if xp.any(wrong):
        raise IndexError(f"cannot {call}: index {int(index[wrong][0])} is out of range for size {size}")
    return wide


def _bounded_arrays(xp: Any, index: Signature, size: int, call: str, wraps: bool) -> Kernel:
    """Most indices are in range as they stand, and one comparison shows it."""

    def kernel(index: Array) -> Array:
        wide = index.astype(xp.int64, copy=False)
        return (
            _bounded(xp, index, size, call, wraps) if xp.count_nonzero(wide.view(xp.uint64) >= size) else wide
        )

    return kernel


def _gathered(x: Signature, index: Signature, axis: int) -> TensorType:
    shape = views.resized(x.shape, axis, index.shape[axis])
    unify(index.shape, shape)
    return TensorType(x.dtype, shape)


def _scattered(x: Signature, index: Signature, values: Signature, axis: int, add: bool) -> TensorType:
    unify(values.shape, views.resized(x.shape, axis, index.shape[axis]))
    _gathered(x, index, axis)
    return x


def _line_starts(xp: Any, shape: Sizes, axis: int) -> Array:
    """The row-major position at which each line along `axis` starts."""
    inner = math.prod(shape[axis + 1 :])
    outer = xp.arange(math.prod(shape[:axis])) * (shape[axis] * inner)
    return (outer[:, None] + xp.arange(inner)).reshape(views.resized(shape, axis, 1))


_kept_line_starts = lru_cache(maxsize=256)(_line_starts)


def _flat_index(xp: Any, x: Array, index: Array, axis: int) -> Array:
    starts = (_kept_line_starts if 0 < x.size <= LARGEST_KEPT else _line_starts)(xp, x.shape, axis)
    return starts + (index if axis == x.ndim - 1 else index * math.prod(x.shape[axis + 1 :]))


def _gather(xp: Any, x: Array, index: Array, axis: int) -> Array:
    if index.size == index.shape[axis]:
        return x.take(index.reshape(-1), axis)
    if x.flags.c_contiguous:
        return x.take(_flat_index(xp, x, index, axis))
    return xp.take_along_axis(x, index, axis)


def _scatter(xp: Any, x: Array, index: Array, values: Array, axis: int, add: bool) -> Array:
    out = xp.array(x, order="C")
    if not add and index.size == index.shape[axis]:
        out[(slice(None),) * axis + (index.reshape(-1),)] = values
        return out
    # `ufunc.at` has a fast loop for one flat index only.
    flat = _flat_index(xp, x, index, axis)
    if add:
        xp.add.at(out.reshape(-1), flat.reshape(-1), values.reshape(-1))
    else:
        out.reshape(-1)[flat.reshape(-1)] = values.reshape(-1)
    return out


def _scatter_to_x(
    grad: AnyTensor, out: AnyTensor, x: AnyTensor, index: AnyTensor, values: AnyTensor, axis: int, add: bool
) -> AnyTensor:
    return grad if add else scatter(grad, index, views.filled(grad, 0, values.shape), axis, add=False)


def _scatter_to_values(
    grad: AnyTensor, out: AnyTensor, x: AnyTensor, index: AnyTensor, values: AnyTensor, axis: int, add: bool
) -> AnyTensor:
    if add:
        return gather(grad, index, axis)
    # A value that a later one overwrote has no effect.
    count = index.shape[axis]
    turns = views.reshape(views.iota(count, x.device), views.resized((1,) * x.ndim, axis, count))
    blank = views.filled(turns, 0, views.resized(index.shape, axis, x.shape[axis]))
    last = scatter(blank, index, views.broadcast(turns, index.shape), axis, add=False)
    return (gather(last, index, axis) == turns).where(gather(grad, index, axis), 0)


def takes_few_rows(shape: Sizes, index: AnyTensor, axis: int) -> bool:
    """Whether a gather takes whole rows of a large table, and leaves most of them."""
    if axis or index._signature.device is not CPU or not same(index.size, index.shape[0]):
        return False
    rows, width = typical(shape[0]), typical(math.prod(shape[1:]))
    return 0 < 2 * typical(index.size) <= rows and width >= NARROWEST_ROW and rows * width >= NATIVE_FROM


def gathered_gradient(grad: AnyTensor, shape: Sizes, index: AnyTensor, axis: int) -> AnyTensor:
    """The adjoint of `gather` from a tensor of `shape`."""
    if tracer.get() is None or not takes_few_rows(shape, index, axis):
        return scatter(views.filled(grad, 0, shape), index, grad, axis, add=True)
    # A gather fuses into its users, such as an optimizer's pass over the table, and so is never stored.
    return summed_by_place(grad, shape[0], index, None)


def summed_by_place(values: AnyTensor, count: int, index: AnyTensor, wanted: AnyTensor | None) -> AnyTensor:
    """For each of `count` places, or for the `wanted` ones, the sum of the rows that `index` sends there."""
    taken, *width = values.shape
    # A place's sum is in the slot of the last row that goes there. One more slot stays zero.
    turns = views.reshape(views.iota(taken, index.device) + 1, index.shape)
    slots = scatter(views.filled(index, 0, (count, *index.shape[1:])), index, turns, 0, add=False)
    sums = scatter(views.filled(values, 0, (taken + 1, *width)), gather(slots, index, 0), values, 0, add=True)
    return gather(sums, slots if wanted is None else gather(slots, wanted, 0), 0)


def _each_gather(inputs: Inputs, batched: Flags, axis: int) -> AnyTensor:
    x, index = inputs
    if batched[0]:
        return gather(x, index if batched[1] else views.reshape(index, (1, *index.shape)), axis + 1)
    # The examples' positions join into one longer list, so that a shared table is not repeated.
    (size, *own), rank = index.shape, x.ndim
    beside = views.permute(index, (*range(1, axis + 1), 0, *range(axis + 1, rank + 1)))
    found = gather(x, views.reshape(beside, views.resized(tuple(own), axis, size * own[axis])), axis)
    apart = views.reshape(found, views.resized(found.shape, axis, size, own[axis]))
    return views.permute(apart, (axis, *range(axis), *range(axis + 1, rank + 1)))


def _each_scatter(inputs: Inputs, batched: Flags, axis: int, add: bool) -> AnyTensor:
    x, index, values = views.all_batched(inputs, batched)
    shared = views.reshape(inputs[1], (1, *inputs[1].shape)) if not batched[1] else index
    return scatter(x, shared, values, axis + 1, add=add)


BOUNDED = Op(
    "index",
    lambda index, *_: TensorType(i64, index.shape),
    _bounded,
    elementwise=True,
    may_raise=lambda *_: True,
    specialise=_bounded_arrays,
    sized=(0,),
)
GATHER = Op(
    "gather",
    _gathered,
    _gather,
    batch=_each_gather,
    # NumPy takes whole slices quickly, and single elements slowly.
    work=lambda result, x, index, axis: 0 if index.size == index.shape[axis] else result.size // 4,
    widens=False,
    derivative=(lambda grad, out, x, index, axis: gathered_gradient(grad, x.shape, index, axis), None),
)
SCATTER = Op(
    "scatter",
    _scattered,
    _scatter,
    batch=_each_scatter,
    work=lambda result, x, index, values, axis, add: (
        values.size // 8 if add or index.size > index.shape[axis] else 0
    ),
    derivative=(_scatter_to_x, None, _scatter_to_values),
)


def bounded(index: AnyTensor, size: int, call: str = "index", wraps: bool = True) -> AnyTensor:
    """Integer positions as i64 in `[0, size)`, or an `IndexError`. Negatives count back if `wraps`."""
    return apply(BOUNDED, (index,), size, call, wraps)


def gather(x: AnyTensor, index: AnyTensor, axis: int) -> AnyTensor:
    """`out[i, j] = x[index[i, j], j]` for axis 0."""
    return apply(GATHER, (x, index), axis)


def scatter(x: AnyTensor, index: AnyTensor, values: AnyTensor, axis: int, *, add: bool) -> AnyTensor:
    """A copy of `x` with `values[i, j]` added or written at `[index[i, j], j]`, for axis 0.

    `values` has the shape that `gather` would give. Of several writes to one place, the last stays.
    """
    assert not (add and x.dtype is boolean)
    if add and (wide := accumulator(x.dtype)) is not x.dtype:
        return scatter(x.to_dtype(wide), index, values.to_dtype(wide), axis, add=True).to_dtype(x.dtype)
    return apply(SCATTER, (x, index, values), axis, add)
