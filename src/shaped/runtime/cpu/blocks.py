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
        try:
            block = self.blocks[size].pop()
        except (KeyError, IndexError):
            try:
                return system.pages(size)
            except OSError as error:
                raise MemoryError(f"cannot allocate {size:,} bytes for a tensor: {error.strerror}") from None
        self.bytes -= size
        return block

    def give(self, block: mmap.mmap, most: int = MOST_IDLE_BYTES) -> None:
        size = len(block)
        if size <= most:
            if self.bytes + size > most:  # Sizes that have gone out of use must not keep their room.
                self.blocks, self.bytes = {}, 0
            self.blocks.setdefault(size, []).append(block)
            self.bytes += size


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
    # Four sizes to each doubling, so that results of varying size can share blocks.
    unit = max(mmap.PAGESIZE, 1 << max(0, size.bit_length() - 3))
    padded = -(-size // unit) * unit + mmap.PAGESIZE
    return np.ndarray(shape, dtype, Lease(padded, np.uint8, Lease.idle.take(padded)), next(_starts), steps)
