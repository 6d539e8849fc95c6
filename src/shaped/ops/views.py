"""Primitives that rearrange elements. Their arguments are already checked and normalised."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from operator import itemgetter, methodcaller
from typing import Any, TypeAlias

from shaped.core.conversion import constant
from shaped.core.device import CPU, Array, Device, numpy_dtype
from shaped.core.dispatch import apply
from shaped.core.modes import tracer
from shaped.core.op import Kernel, Op
from shaped.core.signature import Signature
from shaped.core.sizes import at_most, is_dynamic, same, unify
from shaped.core.spans import counted, is_whole, length, lengths, span, whole
from shaped.core.value import AnyTensor
from shaped.dtypes import i64
from shaped.shapes.types import TensorType

Sizes: TypeAlias = tuple[int, ...]
# For each axis, the positions that a slice takes: `range(n)[::-1]` reverses an axis of size n.
Ranges: TypeAlias = tuple[range, ...]

# What a batching rule gets: an op's inputs, and which of them have an axis of examples in front.
Inputs: TypeAlias = Sequence[AnyTensor]
Flags: TypeAlias = Sequence[bool]

SLAB = 16
FEW_PARTS = 4
SLABS_FROM = 1 << 17


def _reshaped(x: Signature, shape: Sizes) -> TensorType:
    unify([x.size], [math.prod(shape)])
    return TensorType(x.dtype, shape)


def _stretched(x: Signature, shape: Sizes) -> TensorType:
    unify(x.shape[::-1], shape[::-1])
    return TensorType(x.dtype, shape)


def _placed(x: Signature, shape: Sizes, ranges: Ranges, fill: float) -> TensorType:
    unify(x.shape, map(length, ranges))
    return TensorType(x.dtype, shape)


def _copying(result: Signature, *arguments: object) -> int:
    """NumPy copies as fast as one thread can, but from 128 KiB on into pages that it must first fault in.

    Each part takes a kernel of its own to compile.
    """
    parts = sum(isinstance(each, Signature) for each in arguments)
    return result.size * result.dtype.bits // 32 if parts <= FEW_PARTS else result.size // (16 * parts)


def _slices(ranges: Ranges) -> tuple[slice, ...]:
    return tuple(slice(r.start, None if r.stop < 0 else r.stop, r.step) if r else slice(0) for r in ranges)


def _slicer(xp: Any, x: Signature, ranges: Ranges) -> Kernel:
    return itemgetter(_slices(ranges))


def _reshaper(xp: Any, x: Signature, shape: Sizes) -> Kernel:
    def in_slabs(x: Array) -> Array:
        """NumPy's copy of a transposed array uses one element of each cache line before it loses the line."""
        with suppress(ValueError):
            return x.reshape(shape, copy=False)
        if abs(x.strides[-1]) < SLAB * x.itemsize:
            return x.reshape(shape)
        out = xp.empty(x.shape, x.dtype)
        for first in range(0, x.shape[-1], SLAB):
            out[..., first : first + SLAB] = x[..., first : first + SLAB]
        return out.reshape(shape)

    is_large = x.device is CPU and x.size >= SLABS_FROM and x.shape[-1] > 4 * SLAB
    return in_slabs if is_large and x.size // x.shape[-1] > 4 * SLAB else methodcaller("reshape", shape)


def _place(xp: Any, x: Array, shape: Sizes, ranges: Ranges, fill: float) -> Array:
    out = xp.full(shape, fill, x.dtype) if fill else xp.zeros(shape, x.dtype)
    out[_slices(ranges)] = x
    return out


