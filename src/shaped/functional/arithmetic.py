"""Ops that combine two operands element by element. Either may be a number, which takes the other's dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from shaped.core.checked import checked
from shaped.core.dispatch import apply
from shaped.core.value import AnyTensor, Value
from shaped.functional.annotations import DT, Dims, Operand, TensorOf
from shaped.functional.operands import combined
from shaped.ops import elementwise

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# Powers that a few multiplications give faster than `pow` does, and as exactly.
_MULTIPLIED = {"float": (1, 2, 3, 4, -1, -2), "signed": (1, 2, 3, 4), "unsigned": (1, 2, 3, 4), "boolean": ()}


def add(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x + other`.

    >>> sh.tensor([1, 2]).add(10).tolist()
    [11, 12]
    """
    return combined(elementwise.ADD, x, other)


def sub(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x - other`.

    >>> sh.tensor([1, 2]).sub(10).tolist()
    [-9, -8]
    """
    return combined(elementwise.SUB, x, other)


def mul(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x * other`.

    >>> sh.tensor([1, 2]).mul(10).tolist()
    [10, 20]
    """
    return combined(elementwise.MUL, x, other)


def div(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x / other`, for floats.

    >>> sh.tensor([1.0, 2.0]).div(4).tolist()
    [0.25, 0.5]
    """
    return combined(elementwise.DIV, x, other)


def floor_divide(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x // other`, rounded down as in Python.

    >>> sh.tensor([-7, 7]).floor_divide(2).tolist()
    [-4, 3]
    """
    return combined(elementwise.FLOOR_DIVIDE, x, other)


def rem(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x % other`, with the sign of `other` as in Python.

    >>> sh.tensor([-7, 7]).rem(2).tolist()
    [1, 1]
    """
    return combined(elementwise.REM, x, other)


def fmod(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """The remainder with the sign of `x`, as in C.

    >>> sh.tensor([-7, 7]).fmod(2).tolist()
    [-1, 1]
    """
    return combined(elementwise.FMOD, x, other)


def minimum(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """The lesser of each pair, or NaN if either is. Ties share the gradient.

    >>> sh.tensor([1, 5]).minimum(3).tolist()
    [1, 3]
    """
    return combined(elementwise.MINIMUM, x, other)


def maximum(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """The greater of each pair, or NaN if either is. Ties share the gradient.

    >>> sh.tensor([1, 5]).maximum(3).tolist()
    [3, 5]
    """
    return combined(elementwise.MAXIMUM, x, other)


def bitwise_and(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x & other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_and(3).tolist()
    [1, 2]
    """
    return combined(elementwise.BITWISE_AND, x, other)


def bitwise_or(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x | other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_or(3).tolist()
    [7, 7]
    """
    return combined(elementwise.BITWISE_OR, x, other)


def bitwise_xor(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x ^ other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_xor(3).tolist()
    [6, 5]
    """
    return combined(elementwise.BITWISE_XOR, x, other)


def pow(x: Operand[DT], other: Operand[DT]) -> TensorOf[DT]:
    """`x ** other`. An integer cannot be raised to a negative power.

    >>> sh.tensor([2, 3]).pow(5).tolist()
    [32, 243]
    """
    return _power(x, other)


def _power(x: Any, exponent: Any) -> AnyTensor:
    if type(exponent) in (int, float) and isinstance(x, Value):
        kind = x._signature.dtype.kind
        if exponent in _MULTIPLIED[kind]:
            return apply(elementwise.POWI, (x._snapshot(),), int(exponent))
        if kind == "float" and exponent in (0.5, -0.5):
            return apply(elementwise.SQRT if exponent > 0 else elementwise.RSQRT, (x._snapshot(),))
    return combined(elementwise.POW, x, exponent)


@checked
def powf(x: Tensor[DT, *Dims], exponent: float) -> Tensor[DT, *Dims]:
    """Floats raised to one real power.

    >>> sh.tensor([4.0, 9.0]).powf(0.5).tolist()
    [2.0, 3.0]
    """
    return _power(x, exponent)


@checked
def powi(x: Tensor[DT, *Dims], exponent: int) -> Tensor[DT, *Dims]:
    """Numbers raised to one integer power.

    >>> sh.tensor([-2.0, 3.0]).powi(3).tolist()
    [-8.0, 27.0]
    """
    return _power(x, exponent)


@checked
def add_scalar(x: Tensor[DT, *Dims], value: float) -> Tensor[DT, *Dims]:
    """One number added to every element.

    >>> sh.tensor([1.0, 2.0]).add_scalar(0.5).tolist()
    [1.5, 2.5]
    """
    return combined(elementwise.ADD, x, value)
