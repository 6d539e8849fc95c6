"""Linear systems, inverses and Cholesky factors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from shaped.core.device import Array
from shaped.core.sizes import is_dynamic
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, Dims, TensorOf
from shaped.functional.linalg.primitives import (
    LinAlgError,
    each_matrix,
    entries,
    lapack,
    matrix_op,
    require_matrices,
    stacked,
)
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.assertion import refuse
from shaped.ops.elementwise import cast
from shaped.shapes.broadcasting import broadcast_freely
from shaped.shapes.dims import DYNAMIC, Symbolic, Undecided, differ, show
from shaped.shapes.requirements import refusal, require_alike, require_rank, require_tensor
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

_SINGULAR = "cannot call {call}: the matrix{{}} is singular"
_INDEFINITE = "cannot call cholesky: the matrix{} is not positive definite"

Rows: TypeAlias = "list[list[AnyTensor]]"


def eliminated(rows: Rows) -> tuple[Rows, AnyTensor | None]:
    """Gaussian elimination with partial pivoting, on rows that may go on past the square.

    It gives the rows from the diagonal on, and whether they were swapped an odd number of times.
    """
    done, is_odd = [], None
    while rows:
        top, others = rows[0], []
        for row in rows[1:]:
            swaps = row[0].abs() > top[0].abs()
            pairs = [
                (swaps if a.ndim == swaps.ndim else swaps[..., None], a, b)
                for a, b in zip(top, row, strict=True)
            ]
            top = [flag.where(b, a) for flag, a, b in pairs]
            others.append([flag.where(a, b) for flag, a, b in pairs])
            is_odd = swaps if is_odd is None else is_odd ^ swaps
        done.append(top)
        pivot = (top[0] == 0).where(1, top[0])
        shares = [row[0] / pivot for row in others]
        rows = [
            [_less(a, share, b) for a, b in zip(row[1:], top[1:], strict=True)]
            for row, share in zip(others, shares, strict=True)
        ]
    return done, is_odd


def _beside(factor: AnyTensor, x: AnyTensor) -> AnyTensor:
    return factor if factor.ndim == x.ndim else factor[..., None]


def _less(x: AnyTensor, factor: AnyTensor, y: AnyTensor) -> AnyTensor:
    return x - _beside(factor, y) * y


def _sides(b: AnyTensor) -> Sequence[AnyTensor]:
    """The rows of a right-hand side. With one column they are numbers, and so share loops with the matrix's."""
    return b[..., 0].unbind(-1) if not is_dynamic(b.shape[-1]) and b.shape[-1] == 1 else b.unbind(-2)


def _substituted(rows: Rows, call: str | None) -> list[AnyTensor]:
    """Back substitution. Each row is its diagonal element, those after it, and its right-hand side."""
    if call:
        refuse(reduce(operator.or_, [row[0] == 0 for row in rows]), _SINGULAR.format(call=call), LinAlgError)
    found: list[AnyTensor] = []
    for pivot, *factors, side in rows[::-1]:
        for factor, unknown in zip(factors[::-1], found[::-1], strict=True):
            side = _less(side, factor, unknown)
        found.insert(0, side / _beside(pivot, side))
    return found


def _solve_unrolled(a: AnyTensor, b: AnyTensor, call: str | None) -> AnyTensor:
    rows, _ = eliminated([[*row, side] for row, side in zip(entries(a), _sides(b), strict=True)])
    found = _substituted(rows, call)
    return views.reshape(stacked(found, found[0].ndim - (a.ndim - 2)), b.shape)


def _solve_kernel(a: Array, b: Array, call: str | None) -> Array:
    """Without a `call` to blame, a singular matrix gives NaN."""
    if call is None and not (is_regular := np.linalg.slogdet(a).sign != 0).all():
        a = np.where(is_regular[..., None, None], a, np.nan)
    return each_matrix(
        np.linalg.solve, lambda a, b: lapack("gesv", a, b)[2], _SINGULAR.format(call=call), a, b
    )


def _solve_adjoint(
    grad: AnyTensor, out: AnyTensor, a: AnyTensor, b: AnyTensor, call: str | None
) -> AnyTensor:
    return SOLVE((a.transpose(), grad), call)


def _matrix_gradient(grad: AnyTensor, out: AnyTensor, *call: Any) -> AnyTensor:
    return -_solve_adjoint(grad, out, *call) @ out.transpose()


SOLVE: Callable[..., AnyTensor] = matrix_op(
    "solve",
    lambda a, b, call: b,
    _solve_kernel,
    (_matrix_gradient, _solve_adjoint),
    _solve_unrolled,
)


