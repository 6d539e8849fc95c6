"""Ops that draw random numbers, from `generator` or the default one."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from shaped.core.device import resolve
from shaped.core.dispatch import apply
from shaped.core.signature import signature
from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS, INTEGERS, DType, accumulator, bf16, f16, f32, f64, i32, i64, u64
from shaped.errors import ShapeError
from shaped.functional.annotations import (
    DT,
    Created,
    Dims,
    F32ByDefault,
    Given,
    I64ByDefault,
    Place,
    RuleShape,
    TensorOf,
)
from shaped.functional.creation import Chosen, created, leaf
from shaped.functional.generator import Generator, next_key
from shaped.functional.operands import in_full_precision
from shaped.functional.reduction import reduced
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops import reduction, views
from shaped.ops.elementwise import cast, scalar_like
from shaped.ops.random_bits import BITS, DRAWN, KEY
from shaped.ops.views import Sizes
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    Scalar,
    below,
    refusal,
    require_fit,
    require_fraction,
    require_not_negative,
    require_number,
    require_size,
    require_tensor,
)
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

LARGEST_DRAW = 2**32

_PRECISION: dict[type[DType], int] = {f16: 11, bf16: 8, f32: 24, f64: 53}
# Hashing takes about this many passes over the result.
_PASSES = 4


def _words(key: AnyTensor, shape: Sizes) -> AnyTensor:
    count = math.prod(shape)
    if count > LARGEST_DRAW:
        raise ShapeError(f"cannot draw random numbers of shape {shape}: the limit is 2**32 at a time")
    return views.reshape(apply(BITS, (views.iota(count, key.device), key)), shape)


def _another(key: AnyTensor) -> AnyTensor:
    return apply(KEY, (key + 1,))


def _long_words(key: AnyTensor, shape: Sizes) -> AnyTensor:
    return cast(_words(key, shape), u64) * 2**32 + cast(_words(apply(KEY, (key,)), shape), u64)


def _unit(key: AnyTensor, shape: Sizes, dtype: type[DType]) -> AnyTensor:
    """Evenly spaced values in [0, 1) that `dtype` holds exactly, in its accumulator."""
    bits = _PRECISION[dtype]
    words, signed = (_long_words(key, shape), i64) if dtype is f64 else (_words(key, shape), i32)
    return cast(cast(words & (1 << bits) - 1, signed), accumulator(dtype)) * 2.0**-bits


def _work(key: AnyTensor, first: object, second: object, shape: Sizes, dtype: type[DType]) -> int:
    return _PASSES * math.prod(shape)


@fused(work=_work)
def _uniform(key: AnyTensor, low: AnyTensor, high: AnyTensor, shape: Sizes, dtype: type[DType]) -> AnyTensor:
    values = cast(_unit(key, shape, dtype) * (high - low) + low, dtype)
    # Rounding can reach the excluded end.
    return (values == cast(high, dtype)).where(cast(low, dtype), values)


@fused(work=_work)
def _normal(key: AnyTensor, mean: AnyTensor, std: AnyTensor, shape: Sizes, dtype: type[DType]) -> AnyTensor:
    """The Box-Muller transform."""
    radius = ((1 - _unit(key, shape, mean.dtype)).log() * -2).sqrt()
    angle = _unit(_another(key), shape, mean.dtype) * math.tau
    return cast(radius * angle.cos() * std + mean, dtype)


def _uniform_rule(
    shape: RuleShape, low: Scalar, high: Scalar, dtype: Chosen, requires_grad: bool
) -> TensorType:
    require_number("uniform", low)
    require_number("uniform", high)
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        raise ValueError(f"cannot call uniform: low={low} is above high={high}")
    return created("uniform", shape, dtype, requires_grad, FLOATS)


@checked(_uniform_rule)
def uniform(
    shape: Given,
    low: float = 0.0,
    high: float = 1.0,
    *,
    dtype: type[F32ByDefault] | None = None,
    requires_grad: bool = False,
    device: Place = None,
    generator: Generator | None = None,
) -> Created[F32ByDefault, Given]:
    """Floats spread evenly from `low` up to, but without, `high`.

    >>> (sh.uniform((100,), -1, 1).abs() <= 1).all().item()
    True
    """
    like = signature(accumulator(dtype or f32), (), resolve(device))
    start, end = [scalar_like("uniform", each, like) for each in (low, high)]
    return leaf(
        _uniform(next_key(generator, like.device), start, end, tuple(shape), dtype or f32), requires_grad
    )


def _normal_rule(
    shape: RuleShape, mean: Scalar, std: Scalar, dtype: Chosen, requires_grad: bool
) -> TensorType:
    require_number("normal", mean)
    require_not_negative("normal", "std", std)
    return created("normal", shape, dtype, requires_grad, FLOATS)


@checked(_normal_rule)
def normal(
    shape: Given,
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: type[F32ByDefault] | None = None,
    requires_grad: bool = False,
    device: Place = None,
    generator: Generator | None = None,
) -> Created[F32ByDefault, Given]:
    """Floats from a normal distribution.

    >>> round(sh.normal((10_000,), mean=5.0).mean().item())
    5
    """
    like = signature(accumulator(dtype or f32), (), resolve(device))
    centre, spread = [scalar_like("normal", each, like) for each in (mean, std)]
    return leaf(
        _normal(next_key(generator, like.device), centre, spread, tuple(shape), dtype or f32), requires_grad
    )


@fused(work=_work)
def _integers(
    key: AnyTensor, low: AnyTensor, span: AnyTensor | None, shape: Sizes, dtype: type[DType]
) -> AnyTensor:
    words = _long_words(key, shape)
    return cast((words if span is None else words % span) + low, dtype)


def _randint_rule(low: Dim, high: Dim, shape: RuleShape, dtype: Chosen) -> TensorType:
    made = created("randint", shape, i64 if dtype is None else dtype, False, INTEGERS)
    if below(require_size("randint", "high", high, None) - 1, require_size("randint", "low", low, None)):
        raise refusal("randint", f"there is no integer from {low} up to {high}")
    require_fit("randint", low, made.dtype)
    require_fit("randint", high - 1, made.dtype)
    return made


@checked(_randint_rule)
def randint(
    low: int,
    high: int,
    shape: Given,
    *,
    dtype: type[I64ByDefault] | None = None,
    device: Place = None,
    generator: Generator | None = None,
) -> Created[I64ByDefault, Given]:
    """Integers from `low` up to, but without, `high`.

    >>> sorted(set(sh.randint(-1, 2, (1000,)).tolist()))
    [-1, 0, 1]
    """
    like = signature(u64, (), resolve(device))
    span = scalar_like("randint", high - low, like) if high - low < 2**64 else None
    start = scalar_like("randint", low % 2**64, like)
    return _integers(next_key(generator, like.device), start, span, tuple(shape), dtype or i64)


def _permutation_rule(count: Dim) -> TensorType:
    return created("permutation", (count,), i64, False)


@checked(_permutation_rule)
def permutation(count: int, *, device: Place = None, generator: Generator | None = None) -> TensorOf[i64]:
    """The integers below `count` in a random order.

    >>> sorted(sh.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    return reduction.argsort(_long_words(next_key(generator, resolve(device)), (count,)), 0)


@fused()
def _categorical(logits: AnyTensor, key: AnyTensor, axis: int) -> AnyTensor:
    """The Gumbel-max trick. The noise is f64, so that rare classes of a large vocabulary get their share."""
    waiting = -(1 - _unit(key, logits.shape, f64).maximum(2.0**-53)).log()
    choice = reduction.argmax(cast(logits, f64) - waiting.log(), axis)
    return apply(DRAWN, (choice, reduction.maximum(logits, (axis,))))


def _categorical_rule(logits: TensorType, axis: Dim) -> TensorType:
    return TensorType(i64, reduced("categorical", logits, axis, False, FLOATS, needs_elements=True).shape)


@checked(_categorical_rule)
def categorical(logits: TensorOf[DT], axis: int = -1, *, generator: Generator | None = None) -> TensorOf[i64]:
    """One class for each row, drawn with the probabilities `softmax(logits, axis)`.

    >>> sh.categorical(sh.tensor([[0.0, 100.0], [0.0, float("-inf")]])).tolist()
    [1, 0]
    """
    return _categorical(logits.detach(), next_key(generator, logits.device), axis % logits.ndim)


def _dropped_gradient(grad: AnyTensor, out: AnyTensor, x: AnyTensor, key: AnyTensor, p: float) -> AnyTensor:
    return dropped(grad, key, p)


@fused(derivative=(_dropped_gradient, None))
@in_full_precision
def dropped(x: AnyTensor, key: AnyTensor, p: float) -> AnyTensor:
    """The gradient draws the same mask again, so none is kept."""
    return _kept(x, _words(key, x.shape), p)


def _dropped_at_gradient(grad: AnyTensor, out: AnyTensor, x: AnyTensor, *arguments: Any) -> AnyTensor:
    return dropped_at(grad, *arguments)


@fused(derivative=(_dropped_at_gradient, None, None))
@in_full_precision
def dropped_at(x: AnyTensor, places: AnyTensor, key: AnyTensor, p: float) -> AnyTensor:
    """`dropped` of a part of a larger tensor, whose elements are at these row-major `places` in it."""
    return _kept(x, apply(BITS, (places, key)), p)


def _kept(x: AnyTensor, words: AnyTensor, p: float) -> AnyTensor:
    return (words >= round(p * 2**32)).where(x * (1 / (1 - p) if p < 1 else 0), 0)


def _dropout_rule(x: TensorType, p: Scalar) -> TensorType:
    require_fraction("dropout", "p", p)
    return require_tensor("dropout", x, FLOATS)


@checked(_dropout_rule)
def dropout(
    x: Tensor[DT, *Dims], p: float = 0.5, training: bool = True, *, generator: Generator | None = None
) -> Tensor[DT, *Dims]:
    """While training, each element is 0 with probability `p`, and otherwise divided by `1 - p`.

    >>> sorted(set(sh.ones((1000,)).dropout(0.5).tolist()))
    [0.0, 2.0]
    """
    if not training or p == 0:
        return x._snapshot()
    return dropped(x, next_key(generator, x.device, mask=True), float(p))
