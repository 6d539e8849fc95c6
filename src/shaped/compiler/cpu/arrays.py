"""NumPy arrays that start on a cache line, so that no vector straddles two."""

import sys
from collections.abc import Callable, Sequence
from ctypes import addressof, c_char
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.compiler.cpu.constants import has_copies
from shaped.compiler.ir.nests import Sizes, dense_strides
from shaped.compiler.memory import ALIGNMENT
from shaped.core.device import numpy_dtype
from shaped.core.signature import Signature

# Finding an array's address takes about as long as a kernel takes over this many bytes.
ALIGNED_FROM = 1 << 15


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    return _aligned((size,), np.dtype(np.uint8), size, (1,))


def _aligned(shape: Sizes, dtype: np.dtype[Any], size: int, steps: Sequence[int]) -> NDArray[Any]:
    raw = np.empty(size + ALIGNMENT, np.uint8)
    # `raw.ctypes.data` takes several times as long.
    return np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % ALIGNMENT, steps)


def allocator(signature: Signature, strides: Sizes) -> Callable[[], NDArray[Any]]:
    dtype, shape = numpy_dtype(signature.dtype), signature.shape
    size, steps = signature.size * dtype.itemsize, [stride * dtype.itemsize for stride in strides]
    if size >= ALIGNED_FROM:
        return partial(_aligned, shape, dtype, size, steps)
    if strides == dense_strides(shape, range(len(shape))) or not size:
        return partial(np.empty, shape, dtype)
    return lambda: np.ndarray(shape, dtype, None, 0, steps)


def is_ready(array: NDArray[Any], private: bool) -> bool:
    if not array.flags.c_contiguous or (array.nbytes >= ALIGNED_FROM and array.ctypes.data % ALIGNMENT):
        return False
    if private and has_copies(array):
        return False
    if not private or array.base is None:
        return not private or (array.flags.owndata and array.flags.writeable)
    # Every view of this memory would refer to its owner.
    owned = type(array.base) is np.ndarray and array.base.flags.owndata and array.flags.writeable
    return owned and sys.getrefcount(array.base) == 2
