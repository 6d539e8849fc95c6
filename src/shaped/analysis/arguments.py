"""Fits what is known of an argument to the parameter of a shape rule, by the parameter's annotation."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

from shaped.analysis.probing import Either, Misuse
from shaped.analysis.values import REAL, UNKNOWN, UNKNOWN_TENSOR, Array, Real, Run, Unknown, Value, is_dim
from shaped.dtypes import FLOATS
from shaped.shapes.dims import DYNAMIC, Undecided
from shaped.shapes.dtype_solving import ANY_DTYPE
from shaped.shapes.solving import UNKNOWN_RANK
from shaped.shapes.types import TensorType

_MOST_SIZES = 16


@cache
def _parameters(rule: Callable[..., Any]) -> tuple[list[inspect.Parameter], dict[str, inspect.Parameter]]:
    named = dict(inspect.signature(rule, eval_str=True).parameters)
    return [each for each in named.values() if each.kind < each.KEYWORD_ONLY], named


@cache
def gives_tensor(rule: Callable[..., Any]) -> bool:
    return inspect.signature(rule).return_annotation in (TensorType, "TensorType")


def fitted(
    rule: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]
) -> tuple[list[Value], dict[str, Value]]:
    positional, named = _parameters(rule)
    variadic = bool(positional) and positional[-1].kind is inspect.Parameter.VAR_POSITIONAL
    if len(args) > len(positional) and not variadic:
        raise Misuse
    if any(type(each) is Run or each is UNKNOWN_RANK for each in args):
        raise Undecided
    given = [_fit(arg, positional[min(i, len(positional) - 1)].annotation) for i, arg in enumerate(args)]
    return given, {
        key: _fit(value, named[key].annotation if key in named else int) for key, value in kwargs.items()
    }


@cache
def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _fit(value: Value, annotation: Any) -> Value:
    kind = type(value)
    if kind is Array and not value.shape and value.dtype in FLOATS and float in _options(annotation):
        return REAL
    if not (isinstance(value, Unknown) or kind is tuple or kind is list or kind is slice):
        return value
    options = _options(annotation)
    inner = next((get_args(each)[0] for each in options if get_origin(each) in (tuple, Sequence)), None)
    if kind is slice:
        return slice(*(_fit(each, int) for each in (value.start, value.stop, value.step)))
    if kind is tuple or kind is list:
        return kind(_fit_item(item, inner) for each in value for item in _written_out(each))
    if TensorType in options:
        return UNKNOWN_TENSOR
    if inner is not None:
        if int in options:
            return DYNAMIC if str in options else value.size
        return [Run(UNKNOWN_TENSOR)] if inner is TensorType else (UNKNOWN_RANK,)
    if float in options:
        return Either(value.size, REAL)
    if int in options:
        return value.size
    if bool in options:
        return Either(False, True)
    if any(get_origin(each) is type for each in options):
        return ANY_DTYPE
    if str in options:
        raise Undecided
    return UNKNOWN


def _written_out(item: Value) -> list[Value]:
    """A few sizes say more than an unknown number of them."""
    is_few = (
        type(item) is Run and is_dim(item.item) and isinstance(item.count, int) and item.count <= _MOST_SIZES
    )
    return [item.item] * item.count if is_few else [item]


def _fit_item(item: Value, annotation: Any) -> Value:
    if type(item) is not Run:
        return _fit(item, annotation or object)
    one = _fit(item.item, annotation or object)
    if annotation is not None and (is_dim(one) or isinstance(one, Real | Either)):
        return UNKNOWN_RANK
    return Run(one, item.count)
