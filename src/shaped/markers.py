"""The names that spell shapes in annotations."""

from typing import Generic, TypeVarTuple
from typing import Literal as L

__all__ = ["L", "Shape"]

Dims = TypeVarTuple("Dims")


class Shape(Generic[*Dims]):
    """A shape as a type, for `x.reshape[Shape[L[3], L[8]]]()`."""
