"""The routines that transform a convolution's weights, and that convolve with the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from shaped.compiler.codegen.builder import BIT, Function, Index, IRValue, Type, as_value, constant
from shaped.compiler.codegen.points import Point
from shaped.compiler.codegen.symbol import F32, Symbol
from shaped.compiler.cpu.loops import start
from shaped.compiler.cpu.panels import Panels, advanced
from shaped.compiler.cpu.tiles import Tile
from shaped.compiler.cpu.winograd.matrices import TAPS, matrices, transform
from shaped.compiler.ir.nests import Nest
from shaped.compiler.memory import ALIGNMENT
from shaped.core.sizes import at_most, ceil_divide, larger, smaller

# The last loops of a convolution's nest. Those before them count images.
ROW, COLUMN, FILTER, TAP_ROW, TAP_COLUMN, CHANNEL = range(-6, 0)
FLOAT, FLOAT_BYTES = "float", 4
# The transforms magnify the rounding in a sum over channels, so that sum runs in parts of at most this many.
LONGEST_PART = 64
# How far ahead of their use the weights are asked for.
PREFETCH_BYTES = 24 << 10
# In a 4x4 square, a pixel's rounding errors reach its neighbours. None may be smaller than this share of another.
LEAST_SHARE = 2.0**-8


class Convolution(NamedTuple):
    """A product with the loops above, and the positions of its two operands among the steps."""

    nest: Nest
    image: int
    weights: int

    def squares(self, side: int) -> list[int]:
        """The grid of squares of results. The last of a row or a column overlaps the one before it."""
        extents = self.nest.extents
        return [*extents[:ROW], *[ceil_divide(extents[loop], side) for loop in (ROW, COLUMN)]]


class Blocking(NamedTuple):
    """Squares have this `side`, and a register tile has `height` squares by `width` filters.

    A unit of work has `rows` such tiles down, and `panels` of them across.
    """

    side: int
    height: int
    width: int
    rows: int
    panels: int

    @property
    def places(self) -> int:
        """The elements of a transformed square, each of which has a matrix product of its own."""
        return (self.side + TAPS - 1) ** 2

    @property
    def squares(self) -> int:
        return self.height * self.rows

    def plane(self, line: int) -> int:
        """The room for one place of a unit's squares. An odd number of cache lines spreads places over the sets."""
        per_line = ALIGNMENT // FLOAT_BYTES
        return (ceil_divide(self.squares * line, per_line) | 1) * per_line


def part_length(channels: int) -> int:
    return ceil_divide(channels, max(2, ceil_divide(channels, LONGEST_PART)))


def _by_vectors(
    code: Function, extent: int, lanes: int, first: Index, end: Index, body: Callable[[Index, int], None]
) -> None:
    """`body(start, width)` for the vectors from `first` to `end` of a loop, whose last vector may be narrow."""
    vectors = Panels((extent,), lanes)
    code.each((first, end, lanes), lambda at: vectors.by_size(code, at, partial(body, at)))


@dataclass(frozen=True)
class TransformWeights:
    """From a load over the last four loops to `[panel][place][channel][width]`, rounded once."""

    load: Nest
    side: int
    lanes: int
    width: int
    accesses = 2

    @property
    def grid(self) -> int:
        return ceil_divide(self.load.extents[FILTER], self.lanes)

    @property
    def size(self) -> int:
        filters, *_, channels = self.load.extents
        return ceil_divide(filters, self.width) * (self.side + TAPS - 1) ** 2 * channels * self.width

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        (source, target), (filters, *_, channels) = addresses, self.load.extents
        first, _ = start(code, self.load, [source], 1, 0)
        span, plane = self.side + TAPS - 1, channels * self.width

        def one(at: Index, count: int, channel: Index) -> None:
            point, wide = first.at({FILTER: at, CHANNEL: channel}, count), Type("double", count)
            panel, within = code.unflatten(at, [filters, self.width])
            corner = advanced(
                code, target, FLOAT, [panel, channel, within], [span * span * plane, self.width, 1]
            )

            def load(row: int, column: Index) -> IRValue:
                return code.convert(
                    "fpext", point.at({TAP_ROW: row, TAP_COLUMN: column}).value(0).value, wide
                )

            def store(row: Index, column: int, value: IRValue) -> None:
                narrow = code.convert("fptrunc", value, wide.of(FLOAT))
                place = advanced(code, corner, FLOAT, [row, column], [span * plane, plane])
                code.store(code.widen(narrow, self.lanes, constant(Type(FLOAT), 0)), place)

            transform(code, matrices(self.side).weights, wide, load, store)

        def vector(at: Index, count: int) -> None:
            code.each((0, channels, 1), partial(one, at, count))

        _by_vectors(
            code, filters, self.lanes, code.scale(begin, self.lanes), code.scale(end, self.lanes), vector
        )
        return constant(BIT, 0)


