"""Ops that regroup axes and keep the order of the elements. They share memory when the layout allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shaped.core.value import AnyTensor
from shaped.errors import ShapeError
from shaped.functional.annotations import DT, Axes, RuleAxes, RuleShape, TensorOf
from shaped.functional.operands import attempted
from shaped.graph.checked import checked, planned
from shaped.ops import views
from shaped.shapes import rules
from shaped.shapes.dims import DYNAMIC, Dim, differ, product, show
from shaped.shapes.requirements import (
    below,
    many_axes,
    one_axis,
    refusal,
    require_sizes,
    require_tensor,
    with_axis,
)
from shaped.shapes.reshape_order import check_order
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType


@planned
def _shape(call: str, *arguments: Any) -> Any:
    return getattr(rules, call)(*arguments).shape


def _regrouped(call: str, x: AnyTensor, *arguments: Any) -> AnyTensor:
    shape = _shape(call, x, *arguments)
    return views.reshape(x, shape)


def _completed(source: RuleShape, target: RuleShape, attempt: str) -> RuleShape:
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


def _reshape_like_rule(x: TensorType, shape: RuleShape) -> TensorType:
    require_tensor("reshape", x)
    target = require_sizes("reshape", shape, None)
    target = _completed(x.shape, target, f"cannot reshape {show(x.shape)} to {show(target)}")
    check_order(x.shape, target)
    return TensorType(x.dtype, target)


@shape_rule(_reshape_like_rule)
def reshape_like(x: TensorOf[DT], shape: Sequence[int]) -> TensorOf[DT]:
    """The same elements in a shape given at run time. One size may be -1, and is then inferred.

    >>> sh.zeros((4, 6)).reshape_like((-1, 8)).shape
    (3, 8)
    """
    return _regrouped("reshape_like", x, shape)


@shape_rule(_reshape_like_rule)
def try_reshape_like(x: TensorOf[DT], shape: Sequence[int]) -> TensorOf[DT] | ShapeError:
    """`reshape_like`, which returns its `ShapeError` instead of raising it.

    >>> sh.zeros((5,)).try_reshape_like((7,))
    ShapeError('cannot reshape (5,) to (7,): 5 elements, not 7')
    """
    return attempted(reshape_like, x, shape)


def _flatten_rule(x: TensorType, start_axis: Dim, end_axis: Dim) -> TensorType:
    if not require_tensor("flatten", x).shape:
        x = TensorType(x.dtype, (1,))
    start, end = one_axis("flatten", x, start_axis), one_axis("flatten", x, end_axis)
    if start > end:
        raise refusal("flatten", f"start_axis {start} comes after end_axis {end}", x)
    return TensorType(x.dtype, (*x.shape[:start], product(x.shape[start : end + 1]), *x.shape[end + 1 :]))


@shape_rule(_flatten_rule)
def flatten(x: TensorOf[DT], start_axis: int = 0, end_axis: int = -1) -> TensorOf[DT]:
    """The axes from `start_axis` to `end_axis`, both included, merged into one.

    >>> sh.zeros((2, 3, 4)).flatten(1).shape
    (2, 12)
    """
    return _regrouped("flatten", x, start_axis, end_axis)


def _unflatten_rule(x: TensorType, axis: Dim, sizes: RuleShape) -> TensorType:
    position = one_axis("unflatten", require_tensor("unflatten", x), axis)
    target = require_sizes("unflatten", sizes, None)
    attempt = f"cannot unflatten axis {position} of {show(x.shape)} to {show(target)}"
    return with_axis(x, position, *_completed((x.shape[position],), target, attempt))


@shape_rule(_unflatten_rule)
def unflatten(x: TensorOf[DT], axis: int, sizes: Sequence[int]) -> TensorOf[DT]:
    """One axis split into several. One of `sizes` may be -1.

    >>> sh.zeros((2, 12)).unflatten(1, (3, -1)).shape
    (2, 3, 4)
    """
    return _regrouped("unflatten", x, axis, sizes)


def _squeeze_rule(x: TensorType, axis: RuleAxes) -> TensorType:
    axes = many_axes("squeeze", require_tensor("squeeze", x), axis)
    for each in axes:
        if differ(x.shape[each], 1):
            raise refusal("squeeze", f"axis {each} has size {x.shape[each]}, not 1", x)
    return TensorType(x.dtype, tuple(size for i, size in enumerate(x.shape) if i not in axes))


@shape_rule(_squeeze_rule)
def squeeze(x: TensorOf[DT], axis: int | Sequence[int]) -> TensorOf[DT]:
    """`x` without the given axes, which must have size 1.

    >>> sh.zeros((2, 1)).squeeze(1).shape
    (2,)
    """
    return _regrouped("squeeze", x, axis)


def _unsqueeze_rule(x: TensorType, axis: Dim) -> TensorType:
    position = one_axis("unsqueeze", require_tensor("unsqueeze", x), axis, added=1)
    return TensorType(x.dtype, (*x.shape[:position], 1, *x.shape[position:]))


@shape_rule(_unsqueeze_rule)
def unsqueeze(x: TensorOf[DT], axis: int) -> TensorOf[DT]:
    """`x` with a new axis of size 1 at position `axis` of the result.

    >>> sh.zeros((2,)).unsqueeze(-1).shape
    (2, 1)
    """
    return _regrouped("unsqueeze", x, axis)


def _dynamic_rule(x: TensorType, axis: RuleAxes) -> TensorType:
    axes = many_axes("dynamic", require_tensor("dynamic", x), axis)
    return TensorType(x.dtype, tuple(DYNAMIC if i in axes else size for i, size in enumerate(x.shape)))


@checked(_dynamic_rule)
def dynamic(x: TensorOf[DT], axis: Axes = None) -> TensorOf[DT]:
    """`x` itself, with the given axes, or all, typed as `int`: their sizes are then checked at run time.

    >>> sh.zeros((2, 3)).dynamic(0).shape
    (2, 3)
    """
    return x._snapshot()
