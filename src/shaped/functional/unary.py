"""Ops that map each element of one tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.checked import checked
from shaped.core.op import Op
from shaped.core.value import AnyTensor, Value, is_tracked, wrap
from shaped.dtypes import boolean, largest_float
from shaped.functional.annotations import DT, Dims, Target
from shaped.functional.operands import mapped, signature_of
from shaped.graph.composite import fused
from shaped.ops import elementwise

if TYPE_CHECKING:
    from shaped.tensors import Tensor


def _stepwise(op: Op, x: AnyTensor) -> AnyTensor:
    """An op whose derivative is 0, so that even a gradient from `backward()` gives a true constant."""
    return mapped(op, detach(x) if isinstance(x, Value) and x._record and not is_tracked(x) else x)


def abs(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The magnitude of each element.

    >>> sh.tensor([-1, 2]).abs().tolist()
    [1, 2]
    """
    return mapped(elementwise.ABS, x)


def neg(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`-x`.

    >>> sh.tensor([-1, 2]).neg().tolist()
    [1, -2]
    """
    return mapped(elementwise.NEG, x)


def sign(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """-1, 0 or 1 by the sign of each element, and NaN for NaN.

    >>> sh.tensor([-3, 0, 2]).sign().tolist()
    [-1, 0, 1]
    """
    return _stepwise(elementwise.SIGN, x)


def square(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`x * x`.

    >>> sh.tensor([-3, 2]).square().tolist()
    [9, 4]
    """
    return mapped(elementwise.SQUARE, x)


def floor(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded down.

    >>> sh.tensor([-1.5, 1.5]).floor().tolist()
    [-2.0, 1.0]
    """
    return _stepwise(elementwise.FLOOR, x)


def ceil(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded up.

    >>> sh.tensor([-1.5, 1.5]).ceil().tolist()
    [-1.0, 2.0]
    """
    return _stepwise(elementwise.CEIL, x)


def round(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded to the nearest integer, and halves to the even one.

    >>> sh.tensor([0.5, 1.5, 1.6]).round().tolist()
    [0.0, 2.0, 2.0]
    """
    return _stepwise(elementwise.ROUND, x)


def trunc(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """Each element rounded towards 0.

    >>> sh.tensor([-1.5, 1.5]).trunc().tolist()
    [-1.0, 1.0]
    """
    return _stepwise(elementwise.TRUNC, x)


def sqrt(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The square root.

    >>> sh.tensor([4.0, 9.0]).sqrt().tolist()
    [2.0, 3.0]
    """
    return mapped(elementwise.SQRT, x)


def rsqrt(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`1 / sqrt(x)`.

    >>> sh.tensor([4.0, 0.0]).rsqrt().tolist()
    [0.5, inf]
    """
    return mapped(elementwise.RSQRT, x)


def recip(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`1 / x`.

    >>> sh.tensor([4.0, -2.0]).recip().tolist()
    [0.25, -0.5]
    """
    return mapped(elementwise.RECIP, x)


def exp(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`e ** x`.

    >>> sh.tensor([0.0, -1000.0]).exp().tolist()
    [1.0, 0.0]
    """
    return mapped(elementwise.EXP, x)


def expm1(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`exp(x) - 1`, accurate near 0.

    >>> sh.tensor([0.0, -1000.0]).expm1().tolist()
    [0.0, -1.0]
    """
    return mapped(elementwise.EXPM1, x)


def log(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The natural logarithm.

    >>> sh.tensor([1.0, 0.0]).log().tolist()
    [0.0, -inf]
    """
    return mapped(elementwise.LOG, x)


def log1p(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`log(1 + x)`, accurate near 0.

    >>> sh.tensor([0.0, -1.0]).log1p().tolist()
    [0.0, -inf]
    """
    return mapped(elementwise.LOG1P, x)


def sin(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The sine of angles in radians.

    >>> sh.tensor([0.0]).sin().tolist()
    [0.0]
    """
    return mapped(elementwise.SIN, x)


def cos(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The cosine of angles in radians.

    >>> sh.tensor([0.0]).cos().tolist()
    [1.0]
    """
    return mapped(elementwise.COS, x)


def tanh(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The hyperbolic tangent.

    >>> sh.tensor([0.0, 50.0]).tanh().tolist()
    [0.0, 1.0]
    """
    return mapped(elementwise.TANH, x)


def erf(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The error function.

    >>> sh.tensor([0.0, -50.0]).erf().tolist()
    [0.0, -1.0]
    """
    return mapped(elementwise.ERF, x)


def sigmoid(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`1 / (1 + exp(-x))`.

    >>> sh.tensor([0.0, -1000.0]).sigmoid().tolist()
    [0.5, 0.0]
    """
    return mapped(elementwise.SIGMOID, x)


def isnan(x: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]:
    """Whether each element is NaN.

    >>> sh.tensor([1.0, float("nan")]).isnan().tolist()
    [False, True]
    """
    return mapped(elementwise.ISNAN, x)


def isinf(x: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]:
    """Whether each element is infinite.

    >>> sh.tensor([1.0, float("-inf")]).isinf().tolist()
    [False, True]
    """
    return mapped(elementwise.ISINF, x)


def isfinite(x: Tensor[DT, *Dims]) -> Tensor[boolean, *Dims]:
    """Whether each element is neither infinite nor NaN.

    >>> sh.tensor([1.0, float("inf")]).isfinite().tolist()
    [True, False]
    """
    return mapped(elementwise.ISFINITE, x)


def bitwise_not(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`~x`: the logical not of booleans, or each bit of an integer flipped.

    >>> sh.tensor([True, False]).bitwise_not().tolist()
    [False, True]
    """
    return mapped(elementwise.BITWISE_NOT, x)


@checked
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
    return _replaced(x, *[elementwise.scalar_like("nan_to_num", each, x._signature) for each in numbers])


@fused()
def _replaced(x: AnyTensor, nan: AnyTensor, high: AnyTensor, low: AnyTensor) -> AnyTensor:
    return x.isfinite().where(x, x.isnan().where(nan, (x > 0).where(high, low)))


@checked
def to_dtype(x: Tensor[DT, *Dims], dtype: type[Target]) -> Tensor[Target, *Dims]:
    """`x` in another dtype. Floats become integers by rounding towards 0 and saturating; NaN becomes 0.

    >>> sh.tensor([1.9, -1.9, 500.0]).to_dtype(sh.i8).tolist()
    [1, -1, 127]
    """
    return elementwise.cast(x, dtype)


def detach(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The same elements, outside the autograd graph.

    >>> sh.ones((2,), requires_grad=True).detach().requires_grad
    False
    """
    signature = signature_of("detach", x)
    return wrap(x._data, signature)
