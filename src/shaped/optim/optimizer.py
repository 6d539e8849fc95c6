"""What every optimizer shares: groups, the learning rate, state in cells, and master weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from shaped.autograd.gradients import Gradients
from shaped.autograd.rows import RowGradient
from shaped.core.cell import assign_together
from shaped.core.conversion import constant
from shaped.core.device import CPU
from shaped.core.modes import compiling, recording, setting, tracer, untraced
from shaped.core.native import native_runner
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor, Value
from shaped.distributed.replicas import averaged, replicate
from shaped.dtypes import accumulator, f64
from shaped.errors import GradientError
from shaped.functional.selection import where
from shaped.nn.cells import (
    AnyBuffer,
    AnyCell,
    AnyParameter,
    Buffer,
    Parameter,
    Write,
    current,
    refined,
)
from shaped.nn.state import Stateful
from shaped.ops.indexing import gather, scatter
from shaped.ops.views import filled
from shaped.optim.groups import ParameterGroup, Rate, S, Settings, as_rate, require_non_negative
from shaped.optim.naming import Names

Parameters: TypeAlias = Iterable[AnyParameter] | Iterable[Mapping[str, object]]
State: TypeAlias = dict[str, AnyTensor]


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
        self._rate = Rate(lr)
        # The first group without a rate of its own has the optimizer's.
        first = next((position for position, options in enumerate(groups) if "lr" not in options), None)
        self.param_groups = [
            _group(dict(options), lr, defaults, self._rate if position == first else None)
            for position, options in enumerate(groups)
        ]
        held = [id(parameter) for group in self.param_groups for parameter in group.parameters]
        if not held:
            raise ValueError("cannot optimize an empty list of parameters")
        if len(set(held)) != len(held):
            raise ValueError("cannot optimize a parameter twice: list a tied weight once, in one group")
        self._names = Names(self.param_groups, self._rate)
        replicate([parameter for group in self.param_groups for parameter in group.parameters])
        self._follow_parameters()

    @property
    def lr(self) -> float:
        """The learning rate. Setting it, inside or outside `jit`, scales every group's and compiles nothing."""
        return self._rate.read()

    @lr.setter
    def lr(self, rate: float) -> None:
        value, old = as_rate(rate), current(self._rate.now)
        writes = self._rate.set_by_hand(value)
        for group in self.param_groups:
            if group.rate is not self._rate:
                ratio = where(old > 0, group.rate.now / old, group.rate.ratio)
                writes += [(group.rate.ratio, ratio), *group.rate.set_by_hand(value * ratio)]
        assign_together(writes)

    if not TYPE_CHECKING:  # Checkers would accept any attribute.

        def __setattr__(self, name, value):
            for group in vars(self).get("param_groups", ()):
                if name != "lr" and name in group:
                    group[name] = value
            super().__setattr__(name, value)

    def step(self, gradients: Gradients, *, strict: bool = True) -> None:
        """Update each parameter that has a gradient and is not frozen.

        Gradients that are all for other parameters are an error, unless `strict` is off.
        """
        if not isinstance(gradients, Gradients):
            raise TypeError(f"cannot step with a {type(gradients).__name__}: pass loss.backward()")
        parameters = self._names.parameters.values()
        is_foreign = strict and len(gradients) and not any(each in gradients for each in parameters)
        if is_foreign and any(each.requires_grad for each in parameters):
            raise GradientError(
                f"cannot step {type(self).__name__}: none of the {len(gradients)} gradients is for one of its "
                "parameters; they belong to another model or a copy, or the loss does not reach these. "
                "Where that is expected, pass strict=False"
            )
        self._follow_parameters()
        self._update(averaged(gradients))

    def _update(self, gradients: Gradients) -> None:
        writes: list[Write] = []
        compiles = tracer.get() is None and compiling.get()
        with setting(recording, False):
            for group in self.param_groups:
                rate = current(group.rate.now)
                for parameter, state in zip(group.parameters, group.states, strict=True):
                    if parameter in gradients:
                        cells: list[AnyCell] = [parameter, *state.values()]
                        rows = gradients._rows(parameter)
                        step: Any = _stepped if rows is None else _stepped_by_rows
                        gradient = (gradients.unrounded(parameter),) if rows is None else rows[:2]
                        rule = (type(self), group.settings, tuple(state), rate)
                        # Steps repeat, so one pass of native code pays at any size.
                        if compiles and parameter._signature.device is CPU:
                            values = native_runner()(step, (*rule, *gradient, *cells))
                        else:
                            values = step(*rule, *map(current, (*gradient, *cells)))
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
        named: dict[str, AnyCell] = {}
        for prefix, rate in self._names.rates.items():
            named |= {f"{prefix}lr": rate.now, f"{prefix}base_lr": rate.base}
            named |= {f"{prefix}ratio": rate.ratio} if prefix else {}
        states = (cells for group in self.param_groups for cells in group.states)
        for owner, cells in zip(self._names.parameters, states, strict=True):
            named |= {f"state.{owner}.{name}": cell for name, cell in cells.items()}
        return named

    def _parameter_names(self) -> dict[str, AnyParameter]:
        return self._names.parameters

    def _adopted(self, state: Mapping[str, AnyTensor], known: Mapping[str, object]) -> dict[str, AnyTensor]:
        return self._names.with_groups(self._names.adopted(state, known), ("lr", "base_lr", "ratio"))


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


def _stepped_by_rows(
    kind: type[Optimizer[S]],
    settings: S,
    names: tuple[str, ...],
    rate: AnyTensor,
    positions: AnyTensor,
    values: AnyTensor,
    *held: AnyTensor,
) -> list[AnyTensor]:
    """`_stepped`, for the two tensors of a `RowGradient`."""
    gradient = RowGradient(positions, values, held[0].shape)
    if not settings.rests_without_gradient():
        return _stepped(kind, settings, names, rate, gradient.dense(), *held)
    rows = [gather(each, positions, 0) for each in held]
    stepped = _stepped(kind, settings, names, rate, gradient.at_positions(), *rows)
    return [scatter(each, positions, new, 0, add=False) for each, new in zip(held, stepped, strict=True)]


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


def _group(options: dict[str, Any], lr: float, defaults: S, shared: Rate | None) -> ParameterGroup[S]:
    allowed = ["params", "lr", *defaults.names()]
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
    own = shared or Rate(rate, rate / lr if lr else 1.0)
    return ParameterGroup(parameters, replace(defaults, **options), own)
