"""The one static-only rule: a reshape of named axes may only split or merge neighbouring axes."""

import operator
from itertools import accumulate

from shaped.errors import ShapeError
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Symbolic, differ, has_plain, product, show, to_polynomial
from shaped.shapes.exactness import as_fraction, equal_when_exact
from shaped.shapes.polynomials import constant, divide_exactly, multiply


class ReshapeOrderError(ShapeError):
    """A reshape keeps the number of elements but moves data between axes."""


class AxisSize(int):
    """In the checker, the constant size of one axis. Its identity tells where a reshape puts that axis."""


def check_order(source: Dims, target: Dims) -> None:
    """Raise if the reshape cuts the elements at places that do not nest, as (B, T, H*K) to (B, H, T, K) does."""
    if not any(isinstance(dim, Symbolic | AxisSize) for dim in source + target) or _skews(source, target):
        return
    if _moves_an_axis(source, target) or _cuts_across(source, target):
        raise ReshapeOrderError(
            f"cannot reshape {show(source)} to {show(target)}: it would scramble the data; "
            + _advice(source, target)
        )


def _skews(source: Dims, target: Dims) -> bool:
    """Whether it is (T, T + 1) to (T + 1, T) or the like, by which attention shifts relative positions."""
    if len(source) < 2 or source[-2:] != target[:-3:-1]:
        return False
    rows, columns = source[-2:]
    return columns in (rows + 1, 2 * rows, 2 * rows - 1) or len(to_polynomial(columns) or ()) > 1


def _moves_an_axis(source: Dims, target: Dims) -> bool:
    """Whether an axis is in both shapes, with other sizes before it and after it."""

    def places(dim: Dim, shape: Dims) -> list[int]:
        return [i for i, each in enumerate(shape) if each is dim or (has_plain(dim) and each == dim)]

    for dim in source:
        if isinstance(dim, AxisSize) or has_plain(dim):
            match places(dim, source), places(dim, target):
                case [old], [new] if product(source[old + 1 :]) != product(target[new + 1 :]):
                    a, b = product(source[:old]), product(target[:new])
                    if DYNAMIC not in source + target and _scaled(a, b):
                        return True
    return False


def _scaled(a: Dim, b: Dim) -> bool:
    """Whether one is the other times a size other than 1."""
    first, second = to_polynomial(a), to_polynomial(b)
    if not first or not second or equal_when_exact(first, second):
        return False
    return not (has_plain(a) or has_plain(b)) or _nest(a, b)


def _cuts_across(source: Dims, target: Dims) -> bool:
    if any(map(has_plain, source + target)):
        return False
    before, after = list(accumulate(source, operator.mul)), list(accumulate(target, operator.mul))
    # A cut that both shapes make nests with every other, even if only exact division shows it.
    only_before = [cut for cut in before if all(differ(cut, other) for other in after)]
    only_after = [cut for cut in after if all(differ(cut, other) for other in before)]
    return not all(_nest(cut, other) for cut in only_before for other in only_after)


def _nest(a: Dim, b: Dim) -> bool:
    first, second = to_polynomial(a), to_polynomial(b)
    if not first or not second or divide_exactly(first, second) or divide_exactly(second, first):
        return True
    try:
        (top, bottom), (other_top, other_bottom) = as_fraction(first), as_fraction(second)
    except OverflowError:
        return True
    first, second = multiply(top, other_bottom), multiply(other_top, bottom)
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
            if _agree(product(fine[axis] for axis in group), dim):
                order += group
                unused = [axis for axis in unused if axis not in group]
                break
        else:
            return None
    return None if unused else tuple(order)


def _agree(a: Dim, b: Dim) -> bool:
    first, second = to_polynomial(a), to_polynomial(b)
    return first is None or second is None or equal_when_exact(first, second)
