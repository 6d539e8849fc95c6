"""Comparisons within a tolerance."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from shaped.core.device import numpy_dtype
from shaped.dtypes import ALL, FLOATS, DType, accumulator, boolean, f64
from shaped.functional.annotations import DT, Operand, RuleOperand, TensorOf
from shaped.functional.operands import as_tensor
from shaped.graph.checked import checked
from shaped.ops.elementwise import cast
from shaped.shapes.broadcasting import combine
from shaped.shapes.requirements import Scalar, require_dtype, require_not_negative, require_tensor
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


class finfo:
    """The limits of a float dtype, as Python numbers. `tiny` is the least normal number above 0.

    >>> sh.finfo(sh.f16).max, sh.finfo(sh.bf16).eps
    (65504.0, 0.0078125)
    """

    def __init__(self, dtype: type[DType]) -> None:
        stored = numpy_dtype(require_dtype("finfo", dtype, FLOATS))
        limits = import_module("ml_dtypes").finfo(stored)
        self.dtype, self.bits = dtype, int(limits.bits)
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)

    def __repr__(self) -> str:
        return f"finfo({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


def _comparing(call: str) -> Callable[..., TensorType]:
    def rule(x: TensorType, other: RuleOperand, rtol: Scalar, atol: Scalar) -> TensorType:
        shape = combine(call, ALL, require_tensor(call, x), other).shape
        require_not_negative(call, "rtol", rtol)
        require_not_negative(call, "atol", atol)
        return TensorType(boolean, shape if call == "isclose" else ())

    return rule


@checked(_comparing("isclose"))
def isclose(
    x: TensorOf[DT], other: Operand[DT], rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> TensorOf[boolean]:
    """Whether `abs(x - other) <= atol + rtol * abs(other)`, for each pair. An infinity is close only to itself.

    >>> sh.tensor([1.0, 1.1]).isclose(1.000001).tolist()
    [True, False]
    """
    wide = accumulator(x.dtype) if x.dtype.kind == "float" else f64
    first, second = (cast(each.detach(), wide) for each in (x, as_tensor("isclose", other, x._signature)))
    gap = (first - second).abs()
    close = (first == second) | (gap.isfinite() & (gap <= second.abs() * rtol + atol))
    return close | (first.isnan() & second.isnan()) if equal_nan else close


@checked(_comparing("allclose"))
def allclose(
    x: TensorOf[DT], other: Operand[DT], rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor[boolean, *tuple[()]]:
    """Whether `isclose` holds everywhere, as a tensor of rank 0, which `if` and `assert` take.

    >>> bool(sh.allclose(sh.tensor([0.1]) + 0.2, sh.tensor([0.3])))
    True
    """
    return isclose(x, other, rtol, atol, equal_nan).all()
