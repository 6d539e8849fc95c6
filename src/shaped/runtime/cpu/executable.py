"""A graph's artifact, linked into this process. Any number of threads may run it at once."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shaped.compiler.artifact import Artifact, Part, Source, Strided
from shaped.core.device import Array, numpy_dtype
from shaped.core.modes import compiling, setting
from shaped.core.threads import get_num_threads
from shaped.graph.interpreter import run_node
from shaped.graph.nodes import Graph
from shaped.graph.structured import Structured
from shaped.runtime.cpu import pool
from shaped.runtime.cpu.arrays import aligned_bytes
from shaped.runtime.cpu.linking import link
from shaped.runtime.cpu.packed import copies_of
from shaped.runtime.cpu.stored import artifact_for
from shaped.runtime.interface import Launch, Timing

if TYPE_CHECKING:
    from shaped.compiler.cpu.schedule import Schedule
    from shaped.compiler.ir.kernels import Action
    from shaped.compiler.lowered import Lowered

# A larger arena is allocated for each call, so that one huge call does not hold its memory for ever.
LARGEST_KEPT_ARENA = 256 << 20
PROFILE_RUNS = 9

# All programs share these. There are as many as calls have ever run at once.
_idle_arenas: list[Array] = []


class Executable:
    """See `shaped.runtime.interface.Executable`."""

    def __init__(self, graph: Graph, sources: Sequence[Source]) -> None:
        self._graph, self._sources, self._threads = graph, sources, get_num_threads()
        self.artifact = artifact = artifact_for(graph, sources, self._threads, self._compiled)
        self._engines = {symbol.code: link(symbol.code) for _, symbol in artifact.routines}
        self._table = np.array(artifact.table, np.int64)
        for position, symbol in artifact.routines:
            self._table[position] = self._engines[symbol.code].get_function_address(symbol.name)
        self._arena_slot = len(graph.inputs) + len(graph.outputs)
        self.output_strides, self.scratch_bytes = artifact.output_strides, artifact.scratch_bytes
        self.packs = bool(artifact.packings)

    def _planned(self) -> tuple[Lowered, Schedule]:
        # An artifact from the cache needs none of the compiler, which takes a while to import.
        from shaped.compiler.cpu.schedule import planned

        return planned(self._graph, self._sources, self._threads)

    def _compiled(self) -> Artifact:
        from shaped.compiler.cpu.assembly import assemble

        return assemble(self._graph, *self._planned(), self._threads)

    @cached_property
    def schedule(self) -> Schedule:
        """Planned again, for reports."""
        return self._planned()[1]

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
        size, idle = self.artifact.scratch_bytes, _idle_arenas
        is_kept = size <= LARGEST_KEPT_ARENA

        def launch(*passed: Array) -> bool:
            try:
                arena = idle.pop() if is_kept else aligned_bytes(size)
            except IndexError:
                arena = aligned_bytes(size)
            if len(arena) < size:
                arena = aligned_bytes(size)
            failed = run_all((*passed, arena))
            if is_kept:
                idle.append(arena)
            return failed

        return launch

    def profile(self, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        bases, passed = self._bases(bound), (*passed, aligned_bytes(self.artifact.scratch_bytes))
        launches = [self._part(part, bases) for part in self.artifact.parts]
        seconds = np.zeros((PROFILE_RUNS, len(launches)))
        for run in range(PROFILE_RUNS):
            for number, launch in enumerate(launches):
                start = time.perf_counter()
                if launch(passed):
                    break
                seconds[run, number] = time.perf_counter() - start
        return [*map(Timing, self.schedule.actions(), np.median(seconds, 0).tolist())]

    def _bases(self, bound: Sequence[Array]) -> list[int]:
        """The address of each slot after the arena's. Constants that no program has packed yet are packed now."""
        bases, first = [array.ctypes.data for array in bound], self._arena_slot + 1
        packed = []
        for part, slot, layout, size in self.artifact.packings:
            copies = copies_of(bound[slot - first])
            if layout not in copies:
                copy = aligned_bytes(size)
                slots = [*bases, *[copy.ctypes.data] * len(self.artifact.packings), 0]
                self._part(part, slots)((copy,) * first)
                copies[layout] = copy
            packed.append(copies[layout].ctypes.data)
        return [*bases, *packed, 0]

    def _part(self, part: Part, bases: Sequence[int]) -> partial[bool]:
        if part.node >= 0:
            return partial(self._host_call, part, bases)
        artifact, table = self.artifact, self._table.ctypes.data
        words = [
            pool.pool_of(artifact.threads) if artifact.threads > 1 else 0,
            *(table + 8 * part.start, table + 8 * part.end),
            *(self._arena_slot + 1, len(bases), artifact.windows, *bases),
        ]
        context = ctypes.cast((ctypes.c_int64 * len(words))(*words), ctypes.c_void_p)
        return partial(pool.runner(artifact.is_brief), context)

    def _host_call(self, part: Part, bases: Sequence[int], passed: tuple[Array, ...]) -> bool:
        node = self._graph.nodes[part.node]

        def array(place: Strided, dtype: np.dtype[Any]) -> NDArray[Any]:
            slot = place.slot
            base = passed[slot].ctypes.data if slot < len(passed) else bases[slot - len(passed)]
            return _array(base + place.offset, place, dtype)

        # The kernel may keep its arguments, and these are about to be overwritten.
        inputs = [
            array(place, numpy_dtype(x.signature.dtype)).copy()
            for place, x in zip(part.inputs, node.inputs, strict=True)
        ]
        # A loop that could not be compiled here must not try again.
        with setting(compiling, compiling.get() and not isinstance(node.op, Structured)):
            results = run_node(node, inputs)
        for place, result in zip(part.outputs, results, strict=True):
            array(place, result.dtype)[...] = result
        return False


def _in_turn(parts: Sequence[partial[bool]], passed: tuple[Array, ...]) -> bool:
    return any(part(passed) for part in parts)


def _array(address: int, place: Strided, dtype: np.dtype[Any]) -> NDArray[Any]:
    if 0 in place.shape:
        return np.empty(place.shape, dtype)
    first = np.ctypeslib.as_array((ctypes.c_uint8 * dtype.itemsize).from_address(address)).view(
        f"u{dtype.itemsize}"
    )
    strides = [stride * dtype.itemsize for stride in place.strides]
    return np.lib.stride_tricks.as_strided(first, place.shape, strides).view(dtype)
