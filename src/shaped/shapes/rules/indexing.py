"""Rules of the ops that read or write elements by position."""

from shaped.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType, i64
from shaped.shapes import subscripts
from shaped.shapes.broadcasting import combine, require_stretch
from shaped.shapes.dims import DYNAMIC, Dim, differ
from shaped.shapes.requirements import (
    Operand,
    below,
    one_axis,
    refusal,
    require_alike,
    require_dtype,
    require_rank,
    require_shape,
    require_size,
    require_tensor,
    with_axis,
)
from shaped.shapes.rules.creation import tensor
from shaped.shapes.types import TensorType


def index(x: TensorType, key: object) -> TensorType:
    entries = key if isinstance(key, tuple) else (key,)
    typed = tuple(tensor(each, None if each else i64) if isinstance(each, list) else each for each in entries)
    return TensorType(require_tensor("index", x).dtype, subscripts.select(x, typed).shape)


def index_put(x: TensorType, key: object, values: Operand, accumulate: bool = False) -> TensorType:
    require_tensor("index_put", x)
    if isinstance(values, TensorType):
        require_stretch("index_put", "the value", values, index(x, key).shape, x)
        values = TensorType(values.dtype, ())
    index(x, key)
    return combine("index_put", NUMBERS if accumulate else ALL, x, values)


def select(x: TensorType, axis: Dim, index: Dim | TensorType) -> TensorType:
    position = one_axis("select", require_tensor("select", x), axis)
    if isinstance(index, TensorType):
        require_tensor("select", index, INTEGERS)
    else:
        require_size("select", "the index", index, None)
    return TensorType(x.dtype, subscripts.select(x, (*[slice(None)] * position, index)).shape)


def _along(call: str, x: TensorType, axis: Dim, index: TensorType) -> TensorType:
    position = one_axis(call, require_tensor(call, x), axis)
    if len(require_tensor(call, index, INTEGERS).shape) != len(x.shape):
        raise refusal(call, "the index needs the rank of the tensor", x, index)
    for other, (size, given) in enumerate(zip(x.shape, index.shape, strict=True)):
        if other != position and differ(size, given):
            raise refusal(call, f"sizes {size} and {given} differ on axis {other}", x, index)
    return with_axis(x, position, index.shape[position])


def gather(x: TensorType, axis: Dim, index: TensorType) -> TensorType:
    return _along("gather", x, axis, index)


def scatter(x: TensorType, axis: Dim, index: TensorType, values: TensorType) -> TensorType:
    require_alike("scatter", ALL, x, values)
    require_shape("scatter", "values", values, _along("scatter", x, axis, index).shape, x)
    return x


def scatter_add(x: TensorType, axis: Dim, index: TensorType, values: TensorType) -> TensorType:
    require_alike("scatter_add", NUMBERS, x, values)
    require_shape("scatter_add", "values", values, _along("scatter_add", x, axis, index).shape, x)
    return x


def nonzero(x: TensorType) -> TensorType:
    return TensorType(i64, (DYNAMIC, len(require_tensor("nonzero", x).shape)))


def one_hot(x: TensorType, classes: Dim, dtype: type[DType] | None = None) -> TensorType:
    shape = (*require_tensor("one_hot", x, INTEGERS).shape, require_size("one_hot", "classes", classes))
    return TensorType(i64 if dtype is None else require_dtype("one_hot", dtype), shape)


def embedding(x: TensorType, weight: TensorType, padding_idx: Dim | None = None) -> TensorType:
    require_tensor("embedding", x, INTEGERS)
    require_rank("embedding", require_tensor("embedding", weight, FLOATS), 2, 2)
    rows, width = weight.shape
    if padding_idx is not None:
        require_size("embedding", "padding_idx", padding_idx, None)
        if below(rows - 1, padding_idx) or below(padding_idx, -rows):
            raise refusal("embedding", f"padding_idx {padding_idx} is not among its {rows} rows", weight)
    return TensorType(weight.dtype, (*x.shape, width))
