"""Arrays that lie in a memory-mapped file, and whose pages the system can always read again."""

import mmap
from typing import Any
from weakref import finalize

import numpy as np
from numpy.typing import NDArray

from shaped.core.device import Array


class MappedFile(mmap.mmap):
    """A read-only map of a whole file."""

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int) -> NDArray[Any]:
        """The elements at `offset`, whose pages leave memory when the array dies."""
        array = np.ndarray(shape, dtype, self, offset)
        finalize(array, self.evict, offset, array.nbytes).atexit = False
        return array

    def evict(self, offset: int, size: int) -> None:
        if size and hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process's pages by itself.
            before = offset % mmap.PAGESIZE
            self.madvise(mmap.MADV_DONTNEED, offset - before, size + before)


def evict(array: Array) -> None:
    """Give back the memory of a mapped array that has been copied. Any other array is left alone."""
    while isinstance(array, np.ndarray):
        if isinstance(base := array.base, MappedFile):
            base.evict(array.ctypes.data - np.frombuffer(base, np.uint8).ctypes.data, array.nbytes)
        array = base
