"""Primitives that act on each element. Their kernels also run on the compiler's symbols."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from shaped.core.conversion import constant
from shaped.core.device import Array, numpy_dtype
from shaped.core.dispatch import apply
from shaped.core.escapes import admit, differentiations
from shaped.core.op import Derivative, Kernel, Op
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.dtypes import DType, accumulator, boolean, gradient_dtype, integer_range
from shaped.graph.composite import fused
from shaped.ops import error_function, views
from shaped.ops.chain_rule import over, times
from shaped.ops.transfer import move
from shaped.shapes import rules
from shaped.shapes.requirements import require_fit

# About how many times slower than generated code NumPy is, which is slowest with half precision.
# Ops that it does well are compiled only at sizes that are worth sharing among threads.
_SLOWEST = 32
_SLOWNESS = {
    **dict.fromkeys(("where", "erf", "rem", "fmod", "floor_divide"), _SLOWEST),
    **dict.fromkeys(("relu", "clamp", "sign", "sigmoid", "rsqrt", "to_integer"), 4),
}


def _elementwise(
    name: str,
    kernel: Kernel,
    derivative: Derivative | None = None,
    may_raise: Callable[..., bool] | None = None,
) -> Op:
    rule, work = getattr(rules, name), partial(_work, name)
    return Op(name, rule, kernel, derivative=derivative, elementwise=True, may_raise=may_raise, work=work)


def _work(name: str, result: Signature, *arguments: object) -> int:
    types = [each.dtype for each in (result, *arguments) if isinstance(each, Signature)]
    is_narrow = any(accumulator(dtype) is not dtype for dtype in types)
    return result.size * (_SLOWEST if is_narrow else _SLOWNESS.get(name, 1)) // _SLOWEST


def scalar_like(call: str, value: Any, like: Signature) -> AnyTensor:
    """A Python or NumPy number as a rank-0 tensor with the dtype and device of `like`."""
    kind, dtype = type(value), like.dtype
    if dtype.kind == "float":
        if differentiations.get():
            admit(value)
        if kind is float or kind is int:
            return constant(value, dtype, like.device)
        if kind is TracedFloat:
            return move(cast(value.tensor, dtype), like.device)
    value = plain_number(value)
    require_fit(call, value, dtype)
    return constant(value, dtype, like.device)


def plain_number(value: Any) -> Any:
    """A NumPy scalar or a traced float as Python's own number; anything else as it is."""
    if type(value) is TracedFloat:
        return float(value)
    return value.item() if isinstance(value, np.generic) else value


def cast(x: AnyTensor, dtype: type[DType]) -> AnyTensor:
    """`x` in another dtype, or itself."""
    return x._snapshot() if x._signature.dtype is dtype else apply(CAST, (x,), dtype)


def keep(condition: AnyTensor, x: AnyTensor) -> AnyTensor:
    """`x` where the condition holds and 0 elsewhere, even where `x` is not finite."""
    return condition.where(x, 0)


def _cast(xp: Any, x: Array, dtype: type[DType]) -> Array:
    if dtype is boolean:
        return x != 0
    if x.dtype.kind != "f" or dtype.kind == "float":
        return x.astype(numpy_dtype(dtype))
    # Processors disagree on floats that do not fit, so NaN becomes 0 and the others saturate.
    least, greatest = integer_range(dtype)
    low, high = float(least), float(greatest + 1)
    inside = xp.where((x > low) & (x < high), x, 0).astype(numpy_dtype(dtype))
    return xp.where(x >= high, greatest, xp.where(x <= low, least, inside))


def _on_integers(x: Signature, *_: object) -> bool:
    return x.dtype.kind != "float"


def _dividing(function: str) -> Kernel:
    def kernel(xp: Any, x: Array, y: Array) -> Array:
        if y.dtype.kind != "f" and xp.any(y == 0):
            raise ZeroDivisionError("cannot divide integers by zero, or take the remainder")
        return getattr(xp, function)(x, y)

    return kernel


