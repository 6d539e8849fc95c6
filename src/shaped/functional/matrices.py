"""Diagonals, products of vectors, norms and distances."""

from __future__ import annotations

import math
from typing import Any, overload

from shaped.core.sizes import is_dynamic
from shaped.core.spans import counted
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, NUMBERS, f64, i64, total_dtype
from shaped.functional.annotations import DT, Axes, Narrow, RuleAxes, TensorOf, Wide
from shaped.functional.operands import in_full_precision, sorted_axes
from shaped.functional.reduction import reduced, safe_root
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import indexing, reduction, views
from shaped.ops.elementwise import cast, keep
from shaped.ops.views import Sizes
from shaped.shapes.broadcasting import broadcast_freely, combine
from shaped.shapes.dims import DYNAMIC, Dim, differ, show
from shaped.shapes.requirements import (
    Scalar,
    below,
    known,
    many_axes,
    one_axis,
    refusal,
    require_alike,
    require_not_negative,
    require_number,
    require_rank,
    require_size,
    require_tensor,
)
from shaped.shapes.types import TensorType


def smaller(a: Dim, b: Dim) -> Dim:
    """The lesser of two sizes, if it can be told."""
    return a if a == b or below(a, b) else b if below(b, a) else DYNAMIC


def _on_diagonal(call: str, x: TensorType, offset: Dim, axis1: Dim, axis2: Dim) -> TensorType:
    require_rank(call, require_tensor(call, x), 2)
    rows, columns = axes = many_axes(call, x, (axis1, axis2))
    above = known(require_size(call, "offset", offset, None))
    count = smaller(x.shape[rows] + min(0, above), x.shape[columns] - max(0, above))
    others = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return TensorType(x.dtype, (*others, 0 if below(count, 0) else count))


def _diagonal_rule(x: TensorType, offset: Dim, axis1: Dim, axis2: Dim) -> TensorType:
    return _on_diagonal("diagonal", x, offset, axis1, axis2)


@checked(_diagonal_rule)
def diagonal(x: TensorOf[DT], offset: int = 0, axis1: int = -2, axis2: int = -1) -> TensorOf[DT]:
    """A diagonal of each matrix, by default in the last two axes, as a new last axis. Those above count from 1.

    >>> sh.tensor([[1, 2], [3, 4]]).diagonal().tolist()
    [1, 4]
    """
    axes = (axis1 % x.ndim, axis2 % x.ndim)
    x = views.permute(x, (*[axis for axis in range(x.ndim) if axis not in axes], *axes))
    rows, columns = x.shape[-2:]
    count = max(0, min(rows + min(0, offset), columns - max(0, offset)))
    first = (offset if offset > 0 else -offset * columns) if count else 0
    if not is_dynamic(columns):  # A slice's step must be a constant.
        return views.narrow(x.flatten(-2), x.ndim - 2, counted(first, count, columns + 1))
    positions = views.iota(count, x.device) * (columns + 1) + first
    return indexing.gather(x.flatten(-2), views.reshape(positions, (*[1] * (x.ndim - 2), count)), x.ndim - 2)


def _diag_rule(x: TensorType, offset: Dim) -> TensorType:
    require_rank("diag", require_tensor("diag", x), 1, 2)
    if len(x.shape) == 2:
        return _on_diagonal("diag", x, offset, 0, 1)
    return TensorType(x.dtype, (x.shape[0] + abs(known(require_size("diag", "offset", offset, None))),) * 2)


@checked(_diag_rule)
def diag(x: TensorOf[DT], offset: int = 0) -> TensorOf[DT]:
    """The square matrix with a vector on a diagonal, or that diagonal of a matrix.

    >>> sh.tensor([1, 2]).diag().tolist()
    [[1, 0], [0, 2]]
    """
    if x.ndim == 2:
        return diagonal(x, offset)
    positions = views.iota(x.size, x.device)
    square = keep(positions[:, None] == positions[None, :], x[None, :])
    before, after = max(0, offset), max(0, -offset)
    return views.pad(square, [(after, before), (before, after)])


def _trace_rule(x: TensorType) -> TensorType:
    shape = _on_diagonal("trace", x, 0, -2, -1).shape
    return TensorType(total_dtype(x.dtype), shape[:-1])


@overload
def trace(x: TensorOf[Wide]) -> TensorOf[Wide]: ...
@overload
def trace(x: TensorOf[Narrow]) -> TensorOf[i64]: ...
@overload
def trace(x: TensorOf[DT]) -> TensorOf[DT]: ...
@checked(_trace_rule)
def trace(x: TensorOf[Any]) -> TensorOf[Any]:
    """The sum of the main diagonal of the last two axes.

    >>> sh.tensor([[1, 2], [3, 4]]).trace().item()
    5
    """
    return diagonal(x).sum(-1)


def _outer_rule(x: TensorType, other: TensorType) -> TensorType:
    require_alike("outer", NUMBERS, x, require_tensor("outer", other))
    for each in (x, other):
        require_rank("outer", each, 1, 1)
    return TensorType(x.dtype, (*x.shape, *other.shape))


