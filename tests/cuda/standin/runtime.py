"""`cupy.cuda`: memory, streams, graphs and modules, with the rules that CUDA has for them."""

import ctypes
import time
from collections import Counter
from types import SimpleNamespace
from weakref import WeakSet

import numpy as np

from tests.cuda.standin.emulator import Emulated
from tests.cuda.standin.signatures import checked, like

# How often each thing has happened: "kernel", "gemm", "graph", "capture", "send", "fetch" and "download".
events = Counter()
# The IR behind each PTX text.
sources = {}

_allocations, _pinned = WeakSet(), WeakSet()
FENCE = 64


class Memory:
    """An allocation. A new one is full of NaNs, and has a fence at each end."""

    def __init__(self, size, ptr=None, owner=None):
        self._raw = np.full(size + 2 * FENCE, 255, np.uint8) if ptr is None else None
        self.ptr = ptr or (self._raw.ctypes.data + FENCE if size else 0)
        self.size, self._owner = size, owner
        _allocations.add(self)

    def require_whole(self):
        assert self._raw is None or (self._raw[:FENCE] & self._raw[-FENCE:]).min() == 255, "a stray write"


class Pinned:
    def __init__(self, size):
        self._raw = np.full(size, 255, np.uint8)
        self.ptr, self.size = self._raw.ctypes.data, size
        _pinned.add(self)


def require_pinned(address, size):
    assert any(x.ptr <= address <= x.ptr + x.size - size for x in _pinned), (
        "this copy would not be asynchronous"
    )


def allocation_at(address, size=0):
    found = next((x for x in _allocations if x.ptr <= address <= x.ptr + x.size - max(size, 1)), None)
    assert found, "this is not the address of live device memory"
    return found


@like("cuda.UnownedMemory")
class UnownedMemory:
    def __init__(self, ptr, size, owner):
        allocation_at(ptr)
        self.ptr, self.size = ptr, size


@like("cuda.MemoryPointer")
class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_host_async(self, mem, size):
        require_idle("send")
        require_pinned(mem, size)
        allocation_at(self.ptr, size)
        ctypes.memmove(self.ptr, mem, size)

    def copy_to_host_async(self, mem, size):
        require_idle("fetch")
        require_pinned(mem, size)
        allocation_at(self.ptr, size)
        _streams[-1]._arriving.append((mem, ctypes.string_at(self.ptr, size)))


@like("cuda.Graph")
class Graph:
    """It keeps addresses, not arrays."""

    def launch(self):
        require_idle("graph")
        for work in self._work:
            work()


@like("cuda.Stream")
class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = id(self)
        self._captured, self._arriving = None, []

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *_):
        _streams.pop()

    def begin_capture(self):
        assert self is not _streams[0], "the default stream cannot be captured"
        require_idle("capture")
        self._captured = []

    def end_capture(self):
        graph = Graph()
        graph._work, self._captured = self._captured, None
        return graph

    def synchronize(self):
        require_idle()
        while self._arriving:
            address, data = self._arriving.pop(0)
            ctypes.memmove(address, data, len(data))


_streams = [Stream()]


def require_idle(event=None):
    assert _streams[-1]._captured is None, "this is not allowed while a graph is captured"
    events.update([event] if event else [])


def queue(event, work, stream=None):
    current = _streams[-1]
    assert stream in (None, current.ptr), "work on another stream than the current one"
    if current._captured is None:
        events[event] += 1
        work()
    else:
        current._captured.append(work)


@like("cuda.Event")
class Event:
    def __init__(self, disable_timing=False):
        self._time = None

    def record(self):
        self._time = time.perf_counter()

    def synchronize(self):
        pass


@like("cuda.Module")
class Module:
    def load(self, cubin):
        require_idle()
        self._code = Emulated(sources.pop(cubin.decode()))

    def get_function(self, name):
        def launch(grid, block, args):
            assert {type(grid), type(block)} == {tuple}
            # CuPy passes a NumPy scalar by value, at its own width.
            assert all(type(each) is np.uint64 for each in args)
            queue("kernel", lambda: run(*grid, *block, [*map(int, args)]))

        def run(blocks, threads, addresses):
            touched = [*map(allocation_at, filter(None, addresses))]
            self._code.run(name, blocks, threads, addresses)
            for memory in touched:
                memory.require_whole()

        return launch


def _alloc(size):
    require_idle()
    return MemoryPointer(Memory(size), 0)


cuda = SimpleNamespace(
    **{each.__name__: each for each in (Event, MemoryPointer, Module, Stream, UnownedMemory)},
    alloc=checked("cuda.alloc", _alloc),
    alloc_pinned_memory=checked("cuda.alloc_pinned_memory", lambda size: Pinned(size)),
    get_current_stream=checked("cuda.get_current_stream", lambda: _streams[-1]),
    get_elapsed_time=checked("cuda.get_elapsed_time", lambda start, end: (end._time - start._time) * 1000),
    runtime=SimpleNamespace(getDeviceCount=checked("cuda.runtime.getDeviceCount", lambda: 1)),
)
