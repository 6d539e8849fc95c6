"""Orthogonal decompositions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from shaped.core.device import Array
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.errors import GradientError
from shaped.functional.annotations import DT, TensorOf
from shaped.functional.linalg.primitives import LinAlgError, each_matrix, matrix_op, require_matrices
from shaped.functional.linalg.systems import TRIANGULAR, identity_like
from shaped.functional.matrices import smaller
from shaped.graph.checked import checked
from shaped.ops import views
from shaped.ops.assertion import located
from shaped.ops.chain_rule import over
from shaped.ops.elementwise import keep
from shaped.ops.hosted import scipy
from shaped.ops.views import Sizes
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import require_choice
from shaped.shapes.types import TensorType

Part = TypeVar("Part", covariant=True)


class QR(NamedTuple, Generic[Part]):
    Q: Part
    R: Part


class Eigen(NamedTuple, Generic[Part]):
    eigenvalues: Part
    eigenvectors: Part


class SVD(NamedTuple, Generic[Part]):
    U: Part
    S: Part
    Vh: Part


def _decomposition(
    name: str,
    shapes: Callable[..., list[Sizes]],
    batched: Callable[..., Sequence[Array]],
    single: Callable[..., Sequence[Array]],
    derivative: Callable[..., AnyTensor],
) -> Callable[..., list[AnyTensor]]:
    """A primitive with several results, which lie end to end on its last axis.

    `shapes` takes `(rows, columns, *params)`, and `derivative` takes `(grads, results, a)`.
    """

    def rule(a: Signature, *params: Any) -> TensorType:
        return TensorType(a.dtype, (*a.shape[:-2], sum(map(math.prod, shapes(*a.shape[-2:], *params)))))

    fault = f"cannot call {name}: it does not converge for the matrix{{}}"

    def joined(function: Callable[..., Sequence[Array]], params: Any, a: Array) -> Array:
        rank, parts = a.ndim - 2, function(a, *params)
        if not rank:
            return np.concatenate(parts, None)
        return np.concatenate([x.reshape(*x.shape[:rank], math.prod(x.shape[rank:])) for x in parts], -1)

    def kernel(a: Array, *params: Any) -> Array:
        if name != "qr" and np.count_nonzero(is_finite := np.isfinite(a)) < a.size:
            place = tuple(np.argwhere(~is_finite)[0, :-2])
            raise LinAlgError(located(f"cannot call {name}: the matrix{{}} is not finite", place))
        return each_matrix(partial(joined, batched, params), partial(joined, single, params), fault, a)

    def apart(whole: AnyTensor, a: AnyTensor, *params: Any) -> list[AnyTensor]:
        own = shapes(*a.shape[-2:], *params)
        parts = whole.split([math.prod(shape) for shape in own], -1)
        return [views.reshape(part, (*a.shape[:-2], *shape)) for part, shape in zip(parts, own, strict=True)]

    op = matrix_op(
        name,
        rule,
        kernel,
        lambda grad, out, *call: derivative(apart(grad, *call), apart(out, *call), call[0]),
    )
    return lambda a, *params: apart(op((a,), *params), a, *params)


def _qr_derivative(grads: list[AnyTensor], results: list[AnyTensor], a: AnyTensor) -> AnyTensor:
    """Seeger et al., "Auto-differentiating linear algebra" (2017), on the leading square part of a wide matrix."""
    (q_grad, r_grad), (q, r), rank = grads, results, min(a.shape[-2:])
    if q.shape[-1] > rank:
        raise GradientError('cannot differentiate qr of a tall matrix with mode="complete": use "reduced"')
    q_grad = q_grad + a[..., rank:] @ r_grad[..., rank:].transpose()
    inner = r[..., :rank] @ r_grad[..., :rank].transpose() - q_grad.transpose() @ q
    sides = q_grad + q @ (inner.tril() + inner.tril(-1).transpose())
    leading = TRIANGULAR((r[..., :rank], sides.transpose()), True, "qr's derivative").transpose()
    return views.concat([leading, q @ r_grad[..., rank:]], a.ndim - 1)


_QR = _decomposition(
    "qr",
    lambda m, n, full: [(m, k := m if full else min(m, n)), (k, n)],
    lambda a, full: np.linalg.qr(a, "complete" if full else "reduced"),
    lambda a, full: scipy("linalg").qr(a, mode="full" if full else "economic", check_finite=False),
    _qr_derivative,
)


def _of(a: TensorType, *sizes: Dim) -> TensorType:
    return TensorType(a.dtype, (*a.shape[:-2], *sizes))


def _qr_rule(a: TensorType, mode: str) -> QR[TensorType]:
    rows, columns = require_matrices("qr", a, square=False), a.shape[-1]
    require_choice("qr", "mode", mode, "reduced", "complete")
    inner = rows if mode == "complete" else smaller(rows, columns)
    return QR(_of(a, rows, inner), _of(a, inner, columns))


@checked(_qr_rule)
def qr(a: TensorOf[DT], mode: Literal["reduced", "complete"] = "reduced") -> QR[TensorOf[DT]]:
    """`Q @ R == a`, with orthonormal columns in `Q`, and `R` upper triangular. `"complete"` makes `Q` square.

    >>> [each.shape for each in sh.linalg.qr(sh.ones((5, 3)))]
    [(5, 3), (3, 3)]
    """
    return QR(*_QR(a, mode == "complete"))


def _over_gaps(x: AnyTensor, values: AnyTensor) -> AnyTensor:
    """`x[i, j] / (values[j] - values[i])` off the diagonal. Equal values do no harm where `x` is 0."""
    return over(keep(identity_like(x) == 0, x), values[..., None, :] - values[..., :, None])


def _on_diagonal(values: AnyTensor, like: AnyTensor) -> AnyTensor:
    return keep(identity_like(like) == 1, values[..., None, :])


def _eigh_derivative(grads: list[AnyTensor], results: list[AnyTensor], a: AnyTensor) -> AnyTensor:
    values, vectors = results
    turn = vectors.transpose() @ grads[1]
    inner = _over_gaps((turn - turn.transpose()) * 0.5, values) + _on_diagonal(grads[0], turn)
    return vectors @ inner @ vectors.transpose()


_EIGH = _decomposition(
    "eigh",
    lambda n, _: [(n,), (n, n)],
    lambda a: np.linalg.eigh(a),
    lambda a: scipy("linalg").eigh(a, driver="evd", check_finite=False),
    _eigh_derivative,
)


def _eigh_rule(a: TensorType, UPLO: str) -> Eigen[TensorType]:
    size = require_matrices("eigh", a)
    require_choice("eigh", "UPLO", UPLO, "L", "U")
    return Eigen(_of(a, size), _of(a, size, size))


@checked(_eigh_rule)
def eigh(a: TensorOf[DT], UPLO: Literal["L", "U"] = "L") -> Eigen[TensorOf[DT]]:
    """A symmetric matrix's eigenvalues in ascending order, and its eigenvectors as columns. It reads one triangle.

    >>> sh.linalg.eigh(sh.tensor([[2.0, 1.0], [1.0, 2.0]])).eigenvalues.tolist()
    [1.0, 3.0]
    """
    return Eigen(*_EIGH(a if UPLO == "L" else a.transpose()))


def _svd_derivative(grads: list[AnyTensor], results: list[AnyTensor], a: AnyTensor) -> AnyTensor:
    """Townsend, "Differentiating the singular value decomposition" (2016). Vectors beyond the rank are constants."""
    values, rank = results[1], results[1].shape[-1]
    u, u_grad, v, v_grad = (
        x[..., :rank] for x in (results[0], grads[0], results[2].transpose(), grads[2].transpose())
    )
    left, right, row = u.transpose() @ u_grad, v.transpose() @ v_grad, values[..., None, :]
    turns = (left - left.transpose()) * row + values[..., :, None] * (right - right.transpose())
    whole = u @ (_over_gaps(turns, values.square()) + _on_diagonal(grads[1], turns)) @ v.transpose()
    if a.shape[-2] > rank:
        return whole + over(u_grad - u @ left, row) @ v.transpose()
    return whole + u @ over(v_grad - v @ right, row).transpose() if a.shape[-1] > rank else whole


_SVD = _decomposition(
    "svd",
    lambda m, n, full: [(m, m if full else min(m, n)), (min(m, n),), (n if full else min(m, n), n)],
    lambda a, full: np.linalg.svd(a, full),
    lambda a, full: scipy("linalg").svd(a, full, check_finite=False),
    _svd_derivative,
)


def _svd_rule(a: TensorType, full_matrices: bool) -> SVD[TensorType]:
    rows, columns = require_matrices("svd", a, square=False), a.shape[-1]
    rank = smaller(rows, columns)
    return SVD(
        _of(a, rows, rows if full_matrices else rank),
        _of(a, rank),
        _of(a, columns if full_matrices else rank, columns),
    )


@checked(_svd_rule)
def svd(a: TensorOf[DT], full_matrices: bool = True) -> SVD[TensorOf[DT]]:
    """`U @ diag(S) @ Vh == a`, with `S` in descending order. `full_matrices` completes `U` and `Vh` to squares.

    >>> [each.shape for each in sh.linalg.svd(sh.ones((5, 3)), full_matrices=False)]
    [(5, 3), (3,), (3, 3)]
    """
    return SVD(*_SVD(a, bool(full_matrices)))
