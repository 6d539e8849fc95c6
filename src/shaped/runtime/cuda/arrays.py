"""Arrays of a program that runs on the GPU. A few, such as the learning rate, may live on the host."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from shaped.compiler.ir.nests import Sizes
from shaped.core.device import CPU, Array, numpy_dtype
from shaped.core.signature import Signature
from shaped.runtime.cpu import arrays as on_host


def allocator(signature: Signature, strides: Sizes) -> Callable[[], Array]:
    if signature.device is CPU:
        return on_host.allocator(signature, strides)
    dtype = numpy_dtype(signature.dtype)
    steps = tuple([stride * dtype.itemsize for stride in strides]) if signature.size else None
    return partial(signature.device.xp.ndarray, signature.shape, dtype, None, steps)


def is_ready(array: Array, private: bool) -> bool:
    if isinstance(array, np.ndarray):
        return on_host.is_ready(array, private)
    if not array.flags.c_contiguous:
        return False
    # Every view of this memory would refer to the same pointer, or to the allocation behind it.
    return not private or sys.getrefcount(array.data) == sys.getrefcount(array.data.mem) == 2
