"""Activation functions that are made of other ops."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shaped.core.value import AnyTensor
from shaped.dtypes import FLOATS
from shaped.functional.annotations import DT, Dims
from shaped.functional.operands import as_tensor, in_full_precision
from shaped.graph.checked import checked
from shaped.graph.composite import fused
from shaped.ops.chain_rule import times
from shaped.ops.elementwise import mapping
from shaped.shapes.requirements import Scalar, require_number, require_tensor
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor


@checked(mapping("logsigmoid", FLOATS))
def logsigmoid(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`log(sigmoid(x))`, without underflow.

    >>> sh.tensor([-1000.0]).logsigmoid().tolist()
    [-1000.0]
    """
    return _logsigmoid(x)


@fused(derivative=lambda grad, out, x: times(grad, (-x).sigmoid()))
def _logsigmoid(x: AnyTensor) -> AnyTensor:
    return -(-x).softplus()


def _elu_rule(x: TensorType, alpha: Scalar) -> TensorType:
    require_number("elu", alpha)
    return require_tensor("elu", x, FLOATS)


@checked(_elu_rule)
def elu(x: Tensor[DT, *Dims], alpha: float = 1.0) -> Tensor[DT, *Dims]:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    >>> sh.tensor([-1000.0, 2.0]).elu().tolist()
    [-1.0, 2.0]
    """
    return _elu(x, as_tensor("elu", alpha, x._signature))


@fused()
@in_full_precision
def _elu(x: AnyTensor, alpha: AnyTensor) -> AnyTensor:
    return (x > 0).where(x, x.expm1() * alpha)


@checked(mapping("mish", FLOATS))
def mish(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`x * tanh(softplus(x))`.

    >>> round(sh.tensor(1.0).mish().item(), 4)
    0.8651
    """
    return _mish(x)


@fused()
@in_full_precision
def _mish(x: AnyTensor) -> AnyTensor:
    return x * x.softplus().tanh()


@checked(mapping("hardswish", FLOATS))
def hardswish(x: Tensor[DT, *Dims]) -> Tensor[DT, *Dims]:
    """`x * clamp(x + 3, 0, 6) / 6`.

    >>> sh.tensor([-4.0, 1.5, 4.0]).hardswish().tolist()
    [0.0, 1.125, 4.0]
    """
    return _hardswish(x)


@fused()
@in_full_precision
def _hardswish(x: AnyTensor) -> AnyTensor:
    return (x <= -3).where(0, (x >= 3).where(x, x * (x + 3) / 6))
