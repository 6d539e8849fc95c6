"""Any kernel as vectorised loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from shaped.compiler.codegen.builder import BIT, Function, Index, IRValue, Type, as_value, constant
from shaped.compiler.codegen.points import NEAR, Point, Reducer, loops_used
from shaped.compiler.cpu.machine import Machine
from shaped.compiler.ir.kernels import LoopKernel, instructions
from shaped.compiler.ir.nests import Nest, Step
from shaped.core.sizes import ceil_divide, divides, is_dynamic, typical

# One unit of the grid has about this many points, which hides the cost of finding where it starts.
UNIT_POINTS = 2048
# From this many instructions, a body leaves the memory idle.
LONG_BODY = 16
# An f32 accumulator takes at most this many terms. Longer sums run in f64.
LONGEST_PLAIN_SUM = 512
# Loops of a few turns around a short body, such as a pooling window, are written out.
UNROLLED_TURNS, UNROLLED_STEPS = 3, 12
# Bytes ahead that a sum asks for its weights: a page, at whose end the hardware stops foreseeing.
STREAM_LEAD = 4096


def anonymous(nest: Nest) -> Nest:
    """The nest without its buffers and offsets, which arrive as addresses: what equal kernels have in common."""
    return Nest(nest.extents, tuple([Step(*step[:3], None, 0, step.strides) for step in nest.steps]))


def start(
    code: Function, nest: Nest, addresses: Sequence[IRValue], kept: int, along: int
) -> tuple[Point, IRValue]:
    """The first point of a nest, and the address of the bit that its checks set."""
    flag = code.reserve("i8", 1)
    code.store(constant(Type("i8"), 0), flag)

    def fault(lanes: IRValue) -> None:
        with code.when(code.any(lanes)):
            code.store(constant(Type("i8"), 1), flag)

    accesses = [position for position, step in enumerate(nest.steps) if step.strides is not None]
    varying = frozenset(
        position for position, used in enumerate(loops_used(nest.steps, kept)) if along in used
    )
    return Point(
        code, nest.steps, dict(zip(accesses, addresses, strict=True)), fault, along, 1, varying
    ), flag


def lanes_of(nest: Nest, vector_bytes: int) -> int:
    """How many of the nest's floats, or else of its widest elements, fit one register."""
    floats = [max(32, step.dtype.bits) for step in nest.steps if step.dtype.kind == "float"]
    return 8 * vector_bytes // max(floats or [step.dtype.bits for step in nest.steps])


def loop_cycles(kernel: LoopKernel, machine: Machine) -> tuple[float, int]:
    """An estimate of the kernel's time, and the loop to vectorise for it; -1 if there is none."""
    nest, kept = kernel.nest.typical(), kernel.kept
    lanes, used = lanes_of(nest, machine.vector_bytes), loops_used(nest.steps, kept)
    results = math.prod(nest.extents[:kept])
    work = 1 + instructions(nest) / 2

    def cycles(loop: int) -> float:
        extent = nest.extents[loop]
        share = math.ceil(extent / lanes) / extent
        # Each vector of a reduction waits for the one before it, unless up to four run side by side.
        waiting = machine.costs.latency / min(4, math.ceil(extent / lanes)) if kernel.reduced else 0
        total = nest.size * share * max(work, waiting) + (results * 12 if loop >= kept else 0)
        for step, own in zip(nest.steps, used, strict=True):
            if step.kind in ("load", "store") and step.strides is not None:
                stride, index = abs(step.strides[loop]), step.operands[step.kind == "store" :]
                near = stride <= (NEAR if step.kind == "load" else 1) and not any(
                    loop in used[x] for x in index
                )
                each = share * max(stride, 0.5) / 2 if near else 0.75 if step.kind == "load" else 1.5
                total += each * (nest.size if max(own, default=0) >= kept else results)
        return total

    candidates = [*reversed(range(kept if kernel.is_ordered else len(nest.extents)))]
    if kernel.is_ordered:
        candidates = [loop for loop in candidates if (kernel.stores[0].strides or ())[loop] in (1, -1)]
    return min(
        ((cycles(loop), loop) for loop in candidates), key=lambda pair: pair[0], default=(nest.size * 2.0, -1)
    )


def streamed_weights(kernel: LoopKernel, machine: Machine) -> list[int]:
    """The loads of large constants that a reduction runs through in order, as in a matrix times a vector."""
    loads = {
        at: step.strides
        for at, step in enumerate(kernel.nest.steps)
        if step.buffer and step.buffer.role == "constant" and step.strides and kernel.kept and kernel.reduced
        if step.buffer.typical_bytes > machine.cache_bytes // 32
    }
    along = loop_cycles(kernel, machine)[1] if loads else -1
    return [at for at, strides in loads.items() if along >= kernel.kept and strides[along] == 1]


