"""Chooses the routines for one kernel: plain loops, or a tiled GEMM and the packing of its operands."""

import math
from collections.abc import Collection

from shaped.compiler.codegen.symbol import register_type
from shaped.compiler.cpu.blocked_transpose import BlockedTranspose
from shaped.compiler.cpu.engine import Routine
from shaped.compiler.cpu.gemm import Operand, TiledGemm, batch_loops, panels_of
from shaped.compiler.cpu.loops import Loops, anonymous
from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.ownership import split_by_owner
from shaped.compiler.cpu.panels import Pack
from shaped.compiler.cpu.stages import (
    Address,
    Call,
    Stage,
    addresses_of,
    busiest,
    element_bytes,
    even_length,
    scratch_of_threads,
    spread,
    task_count,
    whole,
)
from shaped.compiler.cpu.tiling import (
    Tiling,
    best_tiling,
    constant_loads,
    cycles_of,
    is_fixed,
    other_tiles,
    work_of,
)
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest, Role
from shaped.compiler.memory import ALIGNMENT
from shaped.core.device import numpy_dtype
from shaped.core.sizes import ceil_divide, is_dynamic, larger, smaller, typical

# Rows of a tile that uses enough of each line of a transposed operand to read it where it lies.
TALL = 8


def stages_of(
    kernel: LoopKernel, machine: Machine, threads: int, shares: dict[Allocation, int]
) -> list[Stage]:
    """The stages of a kernel that is in no group.

    `shares` has, and gains, the stride along which threads first divided an operand. Its update is divided
    alike, so that each part of a weight stays in one core's cache from step to step.
    """
    is_divided = task_count(int(cycles_of(kernel, machine)), machine, threads) > 1
    kernels = split_by_owner(kernel, threads, shares) if is_divided else [kernel]
    return [stage for each in kernels for stage in _own_stages(each, machine, threads, shares)]


def _own_stages(
    kernel: LoopKernel, machine: Machine, threads: int, shares: dict[Allocation, int]
) -> list[Stage]:
    """The kernel's own stage, after those that pack its operands."""
    tiling, addresses = best_tiling(kernel, machine), addresses_of(kernel)
    tasks = task_count(work_of(kernel, machine), machine, threads)
    if tiling is None:
        stage = spread(_untiled(kernel, machine), addresses.values(), tasks, threads, kernel)
        stage.prepared = any(buffer.role == "constant" for buffer in kernel.writes)
        return [stage]
    constants = constant_loads(kernel)
    is_ragged = is_dynamic(*[kernel.nest.extents[side.loops[-1]] for side in (tiling.rows, tiling.columns)])
    plans = [
        _GemmPlan(kernel, each, addresses, constants, machine, tasks, threads, shares)
        for each in (
            other_tiles(kernel, tiling, machine) if typical(tasks) > 1 and not is_ragged else [tiling]
        )
    ]
    plan = min(plans, key=_GemmPlan.cycles)
    plan.note_share(shares)
    stages, calls = [], []
    for which, pack in plan.packs.items():
        if plan.is_private(which):
            calls.append(plan.packed_by_task(which, pack))
        else:
            stages.append(plan.packed_ahead(which, pack))
    if calls:
        calls.append(Call(plan.routine, tuple(addresses.values()), 1, 1))
        return [
            *stages,
            Stage(
                calls, plan.routine.grid, [kernel], most_threads=smaller(threads, 1 + (tasks - 1) * threads)
            ),
        ]
    return [*stages, spread(plan.routine, addresses.values(), tasks, threads, kernel)]


def slice_calls(
    kernel: LoopKernel, addresses: dict[int, Address], shared: Collection[int], machine: Machine, threads: int
) -> tuple[list[Stage], list[Call]]:
    """For a kernel that one task does whole: the stages that pack its `shared` loads, and the task's calls."""
    tiling = best_tiling(kernel, machine, shared)
    if tiling is None:
        routine = _untiled(kernel, machine)
        if isinstance(routine, Loops):
            routine = routine.looking_ahead({at: address.per_task for at, address in addresses.items()})
        return [], [whole(routine, addresses.values())]
    plan = _GemmPlan(kernel, tiling, addresses, shared, machine, 1, threads, {})
    stages, calls = [], []
    for which, pack in plan.packs.items():
        if plan.sides[which].step in shared:
            stages.append(plan.packed_ahead(which, pack))
        else:
            calls.append(whole(pack, plan.redirected(which, pack, "scratch")))
    return stages, [*calls, whole(plan.routine, addresses.values())]


