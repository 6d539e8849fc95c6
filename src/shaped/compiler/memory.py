"""Gives temporaries places in one arena, so that those never alive together share memory."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence

from shaped.compiler.ir.nests import Allocation

ALIGNMENT = 64
TOLERATED_GROWTH = 1.25


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan_arena(uses: Sequence[Iterable[Allocation]]) -> tuple[dict[Allocation, int], int]:
    """Byte offsets for the buffers that each stage in turn uses, and the arena's size."""
    stages = [list(buffers) for buffers in uses]
    last_use = {buffer: stage for stage, buffers in enumerate(stages) for buffer in buffers}
    offsets: dict[Allocation, int] = {}
    gaps: list[tuple[int, int]] = []
    size = 0
    for stage, buffers in enumerate(stages):
        for buffer in sorted(buffers, key=lambda each: -each.bytes):
            if buffer not in offsets:
                offsets[buffer] = _take(gaps, aligned(buffer.bytes), size)
                size = max(size, offsets[buffer] + aligned(buffer.bytes))
        for buffer in dict.fromkeys(buffers):
            if last_use[buffer] == stage and buffer.bytes:
                _release(gaps, offsets[buffer], offsets[buffer] + aligned(buffer.bytes))
    return offsets, size


def plan_owned_arena(uses: Sequence[Sequence[Allocation]]) -> tuple[dict[Allocation, int], int]:
    """`plan_arena` for threads, in which only buffers of one size share a place, if that takes little more.

    Threads divide such buffers alike, so none writes where another's cache holds an earlier one.
    """
    by_size: defaultdict[int, defaultdict[int, list[Allocation]]] = defaultdict(lambda: defaultdict(list))
    for stage, buffers in enumerate(uses):
        for buffer in buffers:
            by_size[buffer.bytes][stage].append(buffer)
    offsets: dict[Allocation, int] = {}
    size = 0
    for stages in by_size.values():
        own, length = plan_arena(list(stages.values()))
        offsets.update({buffer: size + offset for buffer, offset in own.items()})
        size += length
    tight = plan_arena(uses)
    return (offsets, size) if size <= tight[1] * TOLERATED_GROWTH else tight


def _take(gaps: list[tuple[int, int]], needed: int, size: int) -> int:
    """The start of the tightest gap that fits, or else of room at the end of the arena."""
    fitting = [gap for gap in gaps if gap[1] - gap[0] >= needed]
    if not fitting:
        return gaps.pop()[0] if gaps and gaps[-1][1] == size else size
    start, end = gap = min(fitting, key=lambda each: each[1] - each[0])
    gaps.remove(gap)
    if start + needed < end:
        insort(gaps, (start + needed, end))
    return start


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    for gap in [each for each in gaps if each[1] == start or each[0] == end]:
        gaps.remove(gap)
        start, end = min(start, gap[0]), max(end, gap[1])
    insort(gaps, (start, end))