@dataclass(frozen=True)
class Loops:
    """A nest as a routine. `along`, the last kept loop or the last of all, runs `width` turns at a time."""

    nest: Nest
    kept: int
    along: int
    width: int
    # Loads whose later elements it asks for while it computes, with the distance to those in bytes.
    ahead: tuple[tuple[int, int], ...] = ()

    @classmethod
    def plan(cls, kernel: LoopKernel, machine: Machine) -> Loops:
        nest, kept = anonymous(kernel.nest), kernel.kept
        _, along = loop_cycles(kernel, machine)
        if along < 0:
            return cls(nest, kept, along, 1)
        last = kept - 1 if along < kept else len(nest.extents) - 1
        order = [loop for loop in range(len(nest.extents)) if loop != along]
        order.insert(last, along)
        # Several registers at a time hide latency, unless the body is long enough to do so itself.
        lanes, extent, work = (
            lanes_of(nest, machine.vector_bytes),
            nest.extents[along],
            instructions(kernel.nest),
        )
        scattered = any(abs(typical(strides[along])) > NEAR for strides in nest.all_strides)
        work += 8 * scattered + sum(8 for step in nest.steps if step.is_indirect)
        width = lanes * (
            1 if work >= 64 else 4 if typical(extent) >= 16 * lanes or (work < 8 and kernel.reduced) else 2
        )
        # A masked tail takes as long as a whole block does.
        width = (
            min(width, lanes << max(0, (typical(extent) // (2 * lanes)).bit_length() - 1))
            if is_dynamic(extent)
            else min(width, extent)
        )
        ahead = tuple([(at, STREAM_LEAD) for at in streamed_weights(kernel, machine)])
        return cls(nest.reordered(order), kept, last, width, ahead)

    def looking_ahead(self, distances: Mapping[int, int]) -> Loops:
        """With a long body, prefetch the loads of `distances` that it reads in order, that many bytes on."""
        if self.along < 0 or instructions(self.nest) < LONG_BODY:
            return self
        loads = [(at, step.strides or ()) for at, step in enumerate(self.nest.steps) if step.kind == "load"]
        ahead = [
            (at, distances[at]) for at, strides in loads if distances[at] != 0 and strides[self.along] == 1
        ]
        return replace(self, ahead=tuple(ahead) or self.ahead)

    @property
    def accesses(self) -> int:
        return len(self.nest.all_strides)

    @property
    def grid(self) -> int:
        loop, turns = self._unit()
        return (
            math.prod(self.nest.extents[:loop]) * ceil_divide(self.nest.extents[loop], turns)
            if self.kept
            else 1
        )

    def _unit(self) -> tuple[int, int]:
        """The loop that the grid ends in, and how many of its turns one unit has."""
        extents = self.nest.extents
        for loop in range(self.kept):
            inner = typical(math.prod(extents[loop + 1 :]))
            if inner <= UNIT_POINTS or loop == self.kept - 1:
                block = self.width if loop == self.along else 1
                turns = max(1, UNIT_POINTS // inner // block) * block
                return loop, turns if is_dynamic(extents[loop]) else min(extents[loop], turns)
        return 0, 1

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        first, flag = start(code, self.nest, addresses, self.kept, self.along)
        _Emitter(self, code).units(first, begin, end)
        return code.convert("trunc", code.load(Type("i8"), flag), BIT)


Body = Callable[[Point, list[IRValue]], Sequence[IRValue]]


def _is_long(terms: int, loops: Loops) -> bool:
    """A dynamic number of terms counts as long, unless lanes share them and they leave much room to grow."""
    if is_dynamic(terms) and (loops.along < loops.kept or typical(terms) > LONGEST_PLAIN_SUM // 32):
        return True
    return terms > LONGEST_PLAIN_SUM


def _own_lanes(point: Point, total: IRValue) -> IRValue:
    return total if total.type.width == point.width else point.code.shuffle(total, range(point.width))


class _Emitter:
    def __init__(self, loops: Loops, code: Function) -> None:
        self.loops, self.code = loops, code
        self.extents, self.steps = loops.nest
        self.used = loops_used(self.steps, loops.kept)
        position = next(
            (at for at, step in enumerate(self.steps) if step.kind in ("reduce", "product")), None
        )
        terms = math.prod(self.extents[loops.kept :]) // (loops.width if loops.along >= loops.kept else 1)
        self.reducer = None if position is None else Reducer(self.steps, position, _is_long(terms, loops))
        self.after_reduction = {position}
        for at, step in enumerate(self.steps):
            if not self.after_reduction.isdisjoint(step.operands):
                self.after_reduction.add(at)

    def units(self, first: Point, begin: IRValue, end: IRValue) -> None:
        if not self.loops.kept:
            self._kept(first, 0)
            return
        code, (loop, turns) = self.code, self.loops._unit()
        extent = self.extents[loop]
        chunks = ceil_divide(extent, turns)

        def unit(number: Index) -> None:
            *outer, chunk = code.unflatten(number, [*self.extents[:loop], chunks])
            point, low = first.at(dict(enumerate(outer))), code.scale(chunk, turns)
            if chunks == 1:
                self._kept(point, loop)
            elif divides(turns, extent):
                self._walk(
                    point.at({loop: low}), loop, turns, [], lambda inner, _: self._kept(inner, loop + 1)
                )
            else:
                count = code.remaining(extent, low, turns)
                self._walk(
                    point.at({loop: low}), loop, count, [], lambda inner, _: self._kept(inner, loop + 1)
                )

        self._hoist(first, 0)
        code.each((begin, end, 1), unit)

    def _hoist(self, point: Point, loop: int) -> None:
        """Emit the steps that stay the same from `loop` inwards."""
        for position, step in enumerate(self.steps):
            is_steady = max(self.used[position], default=-1) < loop
            if is_steady and step.kind != "store" and position not in self.after_reduction:
                point.value(position)

    def _walk(
        self, point: Point, loop: int, turns: Index, carried: list[IRValue], body: Body
    ) -> list[IRValue]:
        """`body` over `turns` of a loop. A run-time count is whole blocks, or else ends where the loop does."""
        code, extent = self.code, self.extents[loop]
        self._hoist(point, loop)
        block = self.loops.width if loop == self.loops.along else 1
        width = block if loop == self.loops.along else None

        def turn(index: Index, values: list[IRValue]) -> Sequence[IRValue]:
            return body(point.at({loop: index}, width), values)

        if is_dynamic(extent) and block == 1:
            return code.fold((0, turns, 1), carried, turn)
        if is_dynamic(extent):
            left = code.binary("urem", as_value(turns), block)
            blocks = code.binary("sub", as_value(turns), left)
            before = code.fold_any((0, blocks, block), carried, turn)
            if divides(block, extent):
                return before
            has_tail = code.compare("ne", left, 0)
            return code.updated(
                has_tail, before, lambda: body(point.at({loop: blocks}, width).first(left), before)
            )
        if not isinstance(turns, int):
            whole = code.binary("sub", turns, code.binary("urem", turns, block))
            with code.when(code.compare("sgt", whole, 0)):
                code.fold((0, whole, block), [], turn)
            if extent % block:
                with code.when(code.compare("ne", whole, turns)):
                    body(point.at({loop: whole}, extent % block), [])
            return []
        rest = turns % block
        if turns <= UNROLLED_TURNS and len(self.steps) <= UNROLLED_STEPS and loop >= len(self.extents) - 2:
            for index in range(0, turns - rest, block):
                carried = list(turn(index, carried))
        elif turns > rest:
            carried = code.fold((0, turns - rest, block), carried, turn)
        return list(body(point.at({loop: turns - rest}, rest), carried)) if rest else carried

    def _kept(self, point: Point, loop: int) -> list[IRValue]:
        if loop < self.loops.kept:
            return self._walk(
                point, loop, self.extents[loop], [], lambda inner, _: self._kept(inner, loop + 1)
            )
        reducer, across = self.reducer, self.loops.along >= self.loops.kept
        if reducer is None:
            return self._reduced(point, loop, [])
        # LLVM would carry any other number of lanes around a loop one by one.
        width = 1 << ((self.loops.width if across else point.width) - 1).bit_length()
        identity = reducer.identity(point.lanes(width))
        (total,) = self._reduced(point, loop, [identity.value])
        if not reducer.step.is_running:
            reducer.finish(point, reducer.across_lanes(point, total) if across else _own_lanes(point, total))
            point.store_all()
        return []

    def _reduced(self, point: Point, loop: int, totals: list[IRValue]) -> list[IRValue]:
        if loop < len(self.extents):
            return self._walk(
                point,
                loop,
                self.extents[loop],
                totals,
                lambda inner, carried: self._reduced(inner, loop + 1, carried),
            )
        for position, distance in self.loops.ahead:
            point.prefetch(position, point.width, distance)
        if self.reducer is None:
            point.store_all()
            return []
        total = self.reducer.include(point, totals[0])
        if self.reducer.step.is_running:
            self.reducer.finish(point, _own_lanes(point, total))
            point.store_all()
        return [total]
