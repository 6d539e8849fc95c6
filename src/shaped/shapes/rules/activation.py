"""Rules of the activation functions."""

from shaped.dtypes import FLOATS, NUMBERS
from shaped.shapes.dims import Dim
from shaped.shapes.requirements import (
    Scalar,
    one_axis,
    require_alike,
    require_choice,
    require_number,
    require_shape,
    require_tensor,
)
from shaped.shapes.rules.unary import mapping
from shaped.shapes.types import TensorType

relu = mapping("relu", NUMBERS)
silu = mapping("silu", FLOATS)
softplus = mapping("softplus", FLOATS)


def leaky_relu(x: TensorType, negative_slope: Scalar = 0.01) -> TensorType:
    require_number("leaky_relu", negative_slope)
    return require_tensor("leaky_relu", x, FLOATS)


def prelu(x: TensorType, weight: TensorType) -> TensorType:
    require_alike("prelu", FLOATS, x, require_tensor("prelu", weight))
    if weight.shape not in ((), (1,)):
        require_shape("prelu", "the weight", weight, x.shape[1:2] or (1,), x)
    return x


def gelu(x: TensorType, approximate: str = "none") -> TensorType:
    require_choice("gelu", "approximate", approximate, "none", "tanh")
    return require_tensor("gelu", x, FLOATS)


def softmax(x: TensorType, axis: Dim = -1) -> TensorType:
    one_axis("softmax", require_tensor("softmax", x, FLOATS), axis)
    return x


def log_softmax(x: TensorType, axis: Dim = -1) -> TensorType:
    one_axis("log_softmax", require_tensor("log_softmax", x, FLOATS), axis)
    return x
