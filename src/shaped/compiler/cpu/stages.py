"""What the threads run: routines with their addresses, cut into tasks that any thread may take."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shaped.compiler.cpu.engine import Routine
from shaped.compiler.cpu.machine import Machine
from shaped.compiler.ir.kernels import HostCall, LoopKernel
from shaped.compiler.ir.nests import Allocation, Step
from shaped.compiler.memory import aligned
from shaped.core.sizes import ceil_divide, is_dynamic, larger, smaller, typical
from shaped.dtypes import u8

# Enough for a thread that has lost its core to be made up for, and few enough to keep each task long.
TASKS_PER_THREAD = 8
# Bytes by which a core reads past the end of what it walks through, taking the lines from their writer.
SCRATCH_GAP = 32 << 10


class Address(NamedTuple):
    """In bytes: `offset` into a buffer, or from 0 without one, plus a distance for each task and thread."""

    buffer: Allocation | None
    offset: int = 0
    per_task: int = 0
    per_thread: int = 0


class Call(NamedTuple):
    """Task `t` does units `t * step` to `t * step + length` of the routine's grid.

    If only some of a stage's `tasks` make the call, they count from 0.
    """

    routine: Routine
    addresses: tuple[Address, ...]
    step: int
    length: int
    tasks: range = range(1 << 62)


@dataclass
class Stage:
    """Calls that each of `tasks` makes in turn.

    One that is `prepared` makes its second address from its first, and runs only when that constant changes.
    """

    calls: list[Call]
    tasks: int
    kernels: list[LoopKernel] = field(default_factory=list)
    prepared: bool = False
    # At most this many threads take part.
    most_threads: int = 1 << 30
    # Its one call copies its first address to its second, which nothing else writes.
    packs: bool = False


def without_repeated_packs(parts: Sequence[Stage | HostCall]) -> list[Stage | HostCall]:
    """Drop each packing of a reused operand that an earlier stage has packed alike, and that is unchanged."""
    packed: defaultdict[Allocation | None, dict[tuple[Routine, int], Address]] = defaultdict(dict)
    renamed: dict[Address, Address] = {}
    kept: list[Stage | HostCall] = []
    for part in parts:
        if isinstance(part, Stage) and part.packs:
            ((routine, (source, target), *_),) = part.calls
            if source.buffer and source.buffer.packs_once:
                renamed[target] = packed[source.buffer].setdefault((routine, source.offset), target)
                if renamed[target] != target:
                    continue
        else:
            for action in part.kernels if isinstance(part, Stage) else [part]:
                for buffer in action.writes:
                    packed.pop(buffer, None)
        if isinstance(part, Stage):
            part.calls = [
                x._replace(addresses=tuple([renamed.get(y, y) for y in x.addresses])) for x in part.calls
            ]
        kept.append(part)
    return kept


def scratch_of_threads(size: int, threads: int) -> Address:
    """`size` bytes for each thread, between gaps that keep them from the prefetchers of other cores."""
    gap = min(SCRATCH_GAP, 2 * aligned(typical(size))) if threads > 1 else 0
    return Address(Allocation(u8, threads * (gap + aligned(size)) + gap), gap, per_thread=gap + aligned(size))


def addresses_of(kernel: LoopKernel) -> dict[int, Address]:
    """Where each access starts, by its position among the steps."""
    accesses = [(at, step) for at, step in enumerate(kernel.nest.steps) if step.strides is not None]
    return {at: Address(step.buffer, step.offset * element_bytes(step)) for at, step in accesses}


def element_bytes(step: Step) -> int:
    return 1 if step.buffer is None else step.dtype.bits // 8


def task_count(cycles: int, machine: Machine, threads: int) -> int:
    """1, or a multiple of the number of threads where there is enough work for all."""
    if threads == 1:
        return 1
    count = cycles // machine.costs.shortest_task
    return larger(1, smaller(count, threads * smaller(larger(1, count // (4 * threads)), TASKS_PER_THREAD)))


def busiest(count: int, length: int, threads: int, batches: int = 1) -> int:
    """How many of `count` items in each batch fall to one thread at most, when dealt in runs of `length`."""
    return -(-batches * -(-count // length) // threads) * length


def even_length(count: int, runs: int, threads: int, batches: int = 1) -> int:
    """The length that cuts `count` items into `runs`, or into up to twice as many if that is more even."""
    if is_dynamic(count, runs, batches):
        if batches == 1:
            runs = smaller(ceil_divide(runs, threads) * threads, (runs - 1) * threads + 1)
        return count if runs == 1 else larger(1, ceil_divide(count, runs))
    lengths = {-(-count // each) for each in range(runs, 2 * runs + 1)} if runs * batches > 1 else {count}
    return min(lengths, key=lambda length: (busiest(count, length, threads, batches), -length))


def spread(
    routine: Routine, addresses: Iterable[Address], tasks: int, threads: int, kernel: LoopKernel
) -> Stage:
    """A routine's grid in about `tasks` equal parts."""
    length = even_length(routine.grid, tasks, threads)
    return Stage(
        [Call(routine, tuple(addresses), length, length)], ceil_divide(routine.grid, length), [kernel]
    )


def whole(routine: Routine, addresses: Iterable[Address]) -> Call:
    """A call in which every task does all of the grid."""
    return Call(routine, tuple(addresses), 0, routine.grid)
