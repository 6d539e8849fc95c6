"""A list of actions as native stages, with their memory."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.compiler.backend import Launch, Timing
from shaped.compiler.cpu import pool
from shaped.compiler.cpu.arrays import aligned_bytes
from shaped.compiler.cpu.constants import copies_of
from shaped.compiler.cpu.engine import compile_routines
from shaped.compiler.cpu.grouping import plan_stages
from shaped.compiler.cpu.machine import host
from shaped.compiler.cpu.padding import skipping_padding
from shaped.compiler.cpu.runtime import Context, encode
from shaped.compiler.cpu.stages import Stage
from shaped.compiler.ir.kernels import Action, HostCall, View
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.memory import plan_arena, plan_owned_arena
from shaped.core import cell
from shaped.core.device import Array, numpy_dtype
from shaped.core.threads import get_num_threads
from shaped.graph.interpreter import run_node

# Programs share one arena, since only one runs at a time. A larger need is allocated for each call, so
# that one huge call does not hold its memory for ever.
LARGEST_SHARED_ARENA = 256 << 20
# A program with host calls has an arena of its own, and keeps one up to this size between calls.
LARGEST_KEPT_ARENA = 16 << 20
PROFILE_RUNS = 9

# An arena, and the launches that work in it.
_Parts = tuple[Array, list[Launch]]

_shared_arena = aligned_bytes(0)


class Executable:
    """See `shaped.compiler.backend.Executable`. Callers hold `cell.lock`."""

    def __init__(
        self, actions: Sequence[Action], passed: Sequence[Allocation], bound: Sequence[Allocation]
    ) -> None:
        self._threads = get_num_threads()
        self._passed, self._bound = passed, bound
        planned = plan_stages(skipping_padding(actions, host(), self._threads), host(), self._threads)
        prepared = [each for each in planned if isinstance(each, Stage) and each.prepared]
        self._parts = [each for each in planned if not (isinstance(each, Stage) and each.prepared)]
        self._code = compile_routines(
            x.routine for each in planned if isinstance(each, Stage) for x in each.calls
        )

        # Slots among the bases: the passed and bound buffers, the arena, each packed constant, and 0.
        given = [*passed, *bound]
        self._packings = [stage.calls[0] for stage in prepared]
        packed = [call.addresses[1].buffer for call in self._packings]
        used = [[x for x in _buffers(part) if x.role == "temporary"] for part in self._parts]
        temporaries, self.scratch_bytes = (plan_owned_arena if self._threads > 1 else plan_arena)(used)
        self._places: dict[Allocation | None, tuple[int, int]] = {
            **{buffer: (slot, 0) for slot, buffer in enumerate(given)},
            **{buffer: (len(given), offset) for buffer, offset in temporaries.items()},
            **{buffer: (slot, 0) for slot, buffer in enumerate([*packed, None], len(given) + 1)},
        }
        encoded = [
            encode(part, self._threads, self._code, self._places) if isinstance(part, Stage) else []
            for part in (*self._parts, *prepared)
        ]
        self._table = np.array([word for words in encoded for word in words], np.int64)
        self._borders = list(
            accumulate((8 * len(words) for words in encoded), initial=self._table.ctypes.data)
        )
        self._is_parallel = any(words[2] > 1 for words in encoded if words)
        self._has_host_calls = any(isinstance(part, HostCall) for part in self._parts)

    def bind(self, arrays: Sequence[Array]) -> Launch:
        global _shared_arena
        own_arena = self._has_host_calls or self.scratch_bytes > LARGEST_SHARED_ARENA
        if not own_arena and self.scratch_bytes > _shared_arena.size:
            cell.forget_all_bindings()
            _shared_arena = aligned_bytes(self.scratch_bytes)
        packed = self._packed(arrays)
        if own_arena:
            return partial(self._launch_in_parts, list(arrays), [])
        context = self._context([*arrays, _shared_arena, *packed], 0, len(self._parts))
        return partial(pool.runner(), ctypes.cast(context, ctypes.c_void_p))

    def profile(self, bound: Sequence[Array], passed: tuple[Array, ...]) -> list[Timing]:
        arena = aligned_bytes(self.scratch_bytes)
        arrays = [*bound, arena, *self._packed(bound)]
        launches = [self._part(arrays, number, number + 1) for number in range(len(self._parts))]
        seconds = np.zeros((PROFILE_RUNS, len(launches)))
        for run in range(PROFILE_RUNS):
            for number, launch in enumerate(launches):
                start = time.perf_counter()
                if launch(passed):
                    break
                seconds[run, number] = time.perf_counter() - start
        return [
            Timing(part.kernels if isinstance(part, Stage) else [part], median)
            for part, median in zip(self._parts, np.median(seconds, 0).tolist(), strict=True)
        ]

    def _packed(self, bound: Sequence[Array]) -> list[Array]:
        """The packed constants. Those that no program has packed yet are made now."""
        packed = []
        for number, (routine, (source, target), _, _) in enumerate(self._packings, len(self._parts)):
            copies = copies_of(bound[self._places[source.buffer][0] - len(self._passed)])
            if (routine, source.offset) not in copies:
                # A program that updates the source in place must look again, and find that it has copies.
                cell.bindings.clear()
                assert target.buffer is not None
                copy = aligned_bytes(target.buffer.bytes)
                context = self._context([*bound, *[copy] * (1 + len(self._packings))], number, number + 1)
                context[Context.PASSED] = 0
                pool.runner()(ctypes.cast(context, ctypes.c_void_p), ())
                copies[routine, source.offset] = copy
            packed.append(copies[routine, source.offset])
        return packed

    def _context(self, arrays: Sequence[Array], first: int, end: int) -> ctypes.Array[ctypes.c_int64]:
        """For stages `first` to `end`, with the `arrays` of all slots after the passed ones."""
        header = [
            pool.pool_of(self._threads) if self._is_parallel else 0,
            self._borders[first],
            self._borders[end],
        ]
        bases = [array.ctypes.data for array in arrays]
        words = [*header, len(self._passed), *[0] * len(self._passed), *bases, 0]
        return (ctypes.c_int64 * len(words))(*words)

    def _launch_in_parts(self, bound: Sequence[Array], idle: list[_Parts], passed: tuple[Array, ...]) -> bool:
        # A host call may run this very program, which then finds no idle arena and makes another.
        parts = idle.pop() if idle else self._in_parts(bound)
        failed = any(launch(passed) for launch in parts[1])
        if self.scratch_bytes <= LARGEST_KEPT_ARENA:
            idle[:] = [parts]
        return failed

    def _in_parts(self, bound: Sequence[Array]) -> _Parts:
        arena, first, launches = aligned_bytes(self.scratch_bytes), 0, []
        arrays = [*bound, arena, *self._packed(bound)]
        for _, run in groupby(self._parts, lambda part: part if isinstance(part, HostCall) else None):
            end = first + len(list(run))
            launches.append(self._part(arrays, first, end))
            first = end
        return arena, launches

    def _part(self, arrays: Sequence[Array], first: int, end: int) -> Launch:
        """A run of stages, or one host call."""
        call = self._parts[first]
        if isinstance(call, Stage):
            return partial(pool.runner(), ctypes.cast(self._context(arrays, first, end), ctypes.c_void_p))

        in_arena = {
            position: self._array(view, dict(enumerate(arrays, len(self._passed))))
            for position, view in enumerate((*call.inputs, *call.outputs))
            if view.buffer.role == "temporary"
        }

        def launch(passed: tuple[Array, ...]) -> bool:
            given = [
                in_arena[position] if position in in_arena else self._array(view, (*passed, *arrays))
                for position, view in enumerate((*call.inputs, *call.outputs))
            ]
            # The kernel may keep its arguments, and these are about to be overwritten.
            inputs = [array.copy() for array in given[: len(call.inputs)]]
            for output, result in zip(given[len(inputs) :], run_node(call.node, inputs), strict=True):
                output[...] = result
            return False

        return launch

    def _array(self, view: View, bases: Sequence[Array] | dict[int, Array]) -> NDArray[Any]:
        dtype = numpy_dtype(view.buffer.dtype)
        if not view.buffer.size:
            return np.empty(view.shape, dtype)
        slot, start = self._places[view.buffer]
        address = bases[slot].ctypes.data + start + view.offset * dtype.itemsize
        first = np.ctypeslib.as_array((ctypes.c_uint8 * dtype.itemsize).from_address(address)).view(
            f"u{dtype.itemsize}"
        )
        strides = [stride * dtype.itemsize for stride in view.strides]
        return np.lib.stride_tricks.as_strided(first, view.shape, strides).view(dtype)


def _buffers(part: Stage | HostCall) -> list[Allocation]:
    if isinstance(part, HostCall):
        return [view.buffer for view in (*part.inputs, *part.outputs)]
    return [address.buffer for call in part.calls for address in call.addresses if address.buffer]
