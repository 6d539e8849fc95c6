"""Sums a product in parts where that lets each thread read only the rows that it wrote.

Such are the batch in a weight's gradient, and the weight in the product of a small batch. Reading another
core's rows is slow, and so is that core's next writing of them, which waits for all copies to be given up.
"""

import math

from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.passes.splitting import split
from shaped.core.sizes import divides, is_dynamic, typical

# Partial sums pass between cores in place of the operands, if those have this many elements for each.
READ_PER_PARTIAL_SUM = 2
# A shorter dynamic loop would leave too large a share over.
SHORTEST_UNEVEN = 128


def split_by_owner(kernel: LoopKernel, threads: int, shares: dict[Allocation, int]) -> list[LoopKernel]:
    """`shares` gains the stride along which each operand is now divided."""
    owned = _owned_along_sum(kernel)
    results = typical(math.prod(kernel.nest.extents[: kernel.kept]))
    most = min(threads, sum(typical(buffer.size) for buffer in owned) // (READ_PER_PARTIAL_SUM * results))
    parts = max([count for count in range(2, most + 1) if not threads % count], default=1)
    extent = kernel.nest.extents[kernel.kept] if owned else 1
    if parts == 1 or (
        not divides(parts, extent) and is_dynamic(extent) and typical(extent) < SHORTEST_UNEVEN
    ):
        return [kernel]
    for buffer, stride in owned.items():
        shares.setdefault(buffer, stride)
    return split(kernel, parts)


def _owned_along_sum(kernel: LoopKernel) -> dict[Allocation, int]:
    """The operands that threads write, and whose rows the first reduced loop walks; with that loop's stride."""
    steps, kept = kernel.nest.steps, kernel.kept
    is_plain = [step.kind for step in steps[:3]] == ["load", "load", "product"] and kernel.reduced
    if not is_plain or any(step.clip for step in steps):
        return {}
    operands = [(step.buffer, step.strides or ()) for step in steps[:2]]
    # A load that the sum does not move may serve later steps too.
    if not all(strides[kept] for _, strides in operands):
        return {}
    return {
        buffer: strides[kept]
        for buffer, strides in operands
        if buffer and buffer.role in ("temporary", "state") and not buffer.is_reused
        if strides[kept] == max(strides, key=typical)
    }
