"""Ops that move or repeat elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from shaped.core.signature import Signature
from shaped.core.spans import counted, span, whole
from shaped.core.value import AnyTensor
from shaped.functional.annotations import DT, Axes, Dims, PerAxis, RuleAxes, RuleShape, TensorOf
from shaped.functional.operands import sorted_axes
from shaped.graph.checked import checked, planned
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.views import Sizes
from shaped.shapes.broadcasting import require_stretch
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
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
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


@planned
def _order(x: Signature, *axes: PerAxis) -> Sizes:
    _permute_rule(x, *axes)
    return many_axes("permute", x, _listed(axes))


def _listed(axes: tuple[Any, ...]) -> Any:
    return axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes


def _permute_rule(x: TensorType, *axes: Dim | Sequence[Dim]) -> TensorType:
    order = many_axes("permute", require_tensor("permute", x), _listed(axes))
    if len(order) != len(x.shape):
        raise refusal("permute", f"it needs {len(x.shape)} axes, not {len(order)}", x)
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in order))


@shape_rule(_permute_rule)
def permute(x: TensorOf[DT], *axes: PerAxis) -> TensorOf[DT]:
    """Axis `i` of the result is axis `axes[i]` of `x`. The axes may come as one sequence.

    >>> sh.zeros((2, 3, 4)).permute(2, 0, 1).shape, sh.zeros((2, 3)).permute([1, 0]).shape
    ((4, 2, 3), (3, 2))
    """
    return views.permute(x, _order(x, *axes))


@planned
def _swapped(x: Signature, first: int, second: int) -> Sizes:
    _transpose_rule(x, first, second)
    order = list(range(len(x.shape)))
    order[first], order[second] = order[second], order[first]
    return tuple(order)


def _transpose_rule(x: TensorType, first: Dim, second: Dim) -> TensorType:
    require_tensor("transpose", x)
    a, b = one_axis("transpose", x, first), one_axis("transpose", x, second)
    return with_axis(with_axis(x, a, x.shape[b]), b, x.shape[a])


@shape_rule(_transpose_rule)
def transpose(x: TensorOf[DT], first: int = -2, second: int = -1) -> TensorOf[DT]:
    """`x` with two axes swapped, by default the last two.

    >>> sh.zeros((2, 3, 4)).transpose().shape
    (2, 4, 3)
    """
    return views.permute(x, _swapped(x, first, second))


def _with_own_sizes(x: TensorType, shape: Sequence[Any]) -> tuple[Any, ...]:
    own = ((None,) * len(shape) + x.shape)[len(x.shape) :]
    return tuple([kept if type(n) is int and n == -1 else n for n, kept in zip(shape, own, strict=True)])


def _broadcast_like_rule(x: TensorType, shape: RuleShape) -> TensorType:
    call = "broadcast_like"
    target = _with_own_sizes(require_tensor(call, x), require_sizes(call, shape, -1))
    if any(size is None for size in target):
        raise refusal(call, "-1 keeps the size of an axis, so it cannot stand for a new one", x)
    require_stretch(call, "the shape", x, target, x)
    return TensorType(x.dtype, target)


@checked(_broadcast_like_rule)
def broadcast_like(x: TensorOf[DT], shape: Sequence[int]) -> TensorOf[DT]:
    """`x` repeated, without a copy, along new leading axes and along its axes of size 1. A -1 keeps a size.

    >>> sh.tensor([1, 2]).broadcast_like((2, -1)).tolist()
    [[1, 2], [1, 2]]
    """
    return views.broadcast(x, _with_own_sizes(x._signature, shape))


def _flip_rule(x: TensorType, axis: RuleAxes) -> TensorType:
    many_axes("flip", require_tensor("flip", x), axis)
    return x


@checked(_flip_rule)
def flip(x: Tensor[DT, *Dims], axis: Axes = None) -> Tensor[DT, *Dims]:
    """The given axes, or all, reversed.

    >>> sh.tensor([1, 2, 3]).flip(0).tolist()
    [3, 2, 1]
    """
    axes = sorted_axes(x, axis)
    return views.take_ranges(
        x, tuple(counted(n - 1, n, -1) if i in axes else whole(n) for i, n in enumerate(x._signature.shape))
    )


def _roll_rule(x: TensorType, shift: Dim | Sequence[Dim], axis: RuleAxes) -> TensorType:
    require_tensor("roll", x)
    shifts = shift if isinstance(shift, tuple | list) else [shift]
    for each in shifts:
        require_size("roll", "a shift", each, None)
    count = 1 if axis is None else len(many_axes("roll", x, axis))
    if len(shifts) != count:
        raise refusal("roll", f"it needs one shift for each axis: {count}, not {len(shifts)}", x)
    return x


@checked(_roll_rule)
def roll(x: Tensor[DT, *Dims], shift: int | Sequence[int], axis: Axes = None) -> Tensor[DT, *Dims]:
    """Elements moved forwards along each axis, or in the flattened tensor, and round from the end.

    >>> sh.tensor([1, 2, 3]).roll(1).tolist()
    [3, 1, 2]
    """
    rolled = views.reshape(x, (x.size,)) if axis is None else x._snapshot()
    axes = [0] if axis is None else [axis] if isinstance(axis, int) else axis
    for amount, each in zip([shift] if isinstance(shift, int) else shift, axes, strict=True):
        position, size = each % rolled.ndim, rolled.shape[each]
        if size and (
            cut := size - amount if 0 < amount < size else -amount if -size < amount < 0 else -amount % size
        ):
            parts = [views.narrow(rolled, position, part) for part in (span(cut, size), whole(cut))]
            rolled = views.concat(parts, position)
    return views.reshape(rolled, x._signature.shape)


def _repeat_rule(x: TensorType, *counts: Dim) -> TensorType:
    added = len(counts) - len(require_tensor("repeat", x).shape)
    if added < 0:
        raise refusal("repeat", f"it needs at least {len(x.shape)} counts, not {len(counts)}", x)
    pairs = zip((1,) * added + x.shape, require_sizes("repeat", counts), strict=True)
    return TensorType(x.dtype, tuple(size * count for size, count in pairs))


@checked(_repeat_rule)
def repeat(x: TensorOf[DT], *counts: int) -> TensorOf[DT]:
    """`x` tiled `counts[i]` times along each axis. Extra counts add leading axes.

    >>> sh.tensor([1, 2]).repeat(2).tolist()
    [1, 2, 1, 2]
    """
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spread = views.reshape(x, tuple(n for _, size in pairs for n in (1, size)))
    tiled = views.broadcast(spread, tuple(n for pair in pairs for n in pair))
    return views.reshape(tiled, tuple(count * size for count, size in pairs))


def _repeat_interleave_rule(x: TensorType, count: Dim, axis: Dim) -> TensorType:
    position = one_axis("repeat_interleave", require_tensor("repeat_interleave", x), axis)
    return with_axis(x, position, x.shape[position] * require_size("repeat_interleave", "count", count))


@checked(_repeat_interleave_rule)
def repeat_interleave(x: TensorOf[DT], count: int, axis: int) -> TensorOf[DT]:
    """Each element repeated `count` times along an axis.

    >>> sh.tensor([1, 2]).repeat_interleave(2, axis=0).tolist()
    [1, 1, 2, 2]
    """
    shape, axis = x.shape, axis % x.ndim
    spread = views.reshape(x, views.resized(shape, axis, shape[axis], 1))
    repeated = views.broadcast(spread, views.resized(shape, axis, shape[axis], count))
    return views.reshape(repeated, views.resized(shape, axis, shape[axis] * count))


def _extended(x: AnyTensor, axis: int, before: int, after: int, mode: str) -> AnyTensor:
    size = x.shape[axis]
    kept = views.narrow(x, axis, span(max(0, -before), size - max(0, -after)))
    before, after = max(0, before), max(0, after)
    if mode == "replicate":
        edges = [
            views.broadcast(views.narrow(x, axis, counted(at, 1)), views.resized(x.shape, axis, width))
            for at, width in ((0, before), (size - 1, after))
        ]
    elif mode == "reflect":
        edges = [
            views.narrow(x, axis, r) for r in (counted(before, before, -1), counted(size - 2, after, -1))
        ]
    else:
        size = kept.shape[axis]
        edges = [views.narrow(kept, axis, r) for r in (counted(size - before, before), whole(after))]
    return views.concat([edges[0], kept, edges[1]], axis)


def _pad_rule(x: TensorType, widths: RuleShape, mode: str, value: Scalar) -> TensorType:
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


@checked(_pad_rule)
def pad(
    x: TensorOf[DT],
    widths: Sequence[int],
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: float = 0,
) -> TensorOf[DT]:
    """`x` with elements added around its last axes. A negative width crops.

    As in PyTorch, `widths` is `(before, after)` for the last axis, then for the one before it, and so on.

    >>> sh.tensor([1, 2, 3]).pad((2, 1)).tolist(), sh.tensor([1, 2, 3]).pad((2, 1), "reflect").tolist()
    ([0, 0, 1, 2, 3, 0], [3, 2, 1, 2, 3, 2])
    """
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    if mode == "constant":
        fill: Any = float(value) if x.dtype.kind == "float" else int(value)
        return views.pad(x, pairs[::-1], fill)
    x = x._snapshot()
    for back, (before, after) in enumerate(pairs, start=1):
        if before or after:
            x = _extended(x, x.ndim - back, before, after, mode)
    return x


def diagonals(rows: int, columns: int, like: AnyTensor) -> AnyTensor:
    """`column - row` for each element of a matrix, on the device of `like`."""
    return views.iota(columns, like.device)[None, :] - views.iota(rows, like.device)[:, None]


@fused()
def _triangle(x: AnyTensor, diagonal: int, lower: bool) -> AnyTensor:
    offsets = diagonals(x.shape[-2], x.shape[-1], x)
    return (offsets <= diagonal if lower else offsets >= diagonal).where(x, 0)


def _triangle_type(call: str, x: TensorType, diagonal: Dim) -> TensorType:
    require_rank(call, require_tensor(call, x), 2)
    require_size(call, "diagonal", diagonal, None)
    return x


def _tril_rule(x: TensorType, diagonal: Dim) -> TensorType:
    return _triangle_type("tril", x, diagonal)


@checked(_tril_rule)
def tril(x: Tensor[DT, *Dims], diagonal: int = 0) -> Tensor[DT, *Dims]:
    """The last two axes with zeros above a diagonal. Diagonals above the main one count from 1.

    >>> sh.ones((2, 2), sh.i64).tril().tolist()
    [[1, 0], [1, 1]]
    """
    return _triangle(x, diagonal, True)


def _triu_rule(x: TensorType, diagonal: Dim) -> TensorType:
    return _triangle_type("triu", x, diagonal)


@checked(_triu_rule)
def triu(x: Tensor[DT, *Dims], diagonal: int = 0) -> Tensor[DT, *Dims]:
    """The last two axes with zeros below a diagonal.

    >>> sh.ones((2, 2), sh.i64).triu(1).tolist()
    [[0, 1], [0, 0]]
    """
    return _triangle(x, diagonal, False)
