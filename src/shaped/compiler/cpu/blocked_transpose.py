"""An elementwise kernel with transposed loads, as a blocked transpose in registers."""

from __future__ import annotations

import math
from dataclasses import dataclass

from shaped.compiler.codegen.builder import BIT, Function, Index, IRValue, Type, as_value
from shaped.compiler.codegen.symbol import memory_type
from shaped.compiler.cpu.loops import anonymous, start
from shaped.compiler.cpu.transposition import Transposition
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Nest, Sizes
from shaped.core.device import numpy_dtype
from shaped.core.sizes import ceil_divide, is_dynamic, typical

MOST_LANES = 16


@dataclass(frozen=True)
class BlockedTranspose:
    """The loads at `transposed` are contiguous along the last loop but one. A unit is `lanes` turns of that loop."""

    nest: Nest
    transposed: Sizes
    lanes: int

    @classmethod
    def plan(cls, kernel: LoopKernel, vector_bytes: int) -> BlockedTranspose | None:
        nest, last = kernel.nest, len(kernel.nest.extents) - 1
        if kernel.reduced or last < 1 or any(step.is_indirect for step in nest.steps):
            return None
        transposed = {
            at: x
            for at, x in enumerate(nest.steps)
            if x.buffer and x.strides and abs(typical(x.strides[last])) > 1
        }
        shared = [
            x
            for x in range(last)
            if all(y.kind == "load" and (y.strides or ())[x] == 1 for y in transposed.values())
        ]
        if not transposed or not shared:
            return None
        lanes = min(MOST_LANES, 8 * vector_bytes // max(step.dtype.bits for step in transposed.values()))
        sides = nest.extents[shared[0]], nest.extents[last]
        # The last block of a constant side overlaps the one before, which an update in place cannot do.
        overlaps = not is_dynamic(*sides) and any(side % lanes for side in sides)
        if min(map(typical, sides)) < lanes or (kernel.reads & kernel.writes and overlaps):
            return None
        order = sorted(range(last), key=lambda loop: loop == shared[0])
        return cls(anonymous(nest).reordered([*order, last]), tuple(transposed), lanes)

    @property
    def accesses(self) -> int:
        return len(self.nest.all_strides)

    @property
    def _units(self) -> Sizes:
        *outer, height, _ = self.nest.extents
        return (*outer, ceil_divide(height, self.lanes))

    @property
    def grid(self) -> int:
        return math.prod(self._units)

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        (extents, steps), lanes, last = self.nest, self.lanes, len(self.nest.extents) - 1
        first, flag = start(code, self.nest, addresses, len(extents), last)
        vectors = {at: Type(memory_type(numpy_dtype(steps[at].dtype)), lanes) for at in self.transposed}
        rooms = {at: code.reserve(vector.scalar, lanes * lanes) for at, vector in vectors.items()}
        ragged = is_dynamic(*extents[-2:])

        def within(index: Index, loop: int) -> Index:
            return (
                index if ragged else code.intrinsic("smin", as_value(index), as_value(extents[loop] - lanes))
            )

        def unit(number: Index) -> None:
            *outer, band = code.unflatten(number, self._units)
            origin = first.at(dict(enumerate([*outer, within(code.scale(band, lanes), last - 1)])))

            def block(column: Index) -> None:
                corner = origin.at({last: within(column, last)})
                starts = zip(extents[:-3:-1], (column, code.scale(band, lanes)), strict=True)
                counts = [code.remaining(extent, at, lanes) for extent, at in starts if ragged]
                for at, vector in vectors.items():
                    stride = (steps[at].strides or ())[last]
                    code.invoke(
                        Transposition(vector, ragged), corner.addresses[at], stride, rooms[at], lanes, *counts
                    )

                def line(row: Index) -> None:
                    point = corner.at({last - 1: row}, lanes)
                    point = point.first(counts[0]) if ragged else point
                    for at, vector in vectors.items():
                        held = code.load(
                            vector, code.offset(rooms[at], vector.scalar, code.scale(row, lanes))
                        )
                        point.values[at] = point.lanes(lanes).from_memory(held, numpy_dtype(steps[at].dtype))
                    point.store_all()

                code.each((0, counts[1] if ragged else lanes, 1), line)

            code.each((0, extents[last], lanes), block)

        code.each((begin, end, 1), unit)
        return code.convert("trunc", code.load(Type("i8"), flag), BIT)
