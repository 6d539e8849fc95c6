"""From annotations to forms. An annotation that says nothing of sizes or dtypes has none."""

import collections.abc
import dataclasses
import numbers
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from typing_extensions import Format, get_annotations, is_protocol, is_typeddict

from shaped.contracts.forms import (
    DTypeForm,
    FieldsForm,
    Form,
    ItemsForm,
    ShapeForm,
    SizeForm,
    TensorForm,
    TupleForm,
    UnionForm,
)
from shaped.core.scalar import TracedFloat
from shaped.core.value import Value
from shaped.dtypes import DType
from shaped.shapes.annotations import (
    UNIONS,
    applied,
    read_dim,
    read_dtype,
    read_pattern,
    unpacked,
    without_alias,
)
from shaped.shapes.arithmetic import OPERATIONS
from shaped.shapes.dtype_solving import ANY_DTYPE
from shaped.shapes.solving import UNKNOWN_RANK

_SEQUENCES = (list, collections.abc.Sequence, collections.abc.MutableSequence)
_MAPPINGS = (dict, collections.abc.Mapping, collections.abc.MutableMapping)


def resolve(subject: str, annotation: object, module: dict[str, Any], local: Mapping[str, Any]) -> Any:
    """The annotation with its strings evaluated. One that needs a missing name is `Any`, unless it is a tensor's."""
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), module, dict(local))["it"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        if "Tensor" not in str(annotation):
            return Any
        raise TypeError(f"cannot check {subject}: its annotation cannot be evaluated: {error}") from None


def read_form(subject: str, hint: Any, within: tuple[object, ...] = ()) -> Form | None:
    """`within` holds the aliases and classes that are being read, whose recursion is not followed."""
    name = get_origin(hint) or hint
    if any(name is each for each in within):
        return None
    if (meant := without_alias(hint)) is not hint:
        return read_form(subject, meant, (*within, name))
    kind, arguments, attempt = name, get_args(hint), f"check {subject} against"
    if _is_size(hint):
        return SizeForm(int, read_dim(attempt, hint))
    if isinstance(hint, TypeVar):
        return read_form(subject, hint.__bound__, (*within, hint))
    if kind in UNIONS:
        return _union(subject, arguments, within)
    if not isinstance(kind, type):
        return None
    if issubclass(kind, Value):
        if not arguments:
            return TensorForm(kind, ANY_DTYPE, (UNKNOWN_RANK,))
        return TensorForm(kind, read_dtype(attempt, arguments[0]), read_pattern(attempt, arguments[1:]))
    if kind is type and arguments and _is_dtype(arguments[0]):
        return DTypeForm(type(DType), read_dtype(attempt, arguments[0]))
    if kind is tuple and arguments[-1:] != (...,):
        return _tuple(subject, arguments, within)
    if arguments and (kind is tuple or kind in _SEQUENCES or kind in _MAPPINGS):
        item = read_form(subject, arguments[-1 if kind in _MAPPINGS else 0], within)
        return item and ItemsForm(kind, item)
    record = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    if (record or arguments) and not is_protocol(kind) and not is_typeddict(kind):
        return _fields(subject, kind, arguments, (*within, kind))
    return None


def _is_size(hint: Any) -> bool:
    if isinstance(hint, TypeVar):
        return hint.__bound__ is int
    if get_origin(hint) is Literal:
        return [type(each) for each in get_args(hint)] == [int]
    return get_origin(hint) in OPERATIONS


def _is_dtype(hint: Any) -> bool:
    if isinstance(hint, TypeVar):
        return any(map(_is_dtype, (hint.__bound__, *hint.__constraints__)))
    return isinstance(hint, type(DType))


def _tuple(subject: str, items: tuple[Any, ...], within: tuple[object, ...]) -> Form | None:
    if any(map(_is_size, items)) and all(each is int or _is_size(each) or unpacked(each) for each in items):
        return ShapeForm(tuple, read_pattern(f"check {subject} against", items))
    if any(unpacked(each) is not None for each in items):
        return None
    forms = tuple(read_form(subject, each, within) for each in items)
    return TupleForm(tuple, forms) if any(forms) else None


def _union(subject: str, members: tuple[Any, ...], within: tuple[object, ...]) -> Form | None:
    options: list[Form] = []
    others: list[type] = []
    for member in members:
        kind = get_origin(member) or member
        if form := read_form(subject, member, within):
            options.append(form)
        elif kind is Literal:
            others += map(type, get_args(member))
        elif kind is Any or not isinstance(kind, type) or is_protocol(kind) or is_typeddict(kind):
            return None  # It could admit anything.
        else:
            others += [numbers.Real, TracedFloat] if kind is float else [kind]
    return UnionForm(object, tuple(options), tuple(others)) if options else None


def _fields(subject: str, kind: type, arguments: tuple[Any, ...], within: tuple[object, ...]) -> Form | None:
    parameters = getattr(kind, "__parameters__", ())
    module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    fields = []
    for name, annotation in get_annotations(kind, format=Format.FORWARDREF).items():
        try:
            hint = resolve(subject, annotation, module, {each.__name__: each for each in parameters})
        except TypeError:
            continue  # The class may be another library's, and was not written to be checked.
        if form := read_form(f"item {name!r} of {subject}", applied(hint, parameters, arguments), within):
            fields.append((name, form))
    return FieldsForm(kind, tuple(fields)) if fields else None
