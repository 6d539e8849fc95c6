"""Comparisons. Their results are boolean and carry no gradient.

A number is first rounded to a float tensor's dtype, unless it lies beyond the range of f16. An integer tensor
compares exactly with any number.
"""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, overload

from shaped.core.conversion import constant
from shaped.core.dispatch import apply
from shaped.core.op import Kernel, Op
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import ALL, boolean, f16, f32, f64, integer_range
from shaped.errors import ShapeError
from shaped.functional.annotations import DT, Dims, Operand, RuleOperand, TensorOf
from shaped.functional.operands import attempted, signature_of
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.elementwise import cast, elementwise_op, plain_number, scalar_like
from shaped.shapes.broadcasting import combine
from shaped.shapes.dims import Symbolic
from shaped.shapes.requirements import require_number
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _compared(op: Op, x: Any, other: Any) -> AnyTensor:
    if not isinstance(x, Value):
        signature_of(op.name, other)
        op, x, other = _MIRRORED[op], other, x
    if isinstance(other, Value):
        return apply(op, (x, other._snapshot()))
    like = x._signature
    if like.dtype.kind != "float":
        other = plain_number(other)
        require_number(op.name, other)
        least, greatest = integer_range(like.dtype)
        if not least <= other <= greatest or (op in (EQ, NE) and other != math.floor(other)):
            verdict = getattr(operator, op.name)(least, other)
            return views.broadcast(constant(verdict, boolean, like.device), like.shape)
        other = math.ceil(other) if op in (GE, LT) else math.floor(other)
    elif like.dtype is f16:
        return _with_f16(x, scalar_like(op.name, other, signature(f64, (), like.device)), op)
    return apply(op, (x, scalar_like(op.name, other, like)))


@fused()
def _with_f16(x: AnyTensor, number: AnyTensor, op: Op) -> AnyTensor:
    """A number that f16 would turn into 0 or infinity is compared as it is."""
    rounded = cast(cast(number, f16), f32)
    return apply(op, (cast(x, f32), ((rounded == 0) | rounded.isinf()).where(cast(number, f32), rounded)))


def _comparison(call: str, kernel: Kernel) -> Op:
    def rule(x: RuleOperand, other: RuleOperand) -> TensorType:
        # A number need not fit the dtype to be compared with it.
        operands = (0 if isinstance(each, int | float | Symbolic) else each for each in (x, other))
        return TensorType(boolean, combine(call, ALL, *operands).shape)

    return elementwise_op(call, rule, kernel)


EQ = _comparison("eq", lambda xp, x, y: x == y)


@overload
def eq(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[boolean, *Dims]: ...
@overload
def eq(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[boolean]: ...
@overload
def eq(x: float, other: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]: ...
@shape_rule(EQ.rule)
def eq(x: Any, other: Any) -> Any:
    """`x == other`.

    >>> sh.tensor([1, 2, 3]).eq(2).tolist()
    [False, True, False]
    """
    return _compared(EQ, x, other)


NE = _comparison("ne", lambda xp, x, y: x != y)


@overload
def ne(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[boolean, *Dims]: ...
@overload
def ne(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[boolean]: ...
@overload
def ne(x: float, other: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]: ...
@shape_rule(NE.rule)
def ne(x: Any, other: Any) -> Any:
    """`x != other`.

    >>> sh.tensor([1, 2, 3]).ne(2).tolist()
    [True, False, True]
    """
    return _compared(NE, x, other)


GT = _comparison("gt", lambda xp, x, y: x > y)


@overload
def gt(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[boolean, *Dims]: ...
@overload
def gt(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[boolean]: ...
@overload
def gt(x: float, other: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]: ...
@shape_rule(GT.rule)
def gt(x: Any, other: Any) -> Any:
    """`x > other`.

    >>> sh.tensor([1, 2, 3]).gt(2).tolist()
    [False, False, True]
    """
    return _compared(GT, x, other)


GE = _comparison("ge", lambda xp, x, y: x >= y)


@overload
def ge(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[boolean, *Dims]: ...
@overload
def ge(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[boolean]: ...
@overload
def ge(x: float, other: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]: ...
@shape_rule(GE.rule)
def ge(x: Any, other: Any) -> Any:
    """`x >= other`.

    >>> sh.tensor([1, 2, 3]).ge(2).tolist()
    [False, True, True]
    """
    return _compared(GE, x, other)


LT = _comparison("lt", lambda xp, x, y: x < y)


@overload
def lt(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[boolean, *Dims]: ...
@overload
def lt(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[boolean]: ...
@overload
def lt(x: float, other: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]: ...
@shape_rule(LT.rule)
def lt(x: Any, other: Any) -> Any:
    """`x < other`.

    >>> sh.tensor([1, 2, 3]).lt(2).tolist()
    [True, False, False]
    """
    return _compared(LT, x, other)


LE = _comparison("le", lambda xp, x, y: x <= y)


@overload
def le(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[boolean, *Dims]: ...
@overload
def le(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[boolean]: ...
@overload
def le(x: float, other: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]: ...
@shape_rule(LE.rule)
def le(x: Any, other: Any) -> Any:
    """`x <= other`.

    >>> sh.tensor([1, 2, 3]).le(2).tolist()
    [True, True, False]
    """
    return _compared(LE, x, other)


_MIRRORED = {EQ: EQ, NE: NE, GT: LT, LT: GT, GE: LE, LE: GE}


@shape_rule(EQ.rule)
def try_eq(x: TensorOf[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`eq`, which returns its `ShapeError` instead of raising it."""
    return attempted(eq, x, other)


@shape_rule(NE.rule)
def try_ne(x: TensorOf[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`ne`, which returns its `ShapeError` instead of raising it."""
    return attempted(ne, x, other)


@shape_rule(GT.rule)
def try_gt(x: TensorOf[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`gt`, which returns its `ShapeError` instead of raising it."""
    return attempted(gt, x, other)


@shape_rule(GE.rule)
def try_ge(x: TensorOf[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`ge`, which returns its `ShapeError` instead of raising it."""
    return attempted(ge, x, other)


@shape_rule(LT.rule)
def try_lt(x: TensorOf[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`lt`, which returns its `ShapeError` instead of raising it."""
    return attempted(lt, x, other)


@shape_rule(LE.rule)
def try_le(x: TensorOf[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`le`, which returns its `ShapeError` instead of raising it."""
    return attempted(le, x, other)
