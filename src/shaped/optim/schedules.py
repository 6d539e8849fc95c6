"""Learning-rate schedules. The rate and the step count live in cells, so `jit` compiles them."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from shaped.core.cell import assign_together
from shaped.core.conversion import constant
from shaped.core.value import AnyTensor
from shaped.dtypes import f64
from shaped.functional.selection import where
from shaped.graph.composite import fused
from shaped.nn.cells import AnyBuffer, AnyCell, AnyParameter, Buffer, Write, current
from shaped.nn.sizes import require_sizes
from shaped.nn.state import Stateful
from shaped.optim.groups import Rate, require_non_negative
from shaped.optim.optimizer import Optimizer


class Schedule(Stateful):
    """Changes the rate of each of an optimizer's groups, once when it is built and again at each `step()`.

    A subclass defines `_next` to go on from the present rate, which lets it work beside other schedules, or
    `_rate` to set the rate outright. It sets its own attributes before it calls this initializer.
    """

    def __init__(self, optimizer: Optimizer[Any]) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"cannot schedule a {type(optimizer).__name__}: pass an optimizer")
        self.optimizer = optimizer
        rates = optimizer._names.rates.values()
        self._bases: dict[Rate, AnyBuffer] = {rate: Buffer(current(rate.base)) for rate in rates}
        self._count: AnyBuffer = Buffer(constant(0, f64))
        self._move_to(current(self._count))

    def step(self) -> None:
        """Go on to the next rate. Call it after the optimizer's step, inside or outside `jit`."""
        self._move_to(self._count + 1)

    def _next(self, rate: AnyTensor, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        """The rate after `count` steps, from the one before. All are rank-0 f64."""
        return self._rate(base, count)

    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        """The rate after `count` steps. `base` had last been set by hand when the schedule was built."""
        raise NotImplementedError(f"cannot use {type(self).__name__}: it must define _next or _rate")

    def _move_to(self, count: AnyTensor) -> None:
        writes: list[Write] = [(self._count, count)]
        for rate, base in self._bases.items():
            writes.append((rate.now, self._next(current(rate.now), current(base), count)))
        assign_together(writes)

    def _cells(self) -> dict[str, AnyCell]:
        named: dict[str, AnyCell] = {"count": self._count}
        for prefix, rate in self.optimizer._names.rates.items():
            named |= {f"{prefix}base_lr": self._bases[rate], f"{prefix}lr": rate.now}
        return named

    def _parameter_names(self) -> dict[str, AnyParameter]:
        return self.optimizer._parameter_names()

    def _adopted(self, state: Mapping[str, AnyTensor], known: Mapping[str, object]) -> dict[str, AnyTensor]:
        names = self.optimizer._names
        return names.with_groups(names.adopted(state, known), ("lr", "base_lr"))


def _rescaled(rate: AnyTensor, base: AnyTensor, before: AnyTensor, after: AnyTensor) -> AnyTensor:
    """`rate` when its factor changes. A factor of 0 has left nothing to scale, so `base` stands in."""
    return where(before == 0, rate + base * after, rate * (after / before))


@fused()
def _linear(
    rate: AnyTensor, base: AnyTensor, count: AnyTensor, start: float, end: float, steps: int
) -> AnyTensor:
    def factor(taken: AnyTensor) -> AnyTensor:
        done = (taken / steps).clamp(max=1)
        return done * end + (1 - done) * start

    return _rescaled(rate, base, where(count == 0, 1, factor(count - 1)), factor(count))


@fused()
def _cosine(rate: AnyTensor, base: AnyTensor, count: AnyTensor, steps: int, floor: float) -> AnyTensor:
    def height(taken: AnyTensor) -> AnyTensor:
        return (taken * (math.pi / steps)).cos() + 1

    before = where((count - 1) % (2 * steps) == steps, 0, height((count - 1).relu()))
    return _rescaled(rate - floor, (base - floor) / 2, before, height(count)) + floor


@fused()
def _stepwise(rate: AnyTensor, count: AnyTensor, steps: int, gamma: float) -> AnyTensor:
    return where((count % steps == 0) & (count > 0), rate * gamma, rate)


class LinearLR(Schedule):
    """A warm-up: the factor goes from `start_factor` to `end_factor` in `total_iters` steps, and stays.

    >>> optimizer = sh.optim.SGD(sh.nn.Linear(2, 2).parameters(), lr=1.0)
    >>> LinearLR(optimizer, start_factor=0.0, total_iters=4).step()
    >>> optimizer.lr
    0.25
    """

    def __init__(
        self,
        optimizer: Optimizer[Any],
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        require_non_negative(start_factor=start_factor, end_factor=end_factor)
        require_sizes(self, 1, total_iters=total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer)

    def _next(self, rate: AnyTensor, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        return _linear(rate, base, count, self.start_factor, self.end_factor, self.total_iters)


class CosineAnnealingLR(Schedule):
    """Half a cosine from the base rate down to `eta_min` in `T_max` steps. As in PyTorch, it then rises.

    >>> optimizer = sh.optim.SGD(sh.nn.Linear(2, 2).parameters(), lr=1.0)
    >>> CosineAnnealingLR(optimizer, T_max=2).step()
    >>> round(optimizer.lr, 9)
    0.5
    """

    def __init__(self, optimizer: Optimizer[Any], T_max: int, eta_min: float = 0.0) -> None:
        require_non_negative(eta_min=eta_min)
        require_sizes(self, 1, T_max=T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer)

    def _next(self, rate: AnyTensor, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        return _cosine(rate, base, count, self.T_max, self.eta_min)


class StepLR(Schedule):
    """The rate multiplied by `gamma` after every `step_size` steps.

    >>> optimizer = sh.optim.SGD(sh.nn.Linear(2, 2).parameters(), lr=1.0)
    >>> StepLR(optimizer, step_size=1, gamma=0.5).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer[Any], step_size: int, gamma: float = 0.1) -> None:
        require_non_negative(gamma=gamma)
        require_sizes(self, 1, step_size=step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer)

    def _next(self, rate: AnyTensor, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        return _stepwise(rate, count, self.step_size, self.gamma)


class ExponentialLR(StepLR):
    """The rate multiplied by `gamma` after every step."""

    def __init__(self, optimizer: Optimizer[Any], gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class LambdaLR(Schedule):
    """The base rate times `lr_lambda(steps so far)`. That runs in Python, so step it outside `jit`.

    >>> optimizer = sh.optim.SGD(sh.nn.Linear(2, 2).parameters(), lr=1.0)
    >>> LambdaLR(optimizer, lambda step: 1 / (1 + step)).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer[Any], lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        factor = self.lr_lambda(int(count.item()))
        require_non_negative(factor=factor)
        return base * factor


class SequentialLR(Schedule):
    """One schedule after another. Each starts from the base rate and its own step 0 at its milestone.

    >>> optimizer = sh.optim.SGD(sh.nn.Linear(2, 2).parameters(), lr=1.0)
    >>> warm_up, decay = LinearLR(optimizer, 0.5, total_iters=1), ExponentialLR(optimizer, 0.25)
    >>> schedule = SequentialLR(optimizer, [warm_up, decay], milestones=[1])
    >>> for _ in range(3):
    ...     print(optimizer.lr)
    ...     schedule.step()
    0.5
    1.0
    0.25
    """

    def __init__(
        self, optimizer: Optimizer[Any], schedulers: Sequence[Schedule], milestones: Sequence[int]
    ) -> None:
        if len(milestones) != len(schedulers) - 1 or any(a > b for a, b in pairwise([0, *milestones])):
            raise ValueError(
                f"cannot chain {len(schedulers)} schedules at {list(milestones)}: "
                "each but the first needs a milestone, and they must ascend"
            )
        if any(each.optimizer is not optimizer for each in schedulers):
            raise ValueError("cannot chain the schedules of different optimizers")
        self.schedulers, self.milestones = tuple(schedulers), tuple(milestones)
        super().__init__(optimizer)

    def _next(self, rate: AnyTensor, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        chosen = rate
        for schedule, start in zip(self.schedulers, (0, *self.milestones), strict=True):
            before, taken = where(count == start, base, rate), (count - start).relu()
            chosen = where(count >= start, schedule._next(before, base, taken), chosen)
        return chosen
