"""Runs a public op's shape rule, the one that mypy runs, before the op itself."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature
from shaped.core.sizes import is_dynamic
from shaped.core.value import Value
from shaped.dtypes import DType
from shaped.shapes.rules import shape_rule

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

VERDICTS_PER_OP = 512

_OWN_KEYS = frozenset({int, str, type(None), type(...), type(DType)})


def checked(rule: Callable[..., Any]) -> Callable[[F], F]:
    """Make a function a public op, and check each call with `rule`, once per signature.

    The function gets Python numbers in place of NumPy's scalars.
    """
    return lambda function: _checking(shape_rule(rule)(function))


def _checking(function: F) -> F:
    rule = vars(function)["shape_rule"]
    accepted: set[object] = set()

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _call_key(args, kwargs) not in accepted:
            args, kwargs = _plain(args), {name: _plain(value) for name, value in kwargs.items()}
            rule(*_seen_by_rule(args), **{name: _seen_by_rule(value) for name, value in kwargs.items()})
            if len(accepted) >= VERDICTS_PER_OP:
                accepted.clear()
            if not _has_dynamic(key := _call_key(args, kwargs)):
                accepted.add(key)
        return function(*args, **kwargs)

    return cast(F, call)


def planned(planner: Callable[..., T]) -> Callable[..., T]:
    """Remember what `planner` works out from a call's arguments, which it sees as a rule does."""
    plans: dict[object, T] = {}

    def plan(*args: Any) -> T:
        key = _call_key(args, None)
        found = plans.get(key)
        if found is None:
            if len(plans) >= VERDICTS_PER_OP:
                plans.clear()
            found = planner(*_seen_by_rule(_plain(args)))
            if not _has_dynamic(key):
                plans[key] = found
        return found

    return plan


def _has_dynamic(key: object) -> bool:
    """A verdict on dynamic sizes holds only under the guards that it adds."""
    if type(key) is tuple:
        return any(map(_has_dynamic, key))
    return is_dynamic(*key.shape) if type(key) is Signature else is_dynamic(key)


def _call_key(args: Sequence[Any], kwargs: dict[str, Any] | None) -> object:
    key: tuple[object, ...] = ()
    for each in args:
        if type(each) in _OWN_KEYS:
            key += (each,)
        else:
            key += (each._signature if isinstance(each, Value) else _key(each),)
    if kwargs:
        for name, value in kwargs.items():
            key += ((name, _key(value)),)
    return key


def _key(argument: Any) -> object:
    kind = type(argument)
    if kind in _OWN_KEYS:
        return argument
    if kind is float or kind is bool:  # 1, 1.0 and True are equal, and not equally good axes.
        return (kind, argument)
    if kind is tuple or kind is list:
        for each in argument:
            if type(each) is not int:
                return (kind, _call_key(argument, None))
        return (kind, *argument)
    if kind is slice:
        return (kind, _call_key((argument.start, argument.stop, argument.step), None))
    if isinstance(argument, Value):
        return argument._signature
    if kind is TracedFloat:
        return (float, argument.value)
    if isinstance(argument, tuple):
        return (kind, *map(_key, argument))
    return (kind, argument if isinstance(argument, (float, int, type, str, np.number, np.bool_)) else None)


def _mapped(argument: Any, leaf: Callable[[Any], Any]) -> Any:
    if isinstance(argument, tuple | list):
        items = [_mapped(each, leaf) for each in argument]
        return items if isinstance(argument, list) else tuple(items)
    if isinstance(argument, slice):
        return slice(*map(leaf, (argument.start, argument.stop, argument.step)))
    return leaf(argument)


def _plain(argument: Any) -> Any:
    return _mapped(argument, lambda each: each.item() if isinstance(each, np.generic) else each)


def _seen_by_rule(argument: Any) -> Any:
    def seen(each: Any) -> Any:
        if isinstance(each, Value):
            return each._signature
        return each.value if type(each) is TracedFloat else each

    return _mapped(argument, seen)
