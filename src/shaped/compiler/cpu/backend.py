"""The CPU's side of `shaped.compiler.backend.Backend`."""

import math

from shaped.compiler.cpu.loops import streamed_weights
from shaped.compiler.cpu.machine import host
from shaped.compiler.cpu.tiling import best_tiling, cycles_of
from shaped.compiler.cpu.winograd.planning import suits_winograd
from shaped.compiler.ir.kernels import LoopKernel, instructions
from shaped.compiler.ir.nests import Nest
from shaped.core.sizes import ceil_divide, typical
from shaped.core.threads import get_num_threads

MOST_BANDS = 64
DEPTH_SLACK = 16


def product_layout(nest: Nest, reduced: int) -> int | None:
    tiling = best_tiling(LoopKernel(nest, reduced), host())
    return tiling.columns.loops[-1] if tiling else None


def scans() -> bool:
    return True


def multiplies_pairs() -> bool:
    """Intel's processors have the instruction too, but run it no faster than two multiply-adds."""
    return host().name.startswith("znver") and "+avx512bf16" in host().features.split(",")


def multiplies_halves() -> bool:
    return False


def accepts(merged: LoopKernel, first: LoopKernel) -> bool:
    """A merge may cost what a pass over the results would, but must not spoil a product's tiles."""
    before = best_tiling(first, host())
    if before is None:
        # The sums of a weight's rows come one at a time, and what follows is quicker on a register of them.
        return not (first.reduced and streamed_weights(first, host()))
    results = typical(math.prod(first.nest.extents[: first.kept]))
    after = best_tiling(merged, host())
    return after is not None and after.cycles <= before.cycles * 1.02 + results * (
        0.5 + instructions(merged.nest) / 64
    )


def split_count(kernel: LoopKernel) -> int:
    if suits_winograd(kernel, host()):
        return 1
    extents, threads, costs = kernel.nest.extents, get_num_threads(), host().costs
    true_depth = math.prod(extents[kernel.kept :])
    results, depth = typical(math.prod(extents[: kernel.kept])), typical(true_depth)
    tasks = int(cycles_of(kernel, host()) // costs.shortest_task)
    if best_tiling(kernel, host()):
        # A sum over images, as for a convolution's weights, streams both operands unless its parts are shallow.
        over_images = kernel.reduced > 2 and all(x.role in ("temporary", "input") for x in kernel.reads)
        if over_images and depth >= 2 * costs.shallow_depth and results < costs.few_results:
            return ceil_divide(true_depth, costs.shallow_depth)
        # The second test guards a sum that is typically short against growing too long for f32.
        if depth > costs.deepest_product or true_depth > DEPTH_SLACK * costs.deepest_product:
            return ceil_divide(true_depth, costs.shallow_depth if results < depth else costs.deepest_product)
        has_few_results = results < 256 * threads
    elif (
        tasks
        and depth >= 4 * costs.band_rows
        and any(abs(typical(strides[-1])) > 1 for strides in kernel.nest.all_strides)
    ):
        # Rows of a wide matrix are best summed in bands, which are read while they are in the cache.
        return min(depth // costs.band_rows, MOST_BANDS)
    else:
        has_few_results = results < 8 * threads
    return min(tasks, 8 * threads, depth // 32) if has_few_results and threads > 1 else 1
