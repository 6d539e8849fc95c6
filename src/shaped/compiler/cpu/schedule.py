"""Actions as stages in an arena. A loop's or a branch's subgraph becomes a schedule within that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from shaped.compiler.artifact import Source, is_packed_twice
from shaped.compiler.cpu import backend
from shaped.compiler.cpu.grouping import plan_stages
from shaped.compiler.cpu.machine import host
from shaped.compiler.cpu.overlapping import overlapped
from shaped.compiler.cpu.padding import skipping_padding
from shaped.compiler.cpu.stages import Stage
from shaped.compiler.ir.kernels import Action, HostCall, View
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.lowered import Lowered, lower
from shaped.compiler.memory import plan_arena, plan_owned_arena
from shaped.core.sizes import larger
from shaped.dtypes import u8
from shaped.graph.nodes import Graph, Node
from shaped.transforms.branches import COND, WHILE
from shaped.transforms.loops import SCAN, Loop

# In effect, no limit.
ENDLESS = 1 << 62


class Window(NamedTuple):
    """Where a subgraph's memory lies in that of the schedule around it, and how far it moves each turn, in bytes."""

    buffer: Allocation
    offset: int
    per_turn: int = 0


class Region(NamedTuple):
    """A schedule that runs `turns` times, or until the boolean at `flag` is not `expected`."""

    schedule: Schedule
    windows: dict[Allocation, Window]
    turns: int = 1
    flag: Window | None = None
    expected: bool = True


class Control(NamedTuple):
    """A structured op as regions that run in turn. `scratch` is their arena."""

    call: HostCall
    regions: list[Region]
    scratch: Allocation


Part: TypeAlias = Stage | HostCall | Control


class Schedule:
    """`packings` come before `parts`, and need running only when the constants that they copy have changed.

    If it `is_nested`, their copies are among the temporaries.
    """

    def __init__(self, actions: Sequence[Action], threads: int, is_nested: bool = False) -> None:
        planned = plan_stages(skipping_padding(actions, host(), threads), host(), threads)
        self.packings = [each for each in planned if isinstance(each, Stage) and each.prepared]
        repeated = [each for each in planned if not (isinstance(each, Stage) and each.prepared)]
        self.parts: list[Part] = [
            (_control(each, threads) or each) if isinstance(each, HostCall) else each
            for each in overlapped(repeated, threads)
        ]
        self.packed = [x for stage in self.packings if (x := stage.calls[0].addresses[1].buffer)]
        kept = self.packed if is_nested else []
        used = [
            [x for x in _buffers(part) if x.role == "temporary" and x not in self.packed]
            for part in self.parts
        ]
        self.offsets, self.scratch_bytes = (plan_owned_arena if threads > 1 else plan_arena)(
            [kept, *used, kept]
        )

    def actions(self) -> list[list[Action]]:
        """Those that each part runs."""

        def within(part: Part) -> list[Action]:
            if isinstance(part, Control):
                return [x for region in part.regions for each in region.schedule.actions() for x in each]
            return list(part.kernels) if isinstance(part, Stage) else [part]

        return [*map(within, self.parts)]

    def stages(self) -> Iterator[Stage]:
        yield from self.packings
        for part in self.parts:
            if isinstance(part, Stage):
                yield part
            elif isinstance(part, Control):
                yield from (stage for region in part.regions for stage in region.schedule.stages())


def planned(graph: Graph, sources: Sequence[Source], threads: int) -> tuple[Lowered, Schedule]:
    """A constant that would be kept in two layouts, as for both passes of a gradient, is packed as it is used."""
    lowered = lower(graph, sources, backend)
    schedule, copies = Schedule(lowered.actions, threads), defaultdict(list)
    for stage, copy in zip(schedule.packings, schedule.packed, strict=True):
        copies[stage.calls[0].addresses[0].buffer].append(copy.bytes)
    repeated = [x for x, sizes in copies.items() if x and is_packed_twice(x.typical_bytes, sizes)]
    for buffer in repeated:
        buffer.role = "input"
    return lowered, Schedule(lowered.actions, threads) if repeated else schedule


