"""Ops that read or write elements by position along one axis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shaped.core.checked import checked
from shaped.dtypes import DType, i64
from shaped.functional import subscripts
from shaped.functional.annotations import DT, Dims, I64ByDefault, TensorOf
from shaped.graph.composite import fused
from shaped.ops import indexing, views
from shaped.ops.elementwise import cast

if TYPE_CHECKING:
    from shaped.core.value import AnyTensor
    from shaped.tensors import Tensor


@checked
def select(x: TensorOf[DT], axis: int, index: int | TensorOf[Any]) -> TensorOf[DT]:
    """`x` indexed on one axis: an int removes the axis, and a tensor's shape takes its place.

    >>> sh.tensor([[1, 2], [3, 4]]).select(1, 0).tolist()
    [1, 3]
    """
    return subscripts.index(x, (*[slice(None)] * (axis % x.ndim), index))


@checked
def gather(x: TensorOf[DT], axis: int, index: TensorOf[Any]) -> TensorOf[DT]:
    """`out[i, j] = x[i, index[i, j]]` for axis 1. Off that axis, `index` has the sizes of `x`.

    >>> sh.tensor([[1, 2], [3, 4]]).gather(1, sh.tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return indexing.gather(x, indexing.bounded(index, x.shape[axis], "gather"), axis % x.ndim)


def _scattered(call: str, x: AnyTensor, axis: int, index: AnyTensor, values: AnyTensor) -> AnyTensor:
    positions = indexing.bounded(index, x.shape[axis], call)
    return indexing.scatter(x, positions, values, axis % x.ndim, add=call == "scatter_add")


@checked
def scatter(x: Tensor[DT, *Dims], axis: int, index: TensorOf[Any], values: TensorOf[DT]) -> Tensor[DT, *Dims]:
    """A copy of `x` with `out[i, index[i, j]] = values[i, j]` for axis 1. Of two writes, the last stays.

    >>> sh.tensor([1, 2, 3]).scatter(0, sh.tensor([2]), sh.tensor([9])).tolist()
    [1, 2, 9]
    """
    return _scattered("scatter", x, axis, index, values)


@checked
def scatter_add(
    x: Tensor[DT, *Dims], axis: int, index: TensorOf[Any], values: TensorOf[DT]
) -> Tensor[DT, *Dims]:
    """A copy of `x` with `out[i, index[i, j]] += values[i, j]` for axis 1.

    >>> sh.tensor([1, 2]).scatter_add(0, sh.tensor([1, 1]), sh.tensor([10, 20])).tolist()
    [1, 32]
    """
    return _scattered("scatter_add", x, axis, index, values)


@checked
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


@checked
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
