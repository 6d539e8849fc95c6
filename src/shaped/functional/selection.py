"""Ops that choose between values element by element."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.dispatch import apply
from shaped.core.signature import signature
from shaped.core.value import Value
from shaped.dtypes import ALL, NUMBERS, boolean, value_range
from shaped.functional.annotations import DT, Dims, Inferred, Operand, RuleOperand, TensorOf
from shaped.functional.operands import as_tensor, signature_of
from shaped.graph.checked import checked
from shaped.ops.elementwise import SLOWEST, elementwise_op, keep
from shaped.shapes.broadcasting import broadcast, combine, require_stretch
from shaped.shapes.requirements import require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.scalars import default_dtype
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _where_rule(condition: TensorType, x: RuleOperand, other: RuleOperand) -> TensorType:
    require_tensor("where", condition, (boolean,))
    tensors = [each for each in (x, other) if isinstance(each, TensorType)]
    dtype = tensors[0].dtype if tensors else default_dtype(x, other)
    rank_0 = [TensorType(each.dtype, ()) if isinstance(each, TensorType) else each for each in (x, other)]
    combine("where", ALL, TensorType(dtype, ()), *rank_0)
    shape, *others = sorted((each.shape for each in (condition, *tensors)), key=len, reverse=True)
    for each in others:
        shape = broadcast("where", shape, each)
    return TensorType(dtype, shape)


WHERE = elementwise_op(
    "where",
    _where_rule,
    lambda xp, condition, x, y: xp.where(condition, x, y),
    (
        None,
        lambda grad, out, condition, x, y: keep(condition, grad),
        lambda grad, out, condition, x, y: condition.where(0, grad),
    ),
    slowness=SLOWEST,
)


@shape_rule(WHERE.rule)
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


def _masked_fill_rule(x: TensorType, mask: TensorType, value: RuleOperand) -> TensorType:
    require_tensor("masked_fill", x)
    require_stretch("masked_fill", "the mask", require_tensor("masked_fill", mask, (boolean,)), x.shape, x)
    if isinstance(value, TensorType):
        require_stretch("masked_fill", "the value", value, x.shape, x)
    combine("masked_fill", ALL, x, value)
    return x


@checked(_masked_fill_rule)
def masked_fill(x: Tensor[DT, *Dims], mask: TensorOf[boolean], value: Operand[DT]) -> Tensor[DT, *Dims]:
    """`x` with `value` where the mask holds. The mask broadcasts to the shape of `x`.

    >>> sh.tensor([1, 2]).masked_fill(sh.tensor([True, False]), 0).tolist()
    [0, 2]
    """
    return where(mask, value, x)


def _clamp_rule(x: TensorType, min: RuleOperand | None, max: RuleOperand | None) -> TensorType:
    require_tensor("clamp", x)
    if min is None and max is None:
        raise TypeError("cannot call clamp without min or max")
    for bound in (min, max):
        if isinstance(bound, TensorType):
            require_stretch("clamp", "the bound", bound, x.shape, x)
        combine("clamp", NUMBERS, x, 0 if bound is None else bound)
    return x


CLAMP = elementwise_op(
    "clamp",
    _clamp_rule,
    lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high),
    (
        lambda grad, out, x, low, high: keep((x >= low) & (x <= high), grad),
        lambda grad, out, x, low, high: keep((x < low) & (out < high), grad),
        lambda grad, out, x, low, high: keep((x > high) | (out < low), grad),
    ),
    slowness=4,
)


@checked(CLAMP.rule)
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
