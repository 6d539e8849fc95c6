"""A list of actions as launches on the GPU, which a CUDA graph replays."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from shaped.compiler.artifact import Source
from shaped.compiler.cuda import backend, cublas
from shaped.compiler.cuda.device import cupy, device
from shaped.compiler.cuda.engine import load_grids
from shaped.compiler.cuda.gemm import Gemm, as_gemm, roles_of
from shaped.compiler.cuda.grids import Grid
from shaped.compiler.cuda.staging_buffer import Extent, StagingBuffer, address_of
from shaped.compiler.ir.kernels import Action, HostCall, View
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.lowered import lower
from shaped.compiler.memory import plan_arena
from shaped.core.device import CPU, Array, numpy_dtype
from shaped.core.size_scope import SizeScope
from shaped.graph.interpreter import run_node
from shaped.graph.nodes import Graph
from shaped.runtime.interface import Launch, Layout, Timing

# A shorter program gains less from a graph than it loses by having to copy a product's arguments.
SHORTEST_GRAPH = 6
PROFILE_RUNS = 9

Addresses: TypeAlias = Mapping[Allocation, int]

# Programs with a graph need an arena that stays put. They share one, since they all queue on one stream.
_shared_arena: Any = None
# So they queue one at a time.
_stream_lock = threading.RLock()


class _GridCall(NamedTuple):
    grid: Grid
    buffers: list[Allocation]


_Part: TypeAlias = _GridCall | Gemm | HostCall


class Executable:
    """See `shaped.runtime.interface.Executable`."""

    packs: Mapping[int, Mapping[str, int]] = MappingProxyType({})

    def __init__(self, graph: Graph, sources: Sequence[Source], scope: SizeScope) -> None:
        self.actions, views, outputs, _ = lower(graph, sources, backend)
        actions, self.output_strides = self.actions, [view.strides for view in outputs]
        self._passed = passed = [view.buffer for view in (*views[: len(graph.inputs)], *outputs)]
        self._bound = [view.buffer for view in views[len(graph.inputs) :]]
        self._replays = len(actions) >= SHORTEST_GRAPH
        self._moving = list(passed) if self._replays else []
        self._by_action = dict(zip(actions, _parts(actions, set(self._moving)), strict=True))
        parts = [part for own in self._by_action.values() for part in own]
        self._code = load_grids(part.grid for part in parts if isinstance(part, _GridCall))
        # A handle cannot be made while a graph is captured.
        self._cublas = cublas.handle() if any(isinstance(part, Gemm) for part in parts) else None
        self._runs = [
            list(run) for _, run in groupby(parts, lambda x: x if isinstance(x, HostCall) else None)
        ]
        self._checks = any(isinstance(part, _GridCall) and part.grid.may_raise for part in parts)
        self._calls_back = any(isinstance(part, HostCall) for part in parts)
        used = [[x for x in _buffers(part) if x.role == "temporary"] for part in parts]
        self._temporaries, self.scratch_bytes = plan_arena(used)
        self._bound_on_host: dict[Allocation, Extent] = {}
        self._staging: StagingBuffer | None = None
        self._own_arena: Any = None
        # The addresses that the last call used, and the graphs captured with them.
        self._fixed: tuple[int, tuple[int, ...]] | None = None
        self._graphs: dict[int, Any] = {}

    def layout(self, inputs: Sequence[int]) -> Layout:
        return Layout(inputs, np.empty(0), self.scratch_bytes, self.output_strides)

    def bind(self, arrays: Sequence[Array]) -> Launch:
        self._bound_on_host = _extents(self._bound, arrays)
        on_device = tuple([address_of(array) for array in arrays if not isinstance(array, np.ndarray)])
        given = dict(zip(self._bound, map(address_of, arrays), strict=True))

        def launch(*passed: Array) -> bool:
            with _stream_lock:
                return self._launch(given, on_device, passed)

        return launch

    def profile(self, layout: Layout, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        with _stream_lock:
            return self._profile(bound, passed)

    def _profile(self, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        cuda, staging, arena = cupy().cuda, self._staging_for(passed), self._arena()
        given = dict(zip((*self._bound, *self._passed), map(address_of, (*bound, *passed)), strict=True))
        places = self._places(given, staging, arena.ptr)
        seconds: dict[Action, list[float]] = {action: [] for action in self._by_action}
        for _ in range(PROFILE_RUNS):
            staging.send(given)
            for action, parts in self._by_action.items():
                start, end = cuda.Event(), cuda.Event()
                start.record()
                if not (isinstance(action, HostCall) and staging.has_fault()):
                    self._queue(parts, places, staging)
                end.record()
                end.synchronize()
                seconds[action].append(cuda.get_elapsed_time(start, end) / 1000)
        return [Timing([action], median(times)) for action, times in seconds.items()]

    def _launch(
        self, given: dict[Allocation, int], on_device: tuple[int, ...], passed: tuple[Array, ...]
    ) -> bool:
        given.update(zip(self._passed, map(address_of, passed), strict=True))
        staging, arena = self._staging_for(passed), self._arena()
        if self._replays or self._checks or staging.places:
            staging.send(given)
        # Capturing pays only if the arrays stay where they are, so it waits until they have done so once.
        is_steady = self._replays and self._fixed == (arena.ptr, on_device)
        if not is_steady:
            self._fixed, self._graphs = (arena.ptr, on_device), {}
        places = None
        for number, run in enumerate(self._runs):
            if number not in self._graphs:
                places = places or self._places(given, staging, arena.ptr)
                calls_back = isinstance(run[0], HostCall)
                if calls_back and self._checks and staging.has_fault():
                    return True
                if calls_back or not is_steady:
                    self._queue(run, places, staging)
                    continue
                self._graphs[number] = self._captured(run, places, staging)
            self._graphs[number].launch()
        if (self._checks or staging.has_results) and staging.has_fault():
            return True
        staging.deliver(given)
        return False

    def _staging_for(self, passed: tuple[Array, ...]) -> StagingBuffer:
        """Which arrays are on the host, and their strides, are the same in every call."""
        if self._staging is None:
            self._staging = StagingBuffer(self._bound_on_host | _extents(self._passed, passed), self._moving)
        return self._staging

    def _arena(self) -> Any:
        global _shared_arena
        allocate = cupy().cuda.alloc
        if not self._replays:
            return allocate(self.scratch_bytes)
        if self._calls_back:  # The call may run another program in the middle of this one.
            self._own_arena = self._own_arena or allocate(self.scratch_bytes)
            return self._own_arena
        if _shared_arena is None or _shared_arena.mem.size < self.scratch_bytes:
            _shared_arena = None  # Freed first, so that its memory can serve the larger one.
            _shared_arena = allocate(self.scratch_bytes)
        return _shared_arena

    def _places(self, given: Addresses, staging: StagingBuffer, arena: int) -> Addresses:
        """Where each buffer is on the GPU."""
        return {**given, **staging.places, **{x: arena + start for x, start in self._temporaries.items()}}

    def _captured(self, parts: Sequence[_Part], places: Addresses, staging: StagingBuffer) -> Any:
        with cupy().cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                self._queue(parts, places, staging)
            finally:
                graph = stream.end_capture()
        return graph

    def _queue(self, parts: Sequence[_Part], places: Addresses, staging: StagingBuffer) -> None:
        for part in parts:
            if isinstance(part, _GridCall):
                addresses = [staging.entries.get(buffer) or places[buffer] for buffer in part.buffers]
                self._code[part.grid].launch([staging.flag, *addresses])
            elif isinstance(part, Gemm):
                assert self._cublas is not None
                self._cublas.multiply(part, places)
            else:
                _call_back(part, places)


def _parts(actions: Sequence[Action], moving: set[Allocation]) -> Iterator[list[_Part]]:
    """Each action's launches. Those after a check look at its flag first: its indices may be out of range."""
    guarded = False
    for action in actions:
        if isinstance(action, HostCall):
            yield [action]
            continue
        roles = roles_of(action)
        pieces = as_gemm(action, roles, moving) if roles else [action]
        yield [x if isinstance(x, Gemm) else _GridCall(*Grid.plan(x, moving, guarded)) for x in pieces]
        guarded = guarded or action.may_raise


