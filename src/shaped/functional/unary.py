"""Ops that map each element of one tensor."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from shaped.core.device import Array
from shaped.core.op import Kernel, Op
from shaped.core.value import AnyTensor, Value, is_tracked, wrap
from shaped.dtypes import ALL, BITS, FLOATS, NUMBERS, boolean, largest_float
from shaped.functional.annotations import DT, Dims, Target
from shaped.functional.operands import mapped, signature_of
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import error_function
from shaped.ops.chain_rule import over, times
from shaped.ops.elementwise import CAST, SLOWEST, cast, flat, mapping, scalar_like, unary_op
from shaped.shapes.requirements import Scalar, require_number, require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _stepwise(op: Op, x: AnyTensor) -> AnyTensor:
    """An op whose derivative is 0, so that even a gradient from `backward()` gives a true constant."""
    return mapped(op, detach(x) if isinstance(x, Value) and x._record and not is_tracked(x) else x)


ABS = unary_op("abs", NUMBERS, lambda xp, x: xp.abs(x), lambda grad, out, x: times(grad, x.sign()))


@shape_rule(ABS.rule)
def abs(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The magnitude of each element.

    >>> sh.tensor([-1, 2]).abs().tolist()
    [1, 2]
    """
    return mapped(ABS, x)


NEG = unary_op("neg", NUMBERS, lambda xp, x: -x, lambda grad, out, x: -grad)


