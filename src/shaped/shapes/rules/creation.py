"""Rules of the constructors."""

import math

from shaped.dtypes import ALL, FLOATS, NUMBERS, DType, boolean, f32, i64
from shaped.errors import DTypeError, ShapeError
from shaped.shapes.dims import DYNAMIC, Dim, Dims, Symbolic, Undecided, differ, show
from shaped.shapes.requirements import (
    Allowed,
    Scalar,
    refusal,
    require_alike,
    require_dtype,
    require_fit,
    require_number,
    require_size,
    require_sizes,
    require_tensor,
)
from shaped.shapes.types import TensorType

Chosen = type[DType] | None


def default_dtype(*values: object) -> type[DType]:
    """The dtype that Python numbers take when nothing else decides."""
    if not values or any(isinstance(value, float) for value in values):
        return f32
    return boolean if all(isinstance(value, bool) for value in values) else i64


def created(
    call: str, shape: object, dtype: Chosen, requires_grad: bool, allowed: Allowed = ALL
) -> TensorType:
    """The type of a new tensor, f32 unless told otherwise."""
    sizes = require_sizes(call, shape)
    chosen = f32 if dtype is None else require_dtype(call, dtype, allowed)
    if requires_grad and chosen.kind != "float":
        raise DTypeError(f"cannot call {call} with requires_grad for {chosen}: only floats have gradients")
    return TensorType(chosen, sizes)


def tensor(
    data: object, dtype: Chosen = None, *, requires_grad: bool = False, device: object = None
) -> TensorType:
    if isinstance(data, TensorType):
        return created("tensor", data.shape, data.dtype if dtype is None else dtype, requires_grad)
    leaves: list[object] = []
    shape = _nesting(data, leaves)
    if dtype is None:
        tensors = [each for each in leaves if isinstance(each, TensorType)]
        dtype = require_alike("tensor", ALL, *tensors) if tensors else default_dtype(*leaves)
    made = created("tensor", shape, dtype, requires_grad)
    for each in leaves:
        if not isinstance(each, TensorType):
            require_fit("tensor", each, made.dtype)
    return made


def _nesting(data: object, leaves: list[object]) -> Dims:
    if isinstance(data, int | float | Symbolic | TensorType):
        leaves.append(data)
        return data.shape if isinstance(data, TensorType) else ()
    if not isinstance(data, list | tuple):
        raise Undecided("the data is not written out")
    first, *others = [_nesting(each, leaves) for each in data] or [()]
    for other in others:
        if len(other) != len(first) or any(map(differ, other, first)):
            raise ShapeError(f"cannot make a tensor of ragged data: {show(first)} beside {show(other)}")
    return (len(data), *first)


def zeros(
    shape: Dims, dtype: Chosen = None, *, requires_grad: bool = False, device: object = None
) -> TensorType:
    return created("zeros", shape, dtype, requires_grad)


def ones(
    shape: Dims, dtype: Chosen = None, *, requires_grad: bool = False, device: object = None
) -> TensorType:
    return created("ones", shape, dtype, requires_grad)


def full(
    shape: Dims, value: Scalar, dtype: Chosen = None, *, requires_grad: bool = False, device: object = None
) -> TensorType:
    made = created("full", shape, default_dtype(value) if dtype is None else dtype, requires_grad)
    require_fit("full", value, made.dtype)
    return made


def zeros_like(x: TensorType) -> TensorType:
    return require_tensor("zeros_like", x)


def ones_like(x: TensorType) -> TensorType:
    return require_tensor("ones_like", x)


def full_like(x: TensorType, value: Scalar) -> TensorType:
    require_fit("full_like", value, require_tensor("full_like", x).dtype)
    return x


def arange(
    start: Scalar,
    stop: Scalar | None = None,
    step: Scalar = 1,
    *,
    dtype: Chosen = None,
    requires_grad: bool = False,
    device: object = None,
) -> TensorType:
    if stop is None:
        start, stop = 0, start
    for value in (start, stop, step):
        require_number("arange", value)
        if isinstance(value, float) and not math.isfinite(value):
            raise refusal("arange", f"{value} is not finite")
    if step == 0:
        raise refusal("arange", "the step is 0")
    count = count_steps(start, stop, step)
    chosen = default_dtype(start, stop, step) if dtype is None else dtype
    made = created("arange", (count,), chosen, requires_grad, NUMBERS)
    if count and not (
        isinstance(start, Symbolic) or isinstance(step, Symbolic) or isinstance(count, Symbolic)
    ):
        for position in (0, min(1, count - 1), count - 1):
            require_fit("arange", start + position * step, made.dtype)
    return made


def count_steps(start: Scalar, stop: Scalar, step: Scalar) -> Dim:
    if isinstance(start, float) or isinstance(stop, float) or isinstance(step, float):
        if isinstance(start, Symbolic) or isinstance(stop, Symbolic) or isinstance(step, Symbolic):
            return DYNAMIC
        return max(0, math.ceil((stop - start) / step))
    backwards = isinstance(step, int) and step < 0
    count = (start - stop - step - 1) // -step if backwards else (stop - start + step - 1) // step
    return max(0, count) if isinstance(count, int) else count


def linspace(
    start: Scalar,
    stop: Scalar,
    steps: Dim,
    *,
    dtype: Chosen = None,
    requires_grad: bool = False,
    device: object = None,
) -> TensorType:
    require_number("linspace", start)
    require_number("linspace", stop)
    return created("linspace", (require_size("linspace", "steps", steps),), dtype, requires_grad, FLOATS)


def eye(
    rows: Dim,
    columns: Dim | None = None,
    *,
    dtype: Chosen = None,
    requires_grad: bool = False,
    device: object = None,
) -> TensorType:
    return created("eye", (rows, rows if columns is None else columns), dtype, requires_grad)
