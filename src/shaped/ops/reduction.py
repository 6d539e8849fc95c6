"""Primitives that combine elements along axes. Axes are non-negative and sorted."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.modes import tracer
from shaped.core.native import LARGEST_TABULATED
from shaped.core.op import Op, Partial
from shaped.core.signature import Signature
from shaped.core.sizes import same
from shaped.core.spans import counted
from shaped.core.value import AnyTensor
from shaped.dtypes import accumulator, i64
from shaped.ops import views
from shaped.ops.views import Flags, Inputs, Sizes
from shaped.shapes.types import TensorType

# NumPy adds pairwise only along contiguous memory. Elsewhere, f32 sums longer than this accumulate in f64.
LONGEST_PLAIN_SUM = 1024
SHORTEST_PACKED_SORT = 2048
SHORTEST_ADDED_ROW = 256


def _reduced(x: Signature, axes: Sizes, keepdims: bool) -> TensorType:
    kept = (1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    return TensorType(x.dtype, tuple(kept))


def _sum(xp: Any, x: Array, axes: Sizes, keepdims: bool) -> Array:
    if x.size > LONGEST_PLAIN_SUM and x.dtype == xp.float32:
        pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
        if not pairwise and math.prod(x.shape[axis] for axis in axes) > LONGEST_PLAIN_SUM:
            return x.sum(axes, xp.float64, None, keepdims).astype(x.dtype)
    return _combined(np.add, "sum", xp, x, axes, keepdims)


def _combined(ufunc: Any, method: str, xp: Any, x: Array, axes: Sizes, keepdims: bool) -> Array:
    if not isinstance(x, np.ndarray):
        return getattr(x, method)(axes, *[x.dtype] * (ufunc.identity is not None), None, keepdims)
    if x.size > LARGEST_TABULATED or not axes or (axes[-1] - axes[0] < len(axes) and x.flags.c_contiguous):
        return ufunc.reduce(x, axes, x.dtype, None, keepdims)
    # NumPy's order on any other layout is its own affair, which a table of its loops could not follow.
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    rows = xp.array(x.transpose((*axes, *kept)), order="C")
    out = ufunc.reduce(rows, tuple(range(len(axes))), x.dtype)
    return (
        out.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)]) if keepdims else out
    )


def _cumsum(xp: Any, x: Array, axis: int) -> Array:
    wide = xp.float64 if x.dtype.kind == "f" else x.dtype
    inner = math.prod(x.shape[axis + 1 :])
    if xp is not np or inner < SHORTEST_ADDED_ROW or not x.size:
        return x.cumsum(axis, wide).astype(x.dtype, copy=False)
    # NumPy would walk down each column on its own.
    rows = x.reshape(-1, x.shape[axis], inner)
    out = np.empty(rows.shape, x.dtype)
    out[:, 0] = running = rows[:, 0].astype(wide)
    for row in range(1, x.shape[axis]):
        out[:, row] = np.add(running, rows[:, row], running)
    return out.reshape(x.shape)


def _ranks(xp: Any, x: Array) -> Array:
    """u32 keys in the order of elements of at most 32 bits, with both zeros equal and NaN greatest."""
    if x.dtype.kind in "ub":
        return x.astype(xp.uint32)
    if x.dtype.kind == "i":
        return x.astype(xp.int32).view(xp.uint32) ^ 1 << 31
    bits = (x + 0).view(xp.int32)
    return xp.where(x != x, -1, bits ^ (bits >> 31 | -(1 << 31))).view(xp.uint32)


def _argsort(xp: Any, x: Array, axis: int, descending: bool) -> Array:
    if x.itemsize <= 4 and x.size >= SHORTEST_PACKED_SORT and x.shape[axis] < 2**32:
        # Keys that end in their position are distinct, so the vectorised sort, which is not stable, will do.
        ranks = _ranks(xp, xp.moveaxis(x, axis, -1))
        keys = (~ranks if descending else ranks).astype(xp.uint64, order="C") << 32
        keys |= xp.arange(x.shape[axis], dtype=xp.uint64)
        keys.sort()
        keys &= 2**32 - 1
        return xp.moveaxis(keys.view(xp.int64), -1, axis)
    if not descending:
        return x.argsort(axis, kind="stable")
    # Sorting the reversed axis keeps equal elements in their order, and NaN greatest.
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return (x.shape[axis] - 1 - x[backwards].argsort(axis, kind="stable"))[backwards]


def _kept(reduced: AnyTensor, x: AnyTensor, axes: Sizes) -> AnyTensor:
    return views.reshape(reduced, tuple([1 if i in axes else n for i, n in enumerate(x.shape)]))


def _attains(x: AnyTensor, extreme: AnyTensor) -> AnyTensor:
    return (x == extreme) | (x != x)


def _extreme_derivative(grad: AnyTensor, out: AnyTensor, x: AnyTensor, axes: Sizes, _: bool) -> AnyTensor:
    """Ties share the gradient equally."""
    wide = accumulator(x.dtype)
    chosen = _attains(x, _kept(out, x, axes)).to_dtype(wide)
    return (chosen * (_kept(grad, x, axes).to_dtype(wide) / total(chosen, axes, True))).to_dtype(x.dtype)


def _product_derivative(grad: AnyTensor, out: AnyTensor, x: AnyTensor, axes: Sizes, _: bool) -> AnyTensor:
    """The product of all other elements, built as a tree: dividing `out` by `x` fails at zeros."""
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    moved = views.permute(x, order)
    outer, count = moved.shape[: x.ndim - len(axes)], math.prod(moved.shape[x.ndim - len(axes) :])
    depth, rank = max(0, count - 1).bit_length(), len(outer)
    level = views.pad(views.reshape(moved, (*outer, count)), [(0, (1 << depth) - count)], 1)
    siblings = []
    for _level in range(depth):
        pairs = views.reshape(level, (*outer, level.shape[-1] // 2, 2))
        siblings.append(views.narrow(pairs, rank + 1, range(1, -1, -1)))
        level = product(pairs, (rank + 1,))
    others = views.reshape(grad, (*outer, 1))
    for sibling in reversed(siblings):
        others = views.reshape(others, (*others.shape, 1)) * sibling
        others = views.reshape(others, (*outer, 2 * sibling.shape[rank]))
    others = views.reshape(views.narrow(others, rank, counted(0, count)), moved.shape)
    return views.permute(others, tuple(map(order.index, range(x.ndim))))


def _cumsum_derivative(grad: AnyTensor, out: AnyTensor, x: AnyTensor, axis: int) -> AnyTensor:
    backwards = counted(x.shape[axis] - 1, x.shape[axis], -1)
    return views.narrow(cumsum(views.narrow(grad, axis, backwards), axis), axis, backwards)


def _work(result: Signature, x: Signature, *_: object) -> int:
    """NumPy is a few times slower than generated code, and far slower along short axes."""
    return x.size // 8


def _reduction(name: str, kernel: Callable[..., Array], derivative: Partial) -> Op:
    def batch(inputs: Inputs, _: Flags, axes: Sizes, keepdims: bool) -> AnyTensor:
        return apply(op, tuple(inputs), tuple([axis + 1 for axis in axes]), keepdims)

    op = Op(name, _reduced, kernel, derivative=derivative, batch=batch, work=_work)
    return op


def _along_an_axis(op: Op) -> Op:
    """Give its batching rule to an op of one input, whose first parameter is an axis."""
    op.batch = lambda inputs, _, axis, *params: apply(op, tuple(inputs), axis + 1, *params)
    return op


def _position(name: str, extreme: Op) -> Op:
    def expansion(x: AnyTensor, axis: int, keepdims: bool) -> AnyTensor:
        count = x.shape[axis]
        positions = views.reshape(
            views.iota(count, x._signature.device), views.resized((1,) * x.ndim, axis, count)
        )
        found = _attains(x, apply(extreme, (x,), (axis,), True)).to_dtype(i64)
        return minimum(positions + (1 - found) * count, (axis,), keepdims)

    return Op(
        name,
        lambda x, axis, keepdims: TensorType(i64, _reduced(x, (axis,), keepdims).shape),
        lambda xp, x, axis, keepdims: getattr(x, name)(axis, keepdims=keepdims),
        expansion=expansion,
        work=_work,
    )


SUM = _reduction("sum", _sum, lambda grad, out, x, axes, _: views.broadcast(_kept(grad, x, axes), x.shape))
PRODUCT = _reduction("prod", partial(_combined, np.multiply, "prod"), _product_derivative)
MAXIMUM = _reduction("max", partial(_combined, np.maximum, "max"), _extreme_derivative)
MINIMUM = _reduction("min", partial(_combined, np.minimum, "min"), _extreme_derivative)
ARGMAX = _along_an_axis(_position("argmax", MAXIMUM))
ARGMIN = _along_an_axis(_position("argmin", MINIMUM))
CUMSUM = _along_an_axis(Op("cumsum", lambda x, axis: x, _cumsum, derivative=_cumsum_derivative, work=_work))
ARGSORT = _along_an_axis(Op("argsort", lambda x, axis, descending: TensorType(i64, x.shape), _argsort))


def total(x: AnyTensor, axes: Sizes, keepdims: bool = False) -> AnyTensor:
    """The sum, in the dtype of `x`, which is not boolean."""
    return apply(SUM, (x,), axes, keepdims)


def product(x: AnyTensor, axes: Sizes, keepdims: bool = False) -> AnyTensor:
    """The product, in the dtype of `x`, which is not boolean."""
    return apply(PRODUCT, (x,), axes, keepdims)


def maximum(x: AnyTensor, axes: Sizes, keepdims: bool = False) -> AnyTensor:
    """The greatest element over non-empty axes; NaN if there is one. On booleans it is `any`."""
    return apply(MAXIMUM, (x,), axes, keepdims)


def minimum(x: AnyTensor, axes: Sizes, keepdims: bool = False) -> AnyTensor:
    """The least element over non-empty axes; NaN if there is one. On booleans it is `all`."""
    return apply(MINIMUM, (x,), axes, keepdims)


def argmax(x: AnyTensor, axis: int, keepdims: bool = False) -> AnyTensor:
    """The first position of the greatest element, or of the first NaN."""
    return apply(ARGMAX, (x,), axis, keepdims)


def argmin(x: AnyTensor, axis: int, keepdims: bool = False) -> AnyTensor:
    """The first position of the least element, or of the first NaN."""
    return apply(ARGMIN, (x,), axis, keepdims)


def cumsum(x: AnyTensor, axis: int) -> AnyTensor:
    """Running sums, in the dtype of `x`, which is not boolean."""
    return apply(CUMSUM, (x,), axis)


def argsort(x: AnyTensor, axis: int, descending: bool = False) -> AnyTensor:
    """The positions that sort an axis stably, with NaN greatest."""
    return apply(ARGSORT, (x,), axis, descending)


def _stretched_axes(full: Sizes, shape: Sizes) -> Sizes:
    def stretches(size: int, own: int) -> bool:
        return not same(size, own) and (same(own, 1) or size != own)

    extra = len(full) - len(shape)
    return tuple(i for i, n in enumerate(full) if i < extra or stretches(n, shape[i - extra]))


_known_axes = lru_cache(maxsize=1024)(_stretched_axes)


def sum_to(x: AnyTensor, shape: Sizes) -> AnyTensor:
    """The adjoint of broadcasting from `shape`."""
    axes = (_stretched_axes if tracer.get() else _known_axes)(x._signature.shape, shape)
    return views.reshape(total(x, axes), shape)
