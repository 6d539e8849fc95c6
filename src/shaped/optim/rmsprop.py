"""RMSprop."""

from dataclasses import dataclass

from shaped.core.value import AnyTensor
from shaped.optim.groups import Settings
from shaped.optim.optimizer import Optimizer, Parameters, State


@dataclass(frozen=True)
class RMSpropSettings(Settings):
    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool

    def moments(self) -> list[str]:
        kept = {"square_avg": True, "momentum_buffer": self.momentum, "grad_avg": self.centered}
        return [name for name, needed in kept.items() if needed]


class RMSprop(Optimizer[RMSpropSettings]):
    """`w -= lr * g / (sqrt(v) + eps)`, where `v` is a running mean of `g * g`, or if `centered` its variance.

    >>> weight = sh.nn.Parameter(sh.tensor(3.0))
    >>> RMSprop([weight], lr=0.25, alpha=0.75).step((weight * weight).backward())
    >>> weight.item()
    2.5
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        super().__init__(parameters, lr, RMSpropSettings(alpha, eps, weight_decay, momentum, centered))

    @classmethod
    def _updated(
        cls, weight: AnyTensor, gradient: AnyTensor, state: State, rate: AnyTensor, settings: RMSpropSettings
    ) -> AnyTensor:
        alpha = settings.alpha
        if settings.weight_decay:
            gradient = gradient + weight * settings.weight_decay
        state["square_avg"] = square = state["square_avg"] * alpha + gradient * (1 - alpha) * gradient
        if settings.centered:
            state["grad_avg"] = mean = state["grad_avg"] * alpha + gradient * (1 - alpha)
            # Rounding can take the variance of a steady gradient below zero.
            square = (square - mean * mean).relu()
        change = gradient / (square.sqrt() + settings.eps)
        if settings.momentum:
            state["momentum_buffer"] = change = state["momentum_buffer"] * settings.momentum + change
        return weight - change * rate.to_dtype(weight.dtype)