def _untiled(kernel: LoopKernel, machine: Machine) -> Routine:
    return BlockedTranspose.plan(kernel, machine.vector_bytes) or Loops.plan(kernel, machine)


def _in_row_order(kernel: LoopKernel, tiling: Tiling, machine: Machine, is_packed_once: bool) -> Nest:
    """The nest with its reduced loops as the rows lie, unless another order packs the columns much faster."""
    nest, kept = kernel.nest, kernel.kept
    rows, columns = (nest.steps[side.step] for side in (tiling.rows, tiling.columns))
    transposes_blocks = typical(nest.extents[-1]) * element_bytes(columns) >= machine.vector_bytes
    if (columns.strides or ())[tiling.columns.loops[-1]] == 1 or (transposes_blocks and not is_packed_once):
        return nest
    order = sorted(range(kept, len(nest.extents)), key=lambda loop: -abs(typical((rows.strides or ())[loop])))
    return nest.reordered([*range(kept), *order])


class _GemmPlan:
    """Which operand is cut into blocks, and which are packed. Packing one redirects its entry in `addresses`."""

    def __init__(
        self,
        kernel: LoopKernel,
        tiling: Tiling,
        addresses: dict[int, Address],
        shared: Collection[int],
        machine: Machine,
        tasks: int,
        threads: int,
        shares: dict[Allocation, int],
    ) -> None:
        self._kernel, self._addresses, self._machine, self._threads = kernel, addresses, machine, threads
        self._shared, self._cycles = shared, tiling.cycles
        # Choices are made for typical sizes. Only the lengths of blocks and tasks follow the true ones.
        self._true_tasks, self._tasks = tasks, typical(tasks) if threads > 1 else 1
        nest = self._nest = _in_row_order(kernel, tiling, machine, self.is_steady(tiling.columns.step))
        sides = self.sides = (tiling.rows, tiling.columns)
        self._dtype, self._size = nest.steps[sides[0].step].dtype, element_bytes(nest.steps[sides[0].step])
        self._lanes = machine.vector_bytes // self._size
        self._batch = batch_loops(kernel.kept, sides)
        self._true_batches = math.prod(nest.extents[loop] for loop in self._batch)
        self._true_panels = [panels_of(nest, side) for side in sides]
        self._batches, self._depth = (
            typical(self._true_batches),
            typical(math.prod(nest.extents[kernel.kept :])),
        )
        self._panels = [panels_of(nest.typical(), side) for side in sides]
        streams = self._streams()
        if self._is_bound_by_memory(streams):
            # One row of tiles after another, which walks through each stream in order.
            self._blocked, self._per_block = 0, 1
        else:
            self._blocked = self._to_block(shares)
            self._per_block = self._panels_per_block()
        self.packs = {
            which: self._pack(which) for which in (0, 1) if self._needs_packing(which, self._is_shared(which))
        }
        rows, columns = (Operand(side, self._room(which)) for which, side in enumerate(sides))
        self.routine = TiledGemm(
            anonymous(nest),
            kernel.kept,
            self._lanes,
            (rows, columns),
            self._blocked,
            self._per_block,
            self._prefetched(),
            streams,
        )

    def note_share(self, shares: dict[Allocation, int]) -> None:
        side = self.sides[self._blocked]
        divided = self._nest.steps[side.step]
        if divided.buffer and divided.strides:
            shares.setdefault(divided.buffer, divided.strides[side.loops[-1]])

    def is_steady(self, position: int) -> bool:
        return position in self._shared

    def is_constant(self, which: int) -> bool:
        address = self._addresses[self.sides[which].step]
        is_steady = address.per_task == 0 and is_fixed(self._nest, self._nest.steps[self.sides[which].step])
        # Each batch and each turn of the sum has its own copy, also of a broadcast operand.
        is_steady = is_steady and not is_dynamic(self._true_batches, *self._nest.extents[self._kernel.kept :])
        return address.buffer is not None and address.buffer.role == "constant" and is_steady

    def is_private(self, which: int) -> bool:
        """Whether each task would pack its own part of the operand."""
        read_by_one = which == self._blocked or self._true_panels[self._blocked].blocks(self._per_block) == 1
        return read_by_one and not self.is_steady(self.sides[which].step)

    def redirected(self, which: int, pack: Pack, role: Role) -> tuple[Address, Address]:
        """The operand's address, and that of a new buffer for all of it, which the product now reads."""
        position = self.sides[which].step
        source = self._addresses[position]
        self._addresses[position] = Address(
            Allocation(self._dtype, pack.grid * pack.per_block * pack.panel_size, role)
        )
        return source, self._addresses[position]

    def packed_ahead(self, which: int, pack: Pack) -> Stage:
        prepared = self.is_constant(which)
        addresses = self.redirected(which, pack, "constant" if prepared else "temporary")
        stage = spread(pack, addresses, self._pack_tasks(which), self._threads, self._kernel)
        stage.prepared, stage.packs = prepared, True
        return stage

    def packed_by_task(self, which: int, pack: Pack) -> Call:
        """Into memory that stays in the thread's cache: its address moves back as far as each task moves on."""
        panels, position = (
            self._per_block if which == self._blocked else self._room(which),
            self.sides[which].step,
        )
        size = panels * pack.panel_size * self._size
        source = self._addresses[position]
        self._addresses[position] = scratch_of_threads(size, self._threads)._replace(per_task=-size)
        units = 1 if which == self._blocked else pack.panels.blocks(pack.per_block)
        return Call(pack, (source, self._addresses[position]), units, units)

    def _room(self, which: int) -> int:
        pack = self.packs.get(which)
        return pack.panels.blocks(pack.per_block) * pack.per_block if pack else 0

    def _bytes(self, which: int) -> int:
        return self._panels[which].count * self.sides[which].tile * self._depth * self._size

    def _true_bytes(self, which: int) -> int:
        depth = math.prod(self._nest.extents[self._kernel.kept :])
        return self._true_panels[which].count * self.sides[which].tile * depth * self._size

    def _prefetched(self) -> int | None:
        """The packed operand that comes from beyond the cache: large weights, or what passes over each block."""
        cache, passing = self._machine.cache_bytes, 1 - self._blocked
        if 1 in self.packs and self.is_constant(1) and self._bytes(1) > cache // 4:
            return 1
        return passing if passing in self.packs and self._bytes(passing) > cache else None

    def _streams(self) -> tuple[int, ...]:
        """The epilogue's accesses to a new element for each result that miss the cache, once each."""
        row, column = (side.loops[-1] for side in self.sides)
        distinct = {}
        for at, step in enumerate(self._nest.steps):
            is_large = step.buffer and step.buffer.typical_bytes > self._machine.cache_bytes // 4
            if is_large and step.strides and step.strides[row] and step.strides[column] == 1:
                distinct[step.buffer, step.offset] = at
        return tuple(distinct.values())

    def _is_bound_by_memory(self, streams: tuple[int, ...]) -> bool:
        """Whether the epilogue's bytes take longer than the sums, and rows of tiles would divide well."""
        results = typical(math.prod(self._nest.extents[: self._kernel.kept]))
        streamed = results * sum(element_bytes(self._nest.steps[at]) for at in streams)
        return (
            streamed
            > max(
                self._threads * self._machine.cache_bytes,
                self._cycles * self._machine.costs.streamed_bytes_per_cycle,
            )
            and self._bytes(1) <= self._machine.cache_bytes // 2
            and self._batches * self._panels[0].count >= 2 * self._tasks
        )

    def _to_block(self, shares: dict[Allocation, int]) -> int:
        """The rows, unless the columns are large, or are all that threads would have to pack for each other."""
        for store in self._kernel.stores:
            for which, side in enumerate(self.sides):
                if (
                    store.buffer in shares
                    and store.strides
                    and store.strides[side.loops[-1]] == shares[store.buffer]
                ):
                    return which
        large = self._bytes(1) > max(self._machine.cache_bytes // 2, self._bytes(0))
        too_few = self._batches * self._panels[0].count < min(self._tasks, self._panels[1].count)
        spares_sharing = (
            self._batches < self._tasks
            and self._needs_packing(1, True) > self._needs_packing(0, True)
            and not self.is_steady(self.sides[1].step)
            and self._bytes(0) <= max(self._machine.cache_bytes // 2, 2 * self._bytes(1))
            and self._panels[1].count >= 2 * self._threads
        )
        return int(large or too_few or spares_sharing)

    def _panels_per_block(self) -> int:
        # Each block reads all of the other operand, so it is worth more of the cache if that comes from afar.
        cache = self._machine.cache_bytes
        room = cache // (2 if self._bytes(1 - self._blocked) > 4 * cache else 4)
        fitting = ceil_divide(self._true_bytes(self._blocked), room)
        blocks = larger(fitting, ceil_divide(self._true_tasks, self._true_batches))
        threads = self._threads if self._tasks > 1 else 1
        return even_length(self._true_panels[self._blocked].count, blocks, threads, self._true_batches)

    def cycles(self) -> float:
        """An estimate of the time that the busiest thread takes."""
        side, panels = self.sides[self._blocked], self._panels[self._blocked]
        own = busiest(panels.count, typical(self._per_block), self._threads, self._batches) * side.tile
        return self._cycles * min(1, own / (self._batches * math.prod(panels.extents)))

    def _is_divided(self, which: int) -> bool:
        return self._threads > 1 and (self._tasks > 1 or self.is_steady(self.sides[which].step))

    def _is_shared(self, which: int) -> bool:
        """Whether threads would read panels that others have just packed."""
        return self._is_divided(which) and not self.is_private(which) and not self.is_constant(which)

    def _needs_packing(self, which: int, is_shared: bool) -> bool:
        side = self.sides[which]
        is_reused = self._panels[1 - which].count > 2 or self.is_steady(side.step)
        lies_across = which == 1 and (self._nest.steps[side.step].strides or ())[side.loops[-1]] != 1
        return lies_across or (is_reused and self._is_sparse(which, is_shared))

    def _is_sparse(self, which: int, is_shared: bool) -> bool:
        """Whether a panel's lines lie so far apart that they crowd a few cache sets, or escape the prefetcher.

        Fetching panels from another core costs more than that, so more is tolerated if a copy would be shared.
        """
        side, cache = self.sides[which], self._machine.cache_bytes
        down = abs(typical((self._nest.steps[side.step].strides or ())[-1])) * self._size
        if down <= 2 * ALIGNMENT:
            return False
        if self._machine.vector_bytes < 64:
            # A tile's turns are too short to wait in, above all for the columns.
            return self._depth * down > cache // ((4, 16)[which] if is_shared else 16)
        if which == 0 and side.tile >= TALL and self._bytes(0) <= 2 * cache:
            # Only the sets matter, and it is the powers of two in the distance that leave some unused.
            return self._depth * max(ALIGNMENT, down & -down) > cache // (1 if is_shared else 2)
        return self._depth * down > cache // (1 if is_shared else 16)

    def _pack(self, which: int) -> Pack:
        side, nest, kept, panels = self.sides[which], self._nest, self._kernel.kept, self._true_panels[which]
        strides = nest.steps[side.step].strides or ()
        blocks = ceil_divide(self._pack_tasks(which), self._true_batches)
        per_block = self._per_block if which == self._blocked else ceil_divide(panels.count, blocks)
        return Pack(
            register_type(numpy_dtype(self._dtype)),
            self._lanes,
            tuple([nest.extents[loop] for loop in self._batch]),
            panels,
            nest.extents[kept:],
            tuple([strides[loop] for loop in (*self._batch, *side.loops)]) + strides[kept:],
            # With no gaps between blocks, one copy of a constant serves programs of every batch size.
            1 if self.is_constant(which) and self.is_steady(side.step) else per_block,
        )

    def _pack_tasks(self, which: int) -> int:
        return (
            task_count(self._true_batches * self._true_bytes(which) // 8, self._machine, self._threads)
            if self._is_divided(which)
            else 1
        )
