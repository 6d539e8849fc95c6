"""A GEMM as register tiles, each followed by the fused epilogue while it is still in the L1 cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from shaped.compiler.codegen.builder import (
    BIT,
    I64,
    POINTER,
    Function,
    Index,
    IRValue,
    Type,
    as_value,
    constant,
)
from shaped.compiler.codegen.points import Point
from shaped.compiler.codegen.symbol import Symbol, register_type
from shaped.compiler.cpu.clipping import clipped
from shaped.compiler.cpu.loops import start
from shaped.compiler.cpu.panels import Panels, advanced
from shaped.compiler.cpu.tiles import Tile
from shaped.compiler.cpu.tiling import Side, clips
from shaped.compiler.ir.instructions import Load
from shaped.compiler.ir.nests import Nest, Sizes, Step, cuts
from shaped.compiler.memory import ALIGNMENT
from shaped.core.device import numpy_dtype
from shaped.core.sizes import ceil_divide, divides, smaller, typical

# The rows that a dynamic extent leaves after its whole tiles are summed in tiles of these heights.
EDGE_HEIGHTS = (3, 1)


class Operand(NamedTuple):
    """A side of the product. If it is packed, each batch has room for `packed` panels."""

    side: Side
    packed: int


@dataclass(frozen=True)
class TiledGemm:
    """A unit of the grid is one batch, and a block of `per_block` panels of the operand `blocked`.

    The block stays in the L2 cache while each panel of the other operand passes over it. Panels of
    the packed operand `prefetched` load while earlier ones are in use. So does the next tile of each of the
    epilogue's `streams`, which are positions among the steps.

    If it `prefetches_runs`, its addresses are followed by runs of memory to prefetch for others. Each is three words:
    an address, a number of tiles, and the bytes for each turn of those. A run of 0 tiles never ends.
    """

    nest: Nest
    kept: int
    lanes: int
    operands: tuple[Operand, Operand]
    blocked: int
    per_block: int
    prefetched: int | None
    streams: tuple[int, ...]
    prefetches_runs: bool = False

    @property
    def turns(self) -> int:
        return math.prod(self.nest.extents[self.kept :])

    @property
    def tiles(self) -> int:
        batch = math.prod(self.nest.extents[loop] for loop in self.batch_loops)
        return batch * math.prod(panels_of(self.nest, operand.side).count for operand in self.operands)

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

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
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

    address: IRValue
    indices: dict[int, Index]
    start: Index


class _Emitter:
    def __init__(self, product: TiledGemm, first: Point) -> None:
        self.product, self.first, self.code = product, first, first.code
        nest, (self.rows, self.columns) = product.nest, product.operands
        self.position = next(at for at, step in enumerate(nest.steps) if step.kind == "product")
        self.dtype = numpy_dtype(nest.steps[self.position].dtype)
        self.scalar = register_type(self.dtype)
        self.vector = Type(self.scalar, product.lanes)
        self.spill = self.code.reserve(self.scalar, self.rows.side.tile * self.columns.side.tile)
        self.run = self.code.reserve("ptr", 1)
        self.code.store(self.code.offset(self.code.parameters[0], "ptr", product.accesses), self.run)
        self.panels = [panels_of(nest, operand.side) for operand in product.operands]
        # The reduced loops alone, joined where both operands allow as they now lie.
        depth = nest.extents[product.kept :]
        strides = [
            tuple([size * side.tile for size in cuts(depth)[1:]])
            if packed
            else self._strides(side)[product.kept :]
            for side, packed in product.operands
        ]
        self.clips = clips(nest, product.kept, [side.loops[-1] for side, _ in product.operands])
        strides += [(nest.steps[at].strides or ())[product.kept :] for at in self.clips]
        self.depth = Nest(
            depth, tuple([Step(Load(), nest.steps[0].dtype, strides=x) for x in strides])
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

            def tile(own: Index) -> None:
                rows, columns = [panel(blocked, own), passing][:: 1 - 2 * blocked]
                ahead = self._piece_of_run() if product.prefetches_runs else None
                if product.prefetched == blocked:
                    ahead = self._piece_of_panel(blocked, (rows, columns)[blocked], index)
                elif product.prefetched is not None:
                    ahead = self._piece_of_panel(
                        1 - blocked, passing, code.binary("sub", as_value(own), span[0])
                    )
                self._tile(point, rows, columns, ahead)

            code.each(span, tile)

        code.each((0, self.panels[1 - blocked].count, 1), over_block)

    def _piece_of_panel(self, which: int, panel: _Panel, number: Index) -> tuple[IRValue, Index]:
        """Where a tile starts to prefetch, and its pace: those that share a panel each take a part of the next."""
        product, turns = self.product, self.depth.size
        size = turns * product.operands[which].side.tile * self.dtype.itemsize
        is_blocked = which == product.blocked
        sharing = self.panels[1 - which].count if is_blocked else product.per_block
        pace = smaller(ALIGNMENT, ceil_divide(size // turns, sharing))
        distance = self.code.add(
            self.code.scale(number, pace * turns), size * (product.per_block if is_blocked else 1)
        )
        return self.code.offset(panel.address, "i8", distance), pace

    def _piece_of_run(self) -> tuple[IRValue, IRValue]:
        """Where a tile starts to prefetch, and its pace. The run's words move on to the next tile."""
        code = self.code
        run = code.load(POINTER, self.run)
        counter, given_pace, following = (code.offset(run, "i64", word) for word in (1, 2, 3))
        ahead, left, pace = code.load(POINTER, run), code.load(I64, counter), code.load(I64, given_pace)
        code.store(code.offset(ahead, "i8", code.scale(pace, self.product.turns)), run)
        code.store(code.binary("sub", left, 1), counter)
        code.store(code.select(code.compare("eq", left, 1), following, run), self.run)
        return ahead, pace

    def _tile(self, point: Point, rows: _Panel, columns: _Panel, ahead: tuple[IRValue, Index] | None) -> None:
        row_stride = 1 if self.rows.packed else self._strides(self.rows.side)[self.rows.side.loops[-1]]
        singles, vectors, *places = self.depth.all_strides
        code, corner = self.code, point.at(rows.indices | columns.indices)
        firsts, counts, is_empty = clipped(
            corner, self.depth.extents, dict(zip(self.clips, places, strict=True))
        )
        starts = [
            advanced(code, panel.address, self.scalar, list(firsts.values()), [strides[x] for x in firsts])
            for panel, strides in ((rows, singles), (columns, vectors))
        ]

        def accumulate(height: int, width: int, row: Index = 0, column: Index = 0, left: Index = 0) -> None:
            """Sum the part of the tile from `row` and `column` on. `left` counts its columns at a dynamic edge."""
            loaded = width + -width % self.vector.width if self.columns.packed else width
            masked = isinstance(left, IRValue) and not self.columns.packed
            tile = Tile(
                self.vector,
                height,
                loaded,
                row_stride,
                self.columns.side.tile,
                self.depth.extents,
                (singles, vectors),
                ahead is not None,
                self.product.nest.steps[self.position].in_pairs,
                tuple(counts),
                masked,
                isinstance(row, IRValue) or isinstance(left, IRValue),
            )
            code.invoke(
                tile,
                code.offset(starts[0], self.scalar, code.scale(row, row_stride)),
                code.offset(starts[1], self.scalar, column),
                advanced(code, self.spill, self.scalar, [row, column], [self.columns.side.tile, 1]),
                *(ahead or (self.spill, 0)),
                *counts.values(),
                *[left] * masked,
            )

        def by_vectors(height: int, width: Index, row: Index = 0) -> None:
            if isinstance(width, int):
                accumulate(height, width, row)
                return
            lanes = self.vector.width
            code.each(
                (0, width, lanes),
                lambda at: accumulate(height, lanes, row, at, code.remaining(width, at, lanes)),
            )

        def by_rows(height: Index, width: Index) -> None:
            if isinstance(height, int):
                by_vectors(height, width)
                return
            done: Index = 0
            for piece in [each for each in EDGE_HEIGHTS if each < self.rows.side.tile]:
                end = code.binary("sub", height, code.binary("urem", height, piece))
                code.each((done, end, piece), partial(by_vectors, piece, width), empty=True)
                done = end

        if self.product.streams:
            self._prefetch_streams(corner)
        if is_empty:
            with code.when(is_empty):
                code.store(
                    constant(Type(self.scalar, self.rows.side.tile * self.columns.side.tile), 0), self.spill
                )

        def of_width(width: Index) -> None:
            with code.when(code.binary("xor", is_empty, 1)) if is_empty else nullcontext():
                self.panels[0].by_size(code, rows.start, lambda height: by_rows(height, width))
            self._epilogue(corner, rows.start, width)

        self.panels[1].by_size(code, columns.start, of_width)

    def _prefetch_streams(self, corner: Point) -> None:
        """Ask for the tile after the one at `corner`: its rows are too short for the hardware to foresee."""
        code, product, rows = self.code, self.product, self.rows.side
        moving = product.operands[
            product.blocked if typical(product.per_block) > 1 else 1 - product.blocked
        ].side
        following = corner.at({moving.loops[-1]: moving.tile})

        def line(row: Index) -> None:
            point = following.at({rows.loops[-1]: row})
            for at in product.streams:
                point.prefetch(at, self.columns.side.tile)

        code.each((0, rows.tile, 1), line)

    def _epilogue(self, corner: Point, first_row: Index, width: Index) -> None:
        code, lanes, rows, columns = self.code, self.product.lanes, self.rows.side, self.columns.side
        extent = self.product.nest.extents[rows.loops[-1]]
        height: Index = rows.tile
        if not divides(rows.tile, extent):
            height = code.remaining(extent, first_row, rows.tile)

        def part(row: Index, column: Index, count: int) -> None:
            point = corner.at({rows.loops[-1]: row, columns.loops[-1]: column}, count)
            point = point if isinstance(width, int) else point.first(code.remaining(width, column, count))
            held = advanced(code, self.spill, self.scalar, [row, column], [columns.tile, 1])
            point.values[self.position] = Symbol(
                point.lanes(count), code.load(Type(self.scalar, count), held), self.dtype
            )
            point.store_all()

        def line(row: Index) -> None:
            if isinstance(width, IRValue):
                code.each((0, width, lanes), lambda column: part(row, column, lanes))
                return
            whole = width - width % lanes
            if whole:
                part(row, 0, whole)
            if whole < width:
                part(row, whole, width - whole)

        code.each((0, height, 1), line)