def is_vector(a: TensorType, b: TensorType) -> bool:
    """Whether a right-hand side is a vector, or one for each matrix, as PyTorch decides it."""
    if len(b.shape) == 1 or len(b.shape) != len(a.shape) - 1 or any(map(differ, b.shape, a.shape)):
        return len(b.shape) == 1
    pairs = zip(b.shape, a.shape, strict=False)
    if any(x is DYNAMIC or (Symbolic in (type(x), type(y)) and x != y) for x, y in pairs):
        raise Undecided  # The checker cannot tell whether these sizes are equal.
    return True


def solution_type(call: str, a: TensorType, b: TensorType, square: bool = True) -> TensorType:
    rows = require_matrices(call, a, square)
    require_alike(call, FLOATS, a, require_tensor(call, b))
    require_rank(call, b, 1)
    columns = () if is_vector(a, b) else b.shape[-1:]
    if differ(rows, given := b.shape[-1 - len(columns)]):
        raise refusal(call, f"the matrix has {rows} rows, and the right-hand side {given}", a, b)
    attempt = f"apply {call} to {show(a.shape)} and {show(b.shape)}"
    batch = broadcast_freely(attempt, a.shape[:-2], b.shape[: -1 - len(columns)])
    return TensorType(a.dtype, (*batch, a.shape[-1], *columns))


def _solved(op: Callable[..., AnyTensor], a: AnyTensor, b: AnyTensor, *params: Any) -> AnyTensor:
    if is_vector(a._signature, b._signature):
        return _solved_columns(op, a, b[..., None], *params)[..., 0]
    return _solved_columns(op, a, b, *params)


def _solved_columns(op: Callable[..., AnyTensor], a: AnyTensor, b: AnyTensor, *params: Any) -> AnyTensor:
    if a.ndim == 2 < b.ndim:  # One matrix is factored once, for all the columns.
        wide = b.transpose(0, -2)
        return views.reshape(op((a, wide.flatten(1)), *params), wide.shape).transpose(0, -2)
    batch: Any = broadcast_freely("solve", a.shape[:-2], b.shape[:-2])
    return op(tuple([views.broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b)]), *params)


def _solving(call: str) -> Callable[..., TensorType]:
    def rule(a: TensorType, b: TensorType) -> TensorType:
        return solution_type(call, a, b)

    return rule


@checked(_solving("solve"))
def solve(a: TensorOf[DT], b: TensorOf[DT]) -> TensorOf[DT]:
    """The `x` with `a @ x == b`, for `a` of `(..., N, N)`, and `b` of `(..., N, K)` or a vector for each matrix.

    >>> sh.linalg.solve(sh.tensor([[0.0, 2.0], [4.0, 0.0]]), sh.tensor([2.0, 2.0])).tolist()
    [0.5, 1.0]
    """
    return _solved(SOLVE, a, b, "solve")


def identity_like(a: AnyTensor) -> AnyTensor:
    positions = views.iota(a.shape[-1], a.device)
    return views.broadcast(cast(positions[:, None] == positions[None, :], a.dtype), a.shape)


def squares(call: str) -> Callable[..., TensorType]:
    def rule(a: TensorType) -> TensorType:
        size = require_matrices(call, a)
        return TensorType(a.dtype, (*a.shape[:-2], size, size))

    return rule


@fused(derivative=lambda grad, out, a, call: -out.transpose() @ grad @ out.transpose())
def inverse(a: AnyTensor, call: str | None) -> AnyTensor:
    return SOLVE((a, identity_like(a)), call)


