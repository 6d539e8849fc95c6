"""How a primitive that acts on each element is defined, and the casts. Kernels also run on compiler symbols."""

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
from shaped.core.traced_size import TracedSize
from shaped.core.value import AnyTensor
from shaped.dtypes import DType, accumulator, boolean, gradient_dtype, integer_range
from shaped.ops import views
from shaped.ops.transfer import move
from shaped.shapes.broadcasting import combine
from shaped.shapes.requirements import Allowed, Operand, require_dtype, require_fit, require_tensor
from shaped.shapes.types import TensorType

# About how many times slower than generated code NumPy is at worst, which is with half precision.
SLOWEST = 32


def elementwise_op(
    name: str,
    rule: Callable[..., TensorType],
    kernel: Kernel,
    derivative: Derivative | None = None,
    may_raise: Callable[..., bool] | None = None,
    slowness: int = 1,
) -> Op:
    """A primitive that fuses into its neighbours and needs no batching rule."""
    work = partial(_work, slowness)
    return Op(name, rule, kernel, derivative=derivative, elementwise=True, may_raise=may_raise, work=work)


def mapping(call: str, allowed: Allowed, result: type[DType] | None = None) -> Callable[..., TensorType]:
    """The rule of an op that keeps the shape of its one argument."""

    def rule(x: TensorType) -> TensorType:
        require_tensor(call, x, allowed)
        return TensorType(result or x.dtype, x.shape)

    return rule


def combining(call: str, allowed: Allowed) -> Callable[..., TensorType]:
    """The rule of an op of two operands that broadcast, of which either may be a number."""

    def rule(x: Operand, other: Operand) -> TensorType:
        return combine(call, allowed, x, other)

    return rule


def unary_op(
    name: str,
    allowed: Allowed,
    kernel: Kernel,
    derivative: Derivative | None = None,
    *,
    result: type[DType] | None = None,
    slowness: int = 1,
) -> Op:
    return elementwise_op(name, mapping(name, allowed, result), kernel, derivative, None, slowness)


def binary_op(
    name: str,
    allowed: Allowed,
    kernel: Kernel,
    derivative: Derivative | None = None,
    may_raise: Callable[..., bool] | None = None,
    slowness: int = 1,
) -> Op:
    return elementwise_op(name, combining(name, allowed), kernel, derivative, may_raise, slowness)


def _work(slowness: int, result: Signature, *arguments: object) -> int:
    types = [each.dtype for each in (result, *arguments) if isinstance(each, Signature)]
    is_narrow = any(accumulator(dtype) is not dtype for dtype in types)
    # From 128 KiB on, `malloc` takes fresh pages for each of NumPy's results, and faulting them in takes longest.
    return max(
        result.size * (SLOWEST if is_narrow else slowness) // SLOWEST, result.size * result.dtype.bits // 32
    )


def scalar_like(call: str, value: Any, like: Signature) -> AnyTensor:
    """A Python or NumPy number as a rank-0 tensor with the dtype and device of `like`."""
    kind, dtype = type(value), like.dtype
    if dtype.kind == "float":
        if differentiations.get():
            admit(value)
        if kind is float or kind is int or kind is TracedSize:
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


def flat(grad: AnyTensor, *_: object) -> AnyTensor:
    """The derivative of a step function."""
    return views.filled(grad, 0, grad.shape)


def _cast_rule(x: TensorType, dtype: type[DType]) -> TensorType:
    return TensorType(require_dtype("to_dtype", dtype), require_tensor("to_dtype", x).shape)


CAST = Op(
    "cast",
    _cast_rule,
    _cast,
    elementwise=True,
    work=lambda result, x, dtype: _work(4 if x.dtype.kind == "float" != dtype.kind else 1, result, x),
    derivative=lambda grad, out, x, dtype: cast(grad, gradient_dtype(x.dtype)),
)
