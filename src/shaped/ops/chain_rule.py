"""The products of the chain rule, in which a gradient of 0 stays 0 even where the slope is infinite or NaN.

They are primitives, not a `where` around a product, so that they keep the product's derivatives: a gradient
that only happens to be 0 still has its own.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from shaped.core.device import Array
from shaped.core.dispatch import apply
from shaped.core.op import Derivative, Kernel, Op
from shaped.core.signature import Signature
from shaped.core.value import AnyTensor
from shaped.dtypes import NUMBERS, accumulator
from shaped.shapes.broadcasting import combine as combined_type


def _zero_preserving(name: str, combine: Callable[[Any, Any], Any], derivative: Derivative) -> Op:
    def kernel(xp: Any, grad: Array, other: Array, either: bool) -> Array:
        return xp.where((grad == 0) | (other == 0) if either else grad == 0, 0, combine(grad, other))

    def specialise(xp: Any, _grad: Signature, _other: Signature, either: bool) -> Kernel:
        def checked(grad: Array, other: Array) -> Array:
            result = combine(grad, other)
            # Without a NaN only the signs of zeros differ.
            return kernel(xp, grad, other, either) if xp.count_nonzero(result != result) else result

        return checked if xp.ndarray is np.ndarray else lambda grad, other: kernel(xp, grad, other, either)

    return Op(
        name,
        lambda grad, other, either: combined_type("mul", NUMBERS, grad, other),
        kernel,
        derivative=derivative,
        elementwise=True,
        specialise=specialise,
        work=lambda result, *_: result.size // (32 if accumulator(result.dtype) is result.dtype else 1),
    )


# In a higher derivative the first gradient is a factor, and so a 0 on either side prevails.
CHAIN_MUL: Op = _zero_preserving(
    "chain_mul",
    operator.mul,
    (
        lambda outer, out, grad, slope, _: apply(CHAIN_MUL, (outer, slope), True),
        lambda outer, out, grad, slope, _: apply(CHAIN_MUL, (outer, grad), True),
    ),
)
CHAIN_DIV: Op = _zero_preserving(
    "chain_div",
    operator.truediv,
    (
        lambda outer, out, grad, divisor, _: over(outer, divisor),
        lambda outer, out, grad, divisor, _: apply(CHAIN_MUL, (-outer, over(out, divisor)), True),
    ),
)


def times(grad: AnyTensor, slope: AnyTensor) -> AnyTensor:
    """`grad * slope`, and 0 where `grad` is."""
    return apply(CHAIN_MUL, (grad, slope), False)


def over(grad: AnyTensor, divisor: AnyTensor) -> AnyTensor:
    """`grad / divisor`, and 0 where `grad` is."""
    return apply(CHAIN_DIV, (grad, divisor), False)
