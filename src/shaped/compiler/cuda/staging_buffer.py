"""All that crosses the bus in one call, as one block with one copy each way."""

import ctypes
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from shaped.compiler.cuda.device import cupy
from shaped.compiler.ir.nests import Allocation
from shaped.compiler.memory import aligned
from shaped.core.device import Array


class Extent(NamedTuple):
    """A host array's memory: `length` bytes, which start `lead` bytes before its first element."""

    lead: int
    length: int

    @classmethod
    def of(cls, array: Array) -> "Extent":
        low, high = byte_bounds(array)
        return cls(address_of(array) - low, high - low) if array.size else cls(0, 0)


class StagingBuffer:
    """The same block on the GPU and in the host's pinned memory, which the card reads without the CPU.

    It holds, in order: the host arrays that are only read, the addresses of `moving` buffers, the fault flag,
    the host's state, and the host's outputs. The first four go to the GPU, and the last three come back.
    A graph's kernels have fixed parameters, so they look up here where this call's arguments and results are.
    """

    def __init__(self, on_host: Mapping[Allocation, Extent], moving: Sequence[Allocation]) -> None:
        self._size = 0
        # For each host array: where its memory starts here, and its extent.
        self._spans: dict[Allocation, tuple[int, int, int]] = {}
        self._place(on_host, ("input", "constant"))
        self._table = self._take(8 * len(moving))
        self._flag = self._take(8)
        self._place(on_host, ("state",))
        self._sent = self._size
        self._place(on_host, ("output",))
        self._moving = moving
        self._incoming = [buffer for buffer in on_host if buffer.role != "output"]
        self._outgoing = [buffer for buffer in on_host if buffer.role in ("state", "output")]
        self._pinned = cupy().cuda.alloc_pinned_memory(self._size)
        self._host: int = self._pinned.ptr
        self._words = (ctypes.c_uint64 * (self._size // 8)).from_address(self._host)
        self._arrived = cupy().cuda.Event(disable_timing=True)
        self._device = cupy().cuda.alloc(self._size)
        self._returning = self._device + self._flag
        self.flag: int = self._returning.ptr
        self.entries = {buffer: self._device.ptr + self._table + 8 * at for at, buffer in enumerate(moving)}
        self.places = {x: self._device.ptr + start + lead for x, (start, lead, _) in self._spans.items()}
        # CuPy's pool would hand the pinned block to another owner while a copy still reads it.
        weakref.finalize(self, _release, self._arrived, self._pinned).atexit = False

    def _take(self, count: int) -> int:
        start, self._size = self._size, self._size + aligned(count)
        return start

    def _place(self, extents: Mapping[Allocation, Extent], roles: Collection[str]) -> None:
        for buffer, extent in extents.items():
            if buffer.role in roles:
                self._spans[buffer] = (self._take(extent.length), *extent)

    def send(self, addresses: Mapping[Allocation, int]) -> None:
        """Queue the copy, with the flag cleared. `addresses` say where the arrays are, on either side."""
        self._arrived.synchronize()  # The last call's copy may still be waiting for its turn.
        for buffer in self._incoming:
            start, lead, length = self._spans[buffer]
            ctypes.memmove(self._host + start, addresses[buffer] - lead, length)
        for word, buffer in enumerate(self._moving, self._table // 8):
            self._words[word] = self.places.get(buffer) or addresses[buffer]
        self._words[self._flag // 8] = 0
        self._device.copy_from_host_async(self._host, self._sent)
        self._arrived.record()

    def has_fault(self) -> bool:
        """Wait for all that is queued, and fetch the flag with what follows it."""
        self._returning.copy_to_host_async(self._host + self._flag, self._size - self._flag)
        cupy().cuda.get_current_stream().synchronize()
        return bool(self._words[self._flag // 8])

    @property
    def has_results(self) -> bool:
        return bool(self._outgoing)

    def deliver(self, addresses: Mapping[Allocation, int]) -> None:
        """Copy what `has_fault` fetched to the host's arrays."""
        for buffer in self._outgoing:
            start, lead, length = self._spans[buffer]
            ctypes.memmove(addresses[buffer] - lead, self._host + start, length)


def _release(arrived: Any, pinned: object) -> None:
    arrived.synchronize()


def address_of(array: Array) -> int:
    address: int = array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr
    return address