def _extents(buffers: Sequence[Allocation], arrays: Sequence[Array]) -> dict[Allocation, Extent]:
    """Of the arrays that are on the host."""
    return {x: Extent.of(y) for x, y in zip(buffers, arrays, strict=True) if isinstance(y, np.ndarray)}


def _buffers(part: _Part) -> list[Allocation]:
    if isinstance(part, _GridCall):
        return part.buffers
    if isinstance(part, Gemm):
        return [part.left.buffer, part.right.buffer, part.result.buffer]
    return [view.buffer for view in (*part.inputs, *part.outputs)]


def _call_back(call: HostCall, places: Addresses) -> None:
    """Run an op's eager kernel, on the device of its tensors."""
    node, gpu = call.node, device()
    # The kernel may keep its arguments, and these are about to be overwritten.
    inputs = [
        gpu.download(_array(view, places)) if each.signature.device is CPU else _array(view, places).copy()
        for view, each in zip(call.inputs, node.inputs, strict=True)
    ]
    for view, result in zip(call.outputs, run_node(node, inputs), strict=True):
        _array(view, places)[...] = gpu.upload(result) if isinstance(result, np.ndarray) else result


def _array(view: View, places: Addresses) -> Array:
    library, dtype = cupy(), numpy_dtype(view.buffer.dtype)
    if not view.buffer.size:
        return library.ndarray(view.shape, dtype)
    memory = library.cuda.UnownedMemory(places[view.buffer], view.buffer.bytes, None)
    first = library.cuda.MemoryPointer(memory, view.offset * dtype.itemsize)
    return library.ndarray(view.shape, dtype, first, tuple([x * dtype.itemsize for x in view.strides]))
