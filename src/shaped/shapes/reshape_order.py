"""The one static-only rule: a reshape of symbolic dims may only split or merge neighbouring axes."""

import operator
from itertools import accumulate

from shaped.errors import ShapeError
from shaped.shapes.dims import Dim, Dims, Symbolic, differ, show, to_polynomial
from shaped.shapes.polynomials import constant, divide_exactly, multiply


class ReshapeOrderError(ShapeError):
    """A reshape keeps the number of elements but moves data between axes."""


def check_order(source: Dims, target: Dims) -> None:
    """Raise if the reshape cuts the elements at places that do not nest, as (B, T, H*K) to (B, H, T, K) does."""
    if not any(isinstance(dim, Symbolic) for dim in source + target):
        return
    before, after = list(accumulate(source, operator.mul)), list(accumulate(target, operator.mul))
    # A cut that both shapes make nests with every other, even if only exact division shows it.
    only_before = [cut for cut in before if all(differ(cut, other) for other in after)]
    only_after = [cut for cut in after if all(differ(cut, other) for other in before)]
    if not all(_nest(cut, other) for cut in only_before for other in only_after):
        raise ReshapeOrderError(
            f"cannot reshape {show(source)} to {show(target)}: it would scramble the data; "
            + _advice(source, target)
        )


def _nest(a: Dim, b: Dim) -> bool:
    first, second = to_polynomial(a), to_polynomial(b)
    if not first or not second:
        return True
    proportional = multiply(first, constant(second[0][1])) == multiply(second, constant(first[0][1]))
    return proportional or bool(divide_exactly(first, second) or divide_exactly(second, first))


def _advice(source: Dims, target: Dims) -> str:
    if order := _regrouping(target, source):
        back = tuple(order.index(axis) for axis in range(len(order)))
        if len(source) == len(target):
            return f"use permute{back}"
        return f"reshape to {show(target[axis] for axis in order)}, then permute{back}"
    if order := _regrouping(source, target):
        return f"permute{order} first"
    return "permute the axes, or flatten first if this order is meant"


def _regrouping(fine: Dims, coarse: Dims) -> tuple[int, ...] | None:
    """An order of the axes of `fine` in which merging neighbours gives `coarse`."""
    unused = list(range(len(fine)))
    order: list[int] = []
    for dim in coarse:
        groups = [[a] for a in unused] + [[a, b] for a in unused for b in unused if a < b]
        for group in groups:
            if not differ(fine[group[0]] * (fine[group[1]] if group[1:] else 1), dim):
                order += group
                unused = [axis for axis in unused if axis not in group]
                break
        else:
            return None
    return None if unused else tuple(order)
