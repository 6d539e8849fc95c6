"""Ops that join tensors or cut one apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from shaped.core.checked import checked, planned
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.functional.annotations import DT, TensorOf
from shaped.ops import views
from shaped.ops.views import Ranges
from shaped.shapes import rules


@checked
def concat(tensors: Sequence[TensorOf[DT]], axis: int = 0) -> TensorOf[DT]:
    """Tensors joined along an axis that they have.

    >>> sh.concat([sh.tensor([1, 2]), sh.tensor([3])]).tolist()
    [1, 2, 3]
    """
    return views.concat(tensors, axis % tensors[0].ndim)


@checked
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
    sizes, whole = [piece.shape[axis] for piece in pieces], tuple(map(range, x.shape))
    spans = (range(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True))
    return [(*whole[:axis], span, *whole[axis + 1 :]) for span in spans]


def _cut(call: str, x: AnyTensor, amount: object, axis: int) -> tuple[AnyTensor, ...]:
    return tuple([views.take_ranges(x, ranges) for ranges in _cuts(call, x, amount, axis)])


def split(x: TensorOf[DT], sizes: int | Sequence[int], axis: int = 0) -> tuple[TensorOf[DT], ...]:
    """An axis cut into pieces of the given sizes, or of one size with a shorter piece last.

    >>> [piece.tolist() for piece in sh.arange(5).split(2)]
    [[0, 1], [2, 3], [4]]
    """
    return _cut("split", x, sizes, axis)


def chunk(x: TensorOf[DT], chunks: int, axis: int = 0) -> tuple[TensorOf[DT], ...]:
    """An axis cut into exactly `chunks` pieces of size `ceil(n / chunks)`, of which the last may fall short.

    >>> [piece.tolist() for piece in sh.arange(5).chunk(2)]
    [[0, 1, 2], [3, 4]]
    """
    return _cut("chunk", x, chunks, axis)


@checked
def unbind(x: TensorOf[DT], axis: int = 0) -> tuple[TensorOf[DT], ...]:
    """Every slice along an axis, without that axis.

    >>> [piece.tolist() for piece in sh.tensor([[1, 2], [3, 4]]).unbind(1)]
    [[1, 3], [2, 4]]
    """
    axis %= x.ndim
    shape = views.resized(x.shape, axis)
    return tuple(views.reshape(views.narrow(x, axis, range(i, i + 1)), shape) for i in range(x.shape[axis]))
