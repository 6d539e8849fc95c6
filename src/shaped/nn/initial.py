"""The values that parameters start with. The distributions are PyTorch's."""

import math

from shaped.functional.creation import full
from shaped.functional.generator import shared_generator
from shaped.functional.random import uniform
from shaped.nn.cells import AnyParameter, Parameter


def by_fan_in(shape: tuple[int, ...], fan_in: int) -> AnyParameter:
    """Uniform within `1 / sqrt(fan_in)` of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0.0
    return Parameter(uniform(shape, -bound, bound, generator=shared_generator))


def xavier(outputs: int, inputs: int) -> AnyParameter:
    """A matrix that is uniform within `sqrt(6 / (inputs + outputs))` of zero."""
    bound = math.sqrt(6 / (inputs + outputs))
    return Parameter(uniform((outputs, inputs), -bound, bound, generator=shared_generator))


def all_of(value: float, shape: tuple[int, ...]) -> AnyParameter:
    """One value everywhere."""
    return Parameter(full(shape, float(value)))