def _buffers(part: Part) -> list[Allocation]:
    if isinstance(part, Stage):
        return [address.buffer for call in part.calls for address in call.addresses if address.buffer]
    if isinstance(part, Control):
        return [*_buffers(part.call), part.scratch]
    return [view.buffer for view in (*part.inputs, *part.outputs)]


def _control(call: HostCall, threads: int) -> Control | None:
    """None for an op with no subgraph, or with one that needs an eager kernel."""
    op, inputs, outputs = call.node.op, call.inputs, call.outputs
    if op is COND:
        given = [_Bound(each, Source("input", each.strides)) for each in inputs[1:]]
        regions = [
            _region(graph, given, [*map(_Bound, outputs)], threads)._replace(
                flag=_window(inputs[0]), expected=expected
            )
            for graph, expected in zip(call.node.params[0], (True, False), strict=True)
        ]
    elif op is WHILE:
        (body,) = call.node.params
        start, loop = _loop(Loop(body, len(outputs), 0, False), inputs, outputs, threads)
        regions = [start, loop._replace(turns=ENDLESS, flag=_window(outputs[0]))]
    elif op is SCAN:
        (described,) = call.node.params
        start, loop = _loop(described, inputs, outputs, threads)
        regions = [start, loop._replace(turns=inputs[described.carries].shape[0])]
    else:
        return None
    if any(isinstance(part, HostCall) for region in regions for part in region.schedule.parts):
        return None
    return Control(
        call, regions, Allocation(u8, larger(*[region.schedule.scratch_bytes for region in regions]))
    )


class _Bound(NamedTuple):
    """The memory outside that one of a subgraph's sources or outputs is. It may be stepped through, either way."""

    view: View
    source: Source = Source("state")
    direction: int = 0


def _window(view: View, direction: int = 0) -> Window:
    size = view.buffer.dtype.bits // 8
    stride = view.strides[0] * size if direction else 0
    last = (view.shape[0] - 1) * stride if direction < 0 else 0
    return Window(view.buffer, view.offset * size + last, stride * direction)


def _loop(loop: Loop, inputs: Sequence[View], outputs: Sequence[View], threads: int) -> tuple[Region, Region]:
    """The carries are copied to their results, where each turn then updates them in place."""
    body, (init, xs, fixed), direction = loop.body, loop.split(inputs), -1 if loop.reverse else 1
    carried, carries = body.inputs[: loop.carries], [*map(_Bound, outputs[: loop.carries])]
    copies = tuple([Node(each.signature) for each in carried])
    start = _region(
        Graph(copies, copies), [_Bound(x, Source("input", x.strides)) for x in init], carries, threads
    )
    updates = {old: new for old, new in zip(carried, body.outputs, strict=False) if old is not new}
    graph = Graph(body.inputs[loop.carries :], body.outputs[loop.carries :], body.checks, carried, updates)
    sources = [
        *[_Bound(x, Source("input", x.strides[1:]), direction) for x in xs],
        *[_Bound(x, Source("constant", x.strides)) for x in fixed],
        *carries,
    ]
    return start, _region(
        graph, sources, [_Bound(x, direction=direction) for x in outputs[loop.carries :]], threads
    )


def _region(graph: Graph, sources: Sequence[_Bound], outputs: Sequence[_Bound], threads: int) -> Region:
    lowered = lower(graph, [each.source for each in sources], backend, row_major=True)
    pairs = zip((*lowered.sources, *lowered.outputs), (*sources, *outputs), strict=True)
    windows = {inner.buffer: _window(outer.view, outer.direction) for inner, outer in pairs}
    return Region(Schedule(lowered.actions, threads, is_nested=True), windows)
