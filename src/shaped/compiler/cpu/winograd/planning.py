"""Finds the products that are 3x3 convolutions, and plans Winograd's method for those that it makes faster."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from shaped.compiler.cpu.loops import anonymous
from shaped.compiler.cpu.machine import Machine
from shaped.compiler.cpu.stages import (
    Address,
    Stage,
    addresses_of,
    scratch_of_threads,
    spread,
    task_count,
)
from shaped.compiler.cpu.tiling import (
    WEIGHT_VECTORS,
    constant_loads,
    cycles_of,
    is_fixed,
    tile_cycles,
    tile_shapes,
)
from shaped.compiler.cpu.winograd.matrices import TAPS
from shaped.compiler.cpu.winograd.routines import (
    CHANNEL,
    FILTER,
    FLOAT_BYTES,
    Blocking,
    Convolution,
    Convolve,
    TransformWeights,
    part_length,
)
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest
from shaped.compiler.memory import ALIGNMENT
from shaped.core.sizes import ceil_divide, is_dynamic, same
from shaped.dtypes import f32

# By the side of a square. With fewer channels, the error can pass twice that of the direct sum.
FEWEST_CHANNELS = {2: 8, 4: 64}
# The direct method must be this much slower, since it can skip padding and share a pass with its neighbours.
LEAST_GAIN = 1.3
# Cycles for one vector at one place of a square, to transform the image or the sums, and the weights.
TRANSFORMING, TRANSFORMING_WEIGHTS = 5, 12
# What a byte of transformed weights costs more at its first use in a call, when it is in no cache.
COLD_BYTE = 1 / 16
# How many squares in a unit are worth trying.
MOST_SQUARES = 96
# The share of the cache that a unit's own memory can keep, and that of a wait which prefetching hides.
HELD_SHARE, HIDDEN_SHARE = 0.6, 0.85


class _Choice(NamedTuple):
    """The cycles of the busiest thread, and of one unit."""

    cycles: float
    unit_cycles: float
    blocking: Blocking


def suits_winograd(kernel: LoopKernel, machine: Machine) -> bool:
    return _chosen(kernel, machine, 1) is not None


def winograd_stages(kernel: LoopKernel, machine: Machine, threads: int) -> list[Stage]:
    """The stage that transforms the weights and the one that convolves; none if the method does not suit."""
    if not (found := _chosen(kernel, machine, threads)):
        return []
    (nest, image, weights), (_, unit_cycles, blocking) = found
    addresses, lanes, source = addresses_of(kernel), machine.vector_bytes // FLOAT_BYTES, nest.steps[weights]
    load = Nest(nest.extents, (source,)).reordered(range(FILTER, 0))
    transforming = TransformWeights(anonymous(load), blocking.side, lanes, blocking.width)
    is_constant = source.buffer is not None and source.buffer.role == "constant"
    transformed = Address(Allocation(f32, transforming.size, "constant" if is_constant else "temporary"))
    tasks = task_count(transforming.size // lanes * TRANSFORMING_WEIGHTS, machine, threads)
    first = spread(transforming, (addresses[weights], transformed), tasks, threads, kernel)
    first.prepared, first.packs = is_constant, True
    routine = Convolve(Convolution(anonymous(nest), image, weights), blocking, lanes)
    scratch = scratch_of_threads(routine.scratch_bytes, threads)
    tasks = task_count(routine.grid * int(unit_cycles), machine, threads)
    return [first, spread(routine, (*addresses.values(), transformed, scratch), tasks, threads, kernel)]


def _chosen(kernel: LoopKernel, machine: Machine, threads: int) -> tuple[Convolution, _Choice] | None:
    """Whether there is a choice does not depend on the threads."""
    convolution = _recognised(kernel)
    if not convolution or convolution.nest.extents[CHANNEL] > machine.costs.deepest_product:
        return None
    extents, is_steady = convolution.nest.extents, convolution.weights in constant_loads(kernel)
    typical = convolution._replace(nest=anonymous(convolution.nest.typical()))
    sides = [side for side, fewest in FEWEST_CHANNELS.items() if extents[CHANNEL] >= fewest]
    times = {side: _time(typical, side, is_steady, machine) for side in sides}
    cold = extents[CHANNEL] * extents[FILTER] * FLOAT_BYTES * COLD_BYTE
    for side in sorted(sides, key=lambda side: times[side] + cold * (side + TAPS - 1) ** 2):
        if times[side] * LEAST_GAIN < cycles_of(kernel, machine):
            return convolution, _best_blocking(typical, side, machine, threads)
    return None


def _recognised(kernel: LoopKernel) -> Convolution | None:
    """The kernel as a convolution, if two of its reduced loops are taps that move as two kept ones do."""
    nest, product = kernel.nest, kernel.product
    if not product or kernel.reduced != 3 or product.dtype is not f32 or product.in_pairs:
        return None
    if any(nest.steps[at].kind != "load" or nest.steps[at].is_indirect for at in product.operands):
        return None
    kept, reduced = range(kernel.kept), range(kernel.kept, len(nest.extents))
    for image, weights in (product.operands, product.operands[::-1]):
        moves, weight_moves = (nest.steps[at].strides or () for at in (image, weights))
        filters = [loop for loop in kept if weight_moves[loop]]
        taps = {
            loop: tap
            for tap in reduced
            for loop in kept
            if same(nest.extents[tap], TAPS) and moves[tap] and same(moves[tap], moves[loop])
        }
        channels = [loop for loop in reduced if loop not in taps.values()]
        if (len(filters), len(taps), len(channels)) != (1, 2, 1) or moves[filters[0]]:
            continue
        if is_fixed(nest, nest.steps[weights]) and not is_dynamic(nest.extents[channels[0]]):
            images = [loop for loop in kept if loop not in (*taps, *filters)]
            order = [*images, *taps, *filters, *taps.values(), *channels]
            return Convolution(nest.reordered(order), image, weights)
    return None


def _time(convolution: Convolution, side: int, is_steady: bool, machine: Machine) -> float:
    """On one thread, with the weights' transform unless that serves many calls."""
    cycles, _, blocking = _best_blocking(convolution, side, machine, 1)
    extents, lanes = convolution.nest.extents, machine.vector_bytes // FLOAT_BYTES
    vectors = blocking.places * extents[CHANNEL] * ceil_divide(extents[FILTER], lanes)
    return cycles + (0 if is_steady else vectors * TRANSFORMING_WEIGHTS)


