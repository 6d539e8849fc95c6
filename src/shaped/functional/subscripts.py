"""`x[key]`, and the copy of `x` that differs at `key`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from shaped.core.conversion import constant, from_data, require_values
from shaped.core.modes import tracer
from shaped.core.signature import Signature, signature
from shaped.core.spans import counted, is_whole, lengths, whole
from shaped.core.value import AnyTensor, Placeholder, Value, wrap
from shaped.dtypes import ALL, NUMBERS, boolean, i64
from shaped.errors import TraceError
from shaped.functional.annotations import DT, Dims, Operand, RuleOperand, TensorOf
from shaped.functional.operands import as_tensor, signature_of
from shaped.graph.checked import planned, replayed
from shaped.ops import indexing, views
from shaped.ops.views import Ranges, Sizes
from shaped.shapes import rules, subscripts
from shaped.shapes.broadcasting import combine, require_stretch
from shaped.shapes.dims import DYNAMIC
from shaped.shapes.requirements import require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

Entry: TypeAlias = (
    "int | slice | EllipsisType | list[Any] | np.ndarray[Any, Any] | np.integer[Any] | AnyTensor | None"
)
Key: TypeAlias = "Entry | tuple[Entry, ...]"

_BASIC = frozenset({int, slice, type(None), EllipsisType})


@dataclass(frozen=True)
class _Plan:
    """Slice to `ranges` and reshape to `view`; then bring the looked-up axes together with `order`."""

    ranges: Ranges | None
    view: Sizes
    order: Sizes
    position: int
    looked_up: Sizes
    index_shape: Sizes
    shape: Sizes


@planned
def _plan(x: Signature, *key: object) -> _Plan:
    selection: Any = subscripts.select(x, key)
    ranges: list[range] = []
    for entry in selection.entries:
        if entry is not None:
            size = x.shape[len(ranges)]
            if isinstance(entry, Signature):
                ranges += map(whole, entry.shape if entry.dtype is boolean else [size])
            elif isinstance(entry, slice):
                ranges.append(counted(*subscripts.slice_positions(size, entry)))
            else:
                ranges.append(counted(entry + size if entry < 0 else entry, 1))
    rest = [axis for axis in range(len(selection.view)) if axis not in selection.looked_up]
    position = selection.position
    return _Plan(
        None if all(map(is_whole, ranges, x.shape)) else tuple(ranges),
        selection.view,
        (*rest[:position], *selection.looked_up, *rest[position:]),
        position,
        tuple(selection.view[axis] for axis in selection.looked_up),
        selection.index_shape,
        selection.shape,
    )


def _with_tensors(like: Signature, key: Any) -> Sequence[Any]:
    """The entries of a key, with lists and arrays as tensors."""
    entries = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, entries)):
        return entries
    return [
        from_data(each, i64 if np.size(each) == 0 else None, like.device)
        if isinstance(each, list | np.ndarray)
        else each
        for each in entries
    ]


def _resolved(call: str, x: AnyTensor, key: Any) -> tuple[_Plan, list[AnyTensor]]:
    """The plan for a key, and one tensor of positions for each axis that it looks up."""
    entries = _with_tensors(signature_of(call, x), key)
    plan = _plan(x, *entries)
    if not plan.looked_up:
        return plan, []
    expanded: list[Any] = []
    for entry in entries:
        if isinstance(entry, Value) and entry._signature.dtype is boolean:
            expanded += _true_positions("index with a mask", entry._snapshot())
        else:
            expanded.append(entry)
    return _plan(x, *expanded), [each._snapshot() for each in expanded if isinstance(each, Value)]


def _true_positions(call: str, x: AnyTensor) -> list[AnyTensor]:
    if tracer.get() is not None and isinstance(x._data, Placeholder):
        raise TraceError(
            f"cannot {call} inside jit: the shape of its result depends on the data; "
            "keep the shape with where or masked_fill, or do this outside"
        )
    device = x.device
    found = device.xp.nonzero(require_values(x, call))
    return [wrap(each, signature(i64, each.shape, device)) for each in found]


def _viewed(x: AnyTensor, plan: _Plan) -> AnyTensor:
    return views.reshape(x if plan.ranges is None else views.take_ranges(x, plan.ranges), plan.view)


def _lined_up(view: AnyTensor, plan: _Plan, positions: list[AnyTensor]) -> tuple[AnyTensor, AnyTensor]:
    """The view with its looked-up axes merged into one, and the index into that axis."""
    flat = indexing.bounded(positions[0], plan.looked_up[0])
    for each, size in zip(positions[1:], plan.looked_up[1:], strict=True):
        scaled = views.broadcast(flat * size, plan.index_shape)
        flat = scaled + views.broadcast(indexing.bounded(each, size), plan.index_shape)
    moved = view if plan.order == tuple(range(view.ndim)) else views.permute(view, plan.order)
    before, after = moved.shape[: plan.position], moved.shape[plan.position + len(positions) :]
    merged = views.reshape(moved, (*before, math.prod(plan.looked_up), *after))
    return merged, views.reshape(flat, views.resized((1,) * merged.ndim, plan.position, flat.size))


def _index_rule(x: TensorType, key: object) -> TensorType:
    entries = key if isinstance(key, tuple) else (key,)
    typed = tuple(
        rules.tensor(each, None if each else i64) if isinstance(each, list) else each for each in entries
    )
    return TensorType(require_tensor("index", x).dtype, subscripts.select(x, typed).shape)


@shape_rule(_index_rule)
def index(x: TensorOf[DT], key: Key) -> TensorOf[DT]:
    """`x[key]`, with ints, slices, `None`, `...`, and tensors of integers or booleans.

    >>> x = sh.arange(6).reshape[2, 3]()
    >>> x[1, ::-1].tolist(), x[:, sh.tensor([2, 0])].tolist(), x[x > 3].tolist()
    ([5, 4, 3], [[2, 0], [5, 3]], [4, 5])
    """
    entries = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, entries)):
        signature_of("index", x)
        return _viewed(x, _plan(x, *entries))
    return _looked_up(x, *entries)


@replayed
def _looked_up(x: AnyTensor, *entries: Entry) -> AnyTensor:
    plan, positions = _resolved("index", x, entries)
    view = _viewed(x, plan)
    if not positions:
        return view
    return views.reshape(indexing.gather(*_lined_up(view, plan, positions), plan.position), plan.shape)


def _index_put_rule(x: TensorType, key: object, values: RuleOperand, accumulate: bool) -> TensorType:
    require_tensor("index_put", x)
    if isinstance(values, TensorType):
        require_stretch("index_put", "the value", values, _index_rule(x, key).shape, x)
        values = TensorType(values.dtype, ())
    _index_rule(x, key)
    return combine("index_put", NUMBERS if accumulate else ALL, x, values)


_check_put = planned(_index_put_rule)


@shape_rule(_index_put_rule)
def index_put(
    x: Tensor[DT, *Dims], key: Key, values: Operand[DT], accumulate: bool = False
) -> Tensor[DT, *Dims]:
    """A copy of `x` with `values` written, or with `accumulate` added, at `x[key]`.

    >>> sh.zeros((3,)).index_put(slice(1, None), 7).tolist()
    [0.0, 7.0, 7.0]
    >>> sh.zeros((3,)).index_put(sh.tensor([0, 0]), 1, accumulate=True).tolist()
    [2.0, 0.0, 0.0]
    """
    like = signature_of("index_put", x)
    entries = tuple(_with_tensors(like, key))
    _check_put(x, entries, values, accumulate)
    given = as_tensor("index_put", values, like)
    mask = entries[0] if len(entries) == 1 else None
    if isinstance(mask, Value) and mask._signature.dtype is boolean and not given.shape:
        # This needs no count of the true elements, and so it compiles.
        shape = mask._signature.shape
        spread = views.reshape(mask._snapshot(), shape + (1,) * (x.ndim - len(shape)))
        return spread.where(x + given if accumulate else given, x)
    plan, positions = _resolved("index_put", x, entries)
    require_stretch("index_put", "the value", given._signature, plan.shape, like)
    updated = _updated(
        _viewed(x, plan), plan, positions, views.broadcast(given, plan.shape), bool(accumulate)
    )
    if plan.ranges is None:
        return views.reshape(updated, like.shape)
    shape = lengths(plan.ranges)
    inside = views.place(
        views.broadcast(constant(True, boolean, like.device), shape), like.shape, plan.ranges
    )
    return inside.where(views.place(views.reshape(updated, shape), like.shape, plan.ranges), x)


def _updated(
    view: AnyTensor, plan: _Plan, positions: list[AnyTensor], values: AnyTensor, add: bool
) -> AnyTensor:
    if not positions:
        return view + values if add else values
    merged, flat = _lined_up(view, plan, positions)
    values = views.reshape(values, views.resized(merged.shape, plan.position, flat.size))
    written = indexing.scatter(merged, flat, values, plan.position, add=add)
    moved = views.reshape(written, tuple(view.shape[axis] for axis in plan.order))
    return views.permute(moved, tuple(map(plan.order.index, range(view.ndim))))


def _nonzero_rule(x: TensorType) -> TensorType:
    return TensorType(i64, (DYNAMIC, len(require_tensor("nonzero", x).shape)))


@shape_rule(_nonzero_rule)
def nonzero(x: TensorOf[DT]) -> TensorOf[i64]:
    """The position of each element that is not 0, as `(count, rank)`. It cannot be compiled.

    >>> sh.tensor([[0, 7], [8, 0]]).nonzero().tolist()
    [[0, 1], [1, 0]]
    """
    if not signature_of("nonzero", x).shape:
        return nonzero(x[None])[:, :0]
    return views.concat([each[:, None] for each in _true_positions("call nonzero", x)], 1)
