"""Trigonometric and hyperbolic functions, and their inverses. `sin`, `cos` and `tanh` are in `unary`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from shaped.core.device import Array
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.operands import combined, mapped
from shaped.ops.chain_rule import over, times
from shaped.ops.elementwise import binary_op, unary_op
from shaped.ops.hosted import with_formula
from shaped.shapes.rules import shape_rule

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# Terms of the arctangent's series that reach full precision up to tan(pi / 8), by the size of the float.
_TERMS = {4: 9, 8: 21}
# Beyond these, sinh and cosh are infinite, and x * x + 1 is x * x.
_OVERFLOWS = {4: 100, 8: 720}
_HUGE = 1e17


TAN = unary_op(
    "tan",
    FLOATS,
    with_formula(np.tan, lambda xp, x: xp.sin(x) / xp.cos(x)),
    lambda grad, out, x: times(grad, out * out + 1),
)


@shape_rule(TAN.rule)
def tan(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The tangent of angles in radians.

    >>> round(sh.tensor(1.0).tan().item(), 4)
    1.5574
    """
    return mapped(TAN, x)


def _angle(xp: Any, rise: Array, run: Array) -> Array:
    """`atan2` of numbers that are not negative."""
    low, high = xp.minimum(rise, run), xp.maximum(rise, run)
    ratio = xp.where(low == high, xp.sign(low), low / high)
    is_steep = ratio > math.tan(math.pi / 8)
    small = xp.where(is_steep, (ratio - 1) / (ratio + 1), ratio)
    square, series = small * small, 0
    for term in range(_TERMS[small.dtype.itemsize], 0, -1):
        series = (series + (-1) ** term / (2 * term + 1)) * square
    angle = small + small * series
    angle = xp.where(is_steep, angle + math.pi / 4, angle)
    return xp.where(rise > run, math.pi / 2 - angle, angle)


def _atan2(xp: Any, rise: Array, run: Array) -> Array:
    angle = _angle(xp, abs(rise), abs(run))
    return xp.copysign(xp.where(xp.copysign(1, run) < 0, math.pi - angle, angle), rise)


def _one_less_square(x: Array) -> Array:
    """`1 - x * x`, without cancellation."""
    return (1 - x) * (1 + x)


ASIN = unary_op(
    "asin",
    FLOATS,
    with_formula(np.arcsin, lambda xp, x: _atan2(xp, x, xp.sqrt(_one_less_square(x)))),
    lambda grad, out, x: over(grad, _one_less_square(x).sqrt()),
)


