"""The cost model's constants, which are fitted to timings. Each kind of processor has one record of them."""

from typing import NamedTuple


class Costs(NamedTuple):
    """In cycles, unless a name says otherwise."""

    # A microkernel's stalls, in 40ths of a cycle for each vector that it loads and for each turn.
    vector_stall: int
    turn_stall: int
    # Until the result of an addition or a multiply-add can be used.
    latency: int = 4
    # Multiply-adds that start in each cycle, and how many sums a small tile takes turns between to keep them going.
    pipes: int = 2
    independent_sums: int = 8
    # Vector registers that a tile leaves to its single elements, and to loads that start early.
    spare_registers: int = 1
    # Per element, to pack an operand that is contiguous along the tile, along the reduction, or neither.
    copying: float = 0.2
    transposing: float = 0.35
    gathering: float = 1.0
    # Per result, for each access in an epilogue that is not contiguous along the columns.
    scattering: float = 1.5
    # Handing a task to another core, and its data with it, pays from this length.
    shortest_task: int = 6000
    # What one core reads from beyond its own cache and writes back, and what it reads from its L2 cache.
    streamed_bytes_per_cycle: int = 4
    cached_bytes_per_cycle: int = 128
    # A slice of columns waits this long at the start of each row that is not in the cache.
    row_miss: int = 100
    # Slices are no smaller than it takes for each kernel's data to fit the L1 cache.
    slice_bytes: int = 32 << 10
    # Calls for less than this share of that cost more than the cache saves. A prime number of rows would give them.
    smallest_slice_share: float = 1 / 16
    # What a kernel may lose by being sliced: a share of its time, and some cycles for each slice.
    slicing_share: float = 0.08
    slice_overhead: int = 150
    # A tile sums in f32, and its two panels should stay in the L2 cache.
    deepest_product: int = 4096
    # Partial sums of up to `few_results` cost little beside parts of this depth.
    shallow_depth: int = 1024
    few_results: int = 100_000
    # The rows of a wide matrix that are summed together, while they are in the cache.
    band_rows: int = 64
    # Skipping padding must save this share of a product's time, after the check of each weight.
    least_skipped_share: float = 0.02
    weight_check: float = 0.5


# A 64-byte vector is a whole line from the L2 cache, which favours tall tiles.
WIDE_VECTORS = Costs(vector_stall=8, turn_stall=0)
# Narrow vectors come with few registers, and a tile needs them all to hide a late load.
NARROW_VECTORS = Costs(vector_stall=2, turn_stall=20)
# From LLVM's scheduling models, not from timings: see `benchmarks.tile_model`. A tile that suits four pipes suits two,
# and one that fills the registers makes LLVM spill sums.
NEON = Costs(vector_stall=2, turn_stall=20, pipes=4, independent_sums=12, spare_registers=8)
