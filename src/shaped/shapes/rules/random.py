"""Rules of the ops that draw random numbers."""

from shaped.dtypes import FLOATS, INTEGERS, i64
from shaped.shapes.dims import Dim, Dims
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
from shaped.shapes.rules.creation import Chosen, created
from shaped.shapes.rules.reduction import reduced
from shaped.shapes.types import TensorType


def uniform(
    shape: Dims,
    low: Scalar = 0.0,
    high: Scalar = 1.0,
    *,
    dtype: Chosen = None,
    requires_grad: bool = False,
    device: object = None,
    generator: object = None,
) -> TensorType:
    require_number("uniform", low)
    require_number("uniform", high)
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        raise ValueError(f"cannot call uniform: low={low} is above high={high}")
    return created("uniform", shape, dtype, requires_grad, FLOATS)


def normal(
    shape: Dims,
    mean: Scalar = 0.0,
    std: Scalar = 1.0,
    *,
    dtype: Chosen = None,
    requires_grad: bool = False,
    device: object = None,
    generator: object = None,
) -> TensorType:
    require_number("normal", mean)
    require_not_negative("normal", "std", std)
    return created("normal", shape, dtype, requires_grad, FLOATS)


def randint(
    low: Dim, high: Dim, shape: Dims, *, dtype: Chosen = None, device: object = None, generator: object = None
) -> TensorType:
    made = created("randint", shape, i64 if dtype is None else dtype, False, INTEGERS)
    if below(require_size("randint", "high", high, None) - 1, require_size("randint", "low", low, None)):
        raise refusal("randint", f"there is no integer from {low} up to {high}")
    require_fit("randint", low, made.dtype)
    require_fit("randint", high - 1, made.dtype)
    return made


def permutation(count: Dim, *, device: object = None, generator: object = None) -> TensorType:
    return created("permutation", (count,), i64, False)


def categorical(logits: TensorType, axis: Dim = -1, *, generator: object = None) -> TensorType:
    return TensorType(i64, reduced("categorical", logits, axis, False, FLOATS, needs_elements=True).shape)


def dropout(x: TensorType, p: Scalar = 0.5, training: bool = True, *, generator: object = None) -> TensorType:
    require_fraction("dropout", "p", p)
    return require_tensor("dropout", x, FLOATS)
