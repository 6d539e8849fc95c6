"""Searching, counting and sets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from shaped.core.conversion import adopt, to_numpy
from shaped.core.device import Array
from shaped.core.modes import tracer
from shaped.core.value import AnyTensor, Placeholder
from shaped.dtypes import ALL, INTEGERS, NUMBERS, accumulator, boolean, i64, total_dtype
from shaped.errors import TraceError
from shaped.functional.annotations import DT, Dims, Operand, RuleOperand, TensorOf, Wide
from shaped.functional.operands import as_tensor, summable
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.elementwise import cast
from shaped.shapes.dims import DYNAMIC, Dim, differ
from shaped.shapes.requirements import (
    one_axis,
    refusal,
    require_alike,
    require_fit,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
    with_axis,
)
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# With more candidates than this, `isin` sorts them.
MOST_COMPARED = 32


@fused(work=lambda rows, values, _: 8 * values.size)
def _bisected(rows: AnyTensor, values: AnyTensor, comparison: str) -> AnyTensor:
    """How many elements of each row come before each value, by binary search."""
    last, count = rows.ndim - 1, rows.shape[-1]
    found, step = views.broadcast(views.iota(1, rows.device), values.shape), 1
    while 2 * step <= count:
        step *= 2
    while step and count:
        probe = indexing.gather(rows, (found + (step - 1)).minimum(count - 1), last)
        is_before = probe < values if comparison == "lt" else ~getattr(probe, comparison)(values)
        found, step = is_before.where((found + step).minimum(count), found), step // 2
    return found


def _searchsorted_rule(x: TensorType, values: RuleOperand) -> TensorType:
    call = "searchsorted"
    require_rank(call, require_tensor(call, x, NUMBERS), 1)
    if not isinstance(values, TensorType):
        require_fit(call, values, x.dtype)
        values = TensorType(x.dtype, ())
    require_alike(call, NUMBERS, x, values)
    if len(x.shape) > 1 and (
        len(values.shape) != len(x.shape) or any(map(differ, x.shape[:-1], values.shape))
    ):
        raise refusal(call, "they must agree on all axes but the last", x, values)
    return TensorType(i64, values.shape)


@checked(_searchsorted_rule)
def searchsorted(x: TensorOf[DT], values: Operand[DT], *, right: bool = False) -> TensorOf[i64]:
    """Where each value would go in the sorted last axis of `x`: before its equals, or with `right` after them.

    >>> sh.tensor([1, 3, 3, 7]).searchsorted(sh.tensor([3, 9])).tolist()
    [1, 4]
    """
    sought = as_tensor("searchsorted", values, x._signature).detach()
    found = _bisected(x.detach(), sought.flatten() if x.ndim == 1 else sought, "gt" if right else "ge")
    return views.reshape(found, sought.shape)


def _isin_rule(x: TensorType, candidates: TensorType) -> TensorType:
    require_alike("isin", ALL, x, require_tensor("isin", candidates))
    return TensorType(boolean, x.shape)


@checked(_isin_rule)
def isin(x: Tensor[DT, *Dims], candidates: TensorOf[DT], *, invert: bool = False) -> Tensor[boolean, *Dims]:
    """Whether each element equals one of the candidates, or with `invert` none of them.

    >>> sh.tensor([1, 2, 3]).isin(sh.tensor([3, 1])).tolist()
    [True, False, True]
    """
    found = views.reshape(_among(x.detach().flatten(), candidates.detach().flatten()), x._signature.shape)
    return ~found if invert else found


@fused()
def _among(x: AnyTensor, candidates: AnyTensor) -> AnyTensor:
    if candidates.size <= MOST_COMPARED:
        return (x[:, None] == candidates[None, :]).any(1)
    ordered = candidates.sort().values
    return indexing.gather(ordered, _bisected(ordered, x, "lt").minimum(ordered.size - 1), 0) == x


def _elements(call: str, x: AnyTensor, advice: str) -> Array:
    if tracer.get() is not None and isinstance(x._data, Placeholder):
        raise TraceError(
            f"cannot call {call} inside jit: the shape of its result depends on the data; {advice}"
        )
    return to_numpy(x, f"call {call}")


def _bincount_rule(
    x: TensorType, weights: TensorType | None, minlength: Dim, length: Dim | None
) -> TensorType:
    call = "bincount"
    require_rank(call, require_tensor(call, x, INTEGERS), 1, 1)
    require_size(call, "minlength", minlength)
    if weights is not None:
        require_shape(call, "weights", require_tensor(call, weights, NUMBERS), x.shape, x)
    if length is not None and minlength != 0:
        raise TypeError("cannot call bincount with both minlength and length")
    size = DYNAMIC if length is None else require_size(call, "length", length)
    return TensorType(i64 if weights is None else total_dtype(weights.dtype), (size,))


@overload
def bincount(
    x: TensorOf[Any], weights: None = None, minlength: int = 0, *, length: int | None = None
) -> TensorOf[i64]: ...
@overload
def bincount(
    x: TensorOf[Any], weights: TensorOf[Wide], minlength: int = 0, *, length: int | None = None
) -> TensorOf[Wide]: ...
@overload
def bincount(
    x: TensorOf[Any], weights: TensorOf[Any], minlength: int = 0, *, length: int | None = None
) -> TensorOf[Any]: ...
@checked(_bincount_rule)
def bincount(
    x: TensorOf[Any], weights: TensorOf[Any] | None = None, minlength: int = 0, *, length: int | None = None
) -> TensorOf[Any]:
    """How often each of 0, 1, 2, ... occurs, or the sum of its weights. Under `jit` it needs the `length`.

    >>> sh.tensor([0, 2, 2]).bincount().tolist(), sh.tensor([0, 2, 2]).bincount(length=4).tolist()
    ([1, 0, 2], [1, 0, 2, 0])
    """
    if length is None:
        values = _elements("bincount", x, "pass length=")
        length = max(minlength, int(values.max()) + 1 if values.size else 0)
    positions = indexing.bounded(x, length, "call bincount", wraps=False)
    added = views.filled(positions, 1, x.shape) if weights is None else summable(weights)
    return indexing.scatter(views.filled(added, 0, (length,)), positions, added, 0, add=True)


def _unique_rule(
    x: TensorType, return_inverse: bool, return_counts: bool, axis: Dim | None
) -> TensorType | tuple[TensorType, ...]:
    require_tensor("unique", x)
    if axis is None:
        values, inverse = TensorType(x.dtype, (DYNAMIC,)), x.shape
    else:
        position = one_axis("unique", x, axis)
        values, inverse = with_axis(x, position, DYNAMIC), (x.shape[position],)
    more = [TensorType(i64, inverse)] * bool(return_inverse) + [TensorType(i64, (DYNAMIC,))] * bool(
        return_counts
    )
    return (values, *more) if more else values


@overload
def unique(
    x: TensorOf[DT],
    *,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
) -> TensorOf[DT]: ...
@overload
def unique(
    x: TensorOf[DT],
    *,
    return_inverse: Literal[True],
    return_counts: Literal[False] = False,
    axis: int | None = None,
) -> tuple[TensorOf[DT], TensorOf[i64]]: ...
@overload
def unique(
    x: TensorOf[DT],
    *,
    return_inverse: Literal[False] = False,
    return_counts: Literal[True],
    axis: int | None = None,
) -> tuple[TensorOf[DT], TensorOf[i64]]: ...
@overload
def unique(
    x: TensorOf[DT], *, return_inverse: Literal[True], return_counts: Literal[True], axis: int | None = None
) -> tuple[TensorOf[DT], TensorOf[i64], TensorOf[i64]]: ...
@checked(_unique_rule)
def unique(
    x: TensorOf[Any], *, return_inverse: bool = False, return_counts: bool = False, axis: int | None = None
) -> Any:
    """The distinct elements, or slices along an axis, in order. It has no gradient, and cannot be compiled.

    If asked for, each element's position among them follows, and then how often each occurs.

    >>> [each.tolist() for each in sh.tensor([7, 3, 7]).unique(return_inverse=True, return_counts=True)]
    [[3, 7], [1, 0, 1], [1, 2]]
    """
    given = _elements("unique", cast(x, accumulator(x.dtype)), "do this outside")
    values, inverse, counts = np.unique(given, False, True, True, axis, equal_nan=False)
    inverse = inverse.reshape(x.shape if axis is None else x.shape[axis])
    wanted = [inverse] * bool(return_inverse) + [counts] * bool(return_counts)
    distinct = cast(adopt(values, x.device), x.dtype)
    return (distinct, *[adopt(each.astype(np.int64), x.device) for each in wanted]) if wanted else distinct
