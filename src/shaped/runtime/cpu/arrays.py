"""NumPy arrays that start on a cache line, so that no vector straddles two."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.compiler.artifact import ALIGNMENT
from shaped.core.device import numpy_dtype
from shaped.core.signature import Signature
from shaped.runtime.cpu.blocks import Lease, leased
from shaped.runtime.cpu.packed import has_copies

# Leasing a block takes about as long as a kernel takes over this many bytes.
ALIGNED_FROM = 1 << 15


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    return leased((size,), np.dtype(np.uint8), size, (1,))


def row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def allocator(signature: Signature, strides: tuple[int, ...]) -> Callable[[], NDArray[Any]]:
    dtype, shape = numpy_dtype(signature.dtype), signature.shape
    size, steps = signature.size * dtype.itemsize, tuple([stride * dtype.itemsize for stride in strides])
    if size >= ALIGNED_FROM:
        return partial(leased, shape, dtype, size, steps)
    if strides == row_major(shape) or not size:
        return partial(np.empty, shape, dtype)
    return lambda: np.ndarray(shape, dtype, None, 0, steps)


def is_ready(array: NDArray[Any], private: bool) -> bool:
    if not array.flags.c_contiguous or (array.nbytes >= ALIGNED_FROM and array.ctypes.data % ALIGNMENT):
        return False
    owns = array.flags.owndata or type(array.base) is Lease
    return not private or (owns and array.flags.writeable and not has_copies(array))
