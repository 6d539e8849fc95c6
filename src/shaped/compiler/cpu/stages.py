"""Kernels as stages: routines with their addresses, cut into tasks that any thread may take."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from shaped.compiler.codegen.symbol import register_type
from shaped.compiler.cpu.engine import Routine
from shaped.compiler.cpu.loops import Loops, anonymous, loop_cycles
from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.panels import Pack
from shaped.compiler.cpu.products import Operand, Product, batch_loops, panels_of
from shaped.compiler.cpu.tiling import Side, Tiling, best_tiling
from shaped.compiler.ir.kernels import Kernel
from shaped.compiler.ir.nests import Buffer, Step
from shaped.compiler.memory import aligned
from shaped.core.device import numpy_dtype

# Handing a task to another core, and its data with it, pays from about this many cycles.
SHORTEST_TASK = 6000
# Enough for a thread that has lost its core to be made up for, and few enough to keep each task long.
TASKS_PER_THREAD = 8
CACHE_LINE = 64


class Address(NamedTuple):
    """In bytes: `offset` into a buffer, or from 0 without one, plus a distance for each task and thread."""

    buffer: Buffer | None
    offset: int = 0
    per_task: int = 0
    per_thread: int = 0


class Call(NamedTuple):
    """Task `t` does units `t * step` to `t * step + length` of the routine's grid."""

    routine: Routine
    addresses: tuple[Address, ...]
    step: int
    length: int


@dataclass
class Stage:
    """Calls that each of `tasks` makes in turn. One that is `prepared` runs only when constants change."""

    calls: list[Call]
    tasks: int
    kernels: list[Kernel] = field(default_factory=list)
    prepared: bool = False
    parallel: bool = True


def address_of(step: Step) -> Address:
    return Address(step.buffer, step.offset * element_bytes(step))


def element_bytes(step: Step) -> int:
    return 1 if step.buffer is None else step.dtype.bits // 8


def cycles_of(kernel: Kernel, machine: Machine) -> float:
    tiling = best_tiling(kernel, machine)
    return tiling.cycles if tiling else loop_cycles(kernel, machine.vector_bytes)[0]


