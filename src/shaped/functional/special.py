"""Logarithms to other bases, and the gamma functions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Kernel, Op
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.operands import combined, mapped
from shaped.ops.chain_rule import over, times
from shaped.ops.elementwise import binary_op, unary_op
from shaped.ops.hosted import on_host, scipy, with_formula
from shaped.shapes.rules import shape_rule

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# The Bernoulli numbers B2, B4, ... of Stirling's series, which reaches f64's precision from `_ASYMPTOTIC` on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_ASYMPTOTIC = 8


def _logarithm(base: int) -> Kernel:
    def formula(xp: Any, x: Array) -> Array:
        """A power of the base gives a whole number."""
        near = xp.log(x.astype(np.float64)) * (1 / math.log(base))
        whole = xp.rint(near)
        return xp.where(abs(near - whole) < abs(whole) * 2.0**-51, whole, near).astype(x.dtype)

    return formula


LOG2 = unary_op(
    "log2", FLOATS, with_formula(np.log2, _logarithm(2)), lambda grad, out, x: over(grad, x * math.log(2))
)


@shape_rule(LOG2.rule)
def log2(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The logarithm to base 2.

    >>> sh.tensor([8.0, 0.5]).log2().tolist()
    [3.0, -1.0]
    """
    return mapped(LOG2, x)


LOG10 = unary_op(
    "log10", FLOATS, with_formula(np.log10, _logarithm(10)), lambda grad, out, x: over(grad, x * math.log(10))
)


@shape_rule(LOG10.rule)
def log10(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The logarithm to base 10.

    >>> round(sh.tensor(1000.0).log10().item(), 4)
    3.0
    """
    return mapped(LOG10, x)


def _logaddexp(xp: Any, x: Array, y: Array) -> Array:
    return xp.maximum(x, y) + xp.log1p(xp.exp(xp.where(x == y, 0, -abs(x - y))))


def difference(x: AnyTensor, y: AnyTensor) -> AnyTensor:
    """`x - y`, and 0 for equal infinities."""
    return ((x == y) & x.isinf()).where(0, x - y)


def _share(grad: AnyTensor, x: AnyTensor, y: AnyTensor) -> AnyTensor:
    return times(grad, difference(x, y).sigmoid())


LOGADDEXP = binary_op(
    "logaddexp",
    FLOATS,
    _logaddexp,
    (
        lambda grad, out, x, y: _share(grad, x, y),
        lambda grad, out, x, y: _share(grad, y, x),
    ),
    slowness=4,
)


@overload
def logaddexp(x: Tensor[DT, *Dims], other: Tensor[DT, *Dims] | float) -> Tensor[DT, *Dims]: ...
@overload
def logaddexp(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]: ...
@overload
def logaddexp(x: float, other: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]: ...
@shape_rule(LOGADDEXP.rule)
def logaddexp(x: Any, other: Any) -> Any:
    """`log(exp(x) + exp(other))`, without overflow.

    >>> sh.tensor([1000.0, -1000.0]).logaddexp(0.0).tolist()
    [1000.0, 0.0]
    """
    return combined(LOGADDEXP, x, other)


def _series(z: Array, terms: list[float]) -> Array:
    """`terms[0] / z**2 + terms[1] / z**4 + ...`."""
    inverse, total = 1 / (z * z), 0
    for term in terms[::-1]:
        total = (total + term) * inverse
    return total


def _lgamma(xp: Any, narrow: Array) -> Array:
    """Stirling's series in f64, after reflecting negative numbers and shifting small ones."""
    x = narrow.astype(np.float64)
    positive = xp.where(x < 0, 1 - x, x)
    is_small = positive < _ASYMPTOTIC
    z = xp.where(is_small, positive + _ASYMPTOTIC, positive)
    rising = math.prod([positive + step for step in range(1, _ASYMPTOTIC)], start=positive)
    tail = z * _series(z, [each / (2 * n * (2 * n - 1)) for n, each in enumerate(_BERNOULLI, 1)])
    value = (z - 0.5) * (xp.log(z) - 1) + (math.log(math.tau) - 1) / 2 + tail
    value = value - xp.log(xp.where(is_small, rising, 1))
    reflected = math.log(math.pi) - xp.log(abs(xp.sin((x - xp.rint(x)) * math.pi))) - value
    value = xp.where((x == 1) | (x == 2), 0, xp.where(x < 0, reflected, value))
    return xp.where(xp.isinf(x), math.inf, value).astype(narrow.dtype)


LGAMMA = unary_op(
    "lgamma",
    FLOATS,
    with_formula(lambda x: scipy("special").gammaln(np.where(x == -np.inf, np.inf, x)), _lgamma),
    lambda grad, out, x: times(grad, x.digamma()),
    slowness=4,
)


@shape_rule(LGAMMA.rule)
def lgamma(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The logarithm of the gamma function's magnitude: `lgamma(n + 1)` is `log(n!)`.

    >>> round(sh.tensor(4.0).lgamma().item(), 4)
    1.7918
    """
    return mapped(LGAMMA, x)


def _digamma(xp: Any, narrow: Array) -> Array:
    x = narrow.astype(np.float64)
    positive = xp.where(x < 0, 1 - x, x)
    z = positive + _ASYMPTOTIC
    value = xp.log(z) - 0.5 / z - _series(z, [each / (2 * n) for n, each in enumerate(_BERNOULLI, 1)])
    value = value - sum([1 / (positive + step) for step in range(1, _ASYMPTOTIC)], 1 / positive)
    angle = (x - xp.rint(x)) * math.pi
    reflected = xp.where(angle == 0, math.nan, value - math.pi * xp.cos(angle) / xp.sin(angle))
    return xp.where(x < 0, reflected, value).astype(narrow.dtype)


POLYGAMMA: Op = Op(
    "polygamma",
    lambda x, order: x,
    on_host(lambda x, order: scipy("special").polygamma(order, x).astype(x.dtype)),
    derivative=lambda grad, out, x, order: times(grad, apply(POLYGAMMA, (x,), order + 1)),
    batch=lambda inputs, _, order: apply(POLYGAMMA, tuple(inputs), order),
)
DIGAMMA = unary_op(
    "digamma",
    FLOATS,
    with_formula(lambda x: scipy("special").digamma(x), _digamma),
    lambda grad, out, x: times(grad, apply(POLYGAMMA, (x,), 1)),
    slowness=4,
)


@shape_rule(DIGAMMA.rule)
def digamma(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The derivative of `lgamma`.

    >>> round(sh.tensor(1.0).digamma().item(), 4)
    -0.5772
    """
    return mapped(DIGAMMA, x)
