"""What every optimizer shares: groups, the learning rate, state in cells, and master weights."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from numbers import Real
from typing import Any, Generic, TypeAlias, TypeVar

from shaped.autograd.gradients import Gradients
from shaped.core.conversion import constant
from shaped.core.device import CPU
from shaped.core.modes import compiling, tracer, untraced
from shaped.core.native import native_runner
from shaped.core.scalar import TracedFloat
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor, Value
from shaped.distributed.replicas import averaged, replicate
from shaped.dtypes import accumulator, f64
from shaped.nn.cells import (
    AnyBuffer,
    AnyCell,
    AnyParameter,
    Buffer,
    Parameter,
    Write,
    assign_together,
    current,
    refined,
)
from shaped.nn.state import Stateful
from shaped.ops.views import filled

Parameters: TypeAlias = Iterable[AnyParameter] | Iterable[Mapping[str, object]]
State: TypeAlias = dict[str, AnyTensor]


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

    def moments(self) -> list[str]:
        """The names of the tensors that are kept for each parameter, in its shape."""
        return []

    def counts_steps(self) -> bool:
        """Whether the update needs "step", the number of updates that a parameter has had."""
        return False


S = TypeVar("S", bound=Settings)


@dataclass(eq=False)
class ParameterGroup(Generic[S]):
    """Parameters that share settings. They learn at `lr_scale` times the optimizer's rate."""

    parameters: list[AnyParameter]
    settings: S
    lr_scale: float
    states: list[dict[str, AnyBuffer]]


class Optimizer(Stateful, ABC, Generic[S]):
    """The base of the optimizers. A new one defines its `Settings` and `_updated`.

    `parameters` are parameters, or groups such as `{"params": head.parameters(), "lr": 0.1}`.
    f16 and bf16 parameters get f32 state and an f32 master copy, so that small updates add up.
    """

    def __init__(self, parameters: Parameters, lr: float, defaults: S) -> None:
        require_non_negative(lr=lr)
        if isinstance(parameters, Value) or not isinstance(parameters, Iterable):
            raise TypeError(
                f"cannot optimize a {type(parameters).__name__}: pass model.parameters(), or a list of them"
            )
        given: list[Any] = list(parameters)
        groups = given if given and all(isinstance(each, Mapping) for each in given) else [{"params": given}]
        self.param_groups = [_group(dict(options), lr, defaults) for options in groups]
        held = [id(parameter) for group in self.param_groups for parameter in group.parameters]
        if not held:
            raise ValueError("cannot optimize an empty list of parameters")
        if len(set(held)) != len(held):
            raise ValueError("cannot optimize a parameter twice: list a tied weight once, in one group")
        self._lr: AnyBuffer = Buffer(constant(float(lr), f64))
        # The rate as it was last set by hand, which is where a new schedule starts from.
        self._base_lr: AnyBuffer = Buffer(current(self._lr))
        replicate([parameter for group in self.param_groups for parameter in group.parameters])
        self._follow_parameters()

    @property
    def lr(self) -> float:
        """The learning rate. Setting it, inside or outside `jit`, compiles nothing again."""
        active = tracer.get()
        rate: float = self._lr.item() if active is None else active.read_float(self._lr)
        return rate

    @lr.setter
    def lr(self, rate: float) -> None:
        if isinstance(rate, TracedFloat):
            value = rate.tensor
        else:
            require_non_negative(lr=rate)
            value = constant(float(rate), f64)
        assign_together([(self._lr, value), (self._base_lr, value)])

    def step(self, gradients: Gradients) -> None:
        """Update each parameter that has a gradient and is not frozen."""
        if not isinstance(gradients, Gradients):
            raise TypeError(f"cannot step with a {type(gradients).__name__}: pass loss.backward()")
        self._follow_parameters()
        self._update(averaged(gradients))

    def _update(self, gradients: Gradients) -> None:
        writes: list[Write] = []
        compiles = tracer.get() is None and compiling.get()
        for group in self.param_groups:
            rate = current(self._lr) if group.lr_scale == 1 else self._lr * group.lr_scale
            for parameter, state in zip(group.parameters, group.states, strict=True):
                if parameter in gradients:
                    cells: list[AnyCell] = [parameter, *state.values()]
                    tensors = map(current, (gradients[parameter], *cells))
                    arguments: Any = (type(self), group.settings, tuple(state), rate, *tensors)
                    # Steps repeat, so one pass of native code pays at any size.
                    native = compiles and parameter._signature.device is CPU
                    values = native_runner()(_stepped, arguments) if native else _stepped(*arguments)
                    writes += zip(cells, values, strict=True)
        assign_together(writes)

    @classmethod
    @abstractmethod
    def _updated(
        cls, weight: AnyTensor, gradient: AnyTensor, state: State, rate: AnyTensor, settings: S
    ) -> AnyTensor:
        """The new weight. New moments replace the old in `state`. `rate` and "step" are rank-0 f64.

        It is compiled, in eager steps too, and so may depend on nothing but its arguments.
        """

    def _follow_parameters(self) -> None:
        """Give each parameter the state that its present dtype, device and settings call for."""
        for group in self.param_groups:
            for parameter, cells in zip(group.parameters, group.states, strict=True):
                wanted = _state_types(parameter._signature, group.settings)
                if {name: cell._signature for name, cell in cells.items()} != wanted:
                    with untraced():
                        _refit(cells, wanted)

    def _cells(self) -> dict[str, AnyCell]:
        self._follow_parameters()
        named: dict[str, AnyCell] = {"lr": self._lr, "base_lr": self._base_lr}
        for index, cells in enumerate(cells for group in self.param_groups for cells in group.states):
            named.update({f"state.{index}.{name}": cell for name, cell in cells.items()})
        return named


