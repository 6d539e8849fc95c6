"""Ops that read or write elements by position along one axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shaped.core.value import AnyTensor
from shaped.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, DType, i64
from shaped.functional import subscripts
from shaped.functional.annotations import DT, Dims, I64ByDefault, TensorOf
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.elementwise import cast
from shaped.shapes import rules
from shaped.shapes.dims import Dim, differ
from shaped.shapes.requirements import (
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
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _select_rule(x: TensorType, axis: Dim, index: Dim | TensorType) -> TensorType:
    position = one_axis("select", require_tensor("select", x), axis)
    if isinstance(index, TensorType):
        require_tensor("select", index, INTEGERS)
    else:
        require_size("select", "the index", index, None)
    return rules.index(x, (*[slice(None)] * position, index))


@checked(_select_rule)
def select(x: TensorOf[DT], axis: int, index: int | TensorOf[Any]) -> TensorOf[DT]:
    """`x` indexed on one axis: an int removes the axis, and a tensor's shape takes its place.

    >>> sh.tensor([[1, 2], [3, 4]]).select(1, 0).tolist()
    [1, 3]
    """
    return subscripts.index(x, (*[slice(None)] * (axis % x.ndim), index))


def _along(call: str, x: TensorType, axis: Dim, index: TensorType) -> TensorType:
    position = one_axis(call, require_tensor(call, x), axis)
    if len(require_tensor(call, index, INTEGERS).shape) != len(x.shape):
        raise refusal(call, "the index needs the rank of the tensor", x, index)
    for other, (size, given) in enumerate(zip(x.shape, index.shape, strict=True)):
        if other != position and differ(size, given):
            raise refusal(call, f"sizes {size} and {given} differ on axis {other}", x, index)
    return with_axis(x, position, index.shape[position])


def _gather_rule(x: TensorType, axis: Dim, index: TensorType) -> TensorType:
    return _along("gather", x, axis, index)


@checked(_gather_rule)
def gather(x: TensorOf[DT], axis: int, index: TensorOf[Any]) -> TensorOf[DT]:
    """`out[i, j] = x[i, index[i, j]]` for axis 1. Off that axis, `index` has the sizes of `x`.

    >>> sh.tensor([[1, 2], [3, 4]]).gather(1, sh.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return indexing.gather(x, indexing.bounded(index, x.shape[axis], "gather"), axis % x.ndim)


def _scattered(call: str, x: AnyTensor, axis: int, index: AnyTensor, values: AnyTensor) -> AnyTensor:
    positions = indexing.bounded(index, x.shape[axis], call)
    return indexing.scatter(x, positions, values, axis % x.ndim, add=call == "scatter_add")


def _scatter_rule(x: TensorType, axis: Dim, index: TensorType, values: TensorType) -> TensorType:
    require_alike("scatter", ALL, x, values)
    require_shape("scatter", "values", values, _along("scatter", x, axis, index).shape, x)
    return x


@checked(_scatter_rule)
def scatter(x: Tensor[DT, *Dims], axis: int, index: TensorOf[Any], values: TensorOf[DT]) -> Tensor[DT, *Dims]:
    """A copy of `x` with `out[i, index[i, j]] = values[i, j]` for axis 1. Of two writes, the last stays.

    >>> sh.tensor([1, 2, 3]).scatter(0, sh.tensor([2]), sh.tensor([9])).tolist()
    [1, 2, 9]
    """
    return _scattered("scatter", x, axis, index, values)


def _scatter_add_rule(x: TensorType, axis: Dim, index: TensorType, values: TensorType) -> TensorType:
    require_alike("scatter_add", NUMBERS, x, values)
    require_shape("scatter_add", "values", values, _along("scatter_add", x, axis, index).shape, x)
    return x


@checked(_scatter_add_rule)
def scatter_add(
    x: Tensor[DT, *Dims], axis: int, index: TensorOf[Any], values: TensorOf[DT]
) -> Tensor[DT, *Dims]:
    """A copy of `x` with `out[i, index[i, j]] += values[i, j]` for axis 1.

    >>> sh.tensor([1, 2]).scatter_add(0, sh.tensor([1, 1]), sh.tensor([10, 20])).tolist()
    [1, 32]
    """
    return _scattered("scatter_add", x, axis, index, values)


def _one_hot_rule(x: TensorType, classes: Dim, dtype: type[DType] | None) -> TensorType:
    shape = (*require_tensor("one_hot", x, INTEGERS).shape, require_size("one_hot", "classes", classes))
    return TensorType(i64 if dtype is None else require_dtype("one_hot", dtype), shape)


@checked(_one_hot_rule)
def one_hot(x: TensorOf[DT], classes: int, dtype: type[I64ByDefault] | None = None) -> TensorOf[I64ByDefault]:
    """A new last axis of size `classes`, which is 1 at each label of `x` and 0 elsewhere.

    >>> sh.tensor([2, 0]).one_hot(3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    return _one_hot(x, classes, dtype or i64)


@fused(work=lambda x, classes, dtype: x.size * classes)
def _one_hot(x: AnyTensor, classes: int, dtype: type[DType]) -> AnyTensor:
    labels = views.reshape(indexing.bounded(x, classes, "call one_hot", wraps=False), (*x.shape, 1))
    return cast(labels == views.reshape(views.iota(classes, x.device), (1,) * x.ndim + (classes,)), dtype)


def _embedding_rule(x: TensorType, weight: TensorType, padding_idx: Dim | None) -> TensorType:
    require_tensor("embedding", x, INTEGERS)
    require_rank("embedding", require_tensor("embedding", weight, FLOATS), 2, 2)
    rows, width = weight.shape
    if padding_idx is not None:
        require_size("embedding", "padding_idx", padding_idx, None)
        if below(rows - 1, padding_idx) or below(padding_idx, -rows):
            raise refusal("embedding", f"padding_idx {padding_idx} is not among its {rows} rows", weight)
    return TensorType(weight.dtype, (*x.shape, width))


@checked(_embedding_rule)
def embedding(x: TensorOf[Any], weight: TensorOf[DT], padding_idx: int | None = None) -> TensorOf[DT]:
    """The rows of `weight` that `x` names: `(*x.shape, width)`. Row `padding_idx` gets no gradient.

    >>> sh.embedding(sh.tensor([1, 1, 0]), sh.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[3.0, 4.0], [3.0, 4.0], [1.0, 2.0]]
    """
    count, width = weight.shape
    positions = views.reshape(indexing.bounded(x, count, "call embedding", wraps=False), (x.size, 1))
    rows = indexing.gather(weight, positions, 0)
    if padding_idx is not None and rows.requires_grad:
        rows = (positions == padding_idx % count).where(rows.detach(), rows)
    return views.reshape(rows, (*x.shape, width))
