"""Learning-rate schedules. Each is a formula of a step count that lives in a cell, so `jit` compiles it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from shaped.core.conversion import constant
from shaped.core.value import AnyTensor
from shaped.dtypes import f64
from shaped.functional.selection import where
from shaped.nn.cells import AnyBuffer, AnyCell, Buffer, assign_together, current
from shaped.nn.sizes import require_sizes
from shaped.nn.state import Stateful
from shaped.optim.optimizer import Optimizer, require_non_negative


class Schedule(Stateful, ABC):
    """Sets an optimizer's `lr`, once when it is built and again at each `step()`.

    Its base is the rate that the optimizer was last given by hand. A subclass defines `_rate`, and sets
    its own attributes before it calls this initializer.
    """

    def __init__(self, optimizer: Optimizer[Any]) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"cannot schedule a {type(optimizer).__name__}: pass an optimizer")
        self.optimizer = optimizer
        self._base: AnyBuffer = Buffer(current(optimizer._base_lr))
        self._count: AnyBuffer = Buffer(constant(0, f64))
        self._move_to(current(self._count))

    def step(self) -> None:
        """Go on to the next rate. Call it after the optimizer's step, inside or outside `jit`."""
        self._move_to(self._count + 1)

    @abstractmethod
    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        """The rate after `count` steps. All three are rank-0 f64."""

    def _move_to(self, count: AnyTensor) -> None:
        assign_together([(self._count, count), (self.optimizer._lr, self._rate(current(self._base), count))])

    def _cells(self) -> dict[str, AnyCell]:
        return {"base_lr": self._base, "count": self._count, "lr": self.optimizer._lr}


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

    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        done = (count / self.total_iters).clamp(max=1)
        return base * (done * self.end_factor + (1 - done) * self.start_factor)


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

    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        height = ((count * (math.pi / self.T_max)).cos() + 1) / 2
        return (base - self.eta_min) * height + self.eta_min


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

    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        return base * self.gamma ** (count // self.step_size)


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
    """One schedule after another. Each starts from its own step 0 at its milestone.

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

    def _rate(self, base: AnyTensor, count: AnyTensor) -> AnyTensor:
        first, *later = self.schedulers
        rate = first._rate(base, count)
        for schedule, start in zip(later, self.milestones, strict=True):
            rate = where(count >= start, schedule._rate(base, (count - start).relu()), rate)
        return rate
