"""The dims and dtypes that annotations and subscripts such as `Shape[B, L[3]]` spell, read at run time."""

import operator
from collections.abc import Iterable, Sequence
from types import EllipsisType, UnionType
from typing import Any, Literal, NewType, TypeVar, TypeVarTuple, Union, get_args, get_origin

from shaped import dtypes
from shaped.dtypes import DType
from shaped.errors import DTypeError, ShapeError
from shaped.markers import Shape
from shaped.shapes.arithmetic import OPERATIONS
from shaped.shapes.dims import DYNAMIC, Dim, Symbolic, variable
from shaped.shapes.dtype_solving import DTypeVariable, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic

UNIONS = (Union, UnionType)


def spelled_dims(call: str, form: Any) -> tuple[Dim | EllipsisType, ...]:
    """One dim for each entry of a subscript, and `...` for an unpacked `TypeVarTuple` or `tuple[int, ...]`."""
    form = without_alias(form)
    if get_origin(form) in (Shape, tuple):
        form = get_args(form)
    pattern = read_pattern(f"{call} to", form if isinstance(form, tuple) else (form,))
    return tuple(... if isinstance(item, Variadic) else item for item in pattern)


def require_inferable(unseen: Sequence[object]) -> None:
    """Refuse a reshape to several dims that are spelled as types: a run can work out only one."""
    if len(unseen) > 1 or not all(isinstance(dim, Symbolic) for dim in unseen):
        raise ShapeError(
            f"cannot reshape to a shape with {' and '.join(map(str, unseen))}: a run can work out only one "
            "size that is not a constant; pass the sizes themselves, as in reshape_like((b, t * d))"
        )


def read_pattern(attempt: str, entries: Iterable[Any]) -> Pattern:
    """The dims of `Tensor[f32, *entries]`. An error starts with "cannot", and then `attempt`."""
    pattern: list[Dim | Variadic] = []
    for entry in entries:
        inside = unpacked(entry)
        if inside is None:
            pattern.append(read_dim(attempt, entry))
        elif isinstance(inside, TypeVarTuple):
            pattern.append(Variadic(inside.__name__))
        elif get_origin(inside) is tuple and ... not in get_args(inside):
            pattern += read_pattern(attempt, get_args(inside))
        else:
            pattern.append(UNKNOWN_RANK)
    if sum(isinstance(item, Variadic) for item in pattern) > 1:
        raise ShapeError(f"cannot {attempt} {tuple(pattern)}: only one entry can stand for several axes")
    return tuple(pattern)


def read_dim(attempt: str, entry: Any) -> Dim:
    entry = without_alias(entry)
    origin, arguments = get_origin(entry), get_args(entry)
    if origin is Literal or origin in UNIONS:
        options = {read_dim(attempt, each) for each in arguments}
        return options.pop() if len(options) == 1 else DYNAMIC
    if origin in OPERATIONS:
        try:
            return OPERATIONS[origin](*(read_dim(attempt, each) for each in arguments))
        except ZeroDivisionError:
            raise ShapeError(f"cannot {attempt} {entry}: it divides by zero") from None
    if isinstance(entry, TypeVar):
        return variable(entry.__name__)
    if entry is int or entry is Any or isinstance(entry, NewType):
        return DYNAMIC
    if origin is None and not isinstance(entry, bool | type) and hasattr(entry, "__index__"):
        return operator.index(entry)
    raise ShapeError(
        f"cannot {attempt} a dim of {entry!r}: a dim is L[n], int, a TypeVar or their arithmetic"
    )


def read_dtype(attempt: str, entry: Any) -> StaticDType:
    entry = without_alias(entry)
    choices = _dtypes_under(entry)
    if not choices:
        raise DTypeError(
            f"cannot {attempt} a dtype of {entry!r}: the dtype comes first, as in Tensor[f32, B]"
        )
    if isinstance(entry, TypeVar):
        return DTypeVariable(entry.__name__, "", choices)
    return choices[0] if len(choices) == 1 else DTypeVariable("", "", choices)


def _dtypes_under(bound: Any) -> tuple[type[DType], ...]:
    if isinstance(bound, TypeVar):
        options = bound.__constraints__ or (bound.__bound__ or Any,)
    elif get_origin(bound) in UNIONS:
        options = get_args(bound)
    else:
        return tuple(each for each in dtypes.ALL if bound is Any or bound in each.__mro__)
    allowed = {each for option in options for each in _dtypes_under(without_alias(option))}
    return tuple(each for each in dtypes.ALL if each in allowed)


def unpacked(entry: Any) -> Any:
    """What a starred entry unpacks, or None if it is not one."""
    if getattr(get_origin(entry), "__name__", None) == "Unpack":  # typing_extensions has one of its own.
        return get_args(entry)[0]
    return entry if isinstance(entry, TypeVarTuple) or getattr(entry, "__unpacked__", False) else None


def without_alias(form: Any) -> Any:
    """What a `type` statement's alias stands for. Any other form is returned as it is."""
    alias = get_origin(form) or form
    if not hasattr(alias, "__type_params__") or not hasattr(alias, "__value__"):
        return form
    return without_alias(applied(alias.__value__, alias.__type_params__, get_args(form)))


def applied(form: Any, parameters: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """`form` with each of a generic's parameters replaced by its argument, or by `Any` if there are none."""
    values: dict[object, Sequence[Any]] = {}
    for position, parameter in enumerate(parameters):
        variadic = isinstance(parameter, TypeVarTuple)
        count = len(arguments) - (len(parameters) - position - 1) if variadic else 1
        values[parameter], arguments = arguments[:count], arguments[count:]
    if isinstance(form, TypeVar):
        return (values.get(form) or [Any])[0]
    if isinstance(form, type) or not getattr(form, "__parameters__", ()):
        return form
    unknown = {True: [*tuple[Any, ...]], False: [Any]}  # type: ignore[misc]
    given = (values.get(each) or unknown[isinstance(each, TypeVarTuple)] for each in form.__parameters__)
    return form[tuple(item for items in given for item in items)]
