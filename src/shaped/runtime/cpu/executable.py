"""A graph's artifact, linked into this process. Any number of threads may run it at once."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias, cast
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from shaped.compiler.artifact import Artifact, Extent, Part, Source, Strided
from shaped.core.device import Array, numpy_dtype
from shaped.core.modes import compiling, setting
from shaped.core.size_formulas import formulas_of
from shaped.core.size_scope import SizeScope, evaluate
from shaped.core.sizes import Size
from shaped.core.threads import get_num_threads
from shaped.graph.interpreter import run_node
from shaped.graph.nodes import Graph
from shaped.graph.resizing import resized_call, with_sizes
from shaped.graph.structured import Structured
from shaped.runtime.cpu import pool
from shaped.runtime.cpu.arrays import ALIGNED_FROM, aligned_bytes
from shaped.runtime.cpu.linking import link
from shaped.runtime.cpu.packed import packed_copy
from shaped.runtime.cpu.stored import artifact_for
from shaped.runtime.interface import Launch, Layout, Outcome, Timing

if TYPE_CHECKING:
    from shaped.compiler.cpu.schedule import Schedule
    from shaped.compiler.ir.kernels import Action
    from shaped.compiler.lowered import Lowered

# A larger arena is kept only for a program that needs one again, so that one huge call does not hold it for ever.
LARGEST_KEPT_ARENA = 256 << 20
PROFILE_RUNS = 9

_Run: TypeAlias = Callable[[tuple[Array, ...]], Outcome]

# All programs share these. There are as many as calls have ever run at once.
_idle_arenas: list[Array] = []


class Executable:
    """See `shaped.runtime.interface.Executable`."""

    def __init__(self, graph: Graph, sources: Sequence[Source], scope: SizeScope) -> None:
        self._graph, self._sources, self._scope, self._threads = graph, sources, scope, get_num_threads()
        self.artifact = artifact = artifact_for(graph, sources, scope, self._threads, self._compiled)
        self._engines = {symbol.code: link(symbol.code) for _, symbol in artifact.routines}
        self._table = np.array((0,) * artifact.size_count + artifact.table, np.int64)
        for position, symbol in artifact.routines:
            self._table[artifact.size_count + position] = self._engines[symbol.code].get_function_address(
                symbol.name
            )
        self._formulas = formulas_of(artifact.formulas) if artifact.formulas else None
        self._patches = np.array(artifact.patches, np.intp) + artifact.size_count
        self._patch_sources = np.array(artifact.patch_sources, np.intp)
        self._arena_slot = len(graph.inputs) + len(graph.outputs)
        self.packs: dict[int, dict[str, int]] = {}
        for _, slot, layout, size in artifact.packings:
            self.packs.setdefault(slot - self._arena_slot - 1, {})[layout] = size
        self._large_calls = 0

    def layout(self, inputs: Sequence[int]) -> Layout | str:
        artifact, table = self.artifact, self._table
        sizes = self._formulas(inputs) if self._formulas else ()
        if isinstance(sizes, int):
            return artifact.causes[sizes]
        if sizes:
            table = table.copy()
            table[: len(sizes)] = sizes
            table[self._patches] = table[self._patch_sources]
        strides = [_numbers(each, sizes) for each in artifact.output_strides]
        return Layout(inputs, table, _numbers([artifact.scratch_bytes], sizes)[0], strides)

    def _planned(self) -> tuple[Graph, Lowered, Schedule, SizeScope]:
        # An artifact from the cache needs none of the compiler, which takes a while to import.
        from shaped.compiler.cpu.schedule import planned

        # Planning adds to a scope, so each plan has its own.
        graph, sources, scope = self._graph, tuple(self._sources), self._scope.fresh()
        if scope.inputs:
            graph, sources = with_sizes((graph, sources), lambda size: Size.of(scope, size.polynomial))
        return graph, *planned(graph, sources, self._threads), scope

    def _compiled(self) -> Artifact:
        from shaped.compiler.cpu.assembly import assemble

        graph, lowered, schedule, scope = self._planned()
        return assemble(graph, lowered, schedule, self._threads, scope)

    @cached_property
    def schedule(self) -> Schedule:
        """Planned again, for reports."""
        return self._planned()[2]

    @property
    def actions(self) -> list[Action]:
        return [action for each in self.schedule.actions() for action in each]

    def bind(self, arrays: Sequence[Array]) -> Launch:
        """Fix the addresses of the state and the constants. The caller keeps them alive."""
        bases = self._bases(arrays)
        parts = []
        for _, run in groupby(self.artifact.parts, lambda part: part.node):
            first, *others = run
            parts.append(self._part(first._replace(end=others[-1].end) if others else first, bases))
        run_all = parts[0] if len(parts) == 1 else partial(_in_turn, parts)
        idle = _idle_arenas

        def launch(layout: Layout, *passed: Array) -> Outcome:
            _, table, size, _ = layout
            try:
                arena = idle.pop()
            except IndexError:
                arena = aligned_bytes(size)
            if len(arena) < size:
                arena = aligned_bytes(size)
            outcome = run_all((*passed, arena, table, layout))
            if size <= LARGEST_KEPT_ARENA or self._is_large_again():
                idle.append(arena)
            return outcome

        # Its code must outlive it.
        vars(launch)["executable"] = self
        return launch if self._formulas else partial(launch, cast(Layout, self.layout(())))

    def _is_large_again(self) -> bool:
        self._large_calls += 1
        if self._large_calls == 2:
            finalize(self, _idle_arenas.clear).atexit = False
        return self._large_calls > 1

    def profile(self, layout: Layout, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        bases = self._bases(bound)
        passed = (*passed, aligned_bytes(layout.scratch_bytes), layout.table, layout)
        launches = [self._part(part, bases) for part in self.artifact.parts]
        seconds = np.zeros((PROFILE_RUNS, len(launches)))
        for run in range(PROFILE_RUNS):
            for number, launch in enumerate(launches):
                start = time.perf_counter()
                if launch(passed) == 1:
                    break
                seconds[run, number] = time.perf_counter() - start
        return [*map(Timing, self.schedule.actions(), np.median(seconds, 0).tolist())]

    def _bases(self, bound: Sequence[Array]) -> list[int]:
        """The address of each slot after the arena's. Constants that no program has packed yet are packed now."""
        bases, first = [array.ctypes.data for array in bound], self._arena_slot + 1

        def pack(part: Part, size: int) -> Array:
            copy = aligned_bytes(size)
            slots = [*bases, *[copy.ctypes.data] * len(self.artifact.packings), 0]
            self._part(part, slots)((*[copy] * first, self._table))
            return copy

        packed = [
            packed_copy(bound[slot - first], layout, self, partial(pack, part, size)).ctypes.data
            for part, slot, layout, size in self.artifact.packings
        ]
        return [*bases, *packed, 0]

    def _part(self, part: Part, bases: Sequence[int]) -> _Run:
        if part.node >= 0:
            return partial(self._host_call, part, bases)
        artifact = self.artifact
        words = [
            pool.pool_of(artifact.threads) if artifact.threads > 1 else 0,
            *(artifact.size_count + part.start, artifact.size_count + part.end),
            *(self._arena_slot + 1, len(bases), artifact.windows, *bases),
        ]
        return pool.runner(words, artifact.is_brief)

    def _host_call(self, part: Part, bases: Sequence[int], passed: tuple[Array, ...]) -> Outcome:
        *arrays, table, layout = passed
        node, sizes = self._graph.nodes[part.node], table[: self.artifact.size_count].tolist()
        if self._formulas:
            values = dict(zip(self._scope.inputs, layout.inputs, strict=True))
            node = resized_call(node, lambda size: evaluate(size.polynomial, values))

        def array(place: Strided, dtype: np.dtype[Any]) -> NDArray[Any]:
            slot = place.slot
            base = arrays[slot].ctypes.data if slot < len(arrays) else bases[slot - len(arrays)]
            (offset,), shape, strides = (
                _numbers(x, sizes) for x in ([place.offset], place.shape, place.strides)
            )
            return _array(base + offset, shape, strides, dtype)

        pairs = zip(part.inputs, node.inputs, strict=True)
        inputs = [array(place, numpy_dtype(x.signature.dtype)) for place, x in pairs]
        assert node.op is not None
        may_be_users = node.op.foreign or node.op.alternatives or isinstance(node.op, Structured)
        if may_be_users:
            # A user's kernel may keep its arguments, and these are about to be overwritten.
            inputs = [each.copy() for each in inputs]
        # A loop that could not be compiled here must not try again.
        with setting(compiling, compiling.get() and not isinstance(node.op, Structured)):
            results = run_node(node, inputs)
        for place, result in zip(part.outputs, results, strict=True):
            is_output = len(self._graph.inputs) <= place.slot < self._arena_slot
            if is_output and not may_be_users and _can_stand_for(result, arrays[place.slot], place, inputs):
                arrays[place.slot] = result
            else:
                array(place, result.dtype)[...] = result
        return (*arrays, table, layout)


def _can_stand_for(result: Array, output: Array, place: Strided, inputs: Sequence[Array]) -> bool:
    """Whether a kernel's new array is the whole of an output, laid out alike, and is worth not copying."""
    if result.nbytes < ALIGNED_FROM or (result.shape, result.strides) != (output.shape, output.strides):
        return False
    is_new = result.flags.writeable and not any(np.may_share_memory(result, each) for each in inputs)
    return is_new and result.dtype == output.dtype and place.offset == 0 and result.flags.c_contiguous


def _in_turn(parts: Sequence[_Run], passed: tuple[Array, ...]) -> Outcome:
    for part in parts:
        if isinstance(outcome := part(passed), tuple):
            passed = outcome
        elif outcome:
            return outcome
    return passed


def _numbers(extents: Sequence[Extent], sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple([each if isinstance(each, int) else sizes[each[0]] for each in extents])


def _array(address: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    if 0 in shape:
        return np.empty(shape, dtype)
    first = np.ctypeslib.as_array((ctypes.c_uint8 * dtype.itemsize).from_address(address)).view(
        f"u{dtype.itemsize}"
    )
    return np.lib.stride_tricks.as_strided(first, shape, [x * dtype.itemsize for x in strides]).view(dtype)
