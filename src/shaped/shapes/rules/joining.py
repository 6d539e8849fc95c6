"""Rules of the ops that join tensors or cut one apart."""

from collections.abc import Sequence

from shaped.dtypes import ALL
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
from shaped.shapes.types import TensorType


def _first(call: str, tensors: Sequence[TensorType]) -> TensorType:
    if not isinstance(tensors, Sequence):
        raise TypeError(
            f"cannot call {call}: it takes a list or tuple of tensors, as in {call}([a, b], axis=0)"
        )
    if not tensors:
        raise refusal(call, "there are no tensors")
    require_alike(call, ALL, *(require_tensor(call, each) for each in tensors))
    return tensors[0]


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


def concat(tensors: Sequence[TensorType], axis: Dim = 0) -> TensorType:
    position = one_axis("concat", _first("concat", tensors), axis)
    agreed = _agreed("concat", tensors, position)
    return with_axis(agreed, position, sum(each.shape[position] for each in tensors))


def stack(tensors: Sequence[TensorType], axis: Dim = 0) -> TensorType:
    position = one_axis("stack", _first("stack", tensors), axis, added=1)
    agreed = _agreed("stack", tensors, None)
    return TensorType(agreed.dtype, (*agreed.shape[:position], len(tensors), *agreed.shape[position:]))


def _pieces(total: Dim, size: Dim) -> Sequence[Dim]:
    if isinstance(total, Symbolic) or isinstance(size, Symbolic):
        count = known(total // size)
        return [size] * known(count if count * size == total else total)
    whole, rest = divmod(total, size)
    return [size] * whole + [rest] * (rest > 0 or not whole)


def _cut(x: TensorType, axis: int, sizes: Sequence[Dim]) -> tuple[TensorType, ...]:
    """One type for each size. There may be millions, but few that differ."""
    types = {size: with_axis(x, axis, size) for size in set(sizes)}
    return tuple(map(types.__getitem__, sizes))


def split(x: TensorType, sizes: Dim | Sequence[Dim], axis: Dim = 0) -> tuple[TensorType, ...]:
    position = one_axis("split", require_tensor("split", x), axis)
    total = x.shape[position]
    if isinstance(sizes, tuple | list):
        pieces: Sequence[Dim] = require_sizes("split", sizes)
        if differ(sum(pieces), total):
            raise refusal("split", f"the sizes add up to {sum(pieces)}, and axis {position} has {total}", x)
    else:
        pieces = _pieces(total, require_size("split", "the size", sizes, 1))
    return _cut(x, position, pieces)


def chunk(x: TensorType, chunks: Dim, axis: Dim = 0) -> tuple[TensorType, ...]:
    position = one_axis("chunk", require_tensor("chunk", x), axis)
    total, count = x.shape[position], known(require_size("chunk", "chunks", chunks, 1))
    size = (total + count - 1) // count if differ(total // count * count, total) else total // count
    pieces = [size] * (count - 1) + [total - size * (count - 1)]
    if isinstance(size, int) and isinstance(total, int):
        filled = _pieces(total, size) if size else []
        pieces = [*filled, *[0] * (count - len(filled))]
    return _cut(x, position, pieces)


def unbind(x: TensorType, axis: Dim = 0) -> tuple[TensorType, ...]:
    position = one_axis("unbind", require_tensor("unbind", x), axis)
    return (with_axis(x, position),) * known(x.shape[position])
