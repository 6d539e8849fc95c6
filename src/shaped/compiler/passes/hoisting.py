"""Runs checks and scalar work as early as their inputs allow.

State changes only after the last check, so early checks let updates happen in place. Early scalars, such as
an optimizer's step size, let each update merge into the kernel that computes its gradient.
"""

from collections.abc import Sequence

from shaped.compiler.ir.kernels import Action, Kernel
from shaped.compiler.ir.nests import Buffer

# Checks often rest on a little index arithmetic, which has to move with them.
_INDEX_KINDS = ("signed", "unsigned", "boolean")


def hoist_checks_and_scalars(actions: Sequence[Action]) -> list[Action]:
    """Expects state to be written only by the final copies, and each temporary to be read only when whole."""
    wanted: set[Buffer] = set()
    movable: set[Action] = set()
    for action in reversed(actions):
        if isinstance(action, Kernel) and all(buffer.role != "state" for buffer in action.writes):
            feeds_check = any(buffer.dtype.kind in _INDEX_KINDS for buffer in action.writes & wanted)
            if action.may_raise or feeds_check:
                wanted |= action.reads
            if action.may_raise or feeds_check or action.nest.size == 1:
                movable.add(action)
    written: dict[Buffer, int] = {}
    places: dict[Action, int] = {}
    for position, action in enumerate(actions):
        if action in movable:
            position = max([written.get(buffer, -1) for buffer in action.reads | action.writes])
        places[action] = position
        written.update(dict.fromkeys(action.writes, position))
    return sorted(actions, key=places.__getitem__)
