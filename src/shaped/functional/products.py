"""Matrix products."""

from __future__ import annotations

from functools import cache
from typing import Any, overload

from shaped.core.dispatch import apply
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.dtypes import NUMBERS, i64, total_dtype
from shaped.errors import ShapeError
from shaped.functional.annotations import DT, Narrow, TensorOf, Wide
from shaped.functional.operands import summable
from shaped.graph.checked import checked, planned
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.contraction import CONTRACT, PRODUCTS_PER_ELEMENT, contract, matmul_labels
from shaped.ops.views import Sizes
from shaped.shapes.broadcasting import broadcast_freely
from shaped.shapes.dims import differ, show
from shaped.shapes.requirements import refusal, require_alike, require_rank, require_shape, require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType


@planned
def _operands(x: Signature, other: Signature) -> tuple[tuple[Sizes, Sizes] | None, list[Sizes]]:
    """The shapes to give the operands, if they need others, and the labels of their contraction."""
    _matmul_rule(x, other)
    left, right, *labels = matmul_labels(x.shape, other.shape)
    return None if (left, right) == (x.shape, other.shape) else (left, right), labels


def _matmul_rule(x: TensorType, other: TensorType) -> TensorType:
    dtype = total_dtype(require_alike("matmul", NUMBERS, x, require_tensor("matmul", other)))
    left, right = x.shape, other.shape
    attempt = f"multiply {show(left)} by {show(right)}"
    if not left or not right:
        raise ShapeError(f"cannot {attempt}: matmul needs rank 1 or more; scale with *")
    inner, columns = (right[-2], right[-1:]) if len(right) > 1 else (right[0], ())
    if differ(left[-1], inner):
        raise ShapeError(f"cannot {attempt}: inner sizes {left[-1]} and {inner} differ")
    return TensorType(dtype, (*broadcast_freely(attempt, left[:-2], right[:-2]), *left[-2:-1], *columns))


@overload
def matmul(x: TensorOf[Wide], other: TensorOf[Wide]) -> TensorOf[Wide]: ...
@overload
def matmul(x: TensorOf[Narrow], other: TensorOf[Narrow]) -> TensorOf[i64]: ...
@overload
def matmul(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@shape_rule(_matmul_rule)
def matmul(x: TensorOf[Any], other: TensorOf[Any]) -> TensorOf[Any]:
    """`x @ other`: `(..., M, K)` by `(..., K, N)` gives `(..., M, N)`. Vectors and batches follow NumPy.

    Integers narrower than 64 bits give i64.

    >>> (sh.tensor([[1, 2], [3, 4]]) @ sh.tensor([10, 1])).tolist()
    [12, 34]
    """
    shapes, labels = _operands(x, other)
    if shapes:
        x, other = views.reshape(x, shapes[0]), views.reshape(other, shapes[1])
    if x._signature.dtype.kind != "float":
        x, other = summable(x), summable(other)
    return apply(CONTRACT, (x, other), *labels)


@cache
def _labels(rank: int) -> tuple[Sizes, Sizes, Sizes]:
    """Contraction labels of a linear map's input, weight and output."""
    return tuple(range(rank)), (rank, rank - 1), (*range(rank - 1), rank)


def _work(x: AnyTensor, weight: AnyTensor, *_: object) -> int:
    return x._signature.size * weight._signature.shape[0] // PRODUCTS_PER_ELEMENT


@fused(
    work=_work,
    derivative=(
        lambda grad, out, x, weight, bias, labels: contract(grad, weight, labels[2], labels[1], labels[0]),
        lambda grad, out, x, weight, bias, labels: contract(grad, x, labels[2], labels[0], labels[1]),
        lambda grad, *_: grad,
    ),
)
def _linear(x: AnyTensor, weight: AnyTensor, bias: AnyTensor, labels: tuple[Sizes, ...]) -> AnyTensor:
    return contract(x, weight, *labels) + bias


def _linear_rule(x: TensorType, weight: TensorType, bias: TensorType | None) -> TensorType:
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


@overload
def linear(
    x: TensorOf[Wide], weight: TensorOf[Wide], bias: TensorOf[Wide] | None = None
) -> TensorOf[Wide]: ...
@overload
def linear(
    x: TensorOf[Narrow], weight: TensorOf[Narrow], bias: TensorOf[Narrow] | None = None
) -> TensorOf[i64]: ...
@overload
def linear(x: TensorOf[DT], weight: TensorOf[DT], bias: TensorOf[DT] | None = None) -> TensorOf[DT]: ...
@checked(_linear_rule)
def linear(x: TensorOf[Any], weight: TensorOf[Any], bias: TensorOf[Any] | None = None) -> TensorOf[Any]:
    """`x @ weight.T + bias`: `(..., In)` with a weight of `(Out, In)` gives `(..., Out)`.

    >>> sh.linear(sh.ones((5, 3)), sh.ones((2, 3)), sh.ones((2,))).shape
    (5, 2)
    """
    labels = _labels(len(x._signature.shape))
    if x._signature.dtype.kind != "float":
        x, weight, bias = summable(x), summable(weight), None if bias is None else summable(bias)
    return contract(x, weight, *labels) if bias is None else _linear(x, weight, bias, labels)
