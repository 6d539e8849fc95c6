"""A product as register tiles, each followed by the kernel's other steps while it is still in the L1 cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shaped.compiler.codegen.builder import BIT, Function, Index, Type, Value, as_value, constant
from shaped.compiler.codegen.points import Point
from shaped.compiler.codegen.symbol import Symbol, register_type
from shaped.compiler.cpu.loops import start
from shaped.compiler.cpu.panels import Panels, advanced
from shaped.compiler.cpu.tiling import Side
from shaped.compiler.ir.nests import Nest, Sizes, Step, cuts
from shaped.core.device import numpy_dtype

# Turns of the innermost reduced loop in each pass, and the most that are written out with no loop at all.
UNROLL, FULLY_UNROLLED = 4, 5


class Operand(NamedTuple):
    """A side of the product. If it is packed, each batch has room for `packed` panels."""

    side: Side
    packed: int


@dataclass(frozen=True)
class Product:
    """A unit of the grid is one batch, and a block of `per_block` panels of the operand `blocked`.

    The block stays in the L2 cache while each panel of the other operand passes over it.
    """

    nest: Nest
    kept: int
    lanes: int
    operands: tuple[Operand, Operand]
    blocked: int
    per_block: int

    @property
    def accesses(self) -> int:
        return len(self.nest.all_strides)

    @property
    def batch_loops(self) -> list[int]:
        return batch_loops(self.kept, [operand.side for operand in self.operands])

    @property
    def grid(self) -> int:
        batch = math.prod(self.nest.extents[loop] for loop in self.batch_loops)
        return batch * panels_of(self.nest, self.operands[self.blocked].side).blocks(self.per_block)

    def emit(self, code: Function, addresses: list[Value], begin: Value, end: Value) -> Value:
        first, _ = start(code, self.nest, addresses, self.kept, self.operands[1].side.loops[-1])
        emitter = _Emitter(self, first)
        code.each((begin, end, 1), emitter.unit)
        return constant(BIT, 0)


def batch_loops(kept: int, sides: Sequence[Side]) -> list[int]:
    return [loop for loop in range(kept) if all(loop not in side.loops for side in sides)]


def panels_of(nest: Nest, side: Side) -> Panels:
    return Panels(tuple([nest.extents[loop] for loop in side.loops]), side.tile)


class _Panel(NamedTuple):
    """Where an operand's panel starts: in memory, and in its loops."""

    address: Value
    indices: dict[int, Index]
    start: Index


