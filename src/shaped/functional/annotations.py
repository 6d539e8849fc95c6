"""The type variables and aliases of the public signatures.

A signature says only what every checker can follow. A shape that has to be computed is declared gradual,
with `TensorOf`, and the mypy plugin replaces it by the result of the op's rule.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVarTuple

from typing_extensions import TypeVar

from shaped.core.device import Device
from shaped.dtypes import DType, Float, Integer, f32, i64

if TYPE_CHECKING:
    from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")
Number = TypeVar("Number", bound=Float | Integer)
Target = TypeVar("Target", bound=DType)
F32ByDefault = TypeVar("F32ByDefault", bound=DType, default=f32)
I64ByDefault = TypeVar("I64ByDefault", bound=DType, default=i64)
Inferred = TypeVar("Inferred", bound=DType, default=Any)

TensorOf: TypeAlias = "Tensor[DT, *tuple[Any, ...]]"
Operand: TypeAlias = "Tensor[DT, *tuple[Any, ...]] | float"
Axes: TypeAlias = int | Sequence[int] | None
PerAxis: TypeAlias = int | Sequence[int]
Place: TypeAlias = Device | str | None
Reduction: TypeAlias = Literal["mean", "sum", "none"]
