"""Comparisons. Their results are boolean and carry no gradient.

A number is first rounded to a float tensor's dtype. An integer tensor compares exactly with any number.
"""

from __future__ import annotations

import math
import operator
from typing import Any

from shaped.core.conversion import constant
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import boolean, integer_range
from shaped.errors import ShapeError
from shaped.functional.annotations import DT, Operand, TensorOf
from shaped.functional.operands import attempted, signature_of
from shaped.ops import views
from shaped.ops.elementwise import EQ, GE, GT, LE, LT, NE, plain_number, scalar_like
from shaped.shapes.requirements import require_number

_MIRRORED = {EQ: EQ, NE: NE, GT: LT, LT: GT, GE: LE, LE: GE}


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
        if not least <= other <= greatest or (op in (EQ, NE) and other != int(other)):
            verdict = getattr(operator, op.name)(least, other)
            return views.broadcast(constant(verdict, boolean, like.device), like.shape)
        other = math.ceil(other) if op in (GE, LT) else math.floor(other)
    return apply(op, (x, scalar_like(op.name, other, like)))


def eq(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean]:
    """`x == other`.

    >>> sh.tensor([1, 2, 3]).eq(2).tolist()
    [False, True, False]
    """
    return _compared(EQ, x, other)


def ne(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean]:
    """`x != other`.

    >>> sh.tensor([1, 2, 3]).ne(2).tolist()
    [True, False, True]
    """
    return _compared(NE, x, other)


def gt(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean]:
    """`x > other`.

    >>> sh.tensor([1, 2, 3]).gt(2).tolist()
    [False, False, True]
    """
    return _compared(GT, x, other)


def ge(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean]:
    """`x >= other`.

    >>> sh.tensor([1, 2, 3]).ge(2).tolist()
    [False, True, True]
    """
    return _compared(GE, x, other)


def lt(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean]:
    """`x < other`.

    >>> sh.tensor([1, 2, 3]).lt(2).tolist()
    [True, False, False]
    """
    return _compared(LT, x, other)


def le(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean]:
    """`x <= other`.

    >>> sh.tensor([1, 2, 3]).le(2).tolist()
    [True, True, False]
    """
    return _compared(LE, x, other)


def try_eq(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`eq`, which returns its `ShapeError` instead of raising it."""
    return attempted(eq, x, other)


def try_ne(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`ne`, which returns its `ShapeError` instead of raising it."""
    return attempted(ne, x, other)


def try_gt(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`gt`, which returns its `ShapeError` instead of raising it."""
    return attempted(gt, x, other)


def try_ge(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`ge`, which returns its `ShapeError` instead of raising it."""
    return attempted(ge, x, other)


def try_lt(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`lt`, which returns its `ShapeError` instead of raising it."""
    return attempted(lt, x, other)


def try_le(x: Operand[DT], other: Operand[DT]) -> TensorOf[boolean] | ShapeError:
    """`le`, which returns its `ShapeError` instead of raising it."""
    return attempted(le, x, other)
