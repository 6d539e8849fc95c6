"""Ops that order elements. They are stable, and take NaN to be the greatest."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from shaped.core.sizes import is_dynamic, typical
from shaped.core.spans import whole
from shaped.core.value import AnyTensor
from shaped.dtypes import i64
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, reduction, views
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import below, one_axis, refusal, require_size, require_tensor, with_axis
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

NARROWEST_BLOCK = 8

Values = TypeVar("Values", covariant=True)
Indices = TypeVar("Indices", covariant=True)


class Ordered(NamedTuple, Generic[Values, Indices]):
    """Elements, and the positions that they came from."""

    values: Values
    indices: Indices


def _argsort_rule(x: TensorType, axis: Dim) -> TensorType:
    one_axis("argsort", require_tensor("argsort", x), axis)
    return TensorType(i64, x.shape)


@checked(_argsort_rule)
def argsort(x: Tensor[DT, *Dims], axis: int = -1, descending: bool = False) -> Tensor[i64, *Dims]:
    """The positions that put an axis in order.

    >>> sh.tensor([30, 10, 20]).argsort().tolist()
    [1, 2, 0]
    """
    return reduction.argsort(x, axis % x.ndim, bool(descending))


def _sort_rule(x: TensorType, axis: Dim) -> tuple[TensorType, TensorType]:
    one_axis("sort", require_tensor("sort", x), axis)
    return Ordered(x, TensorType(i64, x.shape))


@checked(_sort_rule)
def sort(
    x: Tensor[DT, *Dims], axis: int = -1, descending: bool = False
) -> Ordered[Tensor[DT, *Dims], Tensor[i64, *Dims]]:
    """An axis in order, and the positions that its elements came from.

    >>> [each.tolist() for each in sh.tensor([30, 10, 20]).sort()]
    [[10, 20, 30], [1, 2, 0]]
    """
    order = reduction.argsort(x, axis % x.ndim, bool(descending))
    return Ordered(indexing.gather(x, order, axis % x.ndim), order)


def _topk_rule(x: TensorType, k: Dim, axis: Dim) -> tuple[TensorType, TensorType]:
    position = one_axis("topk", require_tensor("topk", x), axis)
    if below(x.shape[position], require_size("topk", "k", k)):
        raise refusal("topk", f"k is {k}, and axis {position} has only {x.shape[position]}", x)
    values = with_axis(x, position, k)
    return Ordered(values, TensorType(i64, values.shape))


@checked(_topk_rule)
def topk(
    x: TensorOf[DT], k: int, axis: int = -1, largest: bool = True
) -> Ordered[TensorOf[DT], TensorOf[i64]]:
    """The `k` greatest, or least, elements along an axis in order, and their positions.

    >>> best = sh.tensor([30, 10, 20]).topk(2)
    >>> best.values.tolist(), best.indices.tolist()
    ([30, 20], [0, 2])
    """
    axis %= x.ndim
    order = _leading(x.detach(), k, axis, bool(largest))
    return Ordered(indexing.gather(x, order, axis), order)


@fused()
def _leading(x: AnyTensor, k: int, axis: int, largest: bool) -> AnyTensor:
    def first(values: AnyTensor) -> AnyTensor:
        return views.narrow(reduction.argsort(values, axis, largest), axis, whole(k))

    size = x.shape[axis]
    width = 1 << (typical(size) // max(1, typical(k))).bit_length() // 2
    # The least of a block that holds NaN is NaN, which would hide the others.
    if width < NARROWEST_BLOCK or not largest or x.dtype.kind != "float":
        return first(x)
    # The k greatest elements lie in the k blocks with the greatest peaks, so only those are sorted.
    count, tail = size // width + 1 if is_dynamic(size) else -(-size // width), (1,) * (x.ndim - axis - 1)
    if count < k:
        return first(x)
    padded = views.pad(x, [(0, count * width - size)] + [(0, 0)] * len(tail), -math.inf)
    peaks = reduction.maximum(views.reshape(padded, views.resized(x.shape, axis, count, width)), (axis + 1,))
    blocks = first(peaks)
    starts = indexing.gather(blocks, reduction.argsort(blocks, axis), axis).unsqueeze(axis + 1) * width
    offsets = views.reshape(views.iota(width, x.device), (1,) * (axis + 1) + (width, *tail))
    candidates = (starts + offsets).flatten(axis, axis + 1)
    return indexing.gather(candidates, first(indexing.gather(padded, candidates, axis)), axis)