@dataclass(frozen=True)
class Convolve:
    """The nest's addresses are followed by the transformed weights, and by `scratch_bytes` of the thread's own.

    A unit transforms its squares of the image. For each panel of filters it then multiplies, transforms back,
    and runs the epilogue, all within the cache.
    """

    convolution: Convolution
    blocking: Blocking
    lanes: int

    @property
    def accesses(self) -> int:
        return len(self.convolution.nest.all_strides) + 2

    @property
    def squares(self) -> int:
        return math.prod(self.convolution.squares(self.blocking.side))

    @property
    def panels(self) -> Panels:
        return Panels((self.convolution.nest.extents[FILTER],), self.blocking.width)

    @property
    def grid(self) -> int:
        return ceil_divide(self.squares, self.blocking.squares) * self.panels.blocks(self.blocking.panels)

    @property
    def line(self) -> int:
        """The room for the channels of one place of one square."""
        return ceil_divide(self.convolution.nest.extents[CHANNEL], self.lanes) * self.lanes

    @property
    def scratch_bytes(self) -> int:
        blocking = self.blocking
        return blocking.places * (blocking.plane(self.line) + blocking.plane(blocking.width)) * FLOAT_BYTES

    def emit(self, code: Function, addresses: list[IRValue], begin: IRValue, end: IRValue) -> IRValue:
        code.each((begin, end, 1), _Emitter(self, code, addresses).unit)
        return constant(BIT, 0)