def _power(xp: Any, x: Array, y: Array) -> Array:
    if y.dtype.kind == "i" and xp.any(y < 0):
        raise ValueError("cannot raise integers to a negative power: convert to a float with to_dtype")
    repeats = isinstance(y, np.ndarray) and y.ndim and (y.shape != x.shape or y.size == 1 or 0 in y.strides)
    if repeats and (halves := y == 0.5).any():
        # NumPy takes a root for a repeated exponent of one half, and the two differ at -0 and -inf.
        x = np.where(halves & ((x == 0) | (x == -math.inf)), np.abs(x), x)
    return xp.power(x, y)


def _small_power(xp: Any, x: Array, exponent: int) -> Array:
    result = x
    for _ in range(abs(exponent) - 1):
        result = result * x
    return result if exponent > 0 else 1 / result


def _rounding(function: str) -> Kernel:
    return lambda xp, x: getattr(xp, function)(x) if x.dtype.kind == "f" else x


def _sigmoid(xp: Any, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


@fused()
def _rectified(grad: AnyTensor, out: AnyTensor) -> AnyTensor:
    return (out <= 0).where(0, grad)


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


def _flat(grad: AnyTensor, *_: object) -> AnyTensor:
    return views.filled(grad, 0, grad.shape)


def _share(grad: AnyTensor, loses: AnyTensor, ties: AnyTensor) -> AnyTensor:
    return loses.where(0, ties.where(grad * 0.5, grad))


CAST = Op(
    "cast",
    rules.to_dtype,
    _cast,
    elementwise=True,
    work=lambda result, x, dtype: _work(
        "to_integer" if x.dtype.kind == "float" != dtype.kind else "", result, x
    ),
    derivative=lambda grad, out, x, dtype: cast(grad, gradient_dtype(x.dtype)),
)

NEG = _elementwise("neg", lambda xp, x: -x, lambda grad, out, x: -grad)
ABS = _elementwise("abs", lambda xp, x: xp.abs(x), lambda grad, out, x: times(grad, x.sign()))
SIGN = _elementwise("sign", lambda xp, x: xp.sign(x), _flat)
FLOOR = _elementwise("floor", _rounding("floor"), _flat)
CEIL = _elementwise("ceil", _rounding("ceil"), _flat)
ROUND = _elementwise("round", _rounding("rint"), _flat)
TRUNC = _elementwise("trunc", _rounding("trunc"), _flat)
SQUARE = _elementwise("square", lambda xp, x: x * x, lambda grad, out, x: times(grad, x * 2))
SQRT = _elementwise("sqrt", lambda xp, x: xp.sqrt(x), lambda grad, out, x: over(grad, out * 2))
RSQRT = _elementwise("rsqrt", lambda xp, x: 1 / xp.sqrt(x), lambda grad, out, x: times(grad, out**3 * -0.5))
RECIP = _elementwise("recip", lambda xp, x: xp.divide(1, x), lambda grad, out, x: times(-grad, out * out))
EXP = _elementwise("exp", lambda xp, x: xp.exp(x), lambda grad, out, x: times(grad, out))
EXPM1 = _elementwise("expm1", lambda xp, x: xp.expm1(x), lambda grad, out, x: times(grad, out + 1))
LOG = _elementwise("log", lambda xp, x: xp.log(x), lambda grad, out, x: over(grad, x))
LOG1P = _elementwise("log1p", lambda xp, x: xp.log1p(x), lambda grad, out, x: over(grad, x + 1))
SIN = _elementwise("sin", lambda xp, x: xp.sin(x), lambda grad, out, x: times(grad, x.cos()))
COS = _elementwise("cos", lambda xp, x: xp.cos(x), lambda grad, out, x: times(grad, -x.sin()))
TANH = _elementwise("tanh", lambda xp, x: xp.tanh(x), lambda grad, out, x: times(grad, 1 - out * out))
SIGMOID = _elementwise("sigmoid", _sigmoid, lambda grad, out, x: times(grad, out * (1 - out)))
ERF = _elementwise(
    "erf", error_function.erf, lambda grad, out, x: times(grad, (-x * x).exp() * (2 / math.sqrt(math.pi)))
)
RELU = _elementwise("relu", lambda xp, x: xp.maximum(x, 0), lambda grad, out, x: _rectified(grad, out))
ISNAN = _elementwise("isnan", lambda xp, x: x != x)
ISINF = _elementwise("isinf", lambda xp, x: xp.isinf(x) if x.dtype.kind == "f" else x != x)
ISFINITE = _elementwise("isfinite", lambda xp, x: xp.isfinite(x) if x.dtype.kind == "f" else x == x)
BITWISE_NOT = _elementwise("bitwise_not", lambda xp, x: ~x)

ADD = _elementwise("add", lambda xp, x, y: x + y, (lambda grad, *_: grad, lambda grad, *_: grad))
SUB = _elementwise("sub", lambda xp, x, y: x - y, (lambda grad, *_: grad, lambda grad, *_: -grad))
MUL = _elementwise(
    "mul",
    lambda xp, x, y: x * y,
    (lambda grad, out, x, y: _scaled(grad, y), lambda grad, out, x, y: _scaled(grad, x)),
)
DIV = _elementwise(
    "div",
    lambda xp, x, y: x / y,
    (
        lambda grad, out, x, y: grad / y if _is_ordinary(y) else over(grad, y),
        lambda grad, out, x, y: times(-grad, out / y),
    ),
)
FLOOR_DIVIDE = _elementwise("floor_divide", _dividing("floor_divide"), (_flat, _flat), _on_integers)
REM = _elementwise(
    "rem",
    _dividing("remainder"),
    (lambda grad, *_: grad, lambda grad, out, x, y: times(-grad, x // y)),
    _on_integers,
)
FMOD = _elementwise(
    "fmod",
    _dividing("fmod"),
    (lambda grad, *_: grad, lambda grad, out, x, y: times(-grad, (x / y).trunc())),
    _on_integers,
)
POW = _elementwise(
    "pow",
    _power,
    (
        lambda grad, out, x, y: times(grad, keep(y != 0, y * x ** (y - 1))),
        lambda grad, out, x, y: times(grad, ((x == 0) & (y >= 0)).where(0, out * x.log())),
    ),
    lambda x, y: y.dtype.kind == "signed",
)
# For small exponents other than 0, where multiplying is both faster and as exact.
POWI = _elementwise("powi", _small_power, lambda grad, out, x, n: times(grad, x ** (n - 1) * n))
MAXIMUM = _elementwise(
    "maximum",
    lambda xp, x, y: xp.maximum(x, y),
    (
        lambda grad, out, x, y: _share(grad, x < y, x == y),
        lambda grad, out, x, y: _share(grad, y < x, x == y),
    ),
)
MINIMUM = _elementwise(
    "minimum",
    lambda xp, x, y: xp.minimum(x, y),
    (
        lambda grad, out, x, y: _share(grad, x > y, x == y),
        lambda grad, out, x, y: _share(grad, y > x, x == y),
    ),
)
BITWISE_AND = _elementwise("bitwise_and", lambda xp, x, y: x & y)
BITWISE_OR = _elementwise("bitwise_or", lambda xp, x, y: x | y)
BITWISE_XOR = _elementwise("bitwise_xor", lambda xp, x, y: x ^ y)

EQ = _elementwise("eq", lambda xp, x, y: x == y)
NE = _elementwise("ne", lambda xp, x, y: x != y)
GT = _elementwise("gt", lambda xp, x, y: x > y)
GE = _elementwise("ge", lambda xp, x, y: x >= y)
LT = _elementwise("lt", lambda xp, x, y: x < y)
LE = _elementwise("le", lambda xp, x, y: x <= y)

WHERE = _elementwise(
    "where",
    lambda xp, condition, x, y: xp.where(condition, x, y),
    (
        None,
        lambda grad, out, condition, x, y: keep(condition, grad),
        lambda grad, out, condition, x, y: condition.where(0, grad),
    ),
)
CLAMP = _elementwise(
    "clamp",
    lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high),
    (
        lambda grad, out, x, low, high: keep((x >= low) & (x <= high), grad),
        lambda grad, out, x, low, high: keep((x < low) & (out < high), grad),
        lambda grad, out, x, low, high: keep((x > high) | (out < low), grad),
    ),
)
