"""The dims that a subscript such as `Shape[B, L[3]]` or `3, 8` spells, read at run time."""

import operator
import typing
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Literal, TypeVar, TypeVarTuple, get_args, get_origin

from shaped.errors import ShapeError
from shaped.markers import Shape
from shaped.shapes.arithmetic import OPERATIONS
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, variable


def spelled_dims(call: str, form: Any) -> tuple[Dim | EllipsisType, ...]:
    """One dim for each entry, and `...` for an unpacked `TypeVarTuple` or `tuple[int, ...]`."""
    form = getattr(form, "__value__", form)
    if get_origin(form) in (Shape, tuple):
        form = get_args(form)
    entries = form if isinstance(form, tuple) else (form,)
    return tuple(... if _is_variadic(entry) else _dim(call, entry) for entry in entries)


def require_inferable(unseen: Sequence[object]) -> None:
    """Refuse a reshape to several dims that are spelled as types: a run can work out only one."""
    if len(unseen) > 1 or not all(isinstance(dim, Symbolic) for dim in unseen):
        raise ShapeError(
            f"cannot reshape to a shape with {' and '.join(map(str, unseen))}: a run can work out only one size "
            "that is not a constant; pass the sizes themselves, as in reshape_like((b, t * d))"
        )


def _is_variadic(entry: Any) -> bool:
    unpacked = get_origin(entry) is typing.Unpack or getattr(entry, "__unpacked__", False)
    return unpacked or isinstance(entry, TypeVarTuple)


def _dim(call: str, entry: Any) -> Dim:
    entry = getattr(entry, "__value__", entry)
    origin, arguments = get_origin(entry), get_args(entry)
    if origin is Literal and len(arguments) == 1:
        return _dim(call, arguments[0])
    if origin in OPERATIONS:
        try:
            return OPERATIONS[origin](*(_dim(call, each) for each in arguments))
        except ZeroDivisionError:
            raise ShapeError(f"cannot {call} to {entry}: it divides by zero") from None
    if isinstance(entry, TypeVar):
        return variable(entry.__name__)
    if entry is int or entry is Any:
        return DYNAMIC
    if not isinstance(entry, bool | type) and hasattr(entry, "__index__"):
        return operator.index(entry)
    raise ShapeError(
        f"cannot {call} to a dim of {entry!r}: a dim is L[n], int, a TypeVar or their arithmetic"
    )
