"""Ops that combine two operands element by element. Either may be a number, which takes the other's dtype."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from shaped.core.checked import checked
from shaped.core.dispatch import apply
from shaped.core.scalar import TracedFloat
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import accumulator
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.operands import combined, in_full_precision
from shaped.graph.composite import fused
from shaped.ops import elementwise

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# Powers that a few multiplications give faster than `pow` does, and as exactly.
_MULTIPLIED = {"float": (1, 2, 3, 4, -1, -2), "signed": (1, 2, 3, 4), "unsigned": (1, 2, 3, 4), "boolean": ()}


@overload
def add(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def add(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def add(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def add(x: Any, other: Any) -> Any:
    """`x + other`.

    >>> sh.tensor([1, 2]).add(10).tolist()
    [11, 12]
    """
    return combined(elementwise.ADD, x, other)


@overload
def sub(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def sub(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def sub(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def sub(x: Any, other: Any) -> Any:
    """`x - other`.

    >>> sh.tensor([1, 2]).sub(10).tolist()
    [-9, -8]
    """
    return combined(elementwise.SUB, x, other)


@overload
def mul(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def mul(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def mul(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def mul(x: Any, other: Any) -> Any:
    """`x * other`.

    >>> sh.tensor([1, 2]).mul(10).tolist()
    [10, 20]
    """
    return combined(elementwise.MUL, x, other)


@overload
def div(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def div(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def div(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def div(x: Any, other: Any) -> Any:
    """`x / other`, for floats.

    >>> sh.tensor([1.0, 2.0]).div(4).tolist()
    [0.25, 0.5]
    """
    return combined(elementwise.DIV, x, other)


@overload
def floor_divide(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def floor_divide(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def floor_divide(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def floor_divide(x: Any, other: Any) -> Any:
    """`x // other`, rounded down as in Python.

    >>> sh.tensor([-7, 7]).floor_divide(2).tolist()
    [-4, 3]
    """
    return combined(elementwise.FLOOR_DIVIDE, x, other)


@overload
def rem(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def rem(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def rem(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def rem(x: Any, other: Any) -> Any:
    """`x % other`, with the sign of `other` as in Python.

    >>> sh.tensor([-7, 7]).rem(2).tolist()
    [1, 1]
    """
    return combined(elementwise.REM, x, other)


@overload
def fmod(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def fmod(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def fmod(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def fmod(x: Any, other: Any) -> Any:
    """The remainder with the sign of `x`, as in C.

    >>> sh.tensor([-7, 7]).fmod(2).tolist()
    [-1, 1]
    """
    return combined(elementwise.FMOD, x, other)


@overload
def minimum(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def minimum(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def minimum(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def minimum(x: Any, other: Any) -> Any:
    """The lesser of each pair, or NaN if either is. Ties share the gradient.

    >>> sh.tensor([1, 5]).minimum(3).tolist()
    [1, 3]
    """
    return combined(elementwise.MINIMUM, x, other)


@overload
def maximum(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def maximum(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def maximum(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def maximum(x: Any, other: Any) -> Any:
    """The greater of each pair, or NaN if either is. Ties share the gradient.

    >>> sh.tensor([1, 5]).maximum(3).tolist()
    [3, 5]
    """
    return combined(elementwise.MAXIMUM, x, other)


@overload
def bitwise_and(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_and(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_and(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def bitwise_and(x: Any, other: Any) -> Any:
    """`x & other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_and(3).tolist()
    [1, 2]
    """
    return combined(elementwise.BITWISE_AND, x, other)


@overload
def bitwise_or(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_or(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_or(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def bitwise_or(x: Any, other: Any) -> Any:
    """`x | other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_or(3).tolist()
    [7, 7]
    """
    return combined(elementwise.BITWISE_OR, x, other)


@overload
def bitwise_xor(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_xor(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_xor(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def bitwise_xor(x: Any, other: Any) -> Any:
    """`x ^ other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_xor(3).tolist()
    [6, 5]
    """
    return combined(elementwise.BITWISE_XOR, x, other)


@overload
def pow(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def pow(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def pow(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
def pow(x: Any, other: Any) -> Any:
    """`x ** other`. An integer cannot be raised to a negative power.

    >>> sh.tensor([2, 3]).pow(5).tolist()
    [32, 243]
    """
    return _power(x, other)


@fused()
@in_full_precision
def _power_or_root(x: AnyTensor, exponent: AnyTensor) -> AnyTensor:
    is_root = exponent.abs() == 0.5
    if exponent.requires_grad:
        is_root = is_root & (x <= 0)
    return is_root.where((exponent > 0).where(x.sqrt(), x.rsqrt()), apply(elementwise.POW, (x, exponent)))


def _power(x: Any, exponent: Any) -> AnyTensor:
    """A scalar exponent of 0.5 means the root, which differs from the power at -0 and -inf."""
    if not isinstance(x, Value):
        return combined(elementwise.POW, x, exponent)
    like, base = x._signature, x._snapshot()
    kind = like.dtype.kind
    if kind == "float" and type(exponent) is TracedFloat:
        wide = signature(accumulator(like.dtype), (), like.device)
        return _power_or_root(base, elementwise.scalar_like("pow", exponent, wide))
    if (
        kind == "float"
        and isinstance(exponent, Value)
        and exponent._signature is signature(like.dtype, (), like.device)
    ):
        return _power_or_root(base, exponent._snapshot())
    exponent = elementwise.plain_number(exponent)
    if type(exponent) in (int, float):
        if exponent in _MULTIPLIED[kind]:
            return apply(elementwise.POWI, (base,), int(exponent))
        if kind == "float" and exponent in (0.5, -0.5):
            return apply(elementwise.SQRT if exponent > 0 else elementwise.RSQRT, (base,))
    return combined(elementwise.POW, base, exponent)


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
