"""Determinants."""

from __future__ import annotations

import operator
from contextlib import suppress
from functools import reduce
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from shaped.core.device import Array
from shaped.core.sizes import is_dynamic
from shaped.core.value import AnyTensor
from shaped.dtypes import f64
from shaped.functional.annotations import DT, TensorOf
from shaped.functional.linalg.primitives import entries, matrix_op, require_matrices, stacked
from shaped.functional.linalg.systems import eliminated, inverse
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops.chain_rule import times
from shaped.ops.elementwise import cast
from shaped.shapes.types import TensorType

Part = TypeVar("Part", covariant=True)

# Up to this size a determinant is a short polynomial, which has every derivative at every matrix.
LARGEST_EXPANDED = 3


class SignedLogarithm(NamedTuple, Generic[Part]):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Part
    logabsdet: Part


def _pivots(a: AnyTensor) -> list[AnyTensor]:
    """Numbers whose product is the determinant."""
    rows, is_odd = eliminated(entries(a))
    first, *others = [row[0] for row in rows]
    return [first if is_odd is None else is_odd.where(-first, first), *others]


def _expanded(rows: list[list[AnyTensor]]) -> AnyTensor:
    if len(rows) == 1:
        return rows[0][0]
    terms = [
        each * _expanded([row[:at] + row[at + 1 :] for row in rows[1:]]) for at, each in enumerate(rows[0])
    ]
    return reduce(lambda rest, term: term - rest, terms[::-1])


def _cofactors(a: Array) -> Array:
    """`det(a) * inv(a).T`, which is also defined where `a` is singular."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.det(a)[..., None, None] * np.linalg.inv(a).mT
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    left, values, right = np.linalg.svd(np.where(is_finite, a, 0))
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    signs = np.linalg.det(left @ right)[..., None, None]
    return np.where(is_finite, signs * (left * others[..., None, :]) @ right, np.nan)


def _cofactors_derivative(grad: AnyTensor, out: AnyTensor, a: AnyTensor) -> AnyTensor:
    turned = inverse(a, "det's second derivative").transpose()
    return (grad * out).sum((-2, -1), True) * turned - out @ grad.transpose() @ turned


COFACTORS = matrix_op("cofactors", lambda a: a, _cofactors, _cofactors_derivative)
DET = matrix_op(
    "det",
    lambda a: TensorType(a.dtype, a.shape[:-2]),
    lambda a: np.linalg.det(a),
    lambda grad, out, a: times(grad[..., None, None], COFACTORS((a,))),
    lambda a: reduce(operator.mul, _pivots(a)),
)


def _det_rule(a: TensorType) -> TensorType:
    require_matrices("det", a)
    return TensorType(a.dtype, a.shape[:-2])


@checked(_det_rule)
def det(a: TensorOf[DT]) -> TensorOf[DT]:
    """The determinant of each matrix. That of a singular one is 0, and has a gradient too.

    >>> sh.linalg.det(sh.tensor([[1.0, 2.0], [3.0, 4.0]])).item()
    -2.0
    """
    size = a.shape[-1]
    return _small_det(a) if not is_dynamic(size) and 0 < size <= LARGEST_EXPANDED else DET((a,))


@fused()
def _small_det(a: AnyTensor) -> AnyTensor:
    """In f64, since the terms cancel."""
    return cast(_expanded(entries(cast(a, f64))), a.dtype)


def _slogdet_unrolled(a: AnyTensor) -> AnyTensor:
    pivots = _pivots(a)
    sign = reduce(operator.mul, [each.sign() for each in pivots])
    return stacked([sign, reduce(operator.add, [each.abs().log() for each in pivots])])


SLOGDET = matrix_op(
    "slogdet",
    lambda a: TensorType(a.dtype, (*a.shape[:-2], 2)),
    lambda a: np.stack(np.linalg.slogdet(a), -1),
    lambda grad, out, a: times(grad[..., 1:, None], inverse(a.transpose(), None)),
    _slogdet_unrolled,
)


def _slogdet_rule(a: TensorType) -> SignedLogarithm[TensorType]:
    require_matrices("slogdet", a)
    return SignedLogarithm(*[TensorType(a.dtype, a.shape[:-2])] * 2)


@checked(_slogdet_rule)
def slogdet(a: TensorOf[DT]) -> SignedLogarithm[TensorOf[DT]]:
    """The determinant's sign, and the logarithm of its magnitude: 0 and `-inf` for a singular matrix.

    >>> [each.item() for each in sh.linalg.slogdet(sh.tensor([[0.0, 1.0], [1.0, 0.0]]))]
    [-1.0, 0.0]
    """
    return SignedLogarithm(*SLOGDET((a,)).unbind(-1))
