"""Lets stages that do not depend on each other share one barrier, so that a short one leaves no thread idle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from shaped.compiler.cpu.stages import Stage
from shaped.compiler.ir.kernels import HostCall
from shaped.compiler.ir.nests import Allocation
from shaped.core.sizes import is_dynamic

# How many barriers a stage may move up by. Its results take memory from then on.
REACH = 12


@dataclass
class _Wave:
    """Parts between two barriers, and what they touch. Only one that `is_open` takes more."""

    is_open: bool
    parts: list[Stage] = field(default_factory=list)
    touched: set[Allocation] = field(default_factory=set)
    written: set[Allocation] = field(default_factory=set)


def overlapped(parts: Iterable[Stage | HostCall], threads: int) -> list[Stage | HostCall]:
    """Nothing passes a check or an eager kernel: state changes only after those."""
    result: list[Stage | HostCall] = []
    run: list[Stage] = []
    for part in parts:
        if isinstance(part, HostCall) or any(kernel.may_raise for kernel in part.kernels):
            result += [*_in_waves(run, threads), part]
            run = []
        else:
            run.append(part)
    return [*result, *_in_waves(run, threads)]


def _in_waves(stages: Sequence[Stage], threads: int) -> list[Stage]:
    """Each stage joins the first open wave after those that it depends on."""
    if threads == 1 or all(not is_dynamic(stage.tasks) and stage.tasks == 1 for stage in stages):
        return list(stages)
    waves: list[_Wave] = []
    for stage in stages:
        touched, written = _accesses(stage)
        # With several tasks to a thread, another stage's in between would empty its cache of what they share.
        is_short = not is_dynamic(stage.tasks, stage.most_threads) and stage.tasks <= min(
            threads, stage.most_threads
        )
        chosen = None
        for wave in reversed(waves[-REACH:] if is_short else []):
            if wave.written & touched or wave.touched & written:
                break
            chosen = wave if wave.is_open else chosen
        if chosen is None:
            waves.append(chosen := _Wave(is_short))
        chosen.parts.append(stage)
        chosen.touched |= touched
        chosen.written |= written
    return [stage for wave in waves for stage in _joined(wave.parts, threads)]


def _accesses(stage: Stage) -> tuple[set[Allocation], set[Allocation]]:
    touched = {address.buffer for call in stage.calls for address in call.addresses if address.buffer}
    if stage.packs:
        return touched, {x for address in stage.calls[0].addresses[1:] if (x := address.buffer)}
    return touched, {buffer for kernel in stage.kernels for buffer in kernel.writes}


def _joined(stages: Sequence[Stage], threads: int) -> list[Stage]:
    """One stage, in which each has the run of tasks that is least busy. Work for one thread stays as it is."""
    if len(stages) == 1 or all(stage.tasks == 1 for stage in stages):
        return list(stages)
    load, joined = [0] * threads, Stage([], 0)
    for stage in sorted(stages, key=lambda each: -each.tasks):
        first = min(range(threads - stage.tasks + 1), key=lambda at: max(load[at : at + stage.tasks]))
        tasks = range(first, first + stage.tasks)
        for task in tasks:
            load[task] += 1
        joined.calls += [call._replace(tasks=tasks) for call in stage.calls]
        joined.kernels += [] if stage.packs else stage.kernels
        joined.tasks = max(joined.tasks, tasks.stop)
    return [joined]
