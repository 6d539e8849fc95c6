"""What the checker knows of an argument, where that is less than a rule needs.

Beside these, a value may be a dim, a float, bool, str or None, a dtype, a slice, Ellipsis, or a tuple or
list of values. A `Variadic` in a tuple stands for several items.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, TypeGuard

from shaped.shapes.dims import DYNAMIC, Dim, Symbolic
from shaped.shapes.dtype_solving import ANY_DTYPE, StaticDType
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic


@dataclass(frozen=True)
class StaticTensor:
    dtype: StaticDType
    shape: Pattern


UNKNOWN_TENSOR: Final = StaticTensor(ANY_DTYPE, (UNKNOWN_RANK,))


@dataclass(frozen=True)
class Either:
    """A value that is one of two, such as a `bool` that is not a literal."""

    first: object
    second: object


@dataclass(frozen=True)
class Repeated:
    """A list whose length is not a constant."""

    item: object
    count: Dim = DYNAMIC


class UnknownFloat:
    """A float that is not a constant."""


class Opaque:
    """A value that no rule can reason about, such as a device or an array."""


def is_dim(value: object) -> TypeGuard[Dim]:
    return type(value) is int or isinstance(value, Symbolic)


def is_pattern(value: object) -> TypeGuard[Pattern]:
    return isinstance(value, tuple) and all(is_dim(item) or isinstance(item, Variadic) for item in value)


def parts(value: object) -> Iterator[object]:
    """The value and everything inside it."""
    yield value
    inside: tuple[object, ...] | list[object]
    match value:
        case tuple() | list():
            inside = value
        case slice():
            inside = (value.start, value.stop, value.step)
        case StaticTensor():
            inside = (value.dtype, *value.shape)
        case Either():
            inside = (value.first, value.second)
        case Repeated():
            inside = (value.item,)
        case _:
            return
    for item in inside:
        yield from parts(item)