class _Emitter:
    def __init__(self, product: Product, first: Point) -> None:
        self.product, self.first, self.code = product, first, first.code
        nest, (self.rows, self.columns) = product.nest, product.operands
        self.position = next(at for at, step in enumerate(nest.steps) if step.kind == "product")
        self.dtype = numpy_dtype(nest.steps[self.position].dtype)
        self.scalar = register_type(self.dtype)
        self.vector = Type(self.scalar, product.lanes)
        self.spill = self.code.reserve(self.scalar, self.rows.side.tile * self.columns.side.tile)
        self.panels = [panels_of(nest, operand.side) for operand in product.operands]
        # The reduced loops alone, joined where both operands allow as they now lie.
        depth = nest.extents[product.kept :]
        strides = [
            tuple([size * side.tile for size in cuts(depth)[1:]])
            if packed
            else self._strides(side)[product.kept :]
            for side, packed in product.operands
        ]
        self.depth = Nest(
            depth, tuple([Step("load", nest.steps[0].dtype, strides=x) for x in strides])
        ).coalesced()

    def _strides(self, side: Side) -> Sizes:
        return self.product.nest.steps[side.step].strides or ()

    def unit(self, number: Index) -> None:
        product, code, blocked = self.product, self.code, self.product.blocked
        extents = [product.nest.extents[loop] for loop in product.batch_loops]
        batch, block = code.unflatten(
            number, [math.prod(extents), self.panels[blocked].blocks(product.per_block)]
        )
        point = self.first.at(dict(zip(product.batch_loops, code.unflatten(batch, extents), strict=True)))
        span = self.panels[blocked].block(code, block, product.per_block)

        def panel(which: int, index: Index) -> _Panel:
            (side, packed), place = product.operands[which], self.panels[which].locate(code, index)
            if packed:
                size = self.depth.size * side.tile
                base = self.first.addresses[side.step]
                address = advanced(code, base, self.scalar, [batch, index], [packed * size, size])
            else:
                strides = [self._strides(side)[loop] for loop in side.loops]
                address = advanced(code, point.addresses[side.step], self.scalar, place, strides)
            return _Panel(address, dict(zip(side.loops, place, strict=True)), place[-1])

        def over_block(index: Index) -> None:
            passing = panel(1 - blocked, index)
            code.each(
                span, lambda own: self._tile(point, *[panel(blocked, own), passing][:: 1 - 2 * blocked])
            )

        code.each((0, self.panels[1 - blocked].count, 1), over_block)

    def _tile(self, point: Point, rows: _Panel, columns: _Panel) -> None:
        def of_width(width: int) -> None:
            self.panels[0].by_size(
                self.code, rows.start, lambda height: self._accumulate(rows, columns, height, width)
            )
            self._epilogue(point.at(rows.indices | columns.indices), rows.start, width)

        self.panels[1].by_size(self.code, columns.start, of_width)

    def _accumulate(self, rows: _Panel, columns: _Panel, height: int, width: int) -> None:
        """Compute a tile in registers, and leave it in `spill`."""
        code, lanes, scalar, extents = self.code, self.product.lanes, self.scalar, self.depth.extents
        row_stride = 1 if self.rows.packed else self._strides(self.rows.side)[self.rows.side.loops[-1]]
        starts = range(0, width, lanes)

        def turn(singles: Value, vectors: Value, totals: list[Value]) -> list[Value]:
            loaded = []
            for first in starts:
                present = lanes if self.columns.packed else min(lanes, width - first)
                part = code.load(Type(scalar, present), code.offset(vectors, scalar, first))
                loaded.append(code.widen(part, lanes, constant(Type(scalar), 0)))
            following: list[Value] = []
            for row in range(height):
                single = code.splat(
                    code.load(Type(scalar), code.offset(singles, scalar, row * row_stride)), lanes
                )
                for part in loaded:
                    following.append(code.intrinsic("fmuladd", single, part, totals[len(following)]))
            return following

        def walk(loop: int, addresses: list[Value], totals: list[Value]) -> list[Value]:
            if loop == len(extents):
                return turn(*addresses, totals)
            extent, strides = extents[loop], [each[loop] for each in self.depth.all_strides]
            together = 1 if loop < len(extents) - 1 else extent if extent <= FULLY_UNROLLED else UNROLL

            def moved(places: list[Value], index: Index) -> list[Value]:
                return [
                    code.offset(x, scalar, code.scale(index, by))
                    for x, by in zip(places, strides, strict=True)
                ]

            def run(index: Index, carried: list[Value], count: int = together) -> list[Value]:
                first = moved(addresses, index)
                for ahead in range(count):
                    carried = walk(loop + 1, moved(first, ahead), carried)
                return carried

            whole = extent - extent % together
            return run(whole, code.fold((0, whole, together), totals, run), extent - whole)

        totals = walk(0, [rows.address, columns.address], [constant(self.vector, 0)] * (height * len(starts)))
        for number, total in enumerate(totals):
            row, part = divmod(number, len(starts))
            code.store(total, code.offset(self.spill, scalar, row * self.columns.side.tile + starts[part]))

    def _epilogue(self, corner: Point, first_row: Index, width: int) -> None:
        code, lanes, rows, columns = self.code, self.product.lanes, self.rows.side, self.columns.side
        extent = self.product.nest.extents[rows.loops[-1]]
        height: Index = rows.tile
        if extent % rows.tile:
            height = code.intrinsic(
                "smin", code.binary("sub", as_value(extent), first_row), as_value(rows.tile)
            )

        def part(row: Index, column: Index, count: int) -> None:
            point = corner.at({rows.loops[-1]: row, columns.loops[-1]: column}, count)
            held = advanced(code, self.spill, self.scalar, [row, column], [columns.tile, 1])
            point.values[self.position] = Symbol(
                point.lanes(count), code.load(Type(self.scalar, count), held), self.dtype
            )
            point.store_all()

        def line(row: Index) -> None:
            whole = width - width % lanes
            if whole:
                part(row, 0, whole)
            if whole < width:
                part(row, whole, width - whole)

        code.each((0, height, 1), line)
