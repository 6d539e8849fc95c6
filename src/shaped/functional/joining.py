"""Ops that join tensors or cut one apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from shaped.core.signature import Signature
from shaped.core.spans import counted, whole
from shaped.core.value import AnyTensor
from shaped.dtypes import ALL
from shaped.functional.annotations import DT, TensorOf
from shaped.graph.checked import checked, planned
from shaped.ops import views
from shaped.ops.views import Ranges
from shaped.shapes import rules
from shaped.shapes.dims import Dim, Symbolic, differ, merge
from shaped.shapes.requirements import (
    known,
    one_axis,
    refusal,
    require_alike,
    require_size,
    require_sizes,
    require_tensor,
    with_axis,
)
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType


def _agreed(call: str, tensors: Sequence[TensorType], free: int | None) -> TensorType:
    """The shape that the tensors share off the axis `free`."""
    first = tensors[0]
    shape = first.shape
    for other in tensors[1:]:
        if len(other.shape) != len(shape):
            raise refusal(call, "the ranks differ", first, other)
        for axis, (a, b) in enumerate(zip(shape, other.shape, strict=True)):
            if axis != free and differ(a, b):
                raise refusal(call, f"sizes {a} and {b} differ on axis {axis}", first, other)
        shape = tuple(map(merge, shape, other.shape))
    return TensorType(first.dtype, shape)


def _first(call: str, tensors: Sequence[TensorType]) -> TensorType:
    if not isinstance(tensors, Sequence):
        raise TypeError(
            f"cannot call {call}: it takes a list or tuple of tensors, as in {call}([a, b], axis=0)"
        )
    if not tensors:
        raise refusal(call, "there are no tensors")
    require_alike(call, ALL, *(require_tensor(call, each) for each in tensors))
    return tensors[0]


def _concat_rule(tensors: Sequence[TensorType], axis: Dim) -> TensorType:
    position = one_axis("concat", _first("concat", tensors), axis)
    agreed = _agreed("concat", tensors, position)
    return with_axis(agreed, position, sum(each.shape[position] for each in tensors))


@checked(_concat_rule)
def concat(tensors: Sequence[TensorOf[DT]], axis: int = 0) -> TensorOf[DT]:
    """Tensors joined along an axis that they have.

    >>> sh.concat([sh.tensor([1, 2]), sh.tensor([3])]).tolist()
    [1, 2, 3]
    """
    return views.concat(tensors, axis % tensors[0].ndim)


def _stack_rule(tensors: Sequence[TensorType], axis: Dim) -> TensorType:
    position = one_axis("stack", _first("stack", tensors), axis, added=1)
    agreed = _agreed("stack", tensors, None)
    return TensorType(agreed.dtype, (*agreed.shape[:position], len(tensors), *agreed.shape[position:]))


@checked(_stack_rule)
def stack(tensors: Sequence[TensorOf[DT]], axis: int = 0) -> TensorOf[DT]:
    """Tensors of one shape joined along a new axis.

    >>> sh.stack([sh.tensor([1, 2]), sh.tensor([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    shape = tensors[0].shape
    axis %= len(shape) + 1
    widened = (*shape[:axis], 1, *shape[axis:])
    return views.concat([views.reshape(each, widened) for each in tensors], axis)


@planned
def _cuts(call: str, x: Signature, amount: object, axis: int) -> list[Ranges]:
    pieces: Any = getattr(rules, call)(x, amount, axis)
    axis %= len(x.shape)
    sizes, axes = [piece.shape[axis] for piece in pieces], tuple(map(whole, x.shape))
    spans = (counted(end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True))
    return [(*axes[:axis], span, *axes[axis + 1 :]) for span in spans]


def _cut(call: str, x: AnyTensor, amount: object, axis: int) -> tuple[AnyTensor, ...]:
    return tuple([views.take_ranges(x, ranges) for ranges in _cuts(call, x, amount, axis)])


def _cut_type(x: TensorType, axis: int, sizes: Sequence[Dim]) -> tuple[TensorType, ...]:
    """One type for each size. There may be millions, but few that differ."""
    distinct = dict(zip(map(id, sizes), sizes, strict=True))
    types = {key: with_axis(x, axis, size) for key, size in distinct.items()}
    return tuple(map(types.__getitem__, map(id, sizes)))


def _pieces(total: Dim, size: Dim) -> Sequence[Dim]:
    if isinstance(total, Symbolic) or isinstance(size, Symbolic):
        count = known(total // size)
        return [size] * known(count if count * size == total else total)
    count, rest = divmod(total, size)
    return [size] * count + [rest] * (rest > 0 or not count)


def _split_rule(x: TensorType, sizes: Dim | Sequence[Dim], axis: Dim) -> tuple[TensorType, ...]:
    position = one_axis("split", require_tensor("split", x), axis)
    total = x.shape[position]
    if isinstance(sizes, tuple | list):
        pieces: Sequence[Dim] = require_sizes("split", sizes)
        if differ(sum(pieces), total):
            raise refusal("split", f"the sizes add up to {sum(pieces)}, and axis {position} has {total}", x)
    else:
        pieces = _pieces(total, require_size("split", "the size", sizes, 1))
    return _cut_type(x, position, pieces)


@shape_rule(_split_rule)
def split(x: TensorOf[DT], sizes: int | Sequence[int], axis: int = 0) -> tuple[TensorOf[DT], ...]:
    """An axis cut into pieces of the given sizes, or of one size with a shorter piece last.

    >>> [piece.tolist() for piece in sh.arange(5).split(2)]
    [[0, 1], [2, 3], [4]]
    """
    return _cut("split", x, sizes, axis)


def _chunk_rule(x: TensorType, chunks: Dim, axis: Dim) -> tuple[TensorType, ...]:
    position = one_axis("chunk", require_tensor("chunk", x), axis)
    total, count = x.shape[position], known(require_size("chunk", "chunks", chunks, 1))
    size = (total + count - 1) // count if differ(total // count * count, total) else total // count
    pieces = [size] * (count - 1) + [total - size * (count - 1)]
    if (
        isinstance(size, int)
        and isinstance(total, int)
        and (type(total) is int or total < size * (count - 1))
    ):
        filled = _pieces(total, size) if size else []
        pieces = [*filled, *[0] * (count - len(filled))]
    return _cut_type(x, position, pieces)


@shape_rule(_chunk_rule)
def chunk(x: TensorOf[DT], chunks: int, axis: int = 0) -> tuple[TensorOf[DT], ...]:
    """An axis cut into exactly `chunks` pieces of size `ceil(n / chunks)`, of which the last may fall short.

    >>> [piece.tolist() for piece in sh.arange(5).chunk(2)]
    [[0, 1, 2], [3, 4]]
    """
    return _cut("chunk", x, chunks, axis)


def _unbind_rule(x: TensorType, axis: Dim) -> tuple[TensorType, ...]:
    position = one_axis("unbind", require_tensor("unbind", x), axis)
    return (with_axis(x, position),) * known(x.shape[position])


@checked(_unbind_rule)
def unbind(x: TensorOf[DT], axis: int = 0) -> tuple[TensorOf[DT], ...]:
    """Every slice along an axis, without that axis.

    >>> [piece.tolist() for piece in sh.tensor([[1, 2], [3, 4]]).unbind(1)]
    [[1, 3], [2, 4]]
    """
    axis %= x.ndim
    shape = views.resized(x.shape, axis)
    return tuple(views.reshape(views.narrow(x, axis, range(i, i + 1)), shape) for i in range(x.shape[axis]))
