"""From a caller's arguments to those of a primitive."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar
from typing import cast as declare

from shaped.core.conversion import constant
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import HALVES, DType, accumulator, f32, total_dtype
from shaped.errors import ShapeError
from shaped.functional.annotations import Axes
from shaped.graph.composite import fused
from shaped.ops.elementwise import cast, scalar_like
from shaped.shapes.requirements import require_tensor

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def signature_of(call: str, x: object) -> Signature:
    """The signature of `x`, which must be a tensor."""
    if not isinstance(x, Value):
        require_tensor(call, x)
    return declare(Value, x)._signature


def mapped(op: Op, x: AnyTensor) -> AnyTensor:
    """An elementwise primitive of one tensor."""
    if not isinstance(x, Value):
        require_tensor(op.name, x)
    return apply(op, (x,))


def combined(op: Op, x: Any, other: Any) -> AnyTensor:
    """An elementwise primitive of two operands, of which one may be a number."""
    tensor: Any
    if not isinstance(x, Value):
        signature_of(op.name, other)
        tensor, number = other, x
    elif not isinstance(other, Value):
        tensor, number = x, other
    else:
        operands: tuple[Any, Any] = (x, other)
        return apply(op, operands)
    like: Signature = tensor._signature
    if like.dtype in HALVES and not _holds(like.dtype, number):
        wide = scalar_like(op.name, number, signature(f32, (), like.device))
        return _with_wide_number(tensor, wide, op, tensor is x)
    scalar = scalar_like(op.name, number, like)
    return apply(op, (tensor, scalar) if tensor is x else (scalar, tensor))


def _holds(dtype: type[DType], number: object) -> bool:
    """Whether a number is known to lose nothing in a dtype."""
    if type(number) is not int and type(number) is not float:
        return False
    return bool(constant(number, dtype)._data.item() == number)


@fused()
def _with_wide_number(x: AnyTensor, number: AnyTensor, op: Op, x_first: bool) -> AnyTensor:
    """In f16, 1e-8 would be 0 and 100000 infinite. Only the result is rounded."""
    wide = cast(x, f32)
    return cast(apply(op, (wide, number) if x_first else (number, wide)), x.dtype)


def as_tensor(call: str, operand: Any, like: Signature) -> AnyTensor:
    """A tensor as it is, and a number as a rank-0 tensor with the dtype and device of `like`."""
    return declare(AnyTensor, operand) if isinstance(operand, Value) else scalar_like(call, operand, like)


def sorted_axes(x: Value, axis: Axes) -> tuple[int, ...]:
    """Checked axes in the form that the primitives take."""
    rank = len(x._signature.shape)
    if isinstance(axis, int):
        return (axis % rank,)
    return tuple(range(rank) if axis is None else sorted([each % rank for each in axis]))


def attempted(function: Callable[..., T], *args: Any) -> T | ShapeError:
    """The result of a call, or the `ShapeError` that it raises."""
    try:
        return function(*args)
    except ShapeError as error:
        return error


def in_full_precision(function: F) -> F:
    """Run a composite in f32 if its first tensor is f16 or bf16, and round its result once."""

    @wraps(function)
    def call(*args: Any) -> Any:
        dtype = args[0]._signature.dtype
        wide = accumulator(dtype)
        if wide is dtype:
            return function(*args)
        widened = [
            cast(a._snapshot(), wide) if isinstance(a, Value) and a._signature.dtype is dtype else a
            for a in args
        ]
        return cast(function(*widened), dtype)

    return declare(F, call)


def summable(x: AnyTensor) -> AnyTensor:
    """`x` in the dtype of its sums and products."""
    wide = total_dtype(x._signature.dtype)
    return x if wide is x._signature.dtype else cast(x, wide)


def each_axis(value: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """One checked size for each spatial axis."""
    return (value,) * rank if isinstance(value, int) else tuple(value) * (rank // len(value))
