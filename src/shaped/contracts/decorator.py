"""Wraps functions, and the methods of classes, in their contracts."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from types import FrameType
from typing import Any, TypeVar, cast

from typing_extensions import Format, get_annotations

from shaped.contracts.contract import Contract

F = TypeVar("F", bound=Callable[..., Any])


def typechecked(target: F) -> F:
    """Check the sizes and dtypes of each call's arguments and result against their annotations.

    On a class it checks every method, and holds them to the sizes that `__init__` was given.

    >>> from typing import TypeVar
    >>> N = TypeVar("N", bound=int)
    >>> @sh.typechecked
    ... def doubled(x: sh.Tensor[sh.f32, N]) -> sh.Tensor[sh.f32, sh.Mul[sh.L[2], N]]:
    ...     return x.repeat(3)
    >>> doubled(sh.ones((4,)))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    shaped.errors.ShapeError: the result of "doubled" must be (2*N,) with N = 4, not (12,): ...
    """
    here = inspect.currentframe()
    local = _names_in_scope(here and here.f_back)
    if isinstance(target, type):
        own = {each.__name__: each for each in (target, *getattr(target, "__type_params__", ()))}
        local = {**local, **vars(target), **own}
        for name, member in list(vars(target).items()):
            if not name.startswith("__annotate") and (checked := _checked(member, local)):
                setattr(target, name, checked)
        return target
    if (checked := _checked(target, local)) is None:
        raise TypeError(
            f"cannot apply typechecked to {type(target).__name__}: it takes a function or a class"
        )
    return cast(F, checked)


def _names_in_scope(frame: FrameType | None) -> dict[str, Any]:
    """The local names that a postponed annotation may use: those of the classes and the function around it."""
    names: dict[str, Any] = {}
    while frame is not None and frame.f_locals is not frame.f_globals:
        names = {**frame.f_locals, **names}
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        frame = None if is_function and not frame.f_code.co_name.startswith("<generic") else frame.f_back
    return names


def _checked(member: Any, local: dict[str, Any]) -> Any:
    if isinstance(member, staticmethod | classmethod):
        inner = _checked(member.__func__, local)
        return inner and type(member)(inner)
    if type(member) is property:
        getter, setter = (_checked(each, local) or each for each in (member.fget, member.fset))
        accessors: tuple[Any, ...] = (getter, setter, member.fdel, member.__doc__)
        return property(*accessors)
    if (
        callable(member)
        and not isinstance(member, type)
        and inspect.isfunction(written := inspect.unwrap(member))
    ):
        # The functions around it may hold large values, which are not worth keeping alive.
        text = str(get_annotations(written, format=Format.STRING))
        return _wrap(
            member, {name: value for name, value in local.items() if name in text and _is_type(value)}
        )
    return None


def _is_type(value: object) -> bool:
    kind = type(value).__module__
    return isinstance(value, type | int) or inspect.ismodule(value) or kind.startswith(("typing", "types"))


def _wrap(function: Callable[..., Any], local: dict[str, Any]) -> Callable[..., Any]:
    # Annotations are read on the first call, since they may name what is defined later.
    contract = cache(lambda: Contract(function, local))

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        terms = contract()
        admission = terms.admit(args, kwargs)
        result = function(*args, **kwargs)
        terms.release(admission, result)
        return result

    @wraps(function)
    async def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        admission = contract().admit(args, kwargs)
        result = await function(*args, **kwargs)
        contract().release(admission, result)
        return result

    return call_and_wait if inspect.iscoroutinefunction(function) else call
