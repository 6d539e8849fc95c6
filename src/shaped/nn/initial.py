"""The values that parameters start with. The distributions are PyTorch's."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from shaped.core.signature import signature
from shaped.core.value import AnyTensor
from shaped.dtypes import DType, f32
from shaped.functional.creation import full
from shaped.functional.generator import shared_generator
from shaped.functional.random import uniform
from shaped.nn.cells import AnyParameter, Parameter
from shaped.nn.unloaded import initializing, unloaded


def drawn(draw: Callable[[], AnyTensor], shape: tuple[int, ...], dtype: type[DType] = f32) -> AnyParameter:
    """A parameter that starts as `draw()`, which `uninitialized` skips."""
    if not TYPE_CHECKING and not initializing.get():  # Checkers follow the draw, which has the same type.
        return Parameter(unloaded(signature(dtype, tuple(map(int, shape)))))
    return Parameter(draw())


def by_fan_in(shape: tuple[int, ...], fan_in: int) -> AnyParameter:
    """Uniform within `1 / sqrt(fan_in)` of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    return drawn(lambda: uniform(shape, -bound, bound, generator=shared_generator), shape)


def xavier(outputs: int, inputs: int) -> AnyParameter:
    """A matrix that is uniform within `sqrt(6 / (inputs + outputs))` of zero."""
    bound = math.sqrt(6 / (inputs + outputs))
    return drawn(
        lambda: uniform((outputs, inputs), -bound, bound, generator=shared_generator), (outputs, inputs)
    )


def all_of(value: float, shape: tuple[int, ...]) -> AnyParameter:
    """One value everywhere."""
    return Parameter(full(shape, float(value)))
