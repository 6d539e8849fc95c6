"""Ops that combine elements along axes. `axis=None` stands for all of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, overload

from shaped.core.conversion import constant
from shaped.core.dispatch import apply
from shaped.core.op import Op
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.dtypes import ALL, FLOATS, NUMBERS, DType, boolean, i64, total_dtype
from shaped.functional.annotations import DT, Axes, Dims, Narrow, RuleAxes, TensorOf, Wide
from shaped.functional.operands import in_full_precision, sorted_axes, summable
from shaped.graph.checked import checked, planned
from shaped.graph.composite import fused
from shaped.ops import reduction, views
from shaped.ops.elementwise import cast
from shaped.ops.views import Sizes
from shaped.shapes import rules
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    Allowed,
    Scalar,
    many_axes,
    one_axis,
    refusal,
    require_number,
    require_tensor,
)
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


@planned
def _axes(call: str, x: Signature, axis: Axes) -> Sizes:
    getattr(rules, call)(x, axis)
    return tuple(sorted(many_axes(call, x, axis)))


def _count(x: AnyTensor, axes: Sizes) -> int:
    shape = x._signature.shape
    return math.prod([shape[axis] for axis in axes])


@fused()
def _in_i64(x: AnyTensor, op: Op, *params: object) -> AnyTensor:
    """A large call makes no wide copy of `x`."""
    return apply(op, (summable(x),), *params)


def _accumulated(op: Op, x: AnyTensor, *params: object) -> AnyTensor:
    dtype = x._signature.dtype
    return apply(op, (x,), *params) if total_dtype(dtype) is dtype else _in_i64(x, op, *params)


def _counted(x: TensorType) -> TensorType:
    return TensorType(total_dtype(x.dtype), x.shape)


def reduced(
    call: str, x: TensorType, axis: RuleAxes, keepdims: bool, allowed: Allowed, needs_elements: bool = False
) -> TensorType:
    """`x` without the given axes, or with size 1 on them."""
    axes = many_axes(call, require_tensor(call, x, allowed), axis)
    for each in axes:
        if needs_elements and x.shape[each] == 0:
            raise refusal(call, f"axis {each} is empty", x)
    kept = (1 if i in axes else size for i, size in enumerate(x.shape) if keepdims or i not in axes)
    return TensorType(x.dtype, tuple(kept))


def _sum_rule(x: TensorType, axis: RuleAxes, keepdims: bool) -> TensorType:
    return _counted(reduced("sum", x, axis, keepdims, ALL))


@overload
def sum(x: TensorOf[Wide], axis: Axes = None, keepdims: bool = False) -> TensorOf[Wide]: ...
@overload
def sum(x: TensorOf[Narrow], axis: Axes = None, keepdims: bool = False) -> TensorOf[i64]: ...
@overload
def sum(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]: ...
@shape_rule(_sum_rule)
def sum(x: TensorOf[Any], axis: Axes = None, keepdims: bool = False) -> TensorOf[Any]:
    """The sum. That of booleans, or of integers narrower than 64 bits, is i64.

    >>> sh.tensor([[1, 2], [3, 4]]).sum(axis=0).tolist()
    [4, 6]
    """
    return _accumulated(reduction.SUM, x, _axes("sum", x, axis), bool(keepdims))


def _prod_rule(x: TensorType, axis: RuleAxes, keepdims: bool) -> TensorType:
    return _counted(reduced("prod", x, axis, keepdims, NUMBERS))


@overload
def prod(x: TensorOf[Wide], axis: Axes = None, keepdims: bool = False) -> TensorOf[Wide]: ...
@overload
def prod(x: TensorOf[Narrow], axis: Axes = None, keepdims: bool = False) -> TensorOf[i64]: ...
@overload
def prod(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]: ...
@shape_rule(_prod_rule)
def prod(x: TensorOf[Any], axis: Axes = None, keepdims: bool = False) -> TensorOf[Any]:
    """The product. That of integers narrower than 64 bits is i64.

    >>> sh.tensor([[1, 2], [3, 4]]).prod(axis=1).tolist()
    [2, 12]
    """
    return _accumulated(reduction.PRODUCT, x, _axes("prod", x, axis), bool(keepdims))


def _reducing(
    call: str, allowed: Allowed, result: type[DType] | None = None, needs_elements: bool = False
) -> Callable[..., TensorType]:
    def rule(x: TensorType, axis: RuleAxes, keepdims: bool) -> TensorType:
        if result is i64 and axis is not None:
            one_axis(call, require_tensor(call, x), axis)
        made = reduced(call, x, axis, keepdims, allowed, needs_elements)
        return TensorType(result or made.dtype, made.shape)

    return rule


@shape_rule(_reducing("mean", FLOATS))
def mean(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]:
    """The mean of floats: NaN if there are none.

    >>> sh.tensor([[1.0, 2.0], [3.0, 4.0]]).mean(axis=1, keepdims=True).tolist()
    [[1.5], [3.5]]
    """
    return average(x, _axes("mean", x, axis), bool(keepdims))


@in_full_precision
def average(x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    """`mean` over checked axes."""
    return reduction.total(x, axes, keepdims) / _count(x, axes)


@shape_rule(_reducing("max", ALL, needs_elements=True))
def max(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]:
    """The greatest element, or NaN if there is one. Ties share the gradient equally.

    >>> sh.tensor([[1, 5], [3, 4]]).max(axis=0).tolist()
    [3, 5]
    """
    return reduction.maximum(x, _axes("max", x, axis), bool(keepdims))


@shape_rule(_reducing("min", ALL, needs_elements=True))
def min(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]:
    """The least element, or NaN if there is one. Ties share the gradient equally.

    >>> sh.tensor([[1, 5], [3, 4]]).min(axis=0).tolist()
    [1, 4]
    """
    return reduction.minimum(x, _axes("min", x, axis), bool(keepdims))


def _position(op: Op, x: AnyTensor, axis: int | None, keepdims: bool) -> AnyTensor:
    axes = _axes(op.name, x, axis)
    if len(axes) == 1:
        return apply(op, (x,), axes[0], bool(keepdims))
    found = apply(op, (views.reshape(x, (x.size,)),), 0, False)
    return views.reshape(found, (1,) * x.ndim) if keepdims else found


@shape_rule(_reducing("argmax", ALL, i64, needs_elements=True))
def argmax(x: TensorOf[DT], axis: int | None = None, keepdims: bool = False) -> TensorOf[i64]:
    """The first position of the greatest element along an axis, or in the flattened tensor.

    >>> sh.tensor([[1, 5], [4, 4]]).argmax(axis=1).tolist()
    [1, 0]
    """
    return _position(reduction.ARGMAX, x, axis, keepdims)


@shape_rule(_reducing("argmin", ALL, i64, needs_elements=True))
def argmin(x: TensorOf[DT], axis: int | None = None, keepdims: bool = False) -> TensorOf[i64]:
    """The first position of the least element along an axis, or in the flattened tensor.

    >>> sh.tensor([[7, 5], [4, 4]]).argmin().item()
    2
    """
    return _position(reduction.ARGMIN, x, axis, keepdims)


def _quantified(
    call: str, extreme: Callable[..., AnyTensor], x: AnyTensor, axis: Axes, keepdims: bool
) -> AnyTensor:
    axes = _axes(call, x, axis)
    if _count(x, axes):
        return extreme(cast(x, boolean), axes, bool(keepdims))
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    return views.broadcast(constant(call == "all", boolean, x.device), shape)


@shape_rule(_reducing("any", ALL, boolean))
def any(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[boolean]:
    """Whether some element is true, or not 0.

    >>> sh.tensor([[0, 1], [0, 0]]).any(axis=1).tolist()
    [True, False]
    """
    return _quantified("any", reduction.maximum, x, axis, keepdims)


@shape_rule(_reducing("all", ALL, boolean))
def all(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[boolean]:
    """Whether every element is true, or not 0.

    >>> sh.tensor([[2, 1], [0, 1]]).all(axis=1).tolist()
    [True, False]
    """
    return _quantified("all", reduction.minimum, x, axis, keepdims)


def _cumsum_rule(x: TensorType, axis: Dim) -> TensorType:
    one_axis("cumsum", require_tensor("cumsum", x), axis)
    return _counted(x)


@overload
def cumsum(x: Tensor[Wide, *Dims], axis: int) -> Tensor[Wide, *Dims]: ...
@overload
def cumsum(x: Tensor[Narrow, *Dims], axis: int) -> Tensor[i64, *Dims]: ...
@overload
def cumsum(x: Tensor[DT, *Dims], axis: int) -> Tensor[DT, *Dims]: ...
@checked(_cumsum_rule)
def cumsum(x: Tensor[Any, *Dims], axis: int) -> Tensor[Any, *Dims]:
    """Running sums along an axis, in the dtype that `sum` gives.

    >>> sh.tensor([1, 2, 3]).cumsum(0).tolist()
    [1, 3, 6]
    """
    return _accumulated(reduction.CUMSUM, x, axis % x.ndim)


@fused()
@in_full_precision
def _spread(x: AnyTensor, axes: Sizes, keepdims: bool, correction: float, root: bool) -> AnyTensor:
    squares = reduction.total((x - average(x, axes, True)).square(), axes, keepdims)
    spare = _count(x, axes) - (int(correction) if correction.is_integer() else correction)
    variance = squares / (spare if spare >= 0 else 0)
    return safe_root(variance) if root else variance


def safe_root(x: AnyTensor) -> AnyTensor:
    """The square root, with a gradient of 0 at 0: that of a norm, where the chain rule gives NaN."""
    zero = x == 0
    return zero.where(0, zero.where(1, x).sqrt())


def _var_rule(x: TensorType, axis: RuleAxes, keepdims: bool, correction: Scalar) -> TensorType:
    require_number("var", correction)
    return reduced("var", x, axis, keepdims, FLOATS)


@checked(_var_rule)
def var(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False, *, correction: float = 1) -> TensorOf[DT]:
    """`sum((x - mean)**2) / (n - correction)`: by default the sample variance.

    >>> sh.tensor([1.0, 3.0]).var().item(), sh.tensor([1.0, 3.0]).var(correction=0).item()
    (2.0, 1.0)
    """
    return _spread(x, sorted_axes(x, axis), bool(keepdims), float(correction), False)


def _std_rule(x: TensorType, axis: RuleAxes, keepdims: bool, correction: Scalar) -> TensorType:
    require_number("std", correction)
    return reduced("std", x, axis, keepdims, FLOATS)


@checked(_std_rule)
def std(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False, *, correction: float = 1) -> TensorOf[DT]:
    """The square root of `var`.

    >>> sh.tensor([1.0, 3.0, 5.0]).std().item()
    2.0
    """
    return _spread(x, sorted_axes(x, axis), bool(keepdims), float(correction), True)


@fused()
@in_full_precision
def _logsumexp(x: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    if not _count(x, axes):
        return reduction.total(x, axes, keepdims) - math.inf
    peak = reduction.maximum(x.detach(), axes, True)
    shift = peak.isfinite().where(peak, 0)
    excess = excess_of_exponentials(x - shift, axes, keepdims)
    return (excess == -1).where(-math.inf, excess.log1p() + views.reshape(shift, excess.shape))


def excess_of_exponentials(shifted: AnyTensor, axes: Sizes, keepdims: bool) -> AnyTensor:
    """`sum(exp(shifted)) - 1` where the peak is 0. Adding the peak's 1 to the small terms would lose them."""
    peaks = cast(shifted == 0, shifted.dtype)
    return reduction.total(shifted.exp() - peaks, axes, keepdims) + (
        reduction.total(peaks, axes, keepdims) - 1
    )


@shape_rule(_reducing("logsumexp", FLOATS))
def logsumexp(x: TensorOf[DT], axis: Axes = None, keepdims: bool = False) -> TensorOf[DT]:
    """`log(sum(exp(x)))` without overflow. Where every element is `-inf`, the gradient is 0.

    >>> sh.tensor([1000.0, 0.0]).logsumexp().item()
    1000.0
    """
    return _logsumexp(x, _axes("logsumexp", x, axis), bool(keepdims))
