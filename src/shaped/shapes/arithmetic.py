"""Arithmetic on dims, as types. `typing.get_origin(Mul[H, K])` is the class `Mul` defined here."""

import operator
from collections.abc import Callable
from typing import Generic, TypeVar

from shaped.shapes.dims import Dim

Left = TypeVar("Left")
Right = TypeVar("Right")


class Add(int, Generic[Left, Right]):
    """The size `Left + Right`."""


class Sub(int, Generic[Left, Right]):
    """The size `Left - Right`."""


class Mul(int, Generic[Left, Right]):
    """The size `Left * Right`."""


class Div(int, Generic[Left, Right]):
    """The size `Left // Right`."""


OPERATIONS: dict[type, Callable[[Dim, Dim], Dim]] = {
    Add: operator.add,
    Sub: operator.sub,
    Mul: operator.mul,
    Div: operator.floordiv,
}
