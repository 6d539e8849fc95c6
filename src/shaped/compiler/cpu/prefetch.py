"""Has the GEMMs of a task prefetch what its later calls, and the next task's, will touch.

A product leaves the memory idle, and the short loops between products wait for nothing else.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from shaped.compiler.cpu.gemm import TiledGemm
from shaped.compiler.cpu.stages import Address, Call
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.memory import ALIGNMENT
from shaped.core.sizes import is_dynamic

# Bytes for each turn of a tile, at least. A slower pace would have to start so early that data is lost again.
SLOWEST_PACE = 16
MOST_RUNS = 16


class Region(NamedTuple):
    start: Address
    size: int


def with_prefetches(calls: Sequence[Call], tasks: int) -> list[Call]:
    """The calls of a task, each region being fetched as late as the products before its first use allow."""
    cold = _first_touches(calls, tasks)
    carriers = {
        at: call.routine
        for at, call in enumerate(calls)
        if isinstance(call.routine, TiledGemm) and call.routine.prefetched is None
        if not is_dynamic(call.routine.tiles, call.routine.turns)
    }
    needed = sum(region.size for regions in cold for region in regions)
    if not carriers or not needed:
        return list(calls)
    even_pace = -(-needed // sum(product.tiles * product.turns for product in carriers.values()))
    pace = min(ALIGNMENT, max(SLOWEST_PACE, even_pace * 5 // 4))
    waiting, result = deque[Region](), list(calls)
    # Backwards through the next task, which leaves what it cannot fetch itself, and then through this one.
    for task in (1, 0):
        for at, call in reversed(list(enumerate(calls))):
            runs = _runs(carriers[at], waiting, pace) if at in carriers else []
            if runs and not task:
                idle = call.addresses[0], Address(None), Address(None)
                result[at] = call._replace(
                    routine=replace(carriers[at], prefetches_runs=True),
                    addresses=(*call.addresses, *runs, *idle),
                )
            waiting += [Region(x._replace(offset=task * size), size) for x, size in reversed(cold[at])]
    return result


def _first_touches(calls: Sequence[Call], tasks: int) -> list[list[Region]]:
    """For each call, the task's part of each buffer that it touches first, where that part is in one piece."""
    seen: set[Allocation] = set()
    found: list[list[Region]] = []
    for call in calls:
        found.append([])
        for address in call.addresses:
            buffer = address.buffer
            is_whole = (
                buffer and buffer.bytes == address.per_task * tasks and not is_dynamic(address.per_task)
            )
            if buffer and buffer not in seen and is_whole and address.per_task:
                seen.add(buffer)
                found[-1].append(Region(address, address.per_task))
    return found


def _runs(product: TiledGemm, waiting: deque[Region], pace: int) -> list[Address]:
    """Take what the product has time for from `waiting`, ends first. See `TiledGemm.prefetches_runs` for the words."""
    words, left, per_tile = list[Address](), product.tiles, product.turns * pace
    while waiting and left and len(words) < 3 * MOST_RUNS:
        start, size = waiting.popleft()
        tiles = min(left, -(-size // per_tile))
        if rest := max(0, size - tiles * per_tile):
            waiting.appendleft(Region(start, rest))
        own_pace = -(-(size - rest) // (tiles * product.turns))
        words[:0] = start._replace(offset=start.offset + rest), Address(None, tiles), Address(None, own_pace)
        left -= tiles
    return words
