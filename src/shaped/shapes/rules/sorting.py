"""Rules of the ops that order elements."""

from shaped.dtypes import i64
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import below, one_axis, refusal, require_size, require_tensor, with_axis
from shaped.shapes.types import TensorType


def argsort(x: TensorType, axis: Dim = -1, descending: bool = False) -> TensorType:
    one_axis("argsort", require_tensor("argsort", x), axis)
    return TensorType(i64, x.shape)


def sort(x: TensorType, axis: Dim = -1, descending: bool = False) -> tuple[TensorType, TensorType]:
    one_axis("sort", require_tensor("sort", x), axis)
    return x, TensorType(i64, x.shape)


def topk(x: TensorType, k: Dim, axis: Dim = -1, largest: bool = True) -> tuple[TensorType, TensorType]:
    position = one_axis("topk", require_tensor("topk", x), axis)
    if below(x.shape[position], require_size("topk", "k", k)):
        raise refusal("topk", f"k is {k}, and axis {position} has only {x.shape[position]}", x)
    values = with_axis(x, position, k)
    return values, TensorType(i64, values.shape)
