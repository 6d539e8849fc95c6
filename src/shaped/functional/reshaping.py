"""Ops that regroup axes and keep the order of the elements. They share memory when the layout allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shaped.core.checked import checked, planned
from shaped.core.dispatch import apply
from shaped.core.value import AnyTensor
from shaped.errors import ShapeError
from shaped.functional.annotations import DT, Axes, TensorOf
from shaped.functional.operands import attempted
from shaped.ops.views import RESHAPE
from shaped.shapes import rules


@planned
def _shape(call: str, *arguments: Any) -> Any:
    return getattr(rules, call)(*arguments).shape


def _regrouped(call: str, x: AnyTensor, *arguments: Any) -> AnyTensor:
    shape = _shape(call, x, *arguments)
    return x._snapshot() if shape == x._signature.shape else apply(RESHAPE, (x,), shape)


def reshape_like(x: TensorOf[DT], shape: Sequence[int]) -> TensorOf[DT]:
    """The same elements in a shape given at run time. One size may be -1, and is then inferred.

    >>> sh.zeros((4, 6)).reshape_like((-1, 8)).shape
    (3, 8)
    """
    return _regrouped("reshape_like", x, shape)


def try_reshape_like(x: TensorOf[DT], shape: Sequence[int]) -> TensorOf[DT] | ShapeError:
    """`reshape_like`, which returns its `ShapeError` instead of raising it.

    >>> sh.zeros((5,)).try_reshape_like((7,))
    ShapeError('cannot reshape (5,) to (7,): 5 elements, not 7')
    """
    return attempted(reshape_like, x, shape)


def flatten(x: TensorOf[DT], start_axis: int = 0, end_axis: int = -1) -> TensorOf[DT]:
    """The axes from `start_axis` to `end_axis`, both included, merged into one.

    >>> sh.zeros((2, 3, 4)).flatten(1).shape
    (2, 12)
    """
    return _regrouped("flatten", x, start_axis, end_axis)


def unflatten(x: TensorOf[DT], axis: int, sizes: Sequence[int]) -> TensorOf[DT]:
    """One axis split into several. One of `sizes` may be -1.

    >>> sh.zeros((2, 12)).unflatten(1, (3, -1)).shape
    (2, 3, 4)
    """
    return _regrouped("unflatten", x, axis, sizes)


def squeeze(x: TensorOf[DT], axis: int | Sequence[int]) -> TensorOf[DT]:
    """`x` without the given axes, which must have size 1.

    >>> sh.zeros((2, 1)).squeeze(1).shape
    (2,)
    """
    return _regrouped("squeeze", x, axis)


def unsqueeze(x: TensorOf[DT], axis: int) -> TensorOf[DT]:
    """`x` with a new axis of size 1 at position `axis` of the result.

    >>> sh.zeros((2,)).unsqueeze(-1).shape
    (2, 1)
    """
    return _regrouped("unsqueeze", x, axis)


@checked
def dynamic(x: TensorOf[DT], axis: Axes = None) -> TensorOf[DT]:
    """`x` itself, with the given axes, or all, typed as `int`: their sizes are then checked at run time.

    >>> sh.zeros((2, 3)).dynamic(0).shape
    (2, 3)
    """
    return x._snapshot()