def _windows_type(x: Signature, axis: int, size: int, stride: int, dilation: int) -> TensorType:
    count = (x.shape[axis] - dilation * (size - 1) - 1) // stride + 1
    return TensorType(x.dtype, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def _windows(xp: Any, x: Array, axis: int, size: int, stride: int, dilation: int) -> Array:
    count = (x.shape[axis] - dilation * (size - 1) - 1) // stride + 1
    step = x.strides[axis]
    return xp.lib.stride_tricks.as_strided(
        x,
        (*x.shape[:axis], count, size, *x.shape[axis + 1 :]),
        (*x.strides[:axis], step * stride, step * dilation, *x.strides[axis + 1 :]),
    )


class _Concat(Op):
    def pull_back(
        self,
        needed: Sequence[bool],
        grad: AnyTensor,
        out: AnyTensor,
        inputs: tuple[AnyTensor, ...],
        params: tuple[Any, ...],
    ) -> Sequence[AnyTensor | None]:
        (axis,) = params
        ends = accumulate(x.shape[axis] for x in inputs)
        return [
            narrow(grad, axis, counted(end - x.shape[axis], x.shape[axis])) if need else None
            for need, x, end in zip(needed, inputs, ends, strict=True)
        ]


def _concat_type(*arguments: Any) -> TensorType:
    *parts, axis = arguments
    for part in parts[1:] if is_dynamic(*[each.size for each in parts]) else ():
        unify(resized(part.shape, axis), resized(parts[0].shape, axis))
    return TensorType(parts[0].dtype, resized(parts[0].shape, axis, sum(x.shape[axis] for x in parts)))


def _each_broadcast(inputs: Inputs, _: Flags, shape: Sizes) -> AnyTensor:
    (size, *own), x = inputs[0].shape, inputs[0]
    return broadcast(reshape(x, (size, *[1] * (len(shape) - len(own)), *own)), (size, *shape))


def _each_place(inputs: Inputs, _: Flags, shape: Sizes, ranges: Ranges, fill: float) -> AnyTensor:
    size = inputs[0].shape[0]
    return place(inputs[0], (size, *shape), (whole(size), *ranges), fill)


RESHAPE = Op(
    "reshape",
    _reshaped,
    lambda xp, x, shape: x.reshape(shape),
    specialise=_reshaper,
    sized=(0,),
    widens=False,
    derivative=lambda grad, out, x, shape: reshape(grad, x.shape),
    batch=lambda inputs, _, shape: reshape(inputs[0], (inputs[0].shape[0], *shape)),
)
PERMUTE = Op(
    "permute",
    lambda x, axes: TensorType(x.dtype, tuple(x.shape[axis] for axis in axes)),
    lambda xp, x, axes: x.transpose(axes),
    widens=False,
    derivative=lambda grad, out, x, axes: permute(grad, tuple(map(axes.index, range(len(axes))))),
    batch=lambda inputs, _, axes: permute(inputs[0], (0, *[axis + 1 for axis in axes])),
)
BROADCAST = Op(
    "broadcast",
    _stretched,
    lambda xp, x, shape: xp.broadcast_to(x, shape),
    widens=False,
    derivative=lambda grad, out, x, shape: grad,
    batch=_each_broadcast,
    sized=(0,),
)
SLICE = Op(
    "slice",
    lambda x, ranges: TensorType(x.dtype, lengths(ranges)),
    lambda xp, x, ranges: x[_slices(ranges)],
    specialise=_slicer,
    sized=(0,),
    widens=False,
    derivative=lambda grad, out, x, ranges: place(grad, x.shape, ranges),
    batch=lambda inputs, _, ranges: take_ranges(inputs[0], (whole(inputs[0].shape[0]), *ranges)),
)
PLACE = Op(
    "place",
    _placed,
    _place,
    widens=False,
    work=_copying,
    derivative=lambda grad, out, x, shape, ranges, fill: take_ranges(grad, ranges),
    batch=_each_place,
    sized=(0, 1),
)
WINDOWS = Op(
    "windows",
    _windows_type,
    _windows,
    widens=False,
    derivative=lambda grad, out, x, axis, size, *steps: overlap_add(grad, axis, x.shape[axis], *steps),
    batch=lambda inputs, _, axis, *steps: windows(inputs[0], axis + 1, *steps),
)
CONCAT = _Concat(
    "concat",
    _concat_type,
    lambda xp, *a: xp.concatenate(a[:-1], a[-1]),
    widens=False,
    work=_copying,
    batch=lambda inputs, batched, axis: concat(all_batched(inputs, batched), axis + 1),
)
# Its input only says on which device the result belongs.
IOTA = Op(
    "iota",
    lambda x, n: TensorType(i64, (n,)),
    lambda xp, x, n: xp.arange(n, dtype=numpy_dtype(i64)),
    sized=(0,),
)


def resized(shape: Sizes, axis: int, *sizes: int) -> Sizes:
    """`shape` with one axis replaced by `sizes`."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _is_same(first: Sizes, second: Sizes) -> bool:
    return same(first, second) if tracer.get() else first == second


def _above_zero(width: int) -> int:
    return 0 if at_most(width, 0) or width < 0 else width


def reshape(x: AnyTensor, shape: Sizes) -> AnyTensor:
    """The same elements in another shape of the same size."""
    return x._snapshot() if _is_same(shape, x._signature.shape) else apply(RESHAPE, (x,), shape)


def permute(x: AnyTensor, axes: Sizes) -> AnyTensor:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    return apply(PERMUTE, (x,), axes)


def broadcast(x: AnyTensor, shape: Sizes) -> AnyTensor:
    """`x` repeated along new leading axes and along its axes of size 1."""
    return x._snapshot() if _is_same(shape, x._signature.shape) else apply(BROADCAST, (x,), shape)


def filled(like: AnyTensor, value: float, shape: Sizes) -> AnyTensor:
    """One value repeated over `shape`, with the dtype and device of `like`."""
    return broadcast(constant(value, like._signature.dtype, like._signature.device), shape)


def blank(like: Signature, shape: Sizes) -> AnyTensor:
    """Zeros, with the dtype and device of `like`."""
    return broadcast(constant(0, like.dtype, like.device), shape)


def all_batched(inputs: Inputs, batched: Flags) -> list[AnyTensor]:
    """The inputs, with those that the examples share repeated for each."""
    size = inputs[batched.index(True)].shape[0]
    return [x if flag else broadcast(x, (size, *x.shape)) for x, flag in zip(inputs, batched, strict=True)]


def iota(count: int, device: Device = CPU) -> AnyTensor:
    """0, 1, ..., count - 1 as i64."""
    return apply(IOTA, (constant(0, i64, device),), count)


def take_ranges(x: AnyTensor, ranges: Ranges) -> AnyTensor:
    """The elements at the given positions on each axis."""
    return apply(SLICE, (x,), ranges)


def narrow(x: AnyTensor, axis: int, positions: range) -> AnyTensor:
    """The elements at the given positions on one axis."""
    return take_ranges(x, tuple(positions if i == axis else whole(n) for i, n in enumerate(x.shape)))


def place(x: AnyTensor, shape: Sizes, ranges: Ranges, fill: float = 0) -> AnyTensor:
    """The inverse of `take_ranges`: a tensor of `shape` that holds `x` at `ranges` and `fill` elsewhere."""
    if _is_same(shape, x.shape) and all(map(is_whole, ranges, shape)):
        return x._snapshot()
    return apply(PLACE, (x,), shape, ranges, fill)


def pad(x: AnyTensor, widths: Sequence[tuple[int, int]], fill: float = 0) -> AnyTensor:
    """`x` with `(before, after)` elements added on each of its last axes. A negative width crops."""
    widths = [(0, 0)] * (len(x.shape) - len(widths)) + list(widths)
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths, strict=True))
    if any(width < 0 for pair in widths for width in pair):
        kept = (span(_above_zero(-a), n - _above_zero(-b)) for n, (a, b) in zip(x.shape, widths, strict=True))
        x = take_ranges(x, tuple(kept))
    ranges = (counted(_above_zero(a), n) for n, (a, _) in zip(x.shape, widths, strict=True))
    return place(x, shape, tuple(ranges), fill)


def concat(parts: Sequence[AnyTensor], axis: int) -> AnyTensor:
    """Tensors joined along an axis."""
    return apply(CONCAT, tuple(parts), axis)


def windows(x: AnyTensor, axis: int, size: int, stride: int = 1, dilation: int = 1) -> AnyTensor:
    """Replace an axis by two, `(count, size)`: `out[i, j] = x[i * stride + j * dilation]`."""
    return apply(WINDOWS, (x,), axis, size, stride, dilation)


def overlap_add(x: AnyTensor, axis: int, length: int, stride: int = 1, dilation: int = 1) -> AnyTensor:
    """The adjoint of `windows`: add each `x[i, j]` at position `i * stride + j * dilation` of one axis."""

    def padded(part: AnyTensor, before: int, after: int) -> AnyTensor:
        return pad(part, [(before, after)] + [(0, 0)] * (len(part.shape) - axis - 1))

    count, size = x.shape[axis : axis + 2]
    reach = dilation * (size - 1) + 1
    # Windows are cut into blocks of `stride`, which tile the result without overlap.
    blocks = -(-reach // stride)
    spread = resized(x.shape, axis + 1, blocks * stride)
    x = place(
        x,
        spread,
        tuple(range(0, reach, dilation) if i == axis + 1 else whole(n) for i, n in enumerate(spread)),
    )
    if blocks > 1:
        x = padded(x, blocks - 1, blocks - 1)
    rows = count + blocks - 1
    total = None
    for block in range(blocks):
        part = narrow(x, axis + 1, range(block * stride, (block + 1) * stride))
        part = narrow(part, axis, counted(blocks - 1 - block, rows))
        total = part if total is None else total + part
    assert total is not None
    merged = reshape(total, (*x.shape[:axis], rows * stride, *x.shape[axis + 2 :]))
    return padded(merged, 0, length - rows * stride)
