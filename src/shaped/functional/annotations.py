"""The type variables and aliases of the public signatures.

A signature says only what every checker can follow. A shape that has to be computed is declared gradual,
with `TensorOf`, and the mypy plugin replaces it by the result of the op's rule.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVarTuple

from typing_extensions import TypeAliasType, TypeVar

from shaped.core.device import Device
from shaped.dtypes import DType, Float, boolean, f32, i8, i16, i32, i64, u8, u16, u32, u64
from shaped.shapes import dims, requirements, windows

if TYPE_CHECKING:
    from shaped.tensors import Tensor

DT = TypeVar("DT", bound=DType)
Dims = TypeVarTuple("Dims")
Wide = TypeVar("Wide", bound=Float | i64 | u64)
Target = TypeVar("Target", bound=DType)
F32ByDefault = TypeVar("F32ByDefault", bound=DType, default=f32)
I64ByDefault = TypeVar("I64ByDefault", bound=DType, default=i64)
Inferred = TypeVar("Inferred", bound=DType, default=Any)

# The dtypes whose sums and products are i64.
Narrow = TypeVar("Narrow", bound=boolean | i8 | i16 | i32 | u8 | u16 | u32)

TensorOf: TypeAlias = "Tensor[DT, *tuple[Any, ...]]"
# Editors show an alias's arguments, so this one gives the shape that a constructor was asked for. The type stays
# gradual: `Tensor[f32, L[2], L[3]]` would not pass for `Tensor[f32, int, L[3]]` in a checker without the plugin.
Given = TypeVar("Given", bound=Sequence[int])
Created = TypeAliasType("Created", "Tensor[DT, *tuple[Any, ...]]", type_params=(DT, Given))
Operand: TypeAlias = "Tensor[DT, *tuple[Any, ...]] | float"
Axes: TypeAlias = int | Sequence[int] | None
PerAxis: TypeAlias = int | Sequence[int]
Place: TypeAlias = Device | str | None
Reduction: TypeAlias = Literal["mean", "sum", "none"]

# The same arguments as a shape rule sees them: a tensor is its type, and a size may be symbolic.
RuleShape: TypeAlias = dims.Dims
RuleOperand: TypeAlias = requirements.Operand
RuleAxes: TypeAlias = requirements.Axes
RulePerAxis: TypeAlias = windows.PerAxis
