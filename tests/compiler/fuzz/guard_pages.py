"""Puts a page that cannot be touched next to every buffer, so that a stray access is a crash."""

import ctypes
import mmap
import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from shaped.compiler.cpu import schedule
from shaped.core import threads
from shaped.core.sizes import ceil_divide, is_dynamic, named
from shaped.core.value import wrap
from shaped.runtime.cpu import arrays, executable

PAGE = mmap.PAGESIZE


def _forbid(address):
    place, size = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":  # 1 is PAGE_NOACCESS
        assert ctypes.windll.kernel32.VirtualProtect(place, size, 1, ctypes.byref(ctypes.c_ulong()))
    else:
        assert ctypes.CDLL(None).mprotect(place, size, 0) == 0


class Arena(int):
    """The size of some memory, and the offsets of the `fences` within it."""

    fences: list[int]


class Fences:
    """Buffers end at a fence if `after`, and otherwise begin at one. They start full of NaN, or -1."""

    def __init__(self, after):
        self.after = after
        # The slots of the sizes at which the latest arena of dynamic size has its fences.
        self._slots = []

    def _plan(self, sizes):
        offsets, fences = [], [0]
        for size in sizes:
            room = ceil_divide(size, PAGE) * PAGE
            offsets.append(fences[-1] + PAGE + (room - size if self.after else 0))
            fences.append(named(fences[-1] + PAGE + room))
        if is_dynamic(fences[-1]):
            self._slots = [(each.slot,) if is_dynamic(each) else each for each in fences]
            return offsets, fences[-1] + PAGE
        arena = Arena(fences[-1] + PAGE)
        arena.fences = fences
        return offsets, arena

    def plan_arena(self, uses):
        buffers = list(dict.fromkeys(buffer for used in uses for buffer in used))
        offsets, arena = self._plan([buffer.bytes for buffer in buffers])
        return dict(zip(buffers, offsets, strict=True)), arena

    def _layout(self, original):
        def layout(made, inputs):
            found = original(made, inputs)
            if isinstance(found, str) or not isinstance(made.artifact.scratch_bytes, tuple):
                return found
            arena, slots = Arena(found.scratch_bytes), vars(made).setdefault("slots", self._slots)
            arena.fences = [int(found.table[x[0]]) if isinstance(x, tuple) else x for x in slots]
            return found._replace(scratch_bytes=arena)

        return layout

    def bytes(self, size):
        if not isinstance(size, Arena):
            (start,), arena = self._plan([size])
            return self.bytes(arena)[start : start + size]
        memory = np.frombuffer(mmap.mmap(-1, size), np.uint8)
        memory[:] = 255
        for fence in size.fences:
            _forbid(memory.ctypes.data + fence)
        return memory

    def array(self, shape, dtype, size, steps):
        return np.ndarray(shape, dtype, self.bytes(size), 0, steps)

    def copy(self, tensor):
        """The same elements, with the same strides."""
        array = tensor._data
        if not array.size:
            return tensor
        low, high = np.lib.array_utils.byte_bounds(array)
        memory = self.bytes(high - low)
        ctypes.memmove(memory.ctypes.data, low, high - low)
        moved = np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)
        return wrap(moved, tensor._signature)

    @contextmanager
    def everywhere(self):
        """Around the outputs, state, packed constants and each temporary of programs compiled meanwhile."""
        with ExitStack() as stack:
            stack.callback(threads.renew)
            for module, name, value in [
                (arrays, "ALIGNED_FROM", 1),
                (arrays, "leased", self.array),
                (executable, "aligned_bytes", self.bytes),
                (schedule, "plan_arena", self.plan_arena),
                (executable.Executable, "layout", self._layout(executable.Executable.layout)),
                (executable, "LARGEST_KEPT_ARENA", -1),
                (executable, "_idle_arenas", []),
                (executable.Executable, "_is_large_again", lambda _: False),
            ]:
                stack.enter_context(patch.object(module, name, value))
            yield