class _Emitter:
    def __init__(self, routine: Convolve, code: Function, addresses: list[IRValue]) -> None:
        self.routine, self.code, self.blocking, self.lanes = routine, code, routine.blocking, routine.lanes
        self.nest, self.image, self.weights = routine.convolution
        *own, self.transformed, self.inputs = addresses
        loops, blocking = len(self.nest.extents), routine.blocking
        self.along_channels, _ = start(code, self.nest, own, loops + TAP_ROW, loops + CHANNEL)
        self.along_filters, _ = start(code, self.nest, own, loops + TAP_ROW, loops + FILTER)
        self.side, self.span = blocking.side, blocking.side + TAPS - 1
        # Both are `[place][square][line]`, with a line of channels and one of filters.
        self.input_plane, self.sum_plane = blocking.plane(routine.line), blocking.plane(blocking.width)
        self.sums = code.offset(self.inputs, FLOAT, blocking.places * self.input_plane)
        self.results = code.reserve(FLOAT, self.side**2 * self.lanes)

    def unit(self, number: Index) -> None:
        code, routine, blocking, panels = self.code, self.routine, self.blocking, self.routine.panels
        block, group = code.unflatten(number, [routine.grid, panels.blocks(blocking.panels)])
        first = code.scale(block, blocking.squares)
        count = code.remaining(routine.squares, first, blocking.squares)
        rows = code.binary("udiv", code.binary("add", count, blocking.height - 1), blocking.height)

        def with_panel(panel: Index) -> None:
            filters = code.scale(panel, blocking.width)
            panels.by_size(code, filters, partial(self._multiply, panel, rows))
            code.each((0, count, 1), partial(self._finish, first, filters))

        code.each((0, code.scale(rows, blocking.height), 1), partial(self._transform_inputs, first))
        code.each(panels.block(code, group, blocking.panels), with_panel)

    def _corner(self, square: Index) -> tuple[dict[int, Index], list[Index]]:
        """A square's place in the loops, and how many of its rows and columns belong to earlier squares.

        The last square is repeated to fill a register tile.
        """
        code = self.code
        square = code.intrinsic("smin", as_value(square), as_value(self.routine.squares - 1))
        *images, row, column = code.unflatten(square, self.routine.convolution.squares(self.side))
        indices, overlaps = dict(enumerate(images)), list[Index]()
        for loop, number in ((ROW, row), (COLUMN, column)):
            due = as_value(code.scale(number, self.side))
            indices[loop] = code.intrinsic(
                "smin", due, as_value(larger(0, self.nest.extents[loop] - self.side))
            )
            overlaps.append(code.binary("sub", due, indices[loop]))
        return indices, overlaps

    def _clamped(self, row: Index, column: Index, beyond: int = 0) -> dict[int, Index]:
        """A pixel of a square that reads `beyond` its results. An image smaller than that repeats its edge."""
        indices = {ROW: row, COLUMN: column}
        for loop, index in indices.items():
            if not at_most(self.side, extent := self.nest.extents[loop]):
                indices[loop] = self.code.intrinsic("smin", as_value(index), as_value(extent - 1 + beyond))
        return indices

    def _transform_inputs(self, first: Index, number: Index) -> None:
        code, channels = self.code, self.nest.extents[CHANNEL]
        corner = self.along_channels.at(self._corner(code.add(first, number))[0])

        def vector(channel: Index, count: int) -> None:
            point = corner.at({CHANNEL: channel}, count)
            target = advanced(code, self.inputs, FLOAT, [number, channel], [self.routine.line, 1])
            transform(
                code,
                matrices(self.side).inputs,
                Type(FLOAT, count),
                lambda row, column: (
                    point.at(self._clamped(row, column, TAPS - 1)).wide(self.image, count).value
                ),
                lambda row, column, x: code.store(x, self._place(target, self.input_plane, row, column)),
            )

        _by_vectors(code, channels, self.lanes, 0, channels, vector)

    def _place(self, first: IRValue, plane: int, row: Index, column: Index) -> IRValue:
        return advanced(self.code, first, FLOAT, [row, column], [self.span * plane, plane])

    def _multiply(self, panel: Index, rows: IRValue, filters: int) -> None:
        """The weights are read in the order of their memory. The tiles that share a part prefetch a later one."""
        code, blocking, line, channels = (
            self.code,
            self.blocking,
            self.routine.line,
            self.nest.extents[CHANNEL],
        )
        height, width, length = blocking.height, blocking.width, part_length(channels)
        pace = min(ALIGNMENT, ceil_divide(width * FLOAT_BYTES, blocking.rows))

        def part(place: Index, depth: int, adds: bool, channel: Index) -> None:
            loaded = filters + -filters % self.lanes
            tile = Tile(
                Type(FLOAT, self.lanes),
                height,
                loaded,
                line,
                width,
                (depth,),
                ((1,), (width,)),
                True,
                False,
                adds=adds,
            )
            strides = [blocking.places * channels * width, channels * width, width]
            weights = advanced(code, self.transformed, FLOAT, [panel, place, channel], strides)

            def one(row: Index) -> None:
                code.invoke(
                    tile,
                    advanced(
                        code, self.inputs, FLOAT, [place, row, channel], [self.input_plane, height * line, 1]
                    ),
                    weights,
                    advanced(code, self.sums, FLOAT, [place, row], [self.sum_plane, height * width]),
                    code.offset(weights, "i8", code.add(code.scale(row, pace * depth), PREFETCH_BYTES)),
                    pace,
                )

            code.each((0, rows, 1), one)

        def product(place: Index) -> None:
            first = channels % length or length
            part(place, first, False, 0)
            code.each((first, channels, length), partial(part, place, length, True), empty=True)

        code.each((0, blocking.places, 1), product)

    def _finish(self, first: Index, filters: Index, number: Index) -> None:
        code, extent = self.code, self.nest.extents[FILTER]
        indices, overlaps = self._corner(code.add(first, number))
        corner = self.along_filters.at(indices)
        position = next(at for at, step in enumerate(self.nest.steps) if step.kind == "product")

        def vector(at: Index, count: int) -> None:
            point, type = corner.at({FILTER: at}, count), Type(FLOAT, count)
            within = code.binary("sub", as_value(at), filters)
            sums = advanced(code, self.sums, FLOAT, [number, within], [self.blocking.width, 1])
            transform(
                code,
                matrices(self.side).results,
                type,
                lambda row, column: code.load(type, self._place(sums, self.sum_plane, row, column)),
                lambda row, column, x: code.store(x, self._result(row, column)),
            )
            with code.when(self._is_doubtful(point)):
                self._sum_directly(point)

            def epilogue(row: Index, column: Index) -> None:
                own = point.at({ROW: row, COLUMN: column})
                own.values[position] = Symbol(
                    own.lanes(count), code.load(type, self._result(row, column)), F32
                )
                own.store_all()

            ends = [smaller(self.side, each) for each in self.nest.extents[ROW:FILTER]]
            rows, columns = ((first, end, 1) for first, end in zip(overlaps, ends, strict=True))
            code.each(rows, lambda row: code.each(columns, partial(epilogue, row)))

        end = code.add(filters, code.remaining(extent, filters, self.blocking.width))
        _by_vectors(code, extent, self.lanes, filters, end, vector)

    def _result(self, row: Index, column: Index) -> IRValue:
        return advanced(self.code, self.results, FLOAT, [row, column], [self.side * self.lanes, self.lanes])

    def _pixels(self) -> list[tuple[int, int]]:
        return [divmod(number, self.side) for number in range(self.side**2)]

    def _is_doubtful(self, point: Point) -> IRValue:
        """Whether a result is not finite, as it is if an operand is not, or is lost in the errors of another."""
        code, lanes, type = self.code, point.lanes(point.width), Type(FLOAT, point.width)
        sizes = [abs(Symbol(lanes, code.load(type, self._result(*at)), F32)) for at in self._pixels()]
        # As integers, infinity and NaN are the greatest.
        bits = [size.view("i4") for size in sizes]
        largest = reduce(lambda x, y: x.call("maximum", x, y), bits).view(F32)
        doubtful = code.any((~(largest < math.inf)).value)
        if self.side == 2:  # No result depends on a pixel outside its window.
            return doubtful
        least = largest * LEAST_SHARE
        stand_out = reduce(partial(code.binary, "and"), [code.any((size > least).value) for size in sizes])
        lost = code.binary("and", code.binary("xor", stand_out, 1), code.any((largest > 0).value))
        return code.binary("or", doubtful, lost)

    def _sum_directly(self, point: Point) -> None:
        code, pixels = self.code, self._pixels()

        def turn(number: Index, totals: list[IRValue]) -> list[IRValue]:
            indices = code.unflatten(number, self.nest.extents[TAP_ROW:])
            tap = point.at(dict(zip((TAP_ROW, TAP_COLUMN, CHANNEL), indices, strict=True)))
            weights, following = tap.wide(self.weights, point.width).value, []
            strides = (self.nest.steps[self.image].strides or ())[ROW:FILTER]
            for pixel, total in zip(pixels, totals, strict=True):
                single = code.load(
                    Type(FLOAT),
                    advanced(
                        code, tap.addresses[self.image], FLOAT, [*self._clamped(*pixel).values()], strides
                    ),
                )
                following.append(code.intrinsic("fmuladd", code.splat(single, point.width), weights, total))
            return following

        zeros = [constant(Type(FLOAT, point.width), 0)] * len(pixels)
        totals = code.fold((0, math.prod(self.nest.extents[TAP_ROW:]), 1), zeros, turn)
        for pixel, total in zip(pixels, totals, strict=True):
            code.store(total, self._result(*pixel))
