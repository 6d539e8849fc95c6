"""The type variables of the layers, and the check of their constructors' sizes.

A layer's type parameters hold the constructor arguments that decide its output shape, in the order of the
keyword-only parameters of its rule in `shaped.shapes.layers`. Without the mypy plugin they are `Any`.
"""

from typing import Any

from typing_extensions import TypeVar, TypeVarTuple

from shaped.dtypes import DType
from shaped.shapes.requirements import require_size

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")

In = TypeVar("In", bound=int, default=Any)
Out = TypeVar("Out", bound=int, default=Any)
Width = TypeVar("Width", bound=int, default=Any)
Groups = TypeVar("Groups", bound=int, default=Any)
Kernel = TypeVar("Kernel", default=Any)
Stride = TypeVar("Stride", default=Any)
Padding = TypeVar("Padding", default=Any)
Dilation = TypeVar("Dilation", default=Any)
BatchFirst = TypeVar("BatchFirst", default=Any)


def require_sizes(layer: object, least: int = 0, **sizes: int) -> None:
    """Refuse constructor arguments that are not integers of at least `least`."""
    for name, size in sizes.items():
        require_size(type(layer).__name__, name, size.__index__() if _is_integer(size) else size, least)


def _is_integer(size: object) -> bool:
    return hasattr(size, "__index__") and not isinstance(size, bool)
