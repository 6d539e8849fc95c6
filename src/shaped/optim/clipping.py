"""Limits on the size of gradients. Gradients are immutable, so each function returns new ones."""

from functools import reduce
from operator import add
from typing import Any

from shaped.autograd.gradients import Gradients
from shaped.core.conversion import constant
from shaped.core.scalar import TracedFloat
from shaped.core.value import AnyTensor
from shaped.distributed.replicas import averaged, map_averaged
from shaped.dtypes import accumulator, f32, f64
from shaped.tensors import Tensor


def grad_norm(gradients: Gradients) -> Tensor[Any]:
    """The Euclidean length of all the gradients taken as one vector: f32, or f64 if any of them is.

    >>> x = sh.tensor([3.0, 4.0], requires_grad=True)
    >>> grad_norm((x * x).sum().backward()).item()
    10.0
    """
    parts = _shared("grad_norm", gradients).values()
    dtype = f64 if any(part.dtype is f64 for part in parts) else f32
    squares = [part.to_dtype(dtype).square().sum() for part in parts]
    norm: AnyTensor = reduce(add, squares).sqrt() if squares else constant(0, dtype)
    return norm


def clip_grad_norm(gradients: Gradients, max_norm: float) -> Gradients:
    """The gradients scaled by one factor, so that their `grad_norm` is at most `max_norm`.

    >>> x = sh.tensor([3.0, 4.0], requires_grad=True)
    >>> [round(each, 5) for each in clip_grad_norm((x * x).sum().backward(), 1.0)[x].tolist()]
    [0.6, 0.8]
    """
    gradients = _shared("clip_grad_norm", gradients, max_norm)
    factor: AnyTensor = (max_norm / (grad_norm(gradients) + 1e-6)).clamp(max=1)

    def scaled(gradient: AnyTensor) -> AnyTensor:
        wide = accumulator(gradient.dtype)
        return (gradient.to_dtype(wide) * factor.to_dtype(wide)).to_dtype(gradient.dtype)

    return map_averaged(gradients, scaled)


def clip_grad_value(gradients: Gradients, clip_value: float) -> Gradients:
    """The gradients with each element clamped to within `clip_value` of zero.

    >>> x = sh.tensor([0.25, -4.0], requires_grad=True)
    >>> clip_grad_value((x * x).sum().backward(), 1.0)[x].tolist()
    [0.5, -1.0]
    """
    gradients = _shared("clip_grad_value", gradients, clip_value)
    return map_averaged(gradients, lambda gradient: gradient.clamp(-clip_value, clip_value))


def _shared(call: str, gradients: Gradients, limit: float = 0.0) -> Gradients:
    if not isinstance(gradients, Gradients):
        raise TypeError(f"cannot call {call} with {type(gradients).__name__}: pass loss.backward()")
    # Comparing a traced limit would compile again for each of its values.
    if not (limit.value if isinstance(limit, TracedFloat) else limit) >= 0:
        raise ValueError(f"cannot call {call} with a limit of {limit}: it must be at least 0")
    return averaged(gradients)
