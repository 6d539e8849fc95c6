"""Medians and quantiles. Each is NaN if an element is."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, overload

from shaped.core.signature import signature
from shaped.core.spans import counted
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import FLOATS, NUMBERS, accumulator, f64, i64
from shaped.functional.annotations import DT, Operand, RuleOperand, TensorOf
from shaped.functional.operands import as_tensor, sorted_axes
from shaped.functional.reduction import reduced
from shaped.functional.sorting import Ordered
from shaped.graph.checked import checked
from shaped.ops import indexing, reduction, views
from shaped.ops.assertion import refuse
from shaped.ops.elementwise import cast
from shaped.ops.views import Sizes
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    one_axis,
    require_alike,
    require_choice,
    require_fraction,
    require_rank,
    require_tensor,
)
from shaped.shapes.types import TensorType


def _in_rows(x: AnyTensor, axis: int | None, keepdims: bool) -> tuple[AnyTensor, Sizes]:
    """`x` with the elements to rank on its last axis, and the shape of one result for each row."""
    axes = sorted_axes(x, axis)
    others = [each for each in range(x.ndim) if each not in axes]
    rows = (*[x.shape[each] for each in others], math.prod([x.shape[each] for each in axes]))
    kept = tuple([1 if each in axes else size for each, size in enumerate(x.shape)])
    return views.reshape(views.permute(x, (*others, *axes)), rows), kept if keepdims else rows[:-1]


def _ranked(call: str, x: TensorType, axis: Dim | None, keepdims: bool) -> TensorType:
    if axis is not None:
        one_axis(call, require_tensor(call, x), axis)
    return reduced(call, x, axis, keepdims, NUMBERS if call == "median" else FLOATS, needs_elements=True)


def _median_rule(
    x: TensorType, axis: Dim | None, keepdims: bool
) -> TensorType | Ordered[TensorType, TensorType]:
    values = _ranked("median", x, axis, keepdims)
    return values if axis is None else Ordered(values, TensorType(i64, values.shape))


@overload
def median(x: TensorOf[DT], axis: None = None, keepdims: bool = False) -> TensorOf[DT]: ...
@overload
def median(x: TensorOf[DT], axis: int, keepdims: bool = False) -> Ordered[TensorOf[DT], TensorOf[i64]]: ...
@checked(_median_rule)
def median(x: TensorOf[Any], axis: int | None = None, keepdims: bool = False) -> Any:
    """The middle element, or the lower of the two middle ones. Along an axis, its position comes with it.

    `quantile(x, 0.5)` gives the mean of the two, as NumPy's median does.

    >>> x = sh.tensor([[4, 1, 3, 2]])
    >>> x.median().item(), x.median(1).indices.tolist()
    (2, [3])
    """
    rows, shape = _in_rows(x, axis, keepdims)
    last = rows.ndim - 1
    middle = views.narrow(reduction.argsort(rows, last), last, counted((rows.shape[-1] - 1) // 2, 1))
    if x.dtype.kind == "float":
        middle = rows.isnan().any(last, True).where(rows.isnan().argmax(last, True), middle)
    values = views.reshape(indexing.gather(rows, middle, last), shape)
    return values if axis is None else Ordered(values, views.reshape(middle, shape))


_PLACES: dict[str, Callable[[Any], AnyTensor]] = {
    "linear": lambda rank: rank,
    "lower": lambda rank: rank.floor(),
    "higher": lambda rank: rank.ceil(),
    "nearest": lambda rank: rank.round(),
    "midpoint": lambda rank: (rank.floor() + rank.ceil()) / 2,
}


def _quantile_rule(
    x: TensorType, q: RuleOperand, axis: Dim | None, keepdims: bool, interpolation: str
) -> TensorType:
    made = _ranked("quantile", x, axis, keepdims)
    require_choice("quantile", "interpolation", interpolation, *_PLACES)
    if not isinstance(q, TensorType):
        require_fraction("quantile", "q", q)
        return made
    require_alike("quantile", FLOATS, x, q)
    require_rank("quantile", q, 0, 1)
    return TensorType(x.dtype, (*q.shape, *made.shape))


@checked(_quantile_rule)
def quantile(
    x: TensorOf[DT],
    q: Operand[DT],
    axis: int | None = None,
    keepdims: bool = False,
    *,
    interpolation: Literal["linear", "lower", "higher", "nearest", "midpoint"] = "linear",
) -> TensorOf[DT]:
    """The value below which a fraction `q` of the elements lie. A vector of fractions adds a first axis.

    >>> sh.tensor([4.0, 1.0, 3.0, 2.0]).quantile(sh.tensor([0.5, 1.0])).tolist()
    [2.5, 4.0]
    """
    rows, shape = _in_rows(x, axis, keepdims)
    last, count = rows.ndim - 1, rows.shape[-1]
    fractions = as_tensor("quantile", q, signature(f64, (), x.device))
    if isinstance(q, Value):
        refuse(~((fractions >= 0) & (fractions <= 1)), "cannot call quantile: q{} is not between 0 and 1")
    # In the fractions' own dtype, an f32 0.1 of 10 steps comes to 1, as it is meant to.
    ranks = cast(cast(fractions, accumulator(fractions.dtype)) * (count - 1), f64).clamp(0, count - 1)
    places = views.reshape(_PLACES[interpolation](ranks), (*[1] * last, fractions.size))
    ordered, wide = rows.sort().values, accumulator(x.dtype)
    low, high = (
        cast(indexing.gather(ordered, cast(at, i64), last), wide) for at in (places.floor(), places.ceil())
    )
    share = cast(places - places.floor(), wide)
    found = ((low == high) & low.isinf()).where(low, low * (1 - share) + high * share)
    found = cast(ordered[..., -1:].isnan().where(math.nan, found), x.dtype)
    return views.reshape(views.permute(found, (last, *range(last))), (*fractions.shape, *shape))
