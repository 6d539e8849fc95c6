"""Layers that keep their input's shape, element by element or along one axis."""

from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from shaped.functional.activation import gelu, leaky_relu, log_softmax, prelu, relu, silu, softmax
from shaped.functional.annotations import DT, Dims
from shaped.functional.random import dropout
from shaped.functional.unary import sigmoid, tanh
from shaped.nn import initial
from shaped.nn.module import Module
from shaped.nn.sizes import Width, require_sizes
from shaped.shapes.requirements import require_choice, require_fraction
from shaped.tensors import Tensor

Axis = TypeVar("Axis", default=Any)


class Identity(Module):
    """Its input, unchanged: a stand-in for a layer that is left out."""

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return x


class ReLU(Module):
    """`max(x, 0)`."""

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return relu(x)


class LeakyReLU(Module):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = negative_slope

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return leaky_relu(x, self.negative_slope)


class PReLU(Module, Generic[Width]):
    """A leaky ReLU that learns its slope: one for all, or one for each channel on axis 1."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        require_sizes(self, 1, num_parameters=num_parameters)
        self.weight = initial.all_of(init, (num_parameters,))

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return prelu(x, self.weight)


class GELU(Module):
    """`x` times the normal distribution function of `x`, exact or by GPT-2's `"tanh"` formula."""

    def __init__(self, approximate: Literal["none", "tanh"] = "none") -> None:
        require_choice("GELU", "approximate", approximate, "none", "tanh")
        self.approximate = approximate

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return gelu(x, self.approximate)


class SiLU(Module):
    """`x * sigmoid(x)`."""

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return silu(x)


class Sigmoid(Module):
    """`1 / (1 + exp(-x))`."""

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return sigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return tanh(x)


class Softmax(Module, Generic[Axis]):
    """`exp(x)`, scaled to sum to 1 along `axis`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return softmax(x, self.axis)


class LogSoftmax(Module, Generic[Axis]):
    """The logarithm of `Softmax`, computed without overflow."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return log_softmax(x, self.axis)


class Dropout(Module):
    """In train mode each element is 0 with probability `p`, and otherwise divided by `1 - p`.

    >>> Dropout(1.0)(sh.ones((2,))).tolist(), Dropout(1.0).eval()(sh.ones((2,))).tolist()
    ([0.0, 0.0], [1.0, 1.0])
    """

    def __init__(self, p: float = 0.5) -> None:
        require_fraction("Dropout", "p", p)
        self.p = p

    def __call__(self, x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
        return dropout(x, self.p, self.training)
