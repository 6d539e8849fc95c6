"""Runs a chain of kernels slice by slice, so that what one writes is still in the cache for the next.

This is what makes one pass of a softmax, and attention by blocks of rows. A task does one slice of every
kernel in the group, and values that only the group uses never exist whole.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice

from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.planning import stages_of
from shaped.compiler.cpu.slices import Cut, finished_in_place, sliced_stages
from shaped.compiler.cpu.stages import Stage, without_repeated_packs
from shaped.compiler.cpu.tiling import cycles_of
from shaped.compiler.cpu.winograd.planning import suits_winograd, winograd_stages
from shaped.compiler.ir.kernels import Action, HostCall, LoopKernel
from shaped.compiler.ir.nests import Allocation, Step
from shaped.core.sizes import ceil_divide, divides, divisors, typical

MOST_SLICES = 4096
# How many actions ahead a group looks, and how many it puts off: their inputs stay in memory meanwhile.
HORIZON, MOST_PUT_OFF = 96, 16


def plan_stages(actions: Sequence[Action], machine: Machine, threads: int) -> list[Stage | HostCall]:
    users = Counter(buffer for action in actions for buffer in action.reads | action.writes)
    pending, planned = deque(actions), list[Stage | HostCall]()
    shares: dict[Allocation, int] = {}
    while pending:
        first = pending.popleft()
        if isinstance(first, HostCall):
            planned.append(first)
            continue
        if convolving := winograd_stages(first, machine, threads):
            planned += convolving
            continue
        is_large = not first.may_raise and cycles_of(first, machine) >= machine.costs.shortest_task
        ahead = list(islice(pending, HORIZON)) if is_large else []
        groups = [_Group(Cut(first, loop), ahead, machine, threads) for loop in range(first.kept) if ahead]
        best = max(groups, key=_Group.saving, default=None)
        if best is None or not best.saving():
            planned += stages_of(first, machine, threads, shares)
            continue
        for _ in range(len(best.before) + len(best.cuts) - 1 + len(best.after)):
            pending.popleft()
        pending.extendleft(reversed(best.after))
        planned += [stage for kernel in best.before for stage in stages_of(kernel, machine, threads, shares)]
        planned += best.stages(users)
    return without_repeated_packs(planned)


class _Uses:
    """The buffers that some kernels read and write."""

    def __init__(self) -> None:
        self.reads: set[Allocation] = set()
        self.writes: set[Allocation] = set()

    def add(self, kernel: LoopKernel) -> None:
        self.reads |= kernel.reads
        self.writes |= kernel.writes

    def conflicts(self, kernel: LoopKernel) -> set[Allocation]:
        return (self.writes & (kernel.reads | kernel.writes)) | (self.reads & kernel.writes)


class _Group:
    """`first` and the kernels of `ahead` that can be cut alike. Those between go `before` or `after` it."""

    def __init__(self, first: Cut, ahead: Sequence[Action], machine: Machine, threads: int) -> None:
        self._machine, self._costs, self._threads = machine, machine.costs, threads
        self.cuts: list[Cut] = []
        self.before: list[LoopKernel] = []
        self.after: list[LoopKernel] = []
        self._accesses: defaultdict[Allocation, list[tuple[Cut, Step]]] = defaultdict(list)
        self._passed: set[Allocation] = set()
        self._shared: set[Allocation] = set()
        self._inside, self._behind = _Uses(), _Uses()
        # The numbers of slices that suit every kernel so far, and keep all threads about equally busy.
        counts = divisors(first.extent, MOST_SLICES)[1:]
        self._counts = [n for n in counts if divides(threads, n) or typical(n) > 3 * threads]
        if self._join(first):
            self._grow(ahead)
            smallest = self._costs.slice_bytes * self._costs.smallest_slice_share
            largest = self._largest_bytes()
            self._counts = [n for n in self._counts if typical(n) * smallest <= largest]

    def _grow(self, ahead: Sequence[Action]) -> None:
        needed = (0, 0)
        for kernel in ahead:
            # Checks keep their place, because state changes only after them.
            if isinstance(kernel, HostCall) or kernel.may_raise or len(self.after) > MOST_PUT_OFF:
                break
            is_free, follows = not self._behind.conflicts(kernel), bool(self._inside.conflicts(kernel))
            related = follows or any(
                x.typical_bytes > self._costs.slice_bytes
                for x in (kernel.reads & self._inside.reads) - self._shared
            )
            can_join = is_free and related and not suits_winograd(kernel, self._machine)
            if can_join and any(map(self._join, self._cuts_of(kernel))):
                needed = len(self.before), len(self.after)
            elif is_free and not follows and cycles_of(kernel, self._machine) < self._costs.shortest_task:
                self.before.append(kernel)
            else:
                self.after.append(kernel)
                self._behind.add(kernel)
        del self.before[needed[0] :], self.after[needed[1] :]

    def _cuts_of(self, kernel: LoopKernel) -> Iterator[Cut]:
        """Each kept loop, or its inner part if it joins the loop that the group cuts with some around that."""
        passed = [step for step in kernel.nest.steps if step.buffer in self._inside.writes]
        own, earlier = self._accesses[passed[0].buffer][0] if passed and passed[0].buffer else (None, None)
        for loop in range(kernel.kept):
            cut = Cut(kernel, loop)
            yield cut.narrowed(passed[0], own.period(earlier)) if own and earlier else cut

    def _join(self, cut: Cut) -> bool:
        kernel = cut.kernel
        steps = [(step.buffer, step) for step in kernel.nest.steps if step.buffer]
        conflicts = self._inside.conflicts(kernel)
        accesses = [(buffer, (cut, step)) for buffer, step in steps if buffer in conflicts]
        accesses += [(buffer, each) for buffer in conflicts for each in self._accesses[buffer]]
        if len({(buffer, own.period(step)) for buffer, (own, step) in accesses}) > len(conflicts):
            return False
        shared = {buffer for buffer, step in steps if not cut.period(step) and not step.is_indirect}
        if sum(buffer.typical_bytes for buffer in self._shared | shared) > self._machine.cache_bytes * 0.6:
            return False
        counts = [
            count
            for count in self._counts
            if divides(count, cut.extent) and all(own.stays_apart(step, count) for _, (own, step) in accesses)
        ]
        waiting = sum(buffer.typical_bytes for buffer in shared) / self._costs.cached_bytes_per_cycle
        waiting += cut.jumps(self._machine.cache_bytes // 2) * self._costs.row_miss
        while counts and not self._is_efficient(cut, counts[-1], waiting):
            counts.pop()
        if not counts:
            return False
        self._counts = counts
        self.cuts.append(cut)
        self._inside.add(kernel)
        self._passed |= conflicts
        self._shared |= shared
        for buffer, step in steps:
            self._accesses[buffer].append((cut, step))
        return True

    def _is_efficient(self, cut: Cut, count: int, waiting: float) -> bool:
        """Whether `count` slices lose little time, if each spends `waiting` cycles on memory."""
        first = cut.first_slice(count, {})
        one = cycles_of(first.kernel, self._machine, first.shared)
        allowed = cycles_of(cut.kernel, self._machine) * (1 + self._costs.slicing_share) / typical(count)
        return one + waiting <= allowed + self._costs.slice_overhead

    def _largest_bytes(self) -> int:
        """The most that one kernel touches, besides what all slices share."""

        def touched(kernel: LoopKernel) -> int:
            return sum(buffer.typical_bytes for buffer in (kernel.reads | kernel.writes) - self._shared)

        return max(touched(cut.kernel) for cut in self.cuts)

    def _count(self) -> int:
        largest = self._largest_bytes()
        return next(
            (count for count in self._counts if largest <= typical(count) * self._costs.slice_bytes),
            self._counts[-1],
        )

    def saving(self) -> float:
        """The bytes that pass between kernels, which count for less if a slice of them overflows the cache."""
        if len(self.cuts) < 2 or not self._counts:
            return 0
        room = typical(self._counts[-1]) * self._machine.cache_bytes / 2
        return sum(
            min(x.typical_bytes, math.sqrt(x.typical_bytes * room)) for x in self._passed & self._inside.reads
        )

    def stages(self, users: Counter[Allocation]) -> list[Stage]:
        count, private = self._count(), {}
        for buffer in self._passed:
            accesses = self._accesses[buffer]
            if buffer.role == "temporary" and len({cut.kernel for cut, _ in accesses}) == users[buffer]:
                period = accesses[0][0].period(accesses[0][1])
                periods = (
                    buffer.size // period
                    if divides(period, buffer.size)
                    else ceil_divide(buffer.size, period)
                )
                private[buffer] = Allocation(buffer.dtype, periods * (period // count), "scratch")
        slices = [cut.first_slice(count, private) for cut in finished_in_place(self.cuts, private)]
        stages = sliced_stages(slices, count, self._machine, self._threads)
        stages[-1].kernels = [cut.kernel for cut in self.cuts]
        return stages
