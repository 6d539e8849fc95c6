"""Runs a public op's shape rule, the one that mypy runs, before the op itself."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from shaped.core.scalar import TracedFloat
from shaped.core.value import Value
from shaped.shapes import rules

F = TypeVar("F", bound=Callable[..., Any])

VERDICTS_PER_OP = 512


def checked(function: F) -> F:
    """Check each call with the rule of the same name in `shaped.shapes.rules`, once per signature."""
    rule = getattr(rules, function.__name__)
    accepted: set[object] = set()

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        key: object = tuple([a._signature if isinstance(a, Value) else _key(a) for a in args])
        if kwargs:
            key = (key, *[(name, _key(value)) for name, value in kwargs.items()])
        if key not in accepted:
            rule(*map(_seen_by_rule, args), **{name: _seen_by_rule(value) for name, value in kwargs.items()})
            if len(accepted) >= VERDICTS_PER_OP:
                accepted.clear()
            accepted.add(key)
        return function(*args, **kwargs)

    return cast(F, call)


def _key(argument: Any) -> object:
    kind = type(argument)
    if kind is int or kind is str or argument is None or isinstance(argument, type):
        return argument
    if kind is tuple or kind is list:
        return (kind, *map(_key, argument))
    if kind is slice:
        return (kind, _key(argument.start), _key(argument.stop), _key(argument.step))
    if isinstance(argument, Value):
        return argument._signature
    if kind is TracedFloat:
        return (float, argument.value)
    # 1, 1.0 and True are equal, and not equally good axes.
    return (kind, argument if isinstance(argument, float | int | np.generic) else None)


def _seen_by_rule(argument: Any) -> Any:
    if isinstance(argument, Value):
        return argument._signature
    if type(argument) in (tuple, list):
        return type(argument)(map(_seen_by_rule, argument))
    if isinstance(argument, TracedFloat):
        return argument.value
    return argument.item() if isinstance(argument, np.generic) else argument
