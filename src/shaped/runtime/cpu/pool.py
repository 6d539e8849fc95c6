"""The worker threads of this process, and the entry into native code."""

import ctypes
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache, partial
from typing import Any

import numpy as np

from shaped.core import system, threads
from shaped.runtime.cpu.linking import Engine, provide
from shaped.runtime.cpu.native_functions import METH_NOARGS, METH_O, for_ever, native_function
from shaped.runtime.cpu.stored import fixed_code

# Words of 8 bytes in a pair of cache lines, which some processors fetch together.
LINE = 16


class Pool(IntEnum):
    """Words of the state that all threads share. Each thread's `Queue` follows."""

    THREADS = 0
    TAKEN = LINE + 2
    STAGE = LINE
    BASES = LINE + 1
    FAULT = 2 * LINE
    QUEUES = 3 * LINE


class Queue(IntEnum):
    """`RANGE` has the next task in its low half, and the end in its high half."""

    RANGE = 0
    ASLEEP = 1
    LOCK = 2
    POOL = 3
    THREAD = 4
    UNFINISHED = 5


_WORD = ctypes.c_int64
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)
_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)
_RUN = ctypes.CFUNCTYPE(_WORD, ctypes.c_void_p, ctypes.py_object)


@cache
def _entry(name: str) -> int:
    """The address of one of the scheduler's functions."""
    address: int = _scheduler().get_function_address(name)
    return address


@cache
def _scheduler() -> Engine:
    """Its code is never freed: workers may outlive the interpreter."""
    provide(ctypes.pythonapi, "PyThread_acquire_lock", "PyThread_release_lock")
    provide(ctypes.pythonapi, "PyErr_Occurred", "PyLong_FromLongLong")
    provide(*system.yield_function())
    return for_ever(fixed_code("shaped.runtime.cpu.scheduler"))


def as_builtin(function: int, memory: ctypes.Array[Any], arguments: int) -> Callable[..., int]:
    """`function(memory)`, or `function(memory, object)`, for a sixth of what a call through ctypes costs.

    It keeps the interpreter's lock.
    """
    words = np.array([function, ctypes.addressof(memory)], np.uint64)
    return native_function(_entry("builtin"), METH_O if arguments else METH_NOARGS, (words, memory))


def runner(context: Sequence[int], is_brief: bool) -> Callable[[tuple[object, ...]], int]:
    """`run` with these words as its context. It lets go of the interpreter's lock unless it `is_brief`.

    Getting the lock back from a busy thread takes milliseconds.
    """
    words = (_WORD * len(context))(*context)
    if is_brief:
        return as_builtin(_entry("run"), words, 1)
    return partial(_RUN(_entry("run")), ctypes.cast(words, ctypes.c_void_p))


@cache
def pool_of(count: int) -> int:
    """The address of a pool of that many threads, the caller among them. Its workers sleep when unused."""
    size = Pool.QUEUES + count * LINE
    address: int = -(-_calloc(size + LINE, 8) // (8 * LINE)) * (8 * LINE)
    words = (_WORD * size).from_address(address)
    words[Pool.THREADS] = count
    for thread in range(1, count):
        queue, lock = Pool.QUEUES + thread * LINE, _new_lock()
        _acquire(lock, 1)
        words[queue + Queue.LOCK], words[queue + Queue.POOL], words[queue + Queue.THREAD] = (
            lock,
            address,
            thread,
        )
        # If the system refuses a thread, the others take its tasks.
        _start_thread(_entry("work"), address + 8 * queue)
    return address


def _forget_threads() -> None:
    pool_of.cache_clear()
    threads.renew()


system.at_fork(after_in_child=_forget_threads)
