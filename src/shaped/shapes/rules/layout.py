"""Rules of the ops that move or repeat elements."""

from collections.abc import Sequence

from shaped.shapes.broadcasting import require_stretch
from shaped.shapes.dims import Dim, Dims
from shaped.shapes.patterns import read_pattern
from shaped.shapes.requirements import (
    Axes,
    Scalar,
    below,
    many_axes,
    one_axis,
    refusal,
    require_choice,
    require_fit,
    require_rank,
    require_size,
    require_sizes,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType


def permute(x: TensorType, *axes: Dim) -> TensorType:
    order = many_axes("permute", require_tensor("permute", x), axes)
    if len(order) != len(x.shape):
        raise refusal("permute", f"it needs {len(x.shape)} axes, not {len(order)}", x)
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in order))


def transpose(x: TensorType, first: Dim = -2, second: Dim = -1) -> TensorType:
    require_tensor("transpose", x)
    a, b = one_axis("transpose", x, first), one_axis("transpose", x, second)
    return with_axis(with_axis(x, a, x.shape[b]), b, x.shape[a])


def broadcast_like(x: TensorType, shape: Dims) -> TensorType:
    target = require_sizes("broadcast_like", shape)
    require_stretch("broadcast_like", "the shape", require_tensor("broadcast_like", x), target, x)
    return TensorType(x.dtype, target)


def flip(x: TensorType, axis: Axes = None) -> TensorType:
    many_axes("flip", require_tensor("flip", x), axis)
    return x


def roll(x: TensorType, shift: Dim | Sequence[Dim], axis: Axes = None) -> TensorType:
    require_tensor("roll", x)
    shifts = shift if isinstance(shift, tuple | list) else [shift]
    for each in shifts:
        require_size("roll", "a shift", each, None)
    count = 1 if axis is None else len(many_axes("roll", x, axis))
    if len(shifts) != count:
        raise refusal("roll", f"it needs one shift for each axis: {count}, not {len(shifts)}", x)
    return x


def repeat(x: TensorType, *counts: Dim) -> TensorType:
    added = len(counts) - len(require_tensor("repeat", x).shape)
    if added < 0:
        raise refusal("repeat", f"it needs at least {len(x.shape)} counts, not {len(counts)}", x)
    pairs = zip((1,) * added + x.shape, require_sizes("repeat", counts), strict=True)
    return TensorType(x.dtype, tuple(size * count for size, count in pairs))


def repeat_interleave(x: TensorType, count: Dim, axis: Dim) -> TensorType:
    position = one_axis("repeat_interleave", require_tensor("repeat_interleave", x), axis)
    return with_axis(x, position, x.shape[position] * require_size("repeat_interleave", "count", count))


def pad(x: TensorType, widths: Dims, mode: str = "constant", value: Scalar = 0) -> TensorType:
    require_fit("pad", value, require_tensor("pad", x).dtype)
    require_choice("pad", "mode", mode, "constant", "reflect", "replicate", "circular")
    widths = require_sizes("pad", widths, None)
    if len(widths) % 2 or len(widths) > 2 * len(x.shape):
        raise refusal("pad", f"{widths} is not a (before, after) pair for each of its last axes", x)
    shape = list(x.shape)
    for back, pair in enumerate(zip(widths[::2], widths[1::2], strict=True), start=1):
        size = shape[-back]
        kept = size + sum(width for width in pair if below(width, 0))
        if below(kept, 0):
            raise refusal("pad", f"{pair} crops more than the {size} elements of axis {-back}", x)
        for width in pair:
            needed = {"constant": 0, "replicate": 1, "circular": width, "reflect": width + 1}[mode]
            if below(0, width) and below(size, needed):
                raise refusal("pad", f"axis {-back} is too short for {mode} padding by {width}", x)
        shape[-back] = size + pair[0] + pair[1]
    return TensorType(x.dtype, tuple(shape))


def _triangle(call: str, x: TensorType, diagonal: Dim) -> TensorType:
    require_rank(call, require_tensor(call, x), 2)
    require_size(call, "diagonal", diagonal, None)
    return x


def tril(x: TensorType, diagonal: Dim = 0) -> TensorType:
    return _triangle("tril", x, diagonal)


def triu(x: TensorType, diagonal: Dim = 0) -> TensorType:
    return _triangle("triu", x, diagonal)


def rearrange(x: TensorType, pattern: str, /, **sizes: Dim) -> TensorType:
    shape = read_pattern(require_tensor("rearrange", x), pattern, sizes).shape
    return TensorType(x.dtype, shape)
