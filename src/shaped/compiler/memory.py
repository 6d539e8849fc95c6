"""Gives temporaries places in one arena, so that those never alive together share memory."""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from shaped.compiler.artifact import ALIGNMENT as ALIGNMENT
from shaped.compiler.ir.nests import Allocation
from shaped.core.sizes import ceil_divide, is_dynamic, larger, named

TOLERATED_GROWTH = 1.25
# Buffers of dynamic size share a slot if their typical sizes are within this many doublings.
SLOT_OCTAVES = 2

Layout: TypeAlias = tuple[dict[Allocation, int], int]


def aligned(size: int) -> int:
    return ceil_divide(size, ALIGNMENT) * ALIGNMENT


def plan_arena(uses: Sequence[Iterable[Allocation]]) -> Layout:
    """Byte offsets for the buffers that each stage in turn uses, and the arena's size."""
    return _with_dynamic(_plan_tightly, uses)


def plan_owned_arena(uses: Sequence[Iterable[Allocation]]) -> Layout:
    """`plan_arena` for threads, in which only buffers of one size share a place, if that takes little more.

    Threads divide such buffers alike, so none writes where another's cache holds an earlier one.
    """
    return _with_dynamic(_plan_by_size, uses)


def _with_dynamic(
    plan: Callable[[list[list[Allocation]]], Layout], uses: Sequence[Iterable[Allocation]]
) -> Layout:
    """`plan` for the buffers of constant size. The others follow in slots, each as large as its largest."""
    stages = [list(dict.fromkeys(buffers)) for buffers in uses]
    offsets, size = plan([[x for x in buffers if not is_dynamic(x.size)] for buffers in stages])
    for slot in _slots([[x for x in buffers if is_dynamic(x.size)] for buffers in stages]):
        offsets.update(dict.fromkeys(slot, size))
        size = named(size + aligned(larger(*dict.fromkeys([buffer.bytes for buffer in slot]))))
    return offsets, size


def _slots(stages: Sequence[Sequence[Allocation]]) -> list[list[Allocation]]:
    """Sets of buffers of about one size, of which no two are alive together."""
    last_use = {buffer: stage for stage, buffers in enumerate(stages) for buffer in buffers}
    slots: list[list[Allocation]] = []
    placed: set[Allocation] = set()
    for stage, buffers in enumerate(stages):
        for buffer in [each for each in buffers if each not in placed]:
            fits = [
                (slot[0].bytes != buffer.bytes, ratio, number)
                for number, slot in enumerate(slots)
                if last_use[slot[-1]] < stage
                if (ratio := abs(math.log2(slot[0].typical_bytes / buffer.typical_bytes))) <= SLOT_OCTAVES
            ]
            if fits:
                slots[min(fits)[2]].append(buffer)
            else:
                slots.append([buffer])
            placed.add(buffer)
    return slots


def _plan_tightly(stages: Sequence[Sequence[Allocation]]) -> Layout:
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


def _plan_by_size(uses: Sequence[Sequence[Allocation]]) -> Layout:
    by_size: defaultdict[int, defaultdict[int, list[Allocation]]] = defaultdict(lambda: defaultdict(list))
    for stage, buffers in enumerate(uses):
        for buffer in buffers:
            by_size[buffer.bytes][stage].append(buffer)
    offsets: dict[Allocation, int] = {}
    size = 0
    for stages in by_size.values():
        own, length = _plan_tightly(list(stages.values()))
        offsets.update({buffer: size + offset for buffer, offset in own.items()})
        size += length
    tight = _plan_tightly(uses)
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
