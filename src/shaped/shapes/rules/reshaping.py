"""Rules of the ops that regroup axes and keep the order of the elements."""

from shaped.errors import ShapeError
from shaped.shapes.dims import DYNAMIC, Dim, Dims, differ, product, show
from shaped.shapes.requirements import (
    Axes,
    below,
    many_axes,
    one_axis,
    refusal,
    require_sizes,
    require_tensor,
    with_axis,
)
from shaped.shapes.reshape_order import check_order
from shaped.shapes.types import TensorType


def _completed(source: Dims, target: Dims, attempt: str) -> Dims:
    """`target` with its -1 worked out, if it holds as many elements as `source`."""
    for size in target:
        if below(size, -1):
            raise ShapeError(f"{attempt}: size {size} is negative, and only -1 is inferred")
    if target.count(-1) > 1:
        raise ShapeError(f"{attempt}: only one size can be -1")
    total, given = product(source), product(size for size in target if size != -1)
    if -1 not in target:
        if differ(total, given):
            raise ShapeError(f"{attempt}: {total} elements, not {given}")
        return target
    if given == 0:
        raise ShapeError(f"{attempt}: -1 is ambiguous beside a size of 0")
    inferred = total // given
    if differ(inferred * given, total):
        raise ShapeError(f"{attempt}: {total} elements do not divide evenly by {given}")
    return tuple(inferred if size == -1 else size for size in target)


def reshape_like(x: TensorType, shape: Dims) -> TensorType:
    require_tensor("reshape", x)
    target = require_sizes("reshape", shape, None)
    target = _completed(x.shape, target, f"cannot reshape {show(x.shape)} to {show(target)}")
    check_order(x.shape, target)
    return TensorType(x.dtype, target)


reshape = reshape_like


def checked(x: TensorType, shape: Dims) -> TensorType:
    if len(shape) != len(x.shape) or any(map(differ, x.shape, shape)):
        raise ShapeError(f"cannot check {show(x.shape)} as {show(shape)}: the shapes differ")
    return TensorType(x.dtype, tuple(shape))


def dynamic(x: TensorType, axis: Axes = None) -> TensorType:
    axes = many_axes("dynamic", require_tensor("dynamic", x), axis)
    return TensorType(x.dtype, tuple(DYNAMIC if i in axes else size for i, size in enumerate(x.shape)))


def flatten(x: TensorType, start_axis: Dim = 0, end_axis: Dim = -1) -> TensorType:
    if not require_tensor("flatten", x).shape:
        x = TensorType(x.dtype, (1,))
    start, end = one_axis("flatten", x, start_axis), one_axis("flatten", x, end_axis)
    if start > end:
        raise refusal("flatten", f"start_axis {start} comes after end_axis {end}", x)
    return TensorType(x.dtype, (*x.shape[:start], product(x.shape[start : end + 1]), *x.shape[end + 1 :]))


def unflatten(x: TensorType, axis: Dim, sizes: Dims) -> TensorType:
    position = one_axis("unflatten", require_tensor("unflatten", x), axis)
    target = require_sizes("unflatten", sizes, None)
    attempt = f"cannot unflatten axis {position} of {show(x.shape)} to {show(target)}"
    return with_axis(x, position, *_completed((x.shape[position],), target, attempt))


def squeeze(x: TensorType, axis: Axes) -> TensorType:
    axes = many_axes("squeeze", require_tensor("squeeze", x), axis)
    for each in axes:
        if differ(x.shape[each], 1):
            raise refusal("squeeze", f"axis {each} has size {x.shape[each]}, not 1", x)
    return TensorType(x.dtype, tuple(size for i, size in enumerate(x.shape) if i not in axes))


def unsqueeze(x: TensorType, axis: Dim) -> TensorType:
    position = one_axis("unsqueeze", require_tensor("unsqueeze", x), axis, added=1)
    return TensorType(x.dtype, (*x.shape[:position], 1, *x.shape[position:]))
