"""Rules of the ops that choose between values element by element."""

from shaped.dtypes import ALL, NUMBERS, boolean
from shaped.shapes.broadcasting import broadcast, combine, require_stretch
from shaped.shapes.requirements import Operand, require_tensor
from shaped.shapes.rules.creation import default_dtype
from shaped.shapes.types import TensorType


def where(condition: TensorType, x: Operand, other: Operand) -> TensorType:
    require_tensor("where", condition, (boolean,))
    tensors = [each for each in (x, other) if isinstance(each, TensorType)]
    dtype = tensors[0].dtype if tensors else default_dtype(x, other)
    rank_0 = [TensorType(each.dtype, ()) if isinstance(each, TensorType) else each for each in (x, other)]
    combine("where", ALL, TensorType(dtype, ()), *rank_0)
    shape, *others = sorted((each.shape for each in (condition, *tensors)), key=len, reverse=True)
    for each in others:
        shape = broadcast("where", shape, each)
    return TensorType(dtype, shape)


def masked_fill(x: TensorType, mask: TensorType, value: Operand) -> TensorType:
    require_tensor("masked_fill", x)
    require_stretch("masked_fill", "the mask", require_tensor("masked_fill", mask, (boolean,)), x.shape, x)
    if isinstance(value, TensorType):
        require_stretch("masked_fill", "the value", value, x.shape, x)
    combine("masked_fill", ALL, x, value)
    return x


def clamp(x: TensorType, min: Operand | None = None, max: Operand | None = None) -> TensorType:
    require_tensor("clamp", x)
    if min is None and max is None:
        raise TypeError("cannot call clamp without min or max")
    for bound in (min, max):
        if isinstance(bound, TensorType):
            require_stretch("clamp", "the bound", bound, x.shape, x)
        combine("clamp", NUMBERS, x, 0 if bound is None else bound)
    return x
