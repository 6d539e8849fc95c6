"""Merges kernels that walk the same elements, so that values pass in registers.

This is how a bias, an activation or a whole optimizer update becomes the end of a matrix product.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from shaped.compiler.ir.kernels import Action, LoopKernel, same_place
from shaped.compiler.ir.nests import Allocation, Body, Move, Nest, Step, cuts
from shaped.core.sizes import typical

# Past these, a kernel runs out of registers, and is unlikely to equal another one.
MOST_STEPS = 128
MOST_ACCESSES = 24
# How far a kernel moves up at most, if that costs memory: a backward pass must not join its forward pass.
NEAR_ACTIONS = 16


def merge_kernels(
    actions: Sequence[Action], accepts: Callable[[LoopKernel, LoopKernel], bool]
) -> list[Action]:
    order = _Order(accepts)
    for action in actions:
        order.add(action)
    return [action for action in order.actions if action]


class _Order:
    """Actions so far, with the last position at which each buffer is read and written."""

    def __init__(self, accepts: Callable[[LoopKernel, LoopKernel], bool]) -> None:
        self.actions: list[Action | None] = []
        self._accepts = accepts
        self._read: dict[Allocation, int] = {}
        self._written: dict[Allocation, int] = {}
        self._last_check = -1
        self._last_scalar = -1

    def add(self, action: Action) -> None:
        while isinstance(action, LoopKernel) and not action.reduced and _can_merge(action):
            # The new kernel moves up to an earlier one, or else the earlier one moves down to it.
            earliest = self._last_conflict(action)
            for position in self._candidates(action):
                first = self.actions[position]
                if not isinstance(first, LoopKernel) or not _can_merge(first):
                    continue
                if position < earliest and (self._last_conflict(first, moving_down=True) > position):
                    continue
                merged = _merged(first, action)
                if merged is None or not self._accepts(merged, first):
                    continue
                # What is last anyway may go on to merge with its other producers.
                if position >= earliest and position < len(self.actions) - 1:
                    self._place(merged, position)
                    return
                self.actions[position], action = None, merged
                break
            else:
                break
        self.actions.append(None)
        self._place(action, len(self.actions) - 1)

    def _candidates(self, kernel: LoopKernel) -> list[int]:
        """Producers of what the kernel reads, then others that read the same; the latest first."""
        producers, readers = (
            sorted({last[buffer] for buffer in kernel.reads if buffer in last}, reverse=True)
            for last in (self._written, self._read)
        )
        earliest = self._last_conflict(kernel)
        if _frees_nothing(kernel):
            earliest = max(earliest, len(self.actions) - NEAR_ACTIONS)
        others = [self._last_scalar] if kernel.nest.size == 1 else readers
        return producers + [position for position in others if position >= max(earliest, 0)]

    def _last_conflict(self, kernel: LoopKernel, moving_down: bool = False) -> int:
        """The last position whose action cannot swap places with the kernel."""
        positions = [self._written.get(buffer, -1) for buffer in kernel.reads | kernel.writes]
        positions += [self._read.get(buffer, -1) for buffer in kernel.writes]
        if not moving_down and any(buffer.role == "state" for buffer in kernel.writes):
            positions.append(self._last_check)
        return max(positions)

    def _place(self, action: Action, position: int) -> None:
        self.actions[position] = action
        for last, buffers in ((self._read, action.reads), (self._written, action.writes)):
            last.update({buffer: max(position, last.get(buffer, -1)) for buffer in buffers})
        if action.may_raise:
            self._last_check = position
        elif isinstance(action, LoopKernel) and action.nest.size == 1:
            self._last_scalar = max(position, self._last_scalar)


def _frees_nothing(kernel: LoopKernel) -> bool:
    """Whether running it earlier would hold its results for longer, and free nothing."""
    temporary = [[x.role == "temporary" for x in buffers] for buffers in (kernel.reads, kernel.writes)]
    return kernel.nest.size != 1 and not any(temporary[0]) and all(temporary[1])


def _can_merge(kernel: LoopKernel) -> bool:
    """A check must end before its indices are used, and a scatter's stores have no fixed place."""
    return not kernel.may_raise and not kernel.is_ordered


def _merged(first: LoopKernel, second: LoopKernel) -> LoopKernel | None:
    if math.prod(first.nest.extents[: first.kept]) != second.nest.size:
        return None
    if len(first.nest.steps) + len(second.nest.steps) > MOST_STEPS:
        return None
    aligned = _aligned(first, second)
    steps = aligned and _joined_steps(*aligned)
    if not aligned or not steps or sum(step.strides is not None for step in steps) > MOST_ACCESSES:
        return None
    lines = tuple(dict.fromkeys(first.lines + second.lines))
    return LoopKernel(Nest(aligned[0].extents, steps), first.reduced, lines=lines).tidied()


def _aligned(first: LoopKernel, second: LoopKernel) -> tuple[Nest, Nest] | None:
    """Both nests under the same loops, matched up by how they walk a buffer that they share."""
    if second.nest.size == 1:
        return first.nest, second.nest.moved([Move(extent, by=0) for extent in first.nest.extents])
    for mine in sorted(first.nest.steps, key=lambda step: step.kind != "store"):
        my_order = _walk(first, mine)
        for theirs in second.accesses(mine.buffer) if mine.buffer and my_order else ():
            their_order = _walk(second, theirs)
            if not my_order or not their_order or mine.offset != theirs.offset:
                continue
            my_moves = first.nest.divided(my_order, cuts([second.nest.extents[x] for x in their_order]))
            their_moves = second.nest.divided(their_order, cuts([first.nest.extents[x] for x in my_order]))
            if my_moves and their_moves:
                reduced = first.nest.moves(range(first.kept, len(first.nest.extents)))
                still = [Move(move.extent, by=0) for move in reduced]
                return first.nest.moved(my_moves + reduced), second.nest.moved(their_moves + still)
    return None


def _walk(kernel: LoopKernel, step: Step) -> list[int] | None:
    """The kept loops in the order of an access's strides, if it has an element of its own at each point."""
    strides = step.strides
    if strides is None or step.is_indirect or not all(strides[: kernel.kept]) or any(strides[kernel.kept :]):
        return None
    return sorted(range(kernel.kept), key=lambda loop: -abs(typical(strides[loop])))


def _joined_steps(first: Nest, second: Nest) -> tuple[Step, ...] | None:
    """One body for both, or None if one writes an element that the other uses at another point."""
    if _clash(first.steps, second.steps) or _clash(second.steps, first.steps):
        return None
    body = Body()
    stored: dict[Allocation | None, int] = {}
    for steps in (first.steps, second.steps):
        renumbered: list[int] = []
        earlier = dict(stored)
        for step in steps:
            if step.kind == "store":
                stored[step.buffer] = renumbered[step.operands[0]]
            forwarded = step.kind == "load" and step.buffer in earlier
            renumbered.append(earlier[step.buffer] if forwarded else body.add(step, renumbered))
    return body.steps


def _clash(writers: Iterable[Step], others: Sequence[Step]) -> bool:
    return any(
        other.kind == "store" or not same_place(store, other)
        for store in writers
        if store.kind == "store"
        for other in others
        if other.buffer is store.buffer
    )
