"""Drops stores that nothing reads, and the steps and kernels that only they needed."""

from collections.abc import Sequence

from shaped.compiler.ir.kernels import Action, LoopKernel
from shaped.compiler.ir.nests import Allocation, Body


def drop_dead_stores(actions: Sequence[Action]) -> list[Action]:
    read: set[Allocation] = set()
    kept: list[Action] = []
    for action in reversed(actions):
        if isinstance(action, LoopKernel) and not action.may_raise:
            live = {buffer for buffer in action.writes if buffer.role != "temporary" or buffer in read}
            if not live:
                continue
            action = keeping(action, live)
        read |= action.reads
        kept.append(action)
    return kept[::-1]


def keeping(kernel: LoopKernel, live: set[Allocation]) -> LoopKernel:
    """The kernel with only the steps that its stores to `live` need."""
    steps = kernel.nest.steps
    needed = {position for position, step in enumerate(steps) if step.kind == "store" and step.buffer in live}
    for position in reversed(range(len(steps))):
        if position in needed:
            needed.update(steps[position].operands)
    if len(needed) == len(steps):
        return kernel
    body, renumbered = Body(), list[int]()
    for position, step in enumerate(steps):
        renumbered.append(body.add(step, renumbered) if position in needed else -1)
    return kernel.with_steps(body.steps).tidied()
