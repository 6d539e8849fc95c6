"""Stochastic gradient descent."""

from dataclasses import dataclass

from shaped.core.value import AnyTensor
from shaped.optim.groups import Settings
from shaped.optim.optimizer import Optimizer, Parameters, State


@dataclass(frozen=True)
class SGDSettings(Settings):
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and (not self.momentum or self.dampening):
            raise ValueError("cannot use nesterov=True without momentum, or with dampening")

    def moments(self) -> list[str]:
        return ["momentum_buffer"] if self.momentum else []

    def counts_steps(self) -> bool:
        return bool(self.momentum and self.dampening)

    def rests_without_gradient(self) -> bool:
        return not self.momentum and not self.weight_decay


class SGD(Optimizer[SGDSettings]):
    """`v = momentum * v + (1 - dampening) * g` and `w -= lr * v`, where `g` includes `weight_decay * w`.

    >>> weight = sh.nn.Parameter(sh.tensor(3.0))
    >>> SGD([weight], lr=0.25).step((weight * weight).backward())
    >>> weight.item()
    1.5
    """

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(parameters, lr, SGDSettings(momentum, dampening, weight_decay, nesterov))

    @classmethod
    def _updated(
        cls, weight: AnyTensor, gradient: AnyTensor, state: State, rate: AnyTensor, settings: SGDSettings
    ) -> AnyTensor:
        if settings.weight_decay:
            gradient = gradient + weight * settings.weight_decay
        if settings.momentum:
            push = gradient
            if settings.dampening:  # The first gradient is not dampened.
                push = gradient * (1 - (state["step"] > 1).to_dtype(weight.dtype) * settings.dampening)
            state["momentum_buffer"] = velocity = state["momentum_buffer"] * settings.momentum + push
            gradient = gradient + velocity * settings.momentum if settings.nesterov else velocity
        return weight - gradient * rate.to_dtype(weight.dtype)
