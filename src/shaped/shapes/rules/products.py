"""Rules of the matrix products."""

from shaped.dtypes import NUMBERS, total_dtype
from shaped.errors import ShapeError
from shaped.shapes.broadcasting import broadcast_freely
from shaped.shapes.dims import differ, show
from shaped.shapes.equations import read_equation
from shaped.shapes.requirements import refusal, require_alike, require_rank, require_shape, require_tensor
from shaped.shapes.types import TensorType


def matmul(x: TensorType, other: TensorType) -> TensorType:
    dtype = total_dtype(require_alike("matmul", NUMBERS, x, require_tensor("matmul", other)))
    left, right = x.shape, other.shape
    attempt = f"multiply {show(left)} by {show(right)}"
    if not left or not right:
        raise ShapeError(f"cannot {attempt}: matmul needs rank 1 or more; scale with *")
    inner, columns = (right[-2], right[-1:]) if len(right) > 1 else (right[0], ())
    if differ(left[-1], inner):
        raise ShapeError(f"cannot {attempt}: inner sizes {left[-1]} and {inner} differ")
    return TensorType(dtype, (*broadcast_freely(attempt, left[:-2], right[:-2]), *left[-2:-1], *columns))


def linear(x: TensorType, weight: TensorType, bias: TensorType | None = None) -> TensorType:
    require_alike("linear", NUMBERS, weight)
    dtype = total_dtype(require_alike("linear", NUMBERS, x, weight, bias))
    require_rank("linear", x, 1)
    require_rank("linear", weight, 2, 2)
    outputs, inputs = weight.shape
    if differ(x.shape[-1], inputs):
        raise refusal("linear", f"the last axis has size {x.shape[-1]}, and the weight takes {inputs}", x)
    if bias is not None:
        (outputs,) = require_shape("linear", "the bias", bias, (outputs,), x)
    return TensorType(dtype, (*x.shape[:-1], outputs))


def einsum(equation: str, *operands: TensorType) -> TensorType:
    tensors = [require_tensor("einsum", each) for each in operands]
    read = read_equation(equation, tensors)
    dtype = require_alike("einsum", NUMBERS, *tensors)
    only_moves = len(tensors) == 1 and set(read.output) == set(read.sizes)
    return TensorType(dtype if only_moves else total_dtype(dtype), read.shape)
