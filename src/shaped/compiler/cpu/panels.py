"""An operand of a product as panels, one for each tile, and the routine that packs them densely."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from shaped.compiler.codegen.builder import BIT, Function, Index, IRValue, Type, as_value, constant
from shaped.compiler.cpu.transposition import Transposition
from shaped.compiler.ir.nests import Sizes
from shaped.core.sizes import at_most, ceil_divide, is_dynamic


@dataclass(frozen=True)
class Panels:
    """Loops of `extents`, the last cut into tiles of `tile`. Panels are numbered in row-major order."""

    extents: Sizes
    tile: int

    @property
    def per_line(self) -> int:
        return ceil_divide(self.extents[-1], self.tile)

    @property
    def count(self) -> int:
        return math.prod(self.extents[:-1]) * self.per_line

    def locate(self, code: Function, number: Index) -> list[Index]:
        """The index in each loop at which a panel starts."""
        *outer, tile = code.unflatten(number, [*self.extents[:-1], self.per_line])
        return [*outer, code.scale(tile, self.tile)]

    def by_size(self, code: Function, start: Index, body: Callable[[Index], object]) -> None:
        """Emit `body` for a whole tile and for the last, shorter one, and choose by where the tile starts.

        The size of the last tile of a dynamic extent is a register.
        """
        whole, rest = divmod(self.extents[-1], self.tile)
        if is_dynamic(rest):
            left = code.binary("sub", as_value(self.extents[-1]), start)
            for predicate, count in (("sge", self.tile), ("slt", left)):
                with code.when(code.compare(predicate, left, self.tile)):
                    body(count)
            return
        if whole == 0 or not rest:
            body(rest or self.tile)
            return
        for predicate, size in (("slt", self.tile), ("sge", rest)):
            with code.when(code.compare(predicate, as_value(start), whole * self.tile)):
                body(size)

    def blocks(self, per_block: int) -> int:
        return 1 if per_block == self.count else ceil_divide(self.count, per_block)

    def block(self, code: Function, number: Index, per_block: int) -> tuple[Index, Index, int]:
        """The range of the panels in one block."""
        if at_most(self.count, per_block):
            return 0, self.count, 1
        first = code.scale(number, per_block)
        return first, code.intrinsic("smin", as_value(code.add(first, per_block)), as_value(self.count)), 1


def advanced(
    code: Function, address: IRValue, scalar: str, indices: Sequence[Index], strides: Sequence[int]
) -> IRValue:
    distance: Index = 0
    for index, stride in zip(indices, strides, strict=True):
        distance = code.add(distance, code.scale(index, stride))
    return code.offset(address, scalar, distance)


@dataclass(frozen=True)
class Pack:
    """Copies an operand to `[batch][panel][depth][tile]`, with zeros after the end of a short tile.

    `strides` are the operand's for the batch loops, the panels' loops and the depth loops. Each batch has
    room for whole blocks of `per_block` panels, and one such block is a unit of the grid.
    """

    scalar: str
    lanes: int
    batch: Sizes
    panels: Panels
    depth: Sizes
    strides: Sizes
    per_block: int
    accesses = 2

    @property
    def grid(self) -> int:
        return math.prod(self.batch) * self.panels.blocks(self.per_block)

    @property
    def panel_size(self) -> int:
        return math.prod(self.depth) * self.panels.tile

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        code.each((begin, end, 1), lambda unit: self._block(code, addresses[0], addresses[1], unit))
        return constant(BIT, 0)

    def _block(self, code: Function, source: IRValue, target: IRValue, unit: Index) -> None:
        panels, blocks, inner = self.panels, self.panels.blocks(self.per_block), self.depth[-1]
        *batch, block = code.unflatten(unit, [*self.batch, blocks])
        span = panels.block(code, block, self.per_block)
        target = code.offset(target, self.scalar, code.scale(unit, self.per_block * self.panel_size))
        # The innermost depth loop goes in runs of one register's lanes, which is what a transposition takes.
        runs = Panels(self.depth, self.lanes if is_dynamic(inner) else min(self.lanes, inner))

        def piece(panel: Index, run: Index) -> None:
            place, level = panels.locate(code, panel), runs.locate(code, run)
            origin = advanced(code, source, self.scalar, [*batch, *place, *level], self.strides)
            in_block = panel if span[0] == 0 else code.binary("sub", as_value(panel), span[0])
            turns = [math.prod(self.depth[loop + 1 :]) * panels.tile for loop in range(len(self.depth))]
            packed = advanced(code, target, self.scalar, [in_block, *level], [self.panel_size, *turns])
            panels.by_size(
                code,
                place[-1],
                lambda width: runs.by_size(
                    code, level[-1], lambda count: self._copy(code, origin, packed, width, count)
                ),
            )

        if self.strides[-1 - len(self.depth)] == 1:
            code.each((0, runs.count, 1), lambda run: code.each(span, lambda panel: piece(panel, run)))
        else:
            code.each(span, lambda panel: code.each((0, runs.count, 1), lambda run: piece(panel, run)))

    def _copy(self, code: Function, source: IRValue, target: IRValue, width: Index, count: Index) -> None:
        """`count` turns of the innermost depth loop, for a tile of which `width` elements exist."""
        scalar, tile, lanes = self.scalar, self.panels.tile, self.lanes
        across, down = self.strides[-1 - len(self.depth)], self.strides[-1]
        is_ragged = isinstance(width, IRValue) or isinstance(count, IRValue)
        if is_ragged and across != 1 and down == 1 and not tile % lanes:

            def block(first: Index) -> None:
                origin, packed = (
                    code.offset(source, scalar, code.scale(first, across)),
                    code.offset(target, scalar, first),
                )
                rows = code.remaining(width, first, lanes)
                code.invoke(
                    Transposition(Type(scalar, lanes), True), origin, across, packed, tile, rows, count
                )

            code.each((0, width, lanes), block)
            return
        if isinstance(width, IRValue):
            code.each((0, count, 1), lambda turn: self._masked_line(code, source, target, width, turn))
            return
        # Whole blocks are transposed in registers, and what is left goes line by line.
        transposed = width - width % lanes if across != 1 and down == 1 and count == lanes else 0

        def transpose(first: Index) -> None:
            origin = code.offset(source, scalar, code.scale(first, across))
            code.invoke(
                Transposition(Type(scalar, lanes)), origin, across, code.offset(target, scalar, first), tile
            )

        def line(turn: Index) -> None:
            origin = code.opaque(code.offset(source, scalar, code.scale(turn, down)))
            packed = code.opaque(code.offset(target, scalar, code.scale(turn, tile)))
            for first in range(transposed, width, lanes):
                present = range(first, min(first + lanes, width))
                if across == 1:
                    # The same line of the next run, which lies too far on for the hardware to foresee.
                    code.prefetch(code.offset(origin, scalar, first + lanes * down))
                    part = code.load(Type(scalar, len(present)), code.offset(origin, scalar, first))
                else:
                    part = code.pack(
                        [code.load(Type(scalar), code.offset(origin, scalar, x * across)) for x in present]
                    )
                padded = code.widen(part, min(lanes, tile - first), constant(Type(scalar), 0))
                code.store(padded, code.offset(packed, scalar, first))

        if transposed:
            code.each((0, transposed, lanes), transpose)
        if transposed < width:
            code.each((0, count, 1), line)

    def _masked_line(
        self, code: Function, source: IRValue, target: IRValue, width: IRValue, turn: Index
    ) -> None:
        scalar, tile, across = self.scalar, self.panels.tile, self.strides[-1 - len(self.depth)]
        for first in range(0, tile, self.lanes):
            lanes = min(self.lanes, tile - first)
            origin = advanced(code, source, scalar, [turn, first], [self.strides[-1], across])
            packed, left = (
                advanced(code, target, scalar, [turn, first], [tile, 1]),
                code.binary("sub", width, first),
            )
            with code.when(code.compare("sgt", left, 0)):
                if lanes == 1:
                    code.store(code.load(Type(scalar), origin), packed)
                    continue
                offsets = None if across == 1 else code.lane_offsets(across, lanes)
                code.store(code.masked_load(scalar, origin, code.first_lanes(left, lanes), offsets), packed)
