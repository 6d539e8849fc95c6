"""Chooses how a product is cut into register tiles, from a model of their cost in cycles.

A tile has `rows` x `columns` accumulators. At each turn of the reduced loops it loads vectors of one operand
along the columns, and multiplies them by single elements of the other, one for each row.
"""

import math
from collections.abc import Collection
from functools import lru_cache
from itertools import compress, product
from typing import NamedTuple

from shaped.compiler.artifact import LARGE_WEIGHT
from shaped.compiler.cpu.costs import Costs
from shaped.compiler.cpu.loops import anonymous, loop_cycles
from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.tiles import copies_of
from shaped.compiler.ir.instructions import Clip
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Nest, Sizes, Step
from shaped.core.sizes import is_dynamic, typical

CANDIDATES = 8
# The width of a large weight's panels. It is the same for any number of rows, so one packed copy serves all.
WEIGHT_VECTORS = 2


class Side(NamedTuple):
    """The load at `step`, and the kept loops that only it varies with. The last is cut into tiles of `tile`."""

    step: int
    loops: Sizes
    tile: int


class Tiling(NamedTuple):
    cycles: float
    rows: Side
    columns: Side


def constant_loads(kernel: LoopKernel) -> set[int]:
    """The loads that read the same elements of the same values at every size, and so can be packed once."""
    nest = kernel.nest
    return {at for at, x in enumerate(nest.steps) if x.buffer and x.buffer.packs_once and is_fixed(nest, x)}


def is_fixed(nest: Nest, step: Step) -> bool:
    """Whether an access touches the same places at every size."""
    strides = step.strides or ()
    return not is_dynamic(step.offset, *strides, *compress(nest.extents, strides))


def cycles_of(kernel: LoopKernel, machine: Machine, shared: Collection[int] | None = None) -> float:
    """An estimate of a kernel's time on one thread."""
    tiling = best_tiling(kernel, machine, shared)
    return tiling.cycles if tiling else loop_cycles(kernel, machine)[0]


def work_of(kernel: LoopKernel, machine: Machine) -> int:
    """`cycles_of`, in proportion to the kernel's points if their number is dynamic."""
    cycles, points = cycles_of(kernel, machine), kernel.nest.size
    return (
        points * max(1, round(1024 * cycles / typical(points))) // 1024 if is_dynamic(points) else int(cycles)
    )


def best_tiling(kernel: LoopKernel, machine: Machine, shared: Collection[int] | None = None) -> Tiling | None:
    """The cheapest tiling of a kernel with a product, or None if plain loops cost less.

    Packing is free for the loads at the positions `shared`: by default, those of constants.
    """
    if (step := kernel.product) is None:
        return None
    free = frozenset(step.operands).intersection(constant_loads(kernel) if shared is None else shared)
    return _best_tiling(anonymous(kernel.nest.typical()), kernel.reduced, free, _weights(kernel), machine)


def _weights(kernel: LoopKernel) -> frozenset[int]:
    """The loads of large constants."""
    buffers = {at: kernel.nest.steps[at].buffer for at in constant_loads(kernel)}
    return frozenset(
        at for at, x in buffers.items() if x and x.role == "constant" and x.typical_bytes >= LARGE_WEIGHT
    )


@lru_cache(maxsize=1024)
def _best_tiling(
    nest: Nest, reduced: int, free: frozenset[int], weights: frozenset[int], machine: Machine
) -> Tiling | None:
    kernel = LoopKernel(nest, reduced)
    kept, step = kernel.kept, kernel.product
    if step is None or step.dtype.kind != "float":
        return None
    operands = [nest.steps[each] for each in step.operands]
    if any(operand.kind != "load" or operand.is_indirect for operand in operands):
        return None
    lanes = machine.vector_bytes * 8 // step.dtype.bits
    results, depth = math.prod(nest.extents[:kept]), math.prod(nest.extents[kept:])
    epilogue = [
        x.strides for at, x in enumerate(nest.steps) if x.strides is not None and at not in step.operands
    ]
    best: Tiling | None = None
    for single, vectors in (step.operands, step.operands[::-1]):
        row_loops, column_loops = (
            _own_loops(nest, kept, single, vectors),
            _own_loops(nest, kept, vectors, single),
        )
        for row, column in product(row_loops[::-1], column_loops[::-1]):
            height, width = nest.extents[row], nest.extents[column]
            cycles, rows, count = best_tiles(height, width, depth, lanes, machine, vectors in weights)[0]
            cycles *= results // (height * width)
            cycles *= math.prod(clip.share for clip in clips(nest, kept, (row, column)).values())
            cycles += 0 if vectors in free else _packing_cycles(nest, kept, vectors, column, machine.costs)
            cycles += (
                results * machine.costs.scattering * sum(abs(strides[column]) > 1 for strides in epilogue)
            )
            # Results in their logical order are likelier to suit what uses them.
            cycles += 0 if epilogue or column == kept - 1 else results * machine.costs.scattering
            if best is None or cycles < best.cycles:
                best = Tiling(
                    cycles,
                    Side(single, _last(row_loops, row), rows),
                    Side(vectors, _last(column_loops, column), count * lanes),
                )
    return best if best and best.cycles < loop_cycles(kernel, machine)[0] else None


