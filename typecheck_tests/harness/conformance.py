"""Compares values with their annotations at run time, by plain integer arithmetic and without the solver."""

import operator
import types
import typing
from typing import Any, Literal, TypeVar, TypeVarTuple, get_args, get_origin

import shaped as sh

_OPERATIONS = {sh.Add: operator.add, sh.Sub: operator.sub, sh.Mul: operator.mul, sh.Div: operator.floordiv}


class Mismatch(AssertionError):
    """A value is not what its annotation says."""


def size_of(dim, bindings):
    """The size that a dim stands for, or None if it could be any."""
    if get_origin(dim) is Literal:
        return get_args(dim)[0]
    if get_origin(dim) in _OPERATIONS:
        sizes = [size_of(each, bindings) for each in get_args(dim)]
        return None if None in sizes else _OPERATIONS[get_origin(dim)](*sizes)
    return bindings.get(dim.__name__) if isinstance(dim, TypeVar) else None


def variadic_name(dim):
    """The name of an unpacked `TypeVarTuple`, "" for `*tuple[Any, ...]`, and None for one dim."""
    if get_origin(dim) is typing.Unpack and isinstance(get_args(dim)[0], TypeVarTuple):
        return get_args(dim)[0].__name__
    return "" if get_origin(dim) is typing.Unpack or getattr(dim, "__unpacked__", False) else None


def conform(value, annotation, bindings):
    """Raise `Mismatch` unless `value` fits. A variable that is not in `bindings` is added to it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        options = [each for each in arguments if isinstance(value, _class_of(each))]
        _require(options, value, annotation)
        conform(value, options[0], bindings)
    elif isinstance(origin, type) and issubclass(origin, sh.Tensor):
        _require(isinstance(value, origin), value, annotation)
        _conform_dtype(value, arguments[0], bindings)
        _conform_items(value.shape, arguments[1:], bindings)
    elif origin is tuple and arguments[-1:] != (...,):
        _require(isinstance(value, tuple), value, annotation)
        _conform_items(value, arguments, bindings)
    elif origin in (tuple, list):
        for item in value:
            conform(item, arguments[0], bindings)
    elif origin is Literal or origin in _OPERATIONS or isinstance(annotation, TypeVar):
        if isinstance(annotation, TypeVar) and isinstance(value, int):
            bindings.setdefault(annotation.__name__, value)
        _require(size_of(annotation, bindings) in (None, value), value, annotation)
    elif origin is not type:
        _require(isinstance(value, _class_of(annotation)), value, annotation)


def _class_of(annotation):
    found = get_origin(annotation) or annotation
    return {float: int | float, None: type(None)}.get(
        found, found if isinstance(found, type) and found is not Any else object
    )


def _conform_dtype(tensor, dtype, bindings):
    wanted = bindings.setdefault(dtype.__name__, tensor.dtype) if isinstance(dtype, TypeVar) else dtype
    _require(wanted in (Any, tensor.dtype), tensor.dtype, wanted)


def _conform_items(items, annotations, bindings):
    for start, annotation in enumerate(annotations):
        if (name := variadic_name(annotation)) is not None:
            stop = len(items) - len(annotations) + start + 1
            _require(start <= stop, items, annotations)
            _require(
                not name or bindings.setdefault(name, items[start:stop]) == items[start:stop],
                items,
                annotations,
            )
            items, annotations = items[:start] + items[stop:], annotations[:start] + annotations[start + 1 :]
            break
    _require(len(items) == len(annotations), items, annotations)
    for item, annotation in zip(items, annotations, strict=True):
        conform(item, annotation, bindings)


def _require(holds, value, annotation):
    if not holds:
        raise Mismatch(f"{value!r} is not {annotation}")
