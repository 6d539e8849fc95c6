"""Any kernel as a grid of threads. Results do not depend on the order in which threads run."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from shaped.compiler.codegen.builder import I32, I64, POINTER, VOID, Function, Index, IRModule, IRValue, Type
from shaped.compiler.codegen.builder import as_value as number
from shaped.compiler.codegen.points import Point, Reducer
from shaped.compiler.codegen.symbol import Symbol, memory_type
from shaped.compiler.cuda.libdevice import DeviceFunction
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest
from shaped.core.device import numpy_dtype

BLOCK = 256
WARP = 32
# About as many threads as keep a large card busy.
ENOUGH_THREADS = 1 << 16
# One thread combines at most this many partial results between two barriers.
FAN_IN = 16
# An f32 accumulator takes at most this many terms. Longer sums run in f64.
LONGEST_PLAIN_SUM = 512

_SHARED = IRValue(POINTER, "addrspacecast (ptr addrspace(3) @partials to ptr)")


@dataclass(frozen=True)
class Grid:
    """A kernel without its buffers, so that equal ones share their code.

    Each point of the kept loops has a `team` of threads, which are neighbours if `adjacent`. The parameters
    are the address of the fault flag, then one for each buffer: its address, or if `indirect` says so, the
    address of a word that holds it. `slots` gives each step's buffer. A `guarded` grid does nothing after a
    fault.
    """

    nest: Nest
    kept: int
    slots: tuple[int | None, ...]
    indirect: tuple[bool, ...]
    team: int
    adjacent: bool
    guarded: bool
    may_raise: bool

    @classmethod
    def plan(
        cls, kernel: LoopKernel, indirect: Collection[Allocation], guarded: bool
    ) -> tuple[Grid, list[Allocation]]:
        steps = kernel.nest.steps
        buffers = list(dict.fromkeys(step.buffer for step in steps if step.buffer))
        grid = cls(
            Nest(kernel.nest.extents, tuple([step._replace(buffer=None) for step in steps])),
            kernel.kept,
            tuple([buffers.index(step.buffer) if step.buffer else None for step in steps]),
            tuple([buffer in indirect for buffer in buffers]),
            *team_of(kernel),
            guarded,
            kernel.may_raise,
        )
        return grid, buffers

    @property
    def results(self) -> int:
        return math.prod(self.nest.extents[: self.kept])

    @property
    def depth(self) -> int:
        return math.prod(self.nest.extents[self.kept :])

    @property
    def results_per_block(self) -> int:
        return min(BLOCK // self.team, _power_of_two(self.results))

    @property
    def threads(self) -> int:
        return self.results_per_block * self.team

    @property
    def blocks(self) -> int:
        return -(-self.results // self.results_per_block)


def team_of(kernel: LoopKernel) -> tuple[int, bool]:
    """How many threads share one result, and whether it is they that should read neighbouring elements."""
    nest, kept = kernel.nest, kernel.kept
    results, depth = math.prod(nest.extents[:kept]), math.prod(nest.extents[kept:])
    wanted = _power_of_two(ENOUGH_THREADS // results)
    if kernel.scatters:
        return min(wanted, _power_of_two(depth // 4), BLOCK), False
    if _reduction(nest) is None:
        return 1, False
    loads = [step.strides for step in nest.steps if step.kind == "load" and step.strides]
    largest = max(loads, key=nest.footprint, default=(0,) * len(nest.extents))
    adjacent = not kept or 0 < abs(largest[-1]) < (abs(largest[kept - 1]) or math.inf)
    most = BLOCK if adjacent else BLOCK // min(WARP // 4, _power_of_two(results))
    return min(max(wanted, WARP) if adjacent else wanted, _power_of_two(depth // 4), most), adjacent


def module_of(grids: Sequence[Grid]) -> IRModule:
    """Functions named `kernel0`, `kernel1` and so on."""
    module = IRModule()
    module.declarations["partials"] = f"@partials = internal addrspace(3) global [{2 * BLOCK} x i64] undef"
    for position, grid in enumerate(grids):
        parameters = [POINTER] * (1 + len(grid.indirect))
        code = DeviceFunction(module, f"kernel{position}", VOID, parameters, "ptx_kernel")
        module.functions.append(code)
        _Emitter(grid, code).emit()
        code.finish()
    return module


def _power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def _reduction(nest: Nest) -> int | None:
    return next((at for at, step in enumerate(nest.steps) if step.kind in ("reduce", "product")), None)


class _Emitter:
    def __init__(self, grid: Grid, code: Function) -> None:
        self.grid, self.code = grid, code
        self.thread, block = (self._register(name) for name in ("tid", "ctaid"))
        per_block, team = grid.results_per_block, grid.team
        if grid.adjacent:
            local, self.member = self._coordinates(self.thread, (per_block, team))
        else:
            self.member, local = self._coordinates(self.thread, (team, per_block))
        self.result = number(code.add(code.scale(block, per_block), local))

    def emit(self) -> None:
        grid, code = self.grid, self.code
        if grid.guarded:
            with code.when(code.compare("ne", code.load(I64, code.parameters[0]), 0)):
                code.leave()
        # A spare thread must still reach every barrier, so it repeats the last result and stores nothing.
        needed = code.compare("ult", self.result, grid.results)
        place = self._coordinates(
            code.select(needed, self.result, grid.results - 1), grid.nest.extents[: grid.kept]
        )
        point = self._first_point().at(dict(enumerate(place)))
        position = _reduction(grid.nest)
        if position is None:
            with code.when(needed):
                code.each((0, grid.depth, 1), lambda turn: self._store(self._term(point, turn)))
            return
        reducer = Reducer(grid.nest.steps, position, grid.depth // grid.team > LONGEST_PLAIN_SUM)
        (total,) = code.fold(
            (self.member, grid.depth, grid.team),
            [reducer.identity(point.lanes(1)).value],
            lambda turn, totals: [reducer.include(self._term(point, turn), totals[0])],
        )
        total = self._across_team(reducer, Symbol(point.lanes(1), total, reducer.dtype)).value
        with code.when(code.binary("and", needed, code.compare("eq", self.member, 0))):
            reducer.finish(point, total)
            point.store_all()

    def _register(self, name: str) -> IRValue:
        return self.code.convert("zext", self.code.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", I32), I64)

    def _coordinates(self, flat: IRValue, extents: Sequence[int]) -> list[IRValue]:
        """A GPU divides 32-bit integers several times faster than 64-bit ones."""
        code = self.code
        if math.prod(extents) >= 1 << 31:
            return [*map(number, code.unflatten(flat, extents))]
        narrow = code.unflatten(code.convert("trunc", flat, I32), extents)
        return [code.convert("zext", number(each), I64) for each in narrow]

    def _first_point(self) -> Point:
        grid, code = self.grid, self.code
        flag, *given = code.parameters
        bases = [code.load(POINTER, x) if far else x for x, far in zip(given, grid.indirect, strict=True)]
        addresses = {}
        for position, (step, slot) in enumerate(zip(grid.nest.steps, grid.slots, strict=True)):
            if slot is not None:
                addresses[position] = code.offset(
                    bases[slot], memory_type(numpy_dtype(step.dtype)), step.offset
                )
            elif step.kind == "position":
                addresses[position] = code.offset(IRValue(POINTER, "null"), "i8", step.offset)

        def fault(failed: IRValue) -> None:
            assert grid.may_raise
            with code.when(failed):
                code.store(number(1), flag)

        return Point(code, grid.nest.steps, addresses, fault)

    def _term(self, point: Point, turn: Index) -> Point:
        place = self._coordinates(number(turn), self.grid.nest.extents[self.grid.kept :])
        return point.at(dict(enumerate(place, self.grid.kept)))

    def _store(self, point: Point) -> None:
        """A scatter's team deals out the target's places: each thread makes the writes to its own, in order."""
        if self.grid.team == 1:
            point.store_all()
            return
        code, store = self.code, next(step for step in point.steps if step.kind == "store")
        owner = code.binary("and", point.value(store.operands[1]).value, self.grid.team - 1)
        with code.when(code.compare("eq", owner, self.member)):
            point.store_all()

    def _across_team(self, reducer: Reducer, total: Symbol) -> Symbol:
        """The whole team's total, as a tree in shared memory. Only its first member's value is of use."""
        grid, code, members, level = self.grid, self.code, self.grid.team, 0
        stored = Type(memory_type(reducer.dtype))
        distance = 1 if grid.adjacent else grid.results_per_block

        def combined(total: Symbol, own: IRValue, others: range) -> IRValue:
            for other in others:
                bits = code.load(stored, code.offset(own, stored.scalar, other * distance))
                total = total.call(reducer.function, total, total.lanes.from_memory(bits, total.dtype))
            return total.value

        while members > 1:
            own = code.offset(code.offset(_SHARED, "i64", level * BLOCK), stored.scalar, self.thread)
            code.store(total.to_memory(), own)
            code.call("llvm.nvvm.barrier0", VOID)
            remaining = max(1, members // FAN_IN)
            gathered = partial(combined, total, own, range(remaining, members, remaining))
            total = total.like(
                code.unless(code.compare("ult", self.member, remaining), total.value, gathered)
            )
            members, level = remaining, level + 1
        return total