def _stepped(
    kind: type[Optimizer[S]],
    settings: S,
    names: tuple[str, ...],
    rate: AnyTensor,
    gradient: AnyTensor,
    parameter: AnyTensor,
    *kept: AnyTensor,
) -> list[AnyTensor]:
    """One parameter after a step, followed by its state."""
    state = dict(zip(names, kept, strict=True))
    weight = refined(parameter, state["master"]) if "master" in state else parameter
    if "step" in state:
        state["step"] += 1
    gradient = gradient.to_dtype(weight.dtype)
    state["master"] = weight = kind._updated(weight, gradient, state, rate.to(weight.device), settings)
    return [weight.to_dtype(parameter.dtype), *[state[name] for name in names]]


@lru_cache(maxsize=1024)
def _state_types(parameter: Signature, settings: Settings) -> dict[str, Signature]:
    wide = signature(accumulator(parameter.dtype), parameter.shape, parameter.device)
    wanted = dict.fromkeys(settings.moments(), wide)
    if wide is not parameter:
        wanted["master"] = wide
    if settings.counts_steps():
        wanted["step"] = signature(f64, (), parameter.device)
    return wanted


def _refit(cells: dict[str, AnyBuffer], wanted: dict[str, Signature]) -> None:
    for name in cells.keys() - wanted.keys():
        del cells[name]
    for name, like in wanted.items():
        cell = cells.get(name)
        if cell is None or cell._signature is not like:
            value = filled(constant(0, like.dtype), 0, like.shape) if cell is None else current(cell)
            cells[name] = Buffer(value.to_dtype(like.dtype).to(like.device))


def _group(options: dict[str, Any], lr: float, defaults: S) -> ParameterGroup[S]:
    allowed = ["params", "lr", *(field.name for field in fields(defaults))]
    if "params" not in options or options.keys() - allowed:
        raise ValueError(
            f"cannot make a parameter group with the keys {list(options)}: "
            f"it needs 'params', and may have {', '.join(allowed[1:])}"
        )
    given = options.pop("params")
    parameters: list[Any] = [given] if isinstance(given, Value) else list(given)
    for each in parameters:
        if not isinstance(each, Parameter):
            raise TypeError(f"cannot optimize a {type(each).__name__}: only an nn.Parameter can be trained")
    rate = options.pop("lr", lr)
    require_non_negative(lr=rate)
    if rate and not lr:
        raise ValueError(
            "cannot give a group its own lr when the optimizer's is 0: a group keeps its ratio to it"
        )
    scale = rate / lr if lr else 1.0
    return ParameterGroup(parameters, replace(defaults, **options), scale, [{} for _ in parameters])


def require_non_negative(**settings: float) -> None:
    """Refuse any setting that is not a finite number of at least 0."""
    for name, value in settings.items():
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise ValueError(f"cannot use {name}={value!r}: it must be a finite number, and not negative")