@lru_cache(maxsize=256)
def _best_blocking(convolution: Convolution, side: int, machine: Machine, threads: int) -> _Choice:
    model = _Model(convolution, side, machine)
    return min(model.choice(blocking, threads) for blocking in model.blockings(threads))


class _Model:
    """Estimates of cycles, for a convolution of constant sizes."""

    def __init__(self, convolution: Convolution, side: int, machine: Machine) -> None:
        (nest, image, weights), costs = convolution, machine.costs
        self._side, self._machine, self._lanes = side, machine, machine.vector_bytes // FLOAT_BYTES
        self._squares, self._channels = math.prod(convolution.squares(side)), nest.extents[CHANNEL]
        self._vectors = ceil_divide(nest.extents[FILTER], self._lanes)
        strides = {at: step.strides for at, step in enumerate(nest.steps) if step.strides and at != weights}
        # Added for each vector that is not contiguous in the image, and in the epilogue's accesses.
        self._gathering = (strides.pop(image)[CHANNEL] != 1) * self._lanes * costs.gathering
        self._scattering = sum(abs(x[FILTER]) > 1 for x in strides.values()) * self._lanes * costs.scattering

    def blockings(self, threads: int) -> Iterator[Blocking]:
        """All have one width, so that one transform of the weights serves every batch size."""
        count = min(self._vectors, WEIGHT_VECTORS)
        tallest = max(rows for rows, own in tile_shapes(self._squares, count, self._machine) if own == count)
        for height in range(ceil_divide(tallest, 2), tallest + 1):
            for rows in range(1, ceil_divide(min(self._squares, MOST_SQUARES), height) + 1):
                blocks = ceil_divide(self._squares, rows * height)
                for groups in {1, threads, ceil_divide(threads, blocks)}:
                    panels = ceil_divide(self._vectors, count * groups)
                    yield Blocking(self._side, height, count * self._lanes, rows, panels)

    def choice(self, blocking: Blocking, threads: int) -> _Choice:
        count = blocking.width // self._lanes
        vectors = min(self._vectors, blocking.panels * count)
        reading = (
            ceil_divide(self._channels, self._lanes) * blocking.places * (TRANSFORMING + self._gathering)
        )
        writing = vectors * (blocking.places * TRANSFORMING + self._side**2 * self._scattering)
        unit = self._multiplying(blocking, vectors) + blocking.squares * (reading + writing)
        units = ceil_divide(self._squares, blocking.squares) * ceil_divide(self._vectors, vectors)
        return _Choice(ceil_divide(units, threads) * unit, unit, blocking)

    def _multiplying(self, blocking: Blocking, vectors: int) -> float:
        """One unit's products, and its wait for the weights and for what overflows the cache."""
        costs, cache, channels = self._machine.costs, self._machine.cache_bytes, self._channels
        depth, (whole, rest) = part_length(channels), divmod(vectors, blocking.width // self._lanes)
        row = whole * tile_cycles(blocking.height, blocking.width // self._lanes, depth, costs)
        row += tile_cycles(blocking.height, rest, depth, costs) if rest else 0
        busy = blocking.places * blocking.rows * row * channels / depth
        held = blocking.squares * blocking.places * (channels + blocking.width) * FLOAT_BYTES
        weights = blocking.places * channels * vectors * self._machine.vector_bytes
        far = weights * (held + weights > cache) + 2 * blocking.panels * max(0, held - cache * HELD_SHARE)
        # Nothing is written back, so these bytes come twice as fast as streamed ones.
        waiting = far / (2 * costs.streamed_bytes_per_cycle)
        # Each turn of a tile prefetches one line at most.
        hidden = min(1, blocking.rows * ALIGNMENT / (blocking.width * FLOAT_BYTES)) * HIDDEN_SHARE
        return busy + waiting - hidden * min(busy, waiting)
