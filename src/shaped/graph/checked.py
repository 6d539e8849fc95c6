"""Runs a public op's shape rule, the one that mypy runs, before the op itself or its `Replay`."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from math import copysign
from typing import Any, TypeVar, cast

import numpy as np

from shaped.core import ranks
from shaped.core.escapes import differentiations
from shaped.core.modes import tracer
from shaped.core.op import on_kernel_change
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature
from shaped.core.sizes import is_dynamic
from shaped.core.value import Value
from shaped.dtypes import DType
from shaped.graph.replay import NotReplayable, Replay
from shaped.shapes.rules import shape_rule

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

VERDICTS_PER_OP = 512

_OWN_KEYS = frozenset({int, str, type(None), type(...), type(DType)})


def checked(rule: Callable[..., Any]) -> Callable[[F], F]:
    """Make a function a public op, and check each call with `rule`, once per signature.

    The function gets Python numbers in place of NumPy's scalars.
    """
    return lambda function: replayed(shape_rule(rule)(function))


def replayed(function: F) -> F:
    """Give a function of tensors a `Replay` for each signature. Its shape rule, if it has one, runs first."""
    rule = vars(function).get("shape_rule", lambda *args, **kwargs: None)
    accepted: dict[object, Replay] = {}
    on_kernel_change.append(accepted.clear)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        tensors: list[Value] = []
        replay = accepted.get(_call_key(args, kwargs, tensors))
        if replay is None:
            args, kwargs = _plain(args), {name: _plain(value) for name, value in kwargs.items()}
            rule(*_seen_by_rule(args), **{name: _seen_by_rule(value) for name, value in kwargs.items()})
            if len(accepted) >= VERDICTS_PER_OP:
                accepted.clear()
            if not _has_dynamic(key := _call_key(args, kwargs, [])) and key not in accepted:
                accepted[key] = Replay()
        # Within `grad` an op looks at where its numbers came from, and on several ranks at the others' data.
        elif tracer.get() is None and not differentiations.get() and ranks.replicas is None:
            if replay.kernel:
                if (result := replay.run(tensors)) is not None:
                    return result
            elif replay.is_due(tensors):
                replay.trace(partial(_with_tensors, function, args, kwargs), tensors)
        return function(*args, **kwargs)

    return cast(F, call)


def _with_tensors(function: Callable[..., T], args: Any, kwargs: dict[str, Any], *tensors: Value) -> T:
    """The same call on other tensors, if its key says all that there is to say of its other arguments."""
    remaining = iter(tensors)

    def replaced(each: Any) -> Any:
        if isinstance(each, Value):
            return next(remaining)
        if type(each) not in _OWN_KEYS and type(each) not in (float, bool):
            raise NotReplayable
        return each

    return function(*_mapped(args, replaced), **{name: _mapped(x, replaced) for name, x in kwargs.items()})


def planned(planner: Callable[..., T]) -> Callable[..., T]:
    """Remember what `planner` works out from a call's arguments, which it sees as a rule does."""
    plans: dict[object, T] = {}

    def plan(*args: Any) -> T:
        key = _call_key(args, None, [])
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
    kind = type(key)
    if kind in _OWN_KEYS or kind is type:
        return False
    if type(key) is tuple:
        return any(map(_has_dynamic, key))
    return is_dynamic(*key.shape) if type(key) is Signature else is_dynamic(key)


def _call_key(args: Sequence[Any], kwargs: dict[str, Any] | None, tensors: list[Value]) -> object:
    """What tells a call from those that its rule may judge otherwise. Its tensors are added to `tensors`."""
    key: tuple[object, ...] = ()
    for each in args:
        if isinstance(each, Value):
            tensors.append(each)
            key += (each._signature,)
        else:
            key += (each if type(each) in _OWN_KEYS else _key(each, tensors),)
    if kwargs:
        for name, value in kwargs.items():
            key += ((name, value if type(value) in _OWN_KEYS else _key(value, tensors)),)
    return key


def _key(argument: Any, tensors: list[Value]) -> object:
    kind = type(argument)
    # 1, 1.0 and True are equal, and not equally good axes. 0.0 and -0.0 are equal, and give other results.
    if kind is float or kind is bool:
        return (kind, argument, copysign(1, argument))
    if kind is tuple or kind is list:
        for each in argument:
            if type(each) is not int:
                return (kind, _call_key(argument, None, tensors))
        return (kind, *argument)
    if kind is slice:
        return (kind, _call_key((argument.start, argument.stop, argument.step), None, tensors))
    if isinstance(argument, Value):
        return _call_key([argument], None, tensors)
    if kind is TracedFloat:
        return _key(argument.value, tensors)
    if isinstance(argument, tuple):
        return (kind, _call_key(argument, None, tensors))
    return (kind, argument if isinstance(argument, (float, int, type, str, np.number, np.bool_)) else None)


def _mapped(argument: Any, leaf: Callable[[Any], Any]) -> Any:
    if isinstance(argument, (tuple, list)):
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
