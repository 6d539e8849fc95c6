"""Parameters that share settings and a learning rate."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from shaped.core.cell import assign_together
from shaped.core.conversion import constant
from shaped.core.modes import tracer
from shaped.core.scalar import TracedFloat
from shaped.core.value import AnyTensor
from shaped.dtypes import f64
from shaped.nn.cells import AnyBuffer, AnyParameter, Buffer, Write


@dataclass(frozen=True)
class Settings:
    """An optimizer's constants, which a group may override. None of them may be negative."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list):  # Settings are part of a compiled update's key.
                object.__setattr__(self, field.name, value := tuple(value))
            for number in value if isinstance(value, tuple) else (value,):
                require_non_negative(**{field.name: number})

    def names(self) -> list[str]:
        """The name of each setting."""
        return [field.name for field in fields(self)]

    def moments(self) -> list[str]:
        """The names of the tensors that are kept for each parameter, in its shape."""
        return []

    def counts_steps(self) -> bool:
        """Whether the update needs "step", the number of updates that a parameter has had."""
        return False

    def rests_without_gradient(self) -> bool:
        """Whether each element is updated on its own, and stays as it is while its gradient is 0."""
        return False


S = TypeVar("S", bound=Settings)


class Rate:
    """A learning rate, in cells, so that changing it compiles nothing again."""

    def __init__(self, value: float, ratio: float = 1.0) -> None:
        self.now: AnyBuffer = Buffer(as_rate(value))
        # As it was last set by hand, which is the base of a new schedule.
        self.base: AnyBuffer = Buffer(as_rate(value))
        # To the optimizer's rate, as of the last time that that was set and had not been 0.
        self.ratio: AnyBuffer = Buffer(as_rate(ratio))

    def read(self) -> float:
        active = tracer.get()
        value: float = self.now.item() if active is None else active.read_float(self.now)
        return value

    def set_by_hand(self, value: AnyTensor) -> list[Write]:
        return [(self.now, value), (self.base, value)]


def as_rate(rate: float) -> AnyTensor:
    """A checked rate as a rank-0 f64."""
    if isinstance(rate, TracedFloat):
        return rate.tensor
    require_non_negative(lr=rate)
    return constant(float(rate), f64)


class ParameterGroup(Generic[S]):
    """Parameters that share settings. Read or set `lr`, or any setting, as an attribute or as an item.

    >>> (group,) = sh.optim.SGD(sh.nn.Linear(2, 2).parameters(), lr=1.0).param_groups
    >>> group["lr"] /= 4
    >>> group.lr, group["momentum"]
    (0.25, 0.0)
    """

    # Setting a misspelt attribute is then an error.
    __slots__ = ("__weakref__", "parameters", "rate", "settings", "states")

    def __init__(self, parameters: list[AnyParameter], settings: S, rate: Rate) -> None:
        self.settings, self.parameters, self.rate = settings, parameters, rate
        self.states: list[dict[str, AnyBuffer]] = [{} for _ in parameters]

    @property
    def lr(self) -> float:
        """The group's learning rate."""
        return self.rate.read()

    @lr.setter
    def lr(self, rate: float) -> None:
        assign_together(self.rate.set_by_hand(as_rate(rate)))

    def __getitem__(self, key: str) -> Any:
        return self.parameters if key == "params" else getattr(self, self._known(key))

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, self._known(key), value)

    def __contains__(self, key: str) -> bool:
        return key in ("params", "lr", *self.settings.names())

    def _known(self, key: str) -> str:
        if key == "params" or key not in self:
            raise KeyError(f"a group has no setting {key!r}: it has lr, {', '.join(self.settings.names())}")
        return key

    if not TYPE_CHECKING:  # Checkers would accept any attribute.

        def __getattr__(self, name):
            if name == "settings" or name not in self.settings.names():
                raise AttributeError(f"a parameter group has no attribute {name!r}")
            return getattr(self.settings, name)

        def __setattr__(self, name, value):
            if not hasattr(type(self), name) and name in self.settings.names():
                name, value = "settings", replace(self.settings, **{name: value})
            super().__setattr__(name, value)


def require_non_negative(**settings: float) -> None:
    """Refuse any setting that is not a finite number of at least 0."""
    for name, value in settings.items():
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"cannot use {name}={value!r}: it must be a finite number, and not negative")