def task_count(cycles: float, threads: int) -> int:
    """1, or a multiple of the number of threads where there is enough work for all."""
    count = int(cycles // SHORTEST_TASK)
    if threads == 1 or count < threads:
        return max(1, min(count, threads))
    return threads * min(max(1, count // (4 * threads)), TASKS_PER_THREAD)


def stages_of(kernel: Kernel, machine: Machine, threads: int) -> list[Stage]:
    """The kernel's own stage, after those that pack its operands."""
    tiling = best_tiling(kernel, machine)
    if tiling:
        return _ProductPlan(kernel, tiling, machine, threads).stages
    addresses = tuple([address_of(step) for step in kernel.nest.steps if step.strides is not None])
    tasks = task_count(loop_cycles(kernel, machine.vector_bytes)[0], threads)
    return [_spread(Loops.plan(kernel, machine.vector_bytes), addresses, tasks, kernel)]


def _spread(routine: Routine, addresses: tuple[Address, ...], tasks: int, kernel: Kernel) -> Stage:
    length = -(-routine.grid // tasks)
    return Stage([Call(routine, addresses, length, length)], -(-routine.grid // length), [kernel])


class _ProductPlan:
    """Decides which operand is cut into blocks, and which are packed, when and by whom."""

    def __init__(self, kernel: Kernel, tiling: Tiling, machine: Machine, threads: int) -> None:
        self.kernel, self.machine, self.threads = kernel, machine, threads
        nest = self.nest = kernel.nest
        sides = self.sides = (tiling.rows, tiling.columns)
        self.size = element_bytes(nest.steps[tiling.rows.step])
        self.lanes = machine.vector_bytes // self.size
        self.batch = batch_loops(kernel.kept, sides)
        self.batches = math.prod(nest.extents[loop] for loop in self.batch)
        self.depth = math.prod(nest.extents[kernel.kept :])
        self.panels = [panels_of(nest, side) for side in sides]
        tasks = task_count(tiling.cycles, threads)
        blocked = self._blocked(tasks)
        per_block = self._per_block(blocked, tasks)

        self.stages: list[Stage] = []
        self.addresses = {
            at: address_of(step) for at, step in enumerate(nest.steps) if step.strides is not None
        }
        packs = [self._pack(which, per_block if which == blocked else None) for which in (0, 1)]
        rooms = [pack.panels.blocks(pack.per_block) * pack.per_block if pack else 0 for pack in packs]
        operands = (Operand(sides[0], rooms[0]), Operand(sides[1], rooms[1]))
        routine = Product(anonymous(nest), kernel.kept, self.lanes, operands, blocked, per_block)
        own_packs: list[Call] = []
        for which, pack in enumerate(packs):
            # What one task alone reads, it packs itself, into scratch that stays in its cache.
            own = which == blocked or self.panels[blocked].blocks(per_block) == 1
            if pack and own and not self._is_constant(sides[which]):
                own_packs.append(
                    self._packed_by_task(pack, sides[which], rooms[which] if which != blocked else per_block)
                )
            elif pack:
                self._packed_ahead(pack, sides[which])
        addresses = tuple(self.addresses.values())
        if own_packs:
            self.stages.append(Stage([*own_packs, Call(routine, addresses, 1, 1)], routine.grid, [kernel]))
        else:
            self.stages.append(_spread(routine, addresses, tasks, kernel))
        self.stages[-1].parallel = tasks > 1

    def _is_constant(self, side: Side) -> bool:
        buffer = self.nest.steps[side.step].buffer
        return buffer is not None and buffer.role == "constant"

    def _bytes(self, which: int) -> int:
        return self.panels[which].count * self.sides[which].tile * self.depth * self.size

    def _blocked(self, tasks: int) -> int:
        """The rows, unless the other operand is both too large for the cache and the larger one."""
        large = self._bytes(1) > max(self.machine.cache_bytes // 2, self._bytes(0))
        too_few = self.batches * self.panels[0].count < min(tasks, self.panels[1].count)
        return int(large or too_few)

    def _per_block(self, blocked: int, tasks: int) -> int:
        count = self.panels[blocked].count
        blocks = max(-(-self._bytes(blocked) // (self.machine.cache_bytes // 4)), -(-tasks // self.batches))
        if blocks > 1 and self.batches % self.threads:
            blocks = -(-blocks // self.threads) * self.threads

        def span(per_block: int) -> tuple[int, int]:
            """The panels that the busiest thread gets."""
            units = self.batches * -(-count // per_block)
            return -(-units // self.threads) * per_block, -per_block

        largest = -(-count // blocks)
        return min(range(-(-largest * 2 // 3), largest + 1), key=span)

    def _pack(self, which: int, per_block: int | None) -> Pack | None:
        side, nest, kept = self.sides[which], self.nest, self.kernel.kept
        strides = nest.steps[side.step].strides or ()
        across, down = strides[side.loops[-1]], abs(strides[-1]) * self.size
        # Lines that lie far apart crowd into a few sets of the cache, and escape the prefetcher.
        sparse = down > 2 * CACHE_LINE and self.depth * down > self.machine.cache_bytes // 16
        reused = self.panels[1 - which].count > 2 or self._is_constant(side)
        if not (sparse and reused) and (which == 0 or across == 1):
            return None
        panels = self.panels[which]
        if per_block is None:
            per_block = -(-panels.count // -(-self._pack_tasks(which) // self.batches))
        return Pack(
            register_type(numpy_dtype(nest.steps[side.step].dtype)),
            self.lanes,
            tuple([nest.extents[loop] for loop in self.batch]),
            panels,
            nest.extents[kept:],
            tuple([strides[loop] for loop in (*self.batch, *side.loops)]) + strides[kept:],
            per_block,
        )

    def _pack_tasks(self, which: int) -> int:
        return task_count(self.batches * self._bytes(which) / 8, self.threads)

    def _packed_ahead(self, pack: Pack, side: Side) -> None:
        prepared = self._is_constant(side)
        size = pack.grid * pack.per_block * pack.panel_size
        target = Address(
            Buffer(self.nest.steps[side.step].dtype, size, "constant" if prepared else "temporary")
        )
        stage = _spread(
            pack, (self.addresses[side.step], target), self._pack_tasks(side is self.sides[1]), self.kernel
        )
        stage.prepared = prepared
        self.stages.append(stage)
        self.addresses[side.step] = target

    def _packed_by_task(self, pack: Pack, side: Side, panels: int) -> Call:
        """The scratch address moves back with each task, so that the task's own part always starts at it."""
        size = panels * pack.panel_size * self.size
        scratch = Buffer(self.nest.steps[side.step].dtype, self.threads * aligned(size) // self.size)
        source, self.addresses[side.step] = (
            self.addresses[side.step],
            Address(scratch, 0, -size, aligned(size)),
        )
        units = panels // pack.per_block
        return Call(pack, (source, self.addresses[side.step]), units, units)
