"""Ops that choose between values element by element."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.checked import checked
from shaped.core.dispatch import apply
from shaped.core.signature import signature
from shaped.core.value import Value
from shaped.dtypes import boolean, value_range
from shaped.functional.annotations import DT, Dims, Inferred, Operand, TensorOf
from shaped.functional.operands import as_tensor, signature_of
from shaped.ops.elementwise import CLAMP, WHERE
from shaped.shapes.rules.creation import default_dtype

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def where(condition: TensorOf[boolean], x: Operand[Inferred], other: Operand[Inferred]) -> TensorOf[Inferred]:
    """`x` where the condition holds, and `other` elsewhere. As a method it belongs to the condition.

    >>> sh.where(sh.tensor([True, False]), sh.tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    device = signature_of("where", condition).device
    if isinstance(x, Value):
        like = x._signature
    elif isinstance(other, Value):
        like = other._signature
    else:
        like = signature(default_dtype(x, other), (), device)
    return apply(WHERE, (condition, as_tensor("where", x, like), as_tensor("where", other, like)))


@checked
def masked_fill(x: Tensor[DT, *Dims], mask: TensorOf[boolean], value: Operand[DT]) -> Tensor[DT, *Dims]:
    """`x` with `value` where the mask holds. The mask broadcasts to the shape of `x`.

    >>> sh.tensor([1, 2]).masked_fill(sh.tensor([True, False]), 0).tolist()
    [0, 2]
    """
    return where(mask, value, x)


@checked
def clamp(
    x: Tensor[DT, *Dims], min: Operand[DT] | None = None, max: Operand[DT] | None = None
) -> Tensor[DT, *Dims]:
    """Each element raised to `min`, then lowered to `max`. At a bound the gradient goes to `x`.

    >>> sh.tensor([-5, 1, 5]).clamp(0, 2).tolist()
    [0, 1, 2]
    """
    like = x._signature
    widest = value_range(like.dtype)
    low = as_tensor("clamp", widest[0] if min is None else min, like)
    high = as_tensor("clamp", widest[1] if max is None else max, like)
    return apply(CLAMP, (x, low, high))
