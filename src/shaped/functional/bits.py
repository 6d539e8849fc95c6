"""Shifts and bit casts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from shaped.core.device import numpy_dtype
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.dtypes import INTEGERS, NUMBERS, DType
from shaped.errors import DTypeError
from shaped.functional.annotations import DT, Dims, Target, TensorOf
from shaped.functional.operands import combined
from shaped.graph.checked import checked
from shaped.ops.elementwise import binary_op
from shaped.shapes.requirements import require_dtype, require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

BITWISE_LEFT_SHIFT = binary_op("bitwise_left_shift", INTEGERS, lambda xp, x, y: x << y)


@overload
def bitwise_left_shift(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_left_shift(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_left_shift(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(BITWISE_LEFT_SHIFT.rule)
def bitwise_left_shift(x: Any, other: Any) -> Any:
    """`x << other`. A shift that is negative, or not below the number of bits, gives 0.

    >>> (sh.tensor([1, 3]) << 2).tolist()
    [4, 12]
    """
    return combined(BITWISE_LEFT_SHIFT, x, other)


BITWISE_RIGHT_SHIFT = binary_op("bitwise_right_shift", INTEGERS, lambda xp, x, y: x >> y)


@overload
def bitwise_right_shift(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_right_shift(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_right_shift(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(BITWISE_RIGHT_SHIFT.rule)
def bitwise_right_shift(x: Any, other: Any) -> Any:
    """`x >> other`, which keeps the sign.

    >>> (sh.tensor([8, -8]) >> 2).tolist()
    [2, -2]
    """
    return combined(BITWISE_RIGHT_SHIFT, x, other)


def width(dtype: type[DType]) -> int:
    """The number of bits of a dtype of numbers."""
    return int(dtype.__name__.lstrip("bfiu"))


def _bitcast_rule(x: TensorType, dtype: type[DType]) -> TensorType:
    if width(require_tensor("bitcast", x, NUMBERS).dtype) != width(require_dtype("bitcast", dtype, NUMBERS)):
        raise DTypeError(
            f"cannot apply bitcast from {x.dtype} to {dtype}: they differ in their number of bits"
        )
    return TensorType(dtype, x.shape)


BITCAST = Op(
    "bitcast", _bitcast_rule, lambda xp, x, dtype: x.view(numpy_dtype(dtype)), elementwise=True, widens=False
)


@checked(_bitcast_rule)
def bitcast(x: Tensor[DT, *Dims], dtype: type[Target]) -> Tensor[Target, *Dims]:
    """The same bits, read as another dtype of the same size. It has no gradient.

    >>> hex(sh.tensor(1.0).bitcast(sh.u32).item())
    '0x3f800000'
    """
    return apply(BITCAST, (x.detach(),), dtype)
