"""Rules of the ops that combine elements along axes."""

from collections.abc import Callable

from shaped.dtypes import ALL, FLOATS, NUMBERS, DType, boolean, i64, total_dtype
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    Allowed,
    Axes,
    Scalar,
    many_axes,
    one_axis,
    refusal,
    require_number,
    require_tensor,
)
from shaped.shapes.types import TensorType


def reduced(
    call: str, x: TensorType, axis: Axes, keepdims: bool, allowed: Allowed, needs_elements: bool = False
) -> TensorType:
    """`x` without the given axes, or with size 1 on them."""
    axes = many_axes(call, require_tensor(call, x, allowed), axis)
    for each in axes:
        if needs_elements and x.shape[each] == 0:
            raise refusal(call, f"axis {each} is empty", x)
    kept = (1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes)
    return TensorType(x.dtype, tuple(kept))


def _reducing(
    call: str, allowed: Allowed, result: type[DType] | None = None, needs_elements: bool = False
) -> Callable[..., TensorType]:
    def rule(x: TensorType, axis: Axes = None, keepdims: bool = False) -> TensorType:
        if result is i64 and axis is not None:
            one_axis(call, require_tensor(call, x), axis)
        made = reduced(call, x, axis, keepdims, allowed, needs_elements)
        return TensorType(result or made.dtype, made.shape)

    return rule


mean = _reducing("mean", FLOATS)
logsumexp = _reducing("logsumexp", FLOATS)
max = _reducing("max", ALL, needs_elements=True)
min = _reducing("min", ALL, needs_elements=True)
argmax = _reducing("argmax", ALL, i64, needs_elements=True)
argmin = _reducing("argmin", ALL, i64, needs_elements=True)
any = _reducing("any", ALL, boolean)
all = _reducing("all", ALL, boolean)


def _counted(x: TensorType) -> TensorType:
    return TensorType(total_dtype(x.dtype), x.shape)


def sum(x: TensorType, axis: Axes = None, keepdims: bool = False) -> TensorType:
    return _counted(reduced("sum", x, axis, keepdims, ALL))


def prod(x: TensorType, axis: Axes = None, keepdims: bool = False) -> TensorType:
    return _counted(reduced("prod", x, axis, keepdims, NUMBERS))


def cumsum(x: TensorType, axis: Dim) -> TensorType:
    one_axis("cumsum", require_tensor("cumsum", x), axis)
    return _counted(x)


def var(x: TensorType, axis: Axes = None, keepdims: bool = False, *, correction: Scalar = 1) -> TensorType:
    require_number("var", correction)
    return reduced("var", x, axis, keepdims, FLOATS)


def std(x: TensorType, axis: Axes = None, keepdims: bool = False, *, correction: Scalar = 1) -> TensorType:
    require_number("std", correction)
    return reduced("std", x, axis, keepdims, FLOATS)
