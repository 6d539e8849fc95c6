"""A schedule as an artifact: its routines compiled, and its stages written down as a table of words."""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import TypeAlias

from shaped.compiler import artifact
from shaped.compiler.artifact import MOST_ADDRESSES, Artifact, Extent, Packing, Strided, Symbol
from shaped.compiler.cpu.engine import compile_routines
from shaped.compiler.cpu.schedule import Control, Part, Region, Schedule
from shaped.compiler.cpu.stages import Stage
from shaped.compiler.ir.kernels import HostCall, View
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.lowered import Lowered
from shaped.core.size_formulas import formulas_source
from shaped.core.size_scope import SizeScope
from shaped.core.sizes import Size, at_most, larger, smaller
from shaped.graph.nodes import Graph

# Points of loop nests that take about as long as it takes to hand the interpreter to another thread and back.
BRIEF_POINTS = 1 << 22

# A slot, and an offset from it in bytes.
Places: TypeAlias = Mapping[Allocation | None, tuple[int, int]]


def assemble(graph: Graph, lowered: Lowered, schedule: Schedule, threads: int, scope: SizeScope) -> Artifact:
    count = len(graph.inputs)
    passed = [view.buffer for view in (*lowered.sources[:count], *lowered.outputs)]
    others = [*[view.buffer for view in lowered.sources[count:]], *schedule.packed, None]
    arena = len(passed)
    places: dict[Allocation | None, tuple[int, int]] = {
        **{buffer: (slot, 0) for slot, buffer in enumerate(passed)},
        **{buffer: (slot, 0) for slot, buffer in enumerate(others, arena + 1)},
        **{buffer: (arena, offset) for buffer, offset in schedule.offsets.items()},
    }
    table = _Table(schedule, threads, places[None][0] + 1)
    numbers = {node: number for number, node in enumerate(graph.nodes)} if lowered.hosted else {}

    def strided(view: View) -> Strided:
        slot, start = places[view.buffer]
        return Strided(
            slot,
            _extent(start + view.offset * (view.buffer.dtype.bits // 8)),
            _extents(view.shape),
            _extents(view.strides),
        )

    def written(part: Part) -> artifact.Part:
        start = len(table.words)
        if isinstance(part, HostCall):
            views = (tuple(map(strided, each)) for each in (part.inputs, part.outputs))
            return artifact.Part(start, start, numbers[lowered.hosted[part.node]], *views)
        table.add(part, places)
        return artifact.Part(start, len(table.words))

    parts, packings = [*map(written, schedule.parts)], []
    for stage, copy in zip(schedule.packings, schedule.packed, strict=True):
        ((routine, (source, _), *_),) = stage.calls
        layout = blake2b(repr((routine, source.offset)).encode(), digest_size=16).hexdigest()
        packings.append(Packing(written(stage), places[source.buffer][0], layout, copy.bytes))
    stages = [each for each in schedule.parts if isinstance(each, Stage)]
    points = sum(kernel.nest.size for stage in stages for kernel in stage.kernels)
    dynamic = {at: word[0] for at, word in enumerate(_extents(table.words)) if isinstance(word, tuple)}
    made = Artifact(
        tuple([0 if at in dynamic else word for at, word in enumerate(table.words)]),
        tuple(table.routines),
        tuple(parts),
        tuple(packings),
        tuple([_extents(view.strides) for view in lowered.outputs]),
        table.slots - places[None][0] - 1,
        _extent(schedule.scratch_bytes),
        threads if table.is_parallel else 1,
        len(stages) == len(parts) and at_most(points, BRIEF_POINTS),
    )
    if not scope.inputs:
        return made
    return made._replace(
        formulas=formulas_source(scope, list(scope.slots)),
        size_count=len(scope.slots),
        causes=scope.causes(),
        patches=tuple(dynamic),
        patch_sources=tuple(dynamic.values()),
    )


def _extent(size: int) -> Extent:
    return (size.slot,) if isinstance(size, Size) else size


def _extents(sizes: Iterable[int]) -> tuple[Extent, ...]:
    return tuple(map(_extent, sizes))


class _Table:
    """See `shaped.compiler.artifact` for the words."""

    def __init__(self, schedule: Schedule, threads: int, slots: int) -> None:
        self._code = compile_routines(call.routine for stage in schedule.stages() for call in stage.calls)
        self._threads, self.slots, self.is_parallel = threads, slots, False
        self.words: list[int] = []
        self.routines: list[tuple[int, Symbol]] = []

    def add(self, part: Part, places: Places) -> None:
        assert not isinstance(part, HostCall)
        if isinstance(part, Control):
            for region in part.regions:
                self._region(region, places, places[part.scratch])
            return
        start, threads = len(self.words), smaller(self._threads, part.tasks, part.most_threads)
        self.is_parallel |= not at_most(threads, 1)
        self.words += [0, part.tasks, larger(1, threads)]
        for routine, addresses, step, length, tasks in part.calls:
            assert len(addresses) <= MOST_ADDRESSES
            self.routines.append((len(self.words), self._code[routine]))
            self.words += [0, step, length, routine.grid, tasks.start, len(tasks), len(addresses)]
            for buffer, offset, per_task, per_thread in addresses:
                slot, base = places[buffer]
                self.words += [slot, base + offset, per_task, per_thread]
        self.words[start] = len(self.words) - start

    def _region(self, region: Region, outer: Places, arena: tuple[int, int]) -> None:
        places: dict[Allocation | None, tuple[int, int]] = {None: outer[None]}
        places |= {
            buffer: (arena[0], arena[1] + offset) for buffer, offset in region.schedule.offsets.items()
        }
        windows: list[int] = []
        for inner, (buffer, offset, per_turn) in region.windows.items():
            slot, base = outer[buffer]
            places[inner] = (self.slots, 0) if per_turn != 0 else (slot, base + offset)
            if per_turn != 0:
                windows += [self.slots, slot, base + offset, per_turn]
                self.slots += 1
        for stage in region.schedule.packings:
            self.add(stage, places)
        slot, base = outer[region.flag.buffer] if region.flag else (-1, 0)
        flag, start = (
            [slot, base + (region.flag.offset if region.flag else 0), int(region.expected)],
            len(self.words),
        )
        self.words += [0, region.turns, 0, *flag, len(windows) // 4, *windows]
        for part in region.schedule.parts:
            self.add(part, places)
        self.words[start] = len(self.words) - start