@shape_rule(NEG.rule)
def neg(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`-x`.

    >>> sh.tensor([-1, 2]).neg().tolist()
    [1, -2]
    """
    return mapped(NEG, x)


SIGN = unary_op("sign", NUMBERS, lambda xp, x: xp.sign(x), flat, slowness=4)


@shape_rule(SIGN.rule)
def sign(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """-1, 0 or 1 by the sign of each element, and NaN for NaN.

    >>> sh.tensor([-3, 0, 2]).sign().tolist()
    [-1, 0, 1]
    """
    return _stepwise(SIGN, x)


SQUARE = unary_op("square", NUMBERS, lambda xp, x: x * x, lambda grad, out, x: times(grad, x * 2))


@shape_rule(SQUARE.rule)
def square(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`x * x`.

    >>> sh.tensor([-3, 2]).square().tolist()
    [9, 4]
    """
    return mapped(SQUARE, x)


def _rounding(function: str) -> Kernel:
    return lambda xp, x: getattr(xp, function)(x) if x.dtype.kind == "f" else x


FLOOR = unary_op("floor", NUMBERS, _rounding("floor"), flat)


@shape_rule(FLOOR.rule)
def floor(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded down.

    >>> sh.tensor([-1.5, 1.5]).floor().tolist()
    [-2.0, 1.0]
    """
    return _stepwise(FLOOR, x)


CEIL = unary_op("ceil", NUMBERS, _rounding("ceil"), flat)


@shape_rule(CEIL.rule)
def ceil(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded up.

    >>> sh.tensor([-1.5, 1.5]).ceil().tolist()
    [-1.0, 2.0]
    """
    return _stepwise(CEIL, x)


ROUND = unary_op("round", NUMBERS, _rounding("rint"), flat)


@shape_rule(ROUND.rule)
def round(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded to the nearest integer, and halves to the even one.

    >>> sh.tensor([0.5, 1.5, 1.6]).round().tolist()
    [0.0, 2.0, 2.0]
    """
    return _stepwise(ROUND, x)


TRUNC = unary_op("trunc", NUMBERS, _rounding("trunc"), flat)


@shape_rule(TRUNC.rule)
def trunc(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded towards 0.

    >>> sh.tensor([-1.5, 1.5]).trunc().tolist()
    [-1.0, 1.0]
    """
    return _stepwise(TRUNC, x)


SQRT = unary_op("sqrt", FLOATS, lambda xp, x: xp.sqrt(x), lambda grad, out, x: over(grad, out * 2))


@shape_rule(SQRT.rule)
def sqrt(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The square root.

    >>> sh.tensor([4.0, 9.0]).sqrt().tolist()
    [2.0, 3.0]
    """
    return mapped(SQRT, x)


RSQRT = unary_op(
    "rsqrt", FLOATS, lambda xp, x: 1 / xp.sqrt(x), lambda grad, out, x: times(grad, out**3 * -0.5), slowness=4
)


@shape_rule(RSQRT.rule)
def rsqrt(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`1 / sqrt(x)`.

    >>> sh.tensor([4.0, 0.0]).rsqrt().tolist()
    [0.5, inf]
    """
    return mapped(RSQRT, x)


RECIP = unary_op("recip", FLOATS, lambda xp, x: xp.divide(1, x), lambda grad, out, x: times(-grad, out * out))


@shape_rule(RECIP.rule)
def recip(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`1 / x`.

    >>> sh.tensor([4.0, -2.0]).recip().tolist()
    [0.25, -0.5]
    """
    return mapped(RECIP, x)


EXP = unary_op("exp", FLOATS, lambda xp, x: xp.exp(x), lambda grad, out, x: times(grad, out))


@shape_rule(EXP.rule)
def exp(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`e ** x`.

    >>> sh.tensor([0.0, -1000.0]).exp().tolist()
    [1.0, 0.0]
    """
    return mapped(EXP, x)


EXPM1 = unary_op("expm1", FLOATS, lambda xp, x: xp.expm1(x), lambda grad, out, x: times(grad, out + 1))


@shape_rule(EXPM1.rule)
def expm1(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`exp(x) - 1`, accurate near 0.

    >>> sh.tensor([0.0, -1000.0]).expm1().tolist()
    [0.0, -1.0]
    """
    return mapped(EXPM1, x)


LOG = unary_op("log", FLOATS, lambda xp, x: xp.log(x), lambda grad, out, x: over(grad, x))


@shape_rule(LOG.rule)
def log(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The natural logarithm.

    >>> sh.tensor([1.0, 0.0]).log().tolist()
    [0.0, -inf]
    """
    return mapped(LOG, x)


LOG1P = unary_op("log1p", FLOATS, lambda xp, x: xp.log1p(x), lambda grad, out, x: over(grad, x + 1))


@shape_rule(LOG1P.rule)
def log1p(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`log(1 + x)`, accurate near 0.

    >>> sh.tensor([0.0, -1.0]).log1p().tolist()
    [0.0, -inf]
    """
    return mapped(LOG1P, x)


SIN = unary_op("sin", FLOATS, lambda xp, x: xp.sin(x), lambda grad, out, x: times(grad, x.cos()))


@shape_rule(SIN.rule)
def sin(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The sine of angles in radians.

    >>> sh.tensor([0.0]).sin().tolist()
    [0.0]
    """
    return mapped(SIN, x)


COS = unary_op("cos", FLOATS, lambda xp, x: xp.cos(x), lambda grad, out, x: times(grad, -x.sin()))


@shape_rule(COS.rule)
def cos(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The cosine of angles in radians.

    >>> sh.tensor([0.0]).cos().tolist()
    [1.0]
    """
    return mapped(COS, x)


TANH = unary_op("tanh", FLOATS, lambda xp, x: xp.tanh(x), lambda grad, out, x: times(grad, 1 - out * out))


@shape_rule(TANH.rule)
def tanh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The hyperbolic tangent.

    >>> sh.tensor([0.0, 50.0]).tanh().tolist()
    [0.0, 1.0]
    """
    return mapped(TANH, x)


ERF = unary_op(
    "erf",
    FLOATS,
    error_function.erf,
    lambda grad, out, x: times(grad, (-x * x).exp() * (2 / math.sqrt(math.pi))),
    slowness=SLOWEST,
)


@shape_rule(ERF.rule)
def erf(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The error function.

    >>> sh.tensor([0.0, -50.0]).erf().tolist()
    [0.0, -1.0]
    """
    return mapped(ERF, x)


def _sigmoid(xp: Any, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


SIGMOID = unary_op("sigmoid", FLOATS, _sigmoid, lambda grad, out, x: times(grad, out * (1 - out)), slowness=4)


@shape_rule(SIGMOID.rule)
def sigmoid(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`1 / (1 + exp(-x))`.

    >>> sh.tensor([0.0, -1000.0]).sigmoid().tolist()
    [0.5, 0.0]
    """
    return mapped(SIGMOID, x)


ISNAN = unary_op("isnan", ALL, lambda xp, x: x != x, result=boolean)


@shape_rule(ISNAN.rule)
def isnan(x: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]:
    """Whether each element is NaN.

    >>> sh.tensor([1.0, float("nan")]).isnan().tolist()
    [False, True]
    """
    return mapped(ISNAN, x)


ISINF = unary_op("isinf", ALL, lambda xp, x: xp.isinf(x) if x.dtype.kind == "f" else x != x, result=boolean)


@shape_rule(ISINF.rule)
def isinf(x: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]:
    """Whether each element is infinite.

    >>> sh.tensor([1.0, float("-inf")]).isinf().tolist()
    [False, True]
    """
    return mapped(ISINF, x)


ISFINITE = unary_op(
    "isfinite", ALL, lambda xp, x: xp.isfinite(x) if x.dtype.kind == "f" else x == x, result=boolean
)


@shape_rule(ISFINITE.rule)
def isfinite(x: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]:
    """Whether each element is neither infinite nor NaN.

    >>> sh.tensor([1.0, float("inf")]).isfinite().tolist()
    [True, False]
    """
    return mapped(ISFINITE, x)


BITWISE_NOT = unary_op("bitwise_not", BITS, lambda xp, x: ~x)


@shape_rule(BITWISE_NOT.rule)
def bitwise_not(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`~x`: the logical not of booleans, or each bit of an integer flipped.

    >>> sh.tensor([True, False]).bitwise_not().tolist()
    [False, True]
    """
    return mapped(BITWISE_NOT, x)


def _nan_to_num_rule(x: TensorType, nan: Scalar, posinf: Scalar | None, neginf: Scalar | None) -> TensorType:
    for value in (nan, posinf, neginf):
        require_number("nan_to_num", 0 if value is None else value)
    return require_tensor("nan_to_num", x)


@checked(_nan_to_num_rule)
def nan_to_num(
    x: Tensor[DT, *Dims], nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor[DT, *Dims]:
    """NaN and the infinities replaced by numbers: by default 0 and the extremes of the dtype.

    >>> sh.tensor([float("nan"), float("inf"), 2.0]).nan_to_num(posinf=9.0).tolist()
    [0.0, 9.0, 2.0]
    """
    if x.dtype.kind != "float":
        return x._snapshot()
    limit = largest_float(x.dtype)
    numbers = (nan, limit if posinf is None else posinf, -limit if neginf is None else neginf)
    return _replaced(x, *[scalar_like("nan_to_num", each, x._signature) for each in numbers])


@fused()
def _replaced(x: AnyTensor, nan: AnyTensor, high: AnyTensor, low: AnyTensor) -> AnyTensor:
    return x.isfinite().where(x, x.isnan().where(nan, (x > 0).where(high, low)))


@checked(CAST.rule)
def to_dtype(x: Tensor[DT, *Dims], dtype: type[Target]) -> Tensor[Target, *Dims]:
    """`x` in another dtype. Floats become integers by rounding towards 0 and saturating; NaN becomes 0.

    >>> sh.tensor([1.9, -1.9, 500.0]).to_dtype(sh.i8).tolist()
    [1, -1, 127]
    """
    return cast(x, dtype)


@shape_rule(mapping("detach", ALL))
def detach(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The same elements, outside the autograd graph.

    >>> sh.ones((2,), requires_grad=True).detach().requires_grad
    False
    """
    signature = signature_of("detach", x)
    return wrap(x._data, signature)