@checked(squares("inv"))
def inv(a: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """The inverse of each matrix. To multiply by it, `solve` is quicker and more accurate.

    >>> sh.linalg.inv(sh.tensor([[2.0, 0.0], [0.0, 4.0]])).tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return inverse(a, "inv")


def _triangular_unrolled(a: AnyTensor, b: AnyTensor, upper: bool, call: str) -> AnyTensor:
    step = 1 if upper else -1
    pairs = enumerate(zip(entries(a)[::step], _sides(b)[::step], strict=True))
    found = _substituted([[*row[::step][at:], side] for at, (row, side) in pairs], call)[::step]
    return views.reshape(stacked(found, found[0].ndim - (a.ndim - 2)), b.shape)


def _triangular_kernel(a: Array, b: Array, upper: bool, call: str) -> Array:
    def batched(a: Array, b: Array) -> Array:
        """An upper triangle needs no pivoting, so LAPACK's general routine just substitutes."""
        turn = slice(None, None, 1 if upper else -1)
        return np.linalg.solve(np.triu(a[..., turn, turn]), b[..., turn, :])[..., turn, :]

    def single(a: Array, b: Array) -> Array:
        """LAPACK takes columns in order, which a row-major matrix's transpose has."""
        turned = a.flags.c_contiguous
        return lapack("trtrs", a.T if turned else a, b, lower=upper == turned, trans=turned)[0]

    return each_matrix(batched, single, _SINGULAR.format(call=call), a, b)


def _triangular_adjoint(
    grad: AnyTensor, out: AnyTensor, a: AnyTensor, b: AnyTensor, upper: bool, call: str
) -> AnyTensor:
    return TRIANGULAR((a.transpose(), grad), not upper, call)


def _triangle_gradient(
    grad: AnyTensor, out: AnyTensor, a: AnyTensor, b: AnyTensor, upper: bool, call: str
) -> AnyTensor:
    whole = -_triangular_adjoint(grad, out, a, b, upper, call) @ out.transpose()
    return whole.triu() if upper else whole.tril()


TRIANGULAR: Callable[..., AnyTensor] = matrix_op(
    "solve_triangular",
    lambda a, b, *_: b,
    _triangular_kernel,
    (_triangle_gradient, _triangular_adjoint),
    _triangular_unrolled,
)


@checked(_solving("solve_triangular"))
def solve_triangular(
    a: TensorOf[DT], b: TensorOf[DT], *, upper: bool, unitriangular: bool = False
) -> TensorOf[DT]:
    """`solve`, reading only the upper or the lower triangle of `a`. `unitriangular` takes its diagonal for 1.

    >>> sh.linalg.solve_triangular(sh.tensor([[2.0, 9.0], [1.0, 1.0]]), sh.tensor([2.0, 3.0]), upper=False).tolist()
    [1.0, 2.0]
    """
    if unitriangular:
        a = (identity_like(a) == 1).where(1, a)
    return _solved(TRIANGULAR, a, b, bool(upper), "solve_triangular")


def _cholesky_unrolled(a: AnyTensor) -> AnyTensor:
    rows, pivots = entries(a), []
    for j, top in enumerate(rows):
        for row in rows[j:]:
            row[j] = reduce(operator.sub, map(operator.mul, row[:j], top[:j]), row[j])
        pivots.append(top[j])
        top[j:] = [top[j].sqrt()]
        share = top[j].recip()
        for row in rows[j + 1 :]:
            row[j] = row[j] * share
    refuse(reduce(operator.or_, [each <= 0 for each in pivots]), _INDEFINITE, LinAlgError)
    return stacked([views.pad(stacked(row), [(0, len(rows) - len(row))]) for row in rows], 1)


def _cholesky_kernel(a: Array) -> Array:
    return each_matrix(np.linalg.cholesky, lambda a: lapack("potrf", a.T)[0].T, _INDEFINITE, a)


def _cholesky_derivative(grad: AnyTensor, out: AnyTensor, a: AnyTensor) -> AnyTensor:
    """Murray, "Differentiation of the Cholesky decomposition" (2016). It is symmetric, as `a` is."""
    upper = out.transpose()
    inner = (upper @ grad).tril()
    half = TRIANGULAR((upper, (inner + inner.tril(-1).transpose()) * 0.5), True, "cholesky")
    return TRIANGULAR((upper, half.transpose()), True, "cholesky")


CHOLESKY = matrix_op("cholesky", lambda a: a, _cholesky_kernel, _cholesky_derivative, _cholesky_unrolled)


@checked(squares("cholesky"))
def cholesky(a: Tensor[DT, *Dims], *, upper: bool = False) -> Tensor[DT, *Dims]:
    """The lower triangular `L` with `L @ L.T == a`, or with `upper` its transpose. It reads that triangle alone.

    >>> sh.linalg.cholesky(sh.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    return CHOLESKY((a.transpose(),)).transpose() if upper else CHOLESKY((a,))


def _cholesky_solve_rule(b: TensorType, factor: TensorType) -> TensorType:
    return solution_type("cholesky_solve", factor, b)


@checked(_cholesky_solve_rule)
def cholesky_solve(b: TensorOf[DT], factor: TensorOf[DT], upper: bool = False) -> TensorOf[DT]:
    """`solve(a, b)`, from `factor = cholesky(a)`.

    >>> sh.linalg.cholesky_solve(sh.tensor([8.0]), sh.tensor([[2.0]])).tolist()
    [2.0]
    """

    def both(inputs: tuple[AnyTensor, AnyTensor]) -> AnyTensor:
        return TRIANGULAR(
            (inputs[0].transpose(), TRIANGULAR(inputs, False, "cholesky_solve")), True, "cholesky_solve"
        )

    return _solved(both, factor.transpose() if upper else factor, b)
