"""Ops that combine two operands element by element. Either may be a number, which takes the other's dtype."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Kernel
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import ALL, BITS, FLOATS, INTEGERS, NUMBERS, accumulator
from shaped.errors import DTypeError
from shaped.functional.annotations import DT, Dims, RuleOperand, TensorOf
from shaped.functional.operands import combined, in_full_precision
from shaped.functional.unary import RSQRT, SQRT
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops.chain_rule import over, times
from shaped.ops.elementwise import SLOWEST, binary_op, elementwise_op, flat, keep, plain_number, scalar_like
from shaped.shapes.broadcasting import combine
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import Scalar, require_number, require_size
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# Powers that a few multiplications give faster than `pow` does, and as exactly.
_MULTIPLIED = {"float": (1, 2, 3, 4, -1, -2), "signed": (1, 2, 3, 4), "unsigned": (1, 2, 3, 4), "boolean": ()}


ADD = binary_op("add", NUMBERS, lambda xp, x, y: x + y, (lambda grad, *_: grad, lambda grad, *_: grad))


@overload
def add(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def add(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def add(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(ADD.rule)
def add(x: Any, other: Any) -> Any:
    """`x + other`.

    >>> sh.tensor([1, 2]).add(10).tolist()
    [11, 12]
    """
    return combined(ADD, x, other)


SUB = binary_op("sub", NUMBERS, lambda xp, x, y: x - y, (lambda grad, *_: grad, lambda grad, *_: -grad))


@overload
def sub(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def sub(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def sub(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(SUB.rule)
def sub(x: Any, other: Any) -> Any:
    """`x - other`.

    >>> sh.tensor([1, 2]).sub(10).tolist()
    [-9, -8]
    """
    return combined(SUB, x, other)


def _is_ordinary(x: AnyTensor) -> bool:
    """Whether `x` is known to be one finite number other than 0, as most constants are."""
    return (
        not x._signature.shape
        and not x._record
        and type(x._data) is np.ndarray
        and 0 < abs(float(x._data)) < math.inf
    )


def _scaled(grad: AnyTensor, factor: AnyTensor) -> AnyTensor:
    return grad * factor if _is_ordinary(factor) else times(grad, factor)


MUL = binary_op(
    "mul",
    NUMBERS,
    lambda xp, x, y: x * y,
    (lambda grad, out, x, y: _scaled(grad, y), lambda grad, out, x, y: _scaled(grad, x)),
)


@overload
def mul(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def mul(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def mul(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(MUL.rule)
def mul(x: Any, other: Any) -> Any:
    """`x * other`.

    >>> sh.tensor([1, 2]).mul(10).tolist()
    [10, 20]
    """
    return combined(MUL, x, other)


def _div_rule(x: RuleOperand, other: RuleOperand) -> TensorType:
    for each in (x, other):
        if isinstance(each, TensorType) and each.dtype in INTEGERS:
            raise DTypeError(f"cannot apply div to {each.dtype}: use // or convert to a float with to_dtype")
    return combine("div", FLOATS, x, other)


DIV = elementwise_op(
    "div",
    _div_rule,
    lambda xp, x, y: x / y,
    (
        lambda grad, out, x, y: grad / y if _is_ordinary(y) else over(grad, y),
        lambda grad, out, x, y: times(-grad, out / y),
    ),
)


@overload
def div(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def div(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def div(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(DIV.rule)
def div(x: Any, other: Any) -> Any:
    """`x / other`, for floats.

    >>> sh.tensor([1.0, 2.0]).div(4).tolist()
    [0.25, 0.5]
    """
    return combined(DIV, x, other)


def _on_integers(x: Signature, *_: object) -> bool:
    return x.dtype.kind != "float"


def _dividing(function: str) -> Kernel:
    def kernel(xp: Any, x: Array, y: Array) -> Array:
        if y.dtype.kind != "f" and xp.any(y == 0):
            raise ZeroDivisionError("cannot divide integers by zero, or take the remainder")
        return getattr(xp, function)(x, y)

    return kernel


FLOOR_DIVIDE = binary_op(
    "floor_divide", NUMBERS, _dividing("floor_divide"), (flat, flat), _on_integers, slowness=SLOWEST
)


@overload
def floor_divide(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def floor_divide(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def floor_divide(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(FLOOR_DIVIDE.rule)
def floor_divide(x: Any, other: Any) -> Any:
    """`x // other`, rounded down as in Python.

    >>> sh.tensor([-7, 7]).floor_divide(2).tolist()
    [-4, 3]
    """
    return combined(FLOOR_DIVIDE, x, other)


REM = binary_op(
    "rem",
    NUMBERS,
    _dividing("remainder"),
    (lambda grad, *_: grad, lambda grad, out, x, y: times(-grad, x // y)),
    _on_integers,
    slowness=SLOWEST,
)


@overload
def rem(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def rem(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def rem(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(REM.rule)
def rem(x: Any, other: Any) -> Any:
    """`x % other`, with the sign of `other` as in Python.

    >>> sh.tensor([-7, 7]).rem(2).tolist()
    [1, 1]
    """
    return combined(REM, x, other)


FMOD = binary_op(
    "fmod",
    NUMBERS,
    _dividing("fmod"),
    (lambda grad, *_: grad, lambda grad, out, x, y: times(-grad, (x / y).trunc())),
    _on_integers,
    slowness=SLOWEST,
)


@overload
def fmod(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def fmod(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def fmod(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(FMOD.rule)
def fmod(x: Any, other: Any) -> Any:
    """The remainder with the sign of `x`, as in C.

    >>> sh.tensor([-7, 7]).fmod(2).tolist()
    [-1, 1]
    """
    return combined(FMOD, x, other)


def _share(grad: AnyTensor, loses: AnyTensor, ties: AnyTensor) -> AnyTensor:
    return loses.where(0, ties.where(grad * 0.5, grad))


MINIMUM = binary_op(
    "minimum",
    ALL,
    lambda xp, x, y: xp.minimum(x, y),
    (
        lambda grad, out, x, y: _share(grad, x > y, x == y),
        lambda grad, out, x, y: _share(grad, y > x, x == y),
    ),
)


@overload
def minimum(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def minimum(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def minimum(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(MINIMUM.rule)
def minimum(x: Any, other: Any) -> Any:
    """The lesser of each pair, or NaN if either is. Ties share the gradient.

    >>> sh.tensor([1, 5]).minimum(3).tolist()
    [1, 3]
    """
    return combined(MINIMUM, x, other)


MAXIMUM = binary_op(
    "maximum",
    ALL,
    lambda xp, x, y: xp.maximum(x, y),
    (
        lambda grad, out, x, y: _share(grad, x < y, x == y),
        lambda grad, out, x, y: _share(grad, y < x, x == y),
    ),
)


@overload
def maximum(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def maximum(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def maximum(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(MAXIMUM.rule)
def maximum(x: Any, other: Any) -> Any:
    """The greater of each pair, or NaN if either is. Ties share the gradient.

    >>> sh.tensor([1, 5]).maximum(3).tolist()
    [3, 5]
    """
    return combined(MAXIMUM, x, other)


BITWISE_AND = binary_op("bitwise_and", BITS, lambda xp, x, y: x & y)


@overload
def bitwise_and(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_and(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_and(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(BITWISE_AND.rule)
def bitwise_and(x: Any, other: Any) -> Any:
    """`x & other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_and(3).tolist()
    [1, 2]
    """
    return combined(BITWISE_AND, x, other)


BITWISE_OR = binary_op("bitwise_or", BITS, lambda xp, x, y: x | y)


@overload
def bitwise_or(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_or(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_or(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(BITWISE_OR.rule)
def bitwise_or(x: Any, other: Any) -> Any:
    """`x | other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_or(3).tolist()
    [7, 7]
    """
    return combined(BITWISE_OR, x, other)


BITWISE_XOR = binary_op("bitwise_xor", BITS, lambda xp, x, y: x ^ y)


@overload
def bitwise_xor(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def bitwise_xor(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def bitwise_xor(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(BITWISE_XOR.rule)
def bitwise_xor(x: Any, other: Any) -> Any:
    """`x ^ other`, for booleans or integers.

    >>> sh.tensor([5, 6]).bitwise_xor(3).tolist()
    [6, 5]
    """
    return combined(BITWISE_XOR, x, other)


def _power_kernel(xp: Any, x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and xp.any(y < 0):
        raise ValueError("cannot raise integers to a negative power: convert to a float with to_dtype")
    repeats = isinstance(y, np.ndarray) and y.ndim and (y.shape != x.shape or y.size == 1 or 0 in y.strides)
    if repeats and (halves := y == 0.5).any():
        # NumPy takes a root for a repeated exponent of one half, and the two differ at -0 and -inf.
        x = np.where(halves & ((x == 0) | (x == -math.inf)), np.abs(x), x)
    return xp.power(x, y)


POW = binary_op(
    "pow",
    NUMBERS,
    _power_kernel,
    (
        lambda grad, out, x, y: times(grad, keep(y != 0, y * x ** (y - 1))),
        lambda grad, out, x, y: times(grad, ((x == 0) & (y >= 0)).where(0, out * x.log())),
    ),
    lambda x, y: y.dtype.kind == "signed",
)


@overload
def pow(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def pow(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def pow(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(POW.rule)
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
    return is_root.where((exponent > 0).where(x.sqrt(), x.rsqrt()), apply(POW, (x, exponent)))


def _power(x: Any, exponent: Any) -> AnyTensor:
    """A scalar exponent of 0.5 means the root, which differs from the power at -0 and -inf."""
    if not isinstance(x, Value):
        return combined(POW, x, exponent)
    like, base = x._signature, x._snapshot()
    kind = like.dtype.kind
    if kind == "float" and type(exponent) is TracedFloat:
        wide = signature(accumulator(like.dtype), (), like.device)
        return _power_or_root(base, scalar_like("pow", exponent, wide))
    if (
        kind == "float"
        and isinstance(exponent, Value)
        and exponent._signature is signature(like.dtype, (), like.device)
    ):
        return _power_or_root(base, exponent._snapshot())
    exponent = plain_number(exponent)
    if type(exponent) in (int, float):
        if exponent in _MULTIPLIED[kind]:
            return apply(POWI, (base,), int(exponent))
        if kind == "float" and exponent in (0.5, -0.5):
            return apply(SQRT if exponent > 0 else RSQRT, (base,))
    return combined(POW, base, exponent)


def _powf_rule(x: TensorType, exponent: Scalar) -> TensorType:
    require_number("powf", exponent)
    return combine("powf", FLOATS, x, exponent)


@checked(_powf_rule)
def powf(x: Tensor[DT, *Dims], exponent: float) -> Tensor[DT, *Dims]:
    """Floats raised to one real power.

    >>> sh.tensor([4.0, 9.0]).powf(0.5).tolist()
    [2.0, 3.0]
    """
    return _power(x, exponent)


def _powi_rule(x: TensorType, exponent: Dim) -> TensorType:
    return combine("powi", NUMBERS, x, require_size("powi", "the exponent", exponent, None))


def _small_power(xp: Any, x: Array, exponent: int) -> Array:
    result = x
    for _ in range(abs(exponent) - 1):
        result = result * x
    return result if exponent > 0 else 1 / result


# For small exponents other than 0, where multiplying is both faster and as exact.
POWI = elementwise_op("powi", _powi_rule, _small_power, lambda grad, out, x, n: times(grad, x ** (n - 1) * n))


@checked(POWI.rule)
def powi(x: Tensor[DT, *Dims], exponent: int) -> Tensor[DT, *Dims]:
    """Numbers raised to one integer power.

    >>> sh.tensor([-2.0, 3.0]).powi(3).tolist()
    [-8.0, 27.0]
    """
    return _power(x, exponent)


def _add_scalar_rule(x: TensorType, value: Scalar) -> TensorType:
    require_number("add_scalar", value)
    return combine("add_scalar", NUMBERS, x, value)


@checked(_add_scalar_rule)
def add_scalar(x: Tensor[DT, *Dims], value: float) -> Tensor[DT, *Dims]:
    """One number added to every element.

    >>> sh.tensor([1.0, 2.0]).add_scalar(0.5).tolist()
    [1.5, 2.5]
    """
    return combined(ADD, x, value)
