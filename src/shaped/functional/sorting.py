"""Ops that order elements. They are stable, and take NaN to be the greatest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.checked import checked
from shaped.dtypes import i64
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.ops import indexing, reduction, views

if TYPE_CHECKING:
    from shaped.tensors import Tensor


@checked
def argsort(x: Tensor[DT, *Dims], axis: int = -1, descending: bool = False) -> Tensor[i64, *Dims]:
    """The positions that put an axis in order.

    >>> sh.tensor([30, 10, 20]).argsort().tolist()
    [1, 2, 0]
    """
    return reduction.argsort(x, axis % x.ndim, bool(descending))


@checked
def sort(
    x: Tensor[DT, *Dims], axis: int = -1, descending: bool = False
) -> tuple[Tensor[DT, *Dims], Tensor[i64, *Dims]]:
    """An axis in order, and the positions that its elements came from.

    >>> [each.tolist() for each in sh.tensor([30, 10, 20]).sort()]
    [[10, 20, 30], [1, 2, 0]]
    """
    order = reduction.argsort(x, axis % x.ndim, bool(descending))
    return indexing.gather(x, order, axis % x.ndim), order


@checked
def topk(x: TensorOf[DT], k: int, axis: int = -1, largest: bool = True) -> tuple[TensorOf[DT], TensorOf[i64]]:
    """The `k` greatest, or least, elements along an axis in order, and their positions.

    >>> [each.tolist() for each in sh.tensor([30, 10, 20]).topk(2)]
    [[30, 20], [0, 2]]
    """
    axis %= x.ndim
    order = views.narrow(reduction.argsort(x, axis, bool(largest)), axis, range(k))
    return indexing.gather(x, order, axis), order
