"""Memory for large results, which is used again once they die.

`malloc` gives such blocks back to the system at once, and faulting them in again can take half of an eager step.
Making it keep them would make it keep the rest of the program's too, so these never come from it.
"""

import mmap
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.compiler.artifact import ALIGNMENT
from shaped.core import system

MOST_IDLE_BYTES = 64 << 20

# Arrays that all start on a page would compete for the same sets of the cache.
_starts = cycle([step * 5 * ALIGNMENT % mmap.PAGESIZE for step in range(64)])


class _Idle:
    """Blocks by size. A finalizer may run at any point in any thread, so each step is atomic on its own."""

    def __init__(self) -> None:
        self.blocks: dict[int, list[mmap.mmap]] = {}
        self.bytes = 0

    def take(self, size: int) -> mmap.mmap:
        """A block of `size` bytes, or up to twice that, and a page more."""
        own = _rounded(size)
        while not (found := self.blocks.get(own + mmap.PAGESIZE)) and (own := _rounded(own + 1)) <= 2 * size:
            pass
        try:
            block = (found or []).pop()
        except IndexError:
            try:
                return system.pages(_rounded(size) + mmap.PAGESIZE)
            except OSError as error:
                raise MemoryError(f"cannot allocate {size:,} bytes for a tensor: {error.strerror}") from None
        size = len(block)
        self.bytes -= size
        return block

    def give(self, block: mmap.mmap, most: int = MOST_IDLE_BYTES) -> None:
        size = len(block)
        if size <= most:
            # The sizes stand in the order of their last use, and those that have gone out of use make room.
            alike = self.blocks.pop(size, [])
            self.blocks.setdefault(size, alike).append(block)
            self.bytes += size
            if self.bytes > most:
                self._trim(most)

    def _trim(self, most: int) -> None:
        idle = self.blocks.copy()
        total = sum([size * len(each) for size, each in idle.items()])
        for size, each in idle.items():
            count = min(len(each), max(0, -(-(total - most) // size)))
            del each[:count]
            total -= count * size
        self.bytes = total


def _rounded(size: int) -> int:
    """Up to one of four sizes in each doubling, so that results of varying size can share blocks."""
    unit = max(mmap.PAGESIZE, 1 << max(0, size.bit_length() - 3))
    return -(-size // unit) * unit


class Lease(np.ndarray[Any, np.dtype[np.uint8]]):
    """The base of one array. Views of that array refer to the array itself, since this is of another class."""

    __slots__ = ()
    idle = _Idle()

    def __del__(self) -> None:
        block: Any = self.base
        if not hasattr(block, "base"):  # A view of a lease has no block of its own.
            self.idle.give(block)


def leased(shape: tuple[int, ...], dtype: np.dtype[Any], size: int, steps: tuple[int, ...]) -> NDArray[Any]:
    """An uninitialised array of `size` bytes, which starts on a cache line."""
    block = Lease.idle.take(size)
    return np.ndarray(shape, dtype, Lease(len(block), np.uint8, block), next(_starts), steps)
