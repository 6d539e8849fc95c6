"""The names that spell shapes in annotations."""

from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, TypeVarTuple
from typing import Literal as L

from shaped.shapes import arithmetic

__all__ = ["Add", "Div", "Dyn", "L", "Mul", "Shape", "Sub"]

Dims = TypeVarTuple("Dims")


class Shape(Generic[*Dims]):
    """A shape as a type, for `x.reshape[Shape[L[3], L[8]]]()`."""


if TYPE_CHECKING:
    # The plugin replaces these. To every other checker they are Any, so that it raises no false error.
    from typing_extensions import TypeAliasType

    Left = TypeVar("Left")
    Right = TypeVar("Right")
    Add = TypeAliasType("Add", Any, type_params=(Left, Right))
    Sub = TypeAliasType("Sub", Any, type_params=(Left, Right))
    Mul = TypeAliasType("Mul", Any, type_params=(Left, Right))
    Div = TypeAliasType("Div", Any, type_params=(Left, Right))
    Dyn: TypeAlias = Any
else:
    Add, Sub, Mul, Div = arithmetic.Add, arithmetic.Sub, arithmetic.Mul, arithmetic.Div
    Dyn = int