@checked(_outer_rule)
def outer(x: TensorOf[DT], other: TensorOf[DT]) -> TensorOf[DT]:
    """`out[i, j] = x[i] * other[j]`.

    >>> sh.outer(sh.tensor([1, 2]), sh.tensor([3, 4])).tolist()
    [[3, 4], [6, 8]]
    """
    return x[:, None] * other[None, :]


def _cross_rule(x: TensorType, other: TensorType, axis: Dim) -> TensorType:
    made = combine("cross", NUMBERS, require_tensor("cross", x), require_tensor("cross", other))
    back = one_axis("cross", made, axis) - len(made.shape)
    if any(len(each.shape) < -back or differ(each.shape[back], 3) for each in (x, other)):
        raise refusal("cross", f"both need size 3 on axis {axis}", x, other)
    return made


@checked(_cross_rule)
def cross(x: TensorOf[DT], other: TensorOf[DT], axis: int = -1) -> TensorOf[DT]:
    """The cross product of the vectors along an axis of size 3.

    >>> sh.cross(sh.tensor([1, 0, 0]), sh.tensor([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    return _cross(x, other, axis if axis < 0 else axis - max(x.ndim, other.ndim))


@fused()
@in_full_precision
def _cross(x: AnyTensor, other: AnyTensor, back: int) -> AnyTensor:
    a, b = x.split(1, back), other.split(1, back)
    parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
    return views.concat(parts, parts[0].ndim + back)


@fused()
@in_full_precision
def _norm(x: AnyTensor, p: float, axes: Sizes, keepdims: bool) -> AnyTensor:
    if p == 0 or not math.prod([x.shape[axis] for axis in axes]):
        return reduction.total(x.sign().abs(), axes, keepdims)
    if p == 1:
        return reduction.total(x.abs(), axes, keepdims)
    if math.isinf(p):
        return (reduction.maximum if p > 0 else reduction.minimum)(x.abs(), axes, keepdims)
    # In f32 the square of 1e20 would overflow, and that of 1e-30 vanish.
    wide = cast(x, f64)
    if p == 2:
        return cast(safe_root(reduction.total(wide.square(), axes, keepdims)), x.dtype)
    total = reduction.total((x == 0).where(0 if p > 0 else math.inf, wide.abs() ** p), axes, keepdims)
    return cast(keep(total != 0, total ** (1 / p)), x.dtype)


def _norm_rule(x: TensorType, p: Scalar, axis: RuleAxes, keepdims: bool) -> TensorType:
    require_number("norm", p)
    return reduced("norm", x, axis, keepdims, FLOATS)


@checked(_norm_rule)
def norm(x: TensorOf[DT], p: float = 2, axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]:
    """`sum(abs(x) ** p) ** (1 / p)`, with a gradient of 0 at 0. `linalg.norm` also has the norms of matrices.

    >>> sh.tensor([3.0, -4.0]).norm().item(), sh.tensor([3.0, -4.0]).norm(float("inf")).item()
    (5.0, 4.0)
    """
    return _norm(x, float(p), sorted_axes(x, axis), bool(keepdims))


def _cdist_rule(x: TensorType, other: TensorType, p: Scalar) -> TensorType:
    require_alike("cdist", FLOATS, x, require_tensor("cdist", other))
    require_not_negative("cdist", "p", p)
    for each in (x, other):
        require_rank("cdist", each, 2)
    if differ(x.shape[-1], other.shape[-1]):
        raise refusal("cdist", f"the points have {x.shape[-1]} and {other.shape[-1]} coordinates", x, other)
    attempt = f"apply cdist to {show(x.shape)} and {show(other.shape)}"
    batch = broadcast_freely(attempt, x.shape[:-2], other.shape[:-2])
    return TensorType(x.dtype, (*batch, x.shape[-2], other.shape[-2]))


@checked(_cdist_rule)
def cdist(x: TensorOf[DT], other: TensorOf[DT], p: float = 2) -> TensorOf[DT]:
    """The `p`-norm distance of each row of `(..., M, K)` from each row of `(..., N, K)`: `(..., M, N)`.

    It subtracts the coordinates, so that equal points are at a distance of exactly 0.

    >>> sh.cdist(sh.zeros((1, 2)), sh.tensor([[3.0, 4.0], [0.0, 0.0]])).tolist()
    [[5.0, 0.0]]
    """
    rank = max(x.ndim, other.ndim)
    x, other = [views.reshape(each, (1,) * (rank - each.ndim) + each.shape) for each in (x, other)]
    return _distances(x, other, float(p))


def _pairs(x: AnyTensor, other: AnyTensor, *_: object) -> int:
    return int(max(x.size * other.shape[-2], other.size * x.shape[-2]))


@fused(work=_pairs)
@in_full_precision
def _distances(x: AnyTensor, other: AnyTensor, p: float) -> AnyTensor:
    return _norm(x.unsqueeze(-2) - other.unsqueeze(-3), p, (x.ndim,), False)