def other_tiles(kernel: LoopKernel, best: Tiling, machine: Machine) -> list[Tiling]:
    """`best`, and the same loops in the next best tiles, which may divide more evenly among threads."""
    nest, kept = kernel.nest.typical(), kernel.kept
    height, width = (nest.extents[side.loops[-1]] for side in (best.rows, best.columns))
    lanes = machine.vector_bytes * 8 // nest.steps[best.rows.step].dtype.bits
    is_weight = best.columns.step in _weights(kernel)
    tiles = best_tiles(height, width, math.prod(nest.extents[kept:]), lanes, machine, is_weight)
    blocks = math.prod(nest.extents[:kept]) // (height * width)
    return [
        Tiling(
            best.cycles + (cycles - tiles[0][0]) * blocks,
            best.rows._replace(tile=rows),
            best.columns._replace(tile=count * lanes),
        )
        for cycles, rows, count in tiles
    ]


def clips(nest: Nest, kept: int, tiled: Collection[int]) -> dict[int, Clip]:
    """The position steps by which whole tiles can skip the turns of an outer reduced loop, or all turns."""
    return {
        at: step.clip
        for at, step in enumerate(nest.steps)
        if step.clip and step.strides
        if not any(step.strides[loop] for loop in (*tiled, -1)) and any(step.strides[:kept])
    }


def _own_loops(nest: Nest, kept: int, step: int, other: int) -> list[int]:
    mine, theirs = nest.steps[step].strides or (), nest.steps[other].strides or ()
    return [loop for loop in range(kept) if mine[loop] and not theirs[loop]]


def _last(loops: list[int], last: int) -> Sizes:
    return tuple(sorted(loops, key=lambda loop: loop == last))


def _packing_cycles(nest: Nest, kept: int, position: int, column: int, costs: Costs) -> float:
    step = nest.steps[position]
    assert step.strides is not None
    each = (
        costs.copying
        if step.strides[column] == 1
        else costs.transposing
        if 1 in step.strides[kept:]
        else costs.gathering
    )
    return each * nest.footprint(step.strides)


@lru_cache(maxsize=1024)
def best_tiles(
    height: int, width: int, depth: int, lanes: int, machine: Machine, is_weight: bool = False
) -> list[tuple[float, int, int]]:
    """Tiles for a block of results, best first, as their cycles, rows and vectors."""
    vectors = -(-width // lanes)

    def cycles(rows: int, count: int) -> float:
        pieces = product(_pieces(height, rows), _pieces(vectors, count))
        return sum(
            across * down * tile_cycles(m, n, depth, machine.costs) for (m, across), (n, down) in pieces
        )

    tiles = tile_shapes(height, vectors, machine)
    if is_weight:
        tiles = [(rows, count) for rows, count in tiles if count == min(vectors, WEIGHT_VECTORS)]
    return sorted((cycles(*tile), *tile) for tile in tiles)[:CANDIDATES]


def tile_shapes(height: int, vectors: int, machine: Machine) -> list[tuple[int, int]]:
    """The rows and vectors of the tiles that fit the registers, and a block of this size."""
    free = machine.registers - machine.costs.spare_registers
    return [
        (rows, count)
        for count in range(1, min(vectors, machine.registers // 5) + 1)
        # Each row needs a general register for its address, too.
        for rows in range(1, min(height, 12, (free - count) // count) + 1)
    ]


def tile_cycles(rows: int, vectors: int, depth: int, costs: Costs) -> float:
    sums = rows * vectors
    turn = max(sums / costs.pipes, costs.latency * 1.1 / copies_of(sums, costs), (rows + vectors) / 2)
    turn += (rows + costs.vector_stall * vectors + costs.turn_stall) / 40
    return depth * turn + sums + 24


def _pieces(extent: int, tile: int) -> list[tuple[int, int]]:
    """The sizes of the tiles that cover `extent`, and how many there are of each."""
    whole, rest = divmod(extent, tile)
    return [(size, count) for size, count in ((tile, whole), (rest, 1)) if size and count]
