"""Runs checks, scalar work and the copies of a stack as early as their inputs allow.

State changes only after the last check, so early checks let updates happen in place. Early scalars, such as
an optimizer's step size, let each update merge into the kernel that computes its gradient. An
early copy reads its part while that is in the cache.
"""

from collections.abc import Sequence

from shaped.compiler.ir.kernels import Action, LoopKernel
from shaped.compiler.ir.nests import Allocation
from shaped.core.sizes import typical

# Checks often rest on a little index arithmetic, which has to move with them.
_INDEX_KINDS = ("signed", "unsigned", "boolean")
# A stack takes its memory from its first copy on. With fewer parts, that costs more than it gains.
FEWEST_PARTS = 4


def hoist_small_work(actions: Sequence[Action]) -> list[Action]:
    """Expects state to be written only by the final copies, and each temporary to be read only when whole."""
    wanted: set[Allocation] = set()
    movable: set[Action] = set()
    for action in reversed(actions):
        if isinstance(action, LoopKernel) and all(buffer.role != "state" for buffer in action.writes):
            feeds_check = any(buffer.dtype.kind in _INDEX_KINDS for buffer in action.writes & wanted)
            if action.may_raise or feeds_check:
                wanted |= action.reads
            if action.may_raise or feeds_check or action.nest.size == 1 or _stacks(action):
                movable.add(action)
    written: dict[Allocation, int] = {}
    places: dict[Action, int] = {}
    for position, action in enumerate(actions):
        if action in movable:
            position = max([written.get(buffer, -1) for buffer in action.reads | action.writes])
        places[action] = position
        written.update(dict.fromkeys(action.writes, position))
    return sorted(actions, key=places.__getitem__)


def _stacks(kernel: LoopKernel) -> bool:
    """Whether it copies from one temporary to a small part of another."""
    return (
        kernel.is_copy
        and all(buffer.role == "temporary" for buffer in kernel.reads | kernel.writes)
        and all(typical(buffer.size) >= FEWEST_PARTS * typical(kernel.nest.size) for buffer in kernel.writes)
    )
