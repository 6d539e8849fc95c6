"""Adam, with weight decay either in the gradient or decoupled from it."""

from dataclasses import dataclass
from typing import ClassVar

from shaped.core.value import AnyTensor
from shaped.optim.groups import Settings
from shaped.optim.optimizer import Optimizer, Parameters, State


@dataclass(frozen=True)
class AdamSettings(Settings):
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.betas, tuple) or len(self.betas) != 2 or max(self.betas) >= 1:
            raise ValueError(f"cannot use betas={self.betas}: they must be two numbers below 1")

    def moments(self) -> list[str]:
        return ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if self.amsgrad else [])]

    def counts_steps(self) -> bool:
        return True


class Adam(Optimizer[AdamSettings]):
    """`w -= lr * m / (sqrt(v) + eps)`, where `m` and `v` are unbiased running means of `g` and `g * g`.

    >>> weight = sh.nn.Parameter(sh.tensor(3.0))
    >>> Adam([weight], lr=0.5).step((weight * weight).backward())
    >>> round(weight.item(), 5)
    2.5
    """

    _decoupled: ClassVar[bool] = False

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(parameters, lr, AdamSettings(betas, eps, weight_decay, amsgrad))

    @classmethod
    def _updated(
        cls, weight: AnyTensor, gradient: AnyTensor, state: State, rate: AnyTensor, settings: AdamSettings
    ) -> AnyTensor:
        dtype = weight.dtype
        first, second = settings.betas
        if settings.weight_decay and cls._decoupled:
            weight = weight * (1 - rate * settings.weight_decay).to_dtype(dtype)
        elif settings.weight_decay:
            gradient = gradient + weight * settings.weight_decay
        state["exp_avg"] = mean = state["exp_avg"] * first + gradient * (1 - first)
        state["exp_avg_sq"] = square = state["exp_avg_sq"] * second + gradient * (1 - second) * gradient
        if settings.amsgrad:
            state["max_exp_avg_sq"] = square = state["max_exp_avg_sq"].maximum(square)
        # Both bias corrections go into two rank-0 factors, which leaves one division per element.
        root = (1 - second ** state["step"]).sqrt()
        size = (rate * root / (1 - first ** state["step"])).to_dtype(dtype)
        return weight - mean * size / (square.sqrt() + (root * settings.eps).to_dtype(dtype))


class AdamW(Adam):
    """Adam after `w *= 1 - lr * weight_decay`, so that the decay stays out of the running means.

    >>> weight = sh.nn.Parameter(sh.tensor(4.0))
    >>> AdamW([weight], lr=0.5, weight_decay=0.5).step((weight * weight).backward())
    >>> round(weight.item(), 5)
    2.5
    """

    _decoupled = True

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(parameters, lr, betas, eps, weight_decay, amsgrad)