@shape_rule(ASIN.rule)
def asin(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The angle from -pi/2 to pi/2 whose sine is `x`.

    >>> round(sh.tensor(1.0).asin().item(), 4)
    1.5708
    """
    return mapped(ASIN, x)


ACOS = unary_op(
    "acos",
    FLOATS,
    with_formula(np.arccos, lambda xp, x: _atan2(xp, xp.sqrt(_one_less_square(x)), x)),
    lambda grad, out, x: over(-grad, _one_less_square(x).sqrt()),
)


@shape_rule(ACOS.rule)
def acos(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The angle from 0 to pi whose cosine is `x`.

    >>> round(sh.tensor(-1.0).acos().item(), 4)
    3.1416
    """
    return mapped(ACOS, x)


ATAN = unary_op(
    "atan",
    FLOATS,
    with_formula(np.arctan, lambda xp, x: xp.copysign(_angle(xp, abs(x), 1), x)),
    lambda grad, out, x: over(grad, x * x + 1),
)


@shape_rule(ATAN.rule)
def atan(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The angle from -pi/2 to pi/2 whose tangent is `x`.

    >>> round(sh.tensor(1.0).atan().item(), 4)
    0.7854
    """
    return mapped(ATAN, x)


def _turning(grad: AnyTensor, side: AnyTensor, x: AnyTensor, y: AnyTensor) -> AnyTensor:
    """`grad * side / (x * x + y * y)` without overflow, and 0 at the origin."""
    scale = x.detach().abs().maximum(y.detach().abs())
    at_origin = scale == 0
    scale = at_origin.where(1, scale)
    return times(grad, side / scale / at_origin.where(1, (x / scale).square() + (y / scale).square()) / scale)


ATAN2 = binary_op(
    "atan2",
    FLOATS,
    with_formula(np.arctan2, _atan2),
    (lambda grad, out, x, y: _turning(grad, y, x, y), lambda grad, out, x, y: _turning(grad, -x, x, y)),
)


@overload
def atan2(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def atan2(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def atan2(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(ATAN2.rule)
def atan2(x: Any, other: Any) -> Any:
    """The angle from -pi to pi of the point with ordinate `x` and abscissa `other`.

    >>> round(sh.tensor(1.0).atan2(-1.0).item(), 4)
    2.3562
    """
    return combined(ATAN2, x, other)


def _sinh(xp: Any, x: Array) -> Array:
    """From the half angle, since `exp(x)` overflows before the result does."""
    excess = xp.expm1(xp.minimum(abs(x), _OVERFLOWS[x.dtype.itemsize]) * 0.5)
    root = excess + 1
    return xp.copysign((excess + excess / root) * 0.5 * (root + 1 / root), x)


SINH = unary_op("sinh", FLOATS, with_formula(np.sinh, _sinh), lambda grad, out, x: times(grad, x.cosh()))


@shape_rule(SINH.rule)
def sinh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The hyperbolic sine.

    >>> round(sh.tensor(1.0).sinh().item(), 4)
    1.1752
    """
    return mapped(SINH, x)


def _cosh(xp: Any, x: Array) -> Array:
    root = xp.exp(abs(x) * 0.5)
    half = root * 0.5 * root
    return half + 0.25 / half


COSH = unary_op("cosh", FLOATS, with_formula(np.cosh, _cosh), lambda grad, out, x: times(grad, sinh(x)))


@shape_rule(COSH.rule)
def cosh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The hyperbolic cosine.

    >>> round(sh.tensor(1.0).cosh().item(), 4)
    1.5431
    """
    return mapped(COSH, x)


def _log_of_sum(xp: Any, x: Array, rest: Array) -> Array:
    """`log(1 + x + rest)`, where `rest` comes to equal `x`, and may have overflowed."""
    logarithm = xp.log1p(xp.where(x > _HUGE, x, x + rest))
    return xp.where(x > _HUGE, logarithm + math.log(2), logarithm)


def _asinh(xp: Any, x: Array) -> Array:
    return xp.copysign(_log_of_sum(xp, abs(x), x * x / (1 + xp.sqrt(x * x + 1))), x)


ASINH = unary_op(
    "asinh", FLOATS, with_formula(np.arcsinh, _asinh), lambda grad, out, x: over(grad, cosh(out))
)


@shape_rule(ASINH.rule)
def asinh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The inverse of `sinh`.

    >>> round(sh.tensor(1.0).asinh().item(), 4)
    0.8814
    """
    return mapped(ASINH, x)


ACOSH = unary_op(
    "acosh",
    FLOATS,
    with_formula(np.arccosh, lambda xp, x: _log_of_sum(xp, x - 1, xp.sqrt(x - 1) * xp.sqrt(x + 1))),
    lambda grad, out, x: over(grad, (x - 1).sqrt() * (x + 1).sqrt()),
)


@shape_rule(ACOSH.rule)
def acosh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The inverse of `cosh`, from 1 up.

    >>> round(sh.tensor(2.0).acosh().item(), 4)
    1.317
    """
    return mapped(ACOSH, x)


ATANH = unary_op(
    "atanh",
    FLOATS,
    with_formula(np.arctanh, lambda xp, x: xp.copysign(xp.log1p(2 * abs(x) / (1 - abs(x))) * 0.5, x)),
    lambda grad, out, x: over(grad, _one_less_square(x)),
)


@shape_rule(ATANH.rule)
def atanh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The inverse of `tanh`.

    >>> round(sh.tensor(0.5).atanh().item(), 4)
    0.5493
    """
    return mapped(ATANH, x)
