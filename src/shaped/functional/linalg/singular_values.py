"""Least squares, pseudo-inverses and the norms of matrices."""

from __future__ import annotations

import math
from typing import Generic, Literal, NamedTuple, TypeVar

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, accumulator, i64
from shaped.functional.annotations import DT, Axes, RuleAxes, TensorOf
from shaped.functional.linalg.decompositions import svd
from shaped.functional.linalg.primitives import require_matrices
from shaped.functional.linalg.systems import is_vector, solution_type
from shaped.functional.matrices import smaller
from shaped.functional.reduction import reduced
from shaped.functional.tolerance import finfo
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import views
from shaped.ops.elementwise import cast, keep
from shaped.shapes.requirements import (
    Scalar,
    many_axes,
    refusal,
    require_choice,
    require_not_negative,
    require_number,
    with_axis,
)
from shaped.shapes.types import TensorType

Part = TypeVar("Part", covariant=True)
Count = TypeVar("Count", covariant=True)


class LeastSquares(NamedTuple, Generic[Part, Count]):
    solution: Part
    residuals: Part
    rank: Count
    singular_values: Part


def _derivative(grad: AnyTensor, out: AnyTensor, a: AnyTensor, *_: object) -> AnyTensor:
    """Golub and Pereyra's (1973), at a constant rank. Unlike that of `svd`, it allows equal singular values."""
    if a.shape[-2] < a.shape[-1]:  # Then no product is larger than `a`.
        return _derivative(grad.transpose(), out.transpose(), a.transpose()).transpose()
    turned, back = out.transpose(), grad.transpose()
    tall, wide = back @ (out @ turned), turned @ (out @ back)
    return tall - a @ (out @ tall) + wide - wide @ (out @ a) - turned @ (grad @ turned)


@fused(derivative=(_derivative, None))
def _differentiable(a: AnyTensor, inverse: AnyTensor) -> AnyTensor:
    return inverse * 1


def _pseudo_inverse(a: AnyTensor, rtol: float | None) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """With it, the rank and the singular values."""
    u, values, vh = svd(a.detach(), full_matrices=False)
    share = finfo(accumulator(a.dtype)).eps * max(a.shape[-2:]) if rtol is None else rtol
    counts = values > values[..., :1] * share
    inverse = (vh.transpose() * keep(counts, values.recip())[..., None, :]) @ u.transpose()
    return _differentiable(a, inverse), counts.sum(-1), values


def _pinv_rule(a: TensorType, rtol: Scalar | None) -> TensorType:
    rows = require_matrices("pinv", a, square=False)
    require_not_negative("pinv", "rtol", rtol or 0)
    return TensorType(a.dtype, (*a.shape[:-2], a.shape[-1], rows))


@checked(_pinv_rule)
def pinv(a: TensorOf[DT], *, rtol: float | None = None) -> TensorOf[DT]:
    """The pseudo-inverse. Singular values up to `rtol` times the greatest count as 0: by default `eps * max(M, N)`.

    >>> sh.linalg.pinv(sh.tensor([[2.0, 0.0]])).tolist()
    [[0.5], [0.0]]
    """
    return cast(_pseudo_inverse(cast(a, accumulator(a.dtype)), rtol)[0], a.dtype)


def _lstsq_rule(a: TensorType, b: TensorType, rcond: Scalar | None) -> LeastSquares[TensorType, TensorType]:
    solution = solution_type("lstsq", a, b, square=False)
    require_not_negative("lstsq", "rcond", rcond or 0)
    residuals = with_axis(solution, len(solution.shape) - (1 if is_vector(a, b) else 2))
    values = TensorType(a.dtype, (*a.shape[:-2], smaller(*a.shape[-2:])))
    return LeastSquares(solution, residuals, TensorType(i64, a.shape[:-2]), values)


@checked(_lstsq_rule)
def lstsq(
    a: TensorOf[DT], b: TensorOf[DT], rcond: float | None = None
) -> LeastSquares[TensorOf[DT], TensorOf[i64]]:
    """The shortest `x` that minimises `norm(a @ x - b)`, for `a` of any shape and rank. `rcond` is `pinv`'s `rtol`.

    `residuals` is the squared error of each column of `b`. The singular values have no gradient.

    >>> round(sh.linalg.lstsq(sh.ones((2, 1)), sh.tensor([1.0, 3.0])).solution.item(), 4)
    2.0
    """
    dtype, is_one = a.dtype, is_vector(a._signature, b._signature)
    matrix, sides = (cast(x, accumulator(dtype)) for x in (a, b[..., None] if is_one else b))
    inverse, rank, values = _pseudo_inverse(matrix, rcond)
    solution = inverse @ sides
    fitted = matrix @ solution
    residuals = (fitted - views.broadcast(sides, fitted.shape)).square().sum(-2)
    solution, residuals = (cast(x[..., 0] if is_one else x, dtype) for x in (solution, residuals))
    return LeastSquares(solution, residuals, rank, cast(values, dtype))


def _norm_rule(x: TensorType, ord: Scalar | str | None, axis: RuleAxes, keepdims: bool) -> TensorType:
    made = reduced("norm", x, axis, keepdims, FLOATS)
    count = len(many_axes("norm", x, axis))
    if ord is None:
        return made
    if count not in (1, 2):
        raise refusal("norm", f"ord needs one axis or two, not {count}", x)
    if isinstance(ord, str):
        require_choice("norm", "ord", ord, "fro", "nuc")
        if count == 1:
            raise refusal("norm", f"ord={ord!r} needs two axes", x)
    else:
        require_number("norm", ord)
        if count == 2 and isinstance(ord, int | float) and abs(ord) not in (1, 2, math.inf):
            raise ValueError(
                f"cannot call norm of a matrix with ord={ord}: it takes 'fro', 'nuc', ±1, ±2 or ±inf"
            )
    return made


@checked(_norm_rule)
def norm(
    x: TensorOf[DT],
    ord: float | Literal["fro", "nuc"] | None = None,
    axis: Axes = None,
    keepdims: bool = False,
) -> TensorOf[DT]:
    """A norm of the vectors along one axis or of the matrices in two, as in NumPy. Its gradient at 0 is 0.

    >>> x = sh.tensor([[3.0, 0.0], [0.0, -4.0]])
    >>> sh.linalg.norm(x).item(), sh.linalg.norm(x, 2).item(), sh.linalg.norm(x, 1, axis=0).tolist()
    (5.0, 4.0, [3.0, 4.0])
    """
    axes = many_axes("norm", x._signature, axis)
    if ord is None or ord == "fro":
        return x.norm(2, axes, keepdims)
    if len(axes) == 1:
        return x.norm(float(ord), axes, keepdims)
    matrices = views.permute(x, (*[each for each in range(x.ndim) if each not in axes], *axes))
    if ord == "nuc" or abs(ord) == 2:
        parts = svd(matrices, full_matrices=False).S
    else:
        parts = matrices.abs().sum(-2 if abs(ord) == 1 else -1)
    found = (
        parts.sum(-1) if ord == "nuc" or not parts.shape[-1] else parts.max(-1) if ord > 0 else parts.min(-1)
    )
    return (
        views.reshape(found, tuple([1 if i in axes else n for i, n in enumerate(x.shape)]))
        if keepdims
        else found
    )
