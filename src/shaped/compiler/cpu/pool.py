"""The worker threads of this process, and the entry into native code."""

import ctypes
from collections.abc import Callable
from functools import cache

from shaped.compiler.cpu.engine import load, provide
from shaped.compiler.cpu.machine import host
from shaped.compiler.cpu.runtime import LINE, Pool, Queue, runtime_module
from shaped.core import cell, system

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


@cache
def _entries() -> tuple[int, int]:
    """The addresses of `run` and `work`. Their code is never freed: workers may outlive the interpreter."""
    provide(ctypes.pythonapi, "PyThread_acquire_lock", "PyThread_release_lock")
    provide(*system.yield_function())
    # NumPy's ABI puts an array's data address straight after the object header.
    engine = load(runtime_module(host().is_x86, tuple.__basicsize__, object.__basicsize__))
    addresses = engine.get_function_address("run"), engine.get_function_address("work")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return addresses


@cache
def runner() -> Callable[[ctypes.c_void_p, tuple[object, ...]], bool]:
    """`run(context, arrays)`, which lets go of the interpreter's lock while it works."""
    return ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.py_object)(_entries()[0])


@cache
def pool_of(threads: int) -> int:
    """The address of a pool of that many threads, the caller among them. Its workers sleep when unused."""
    size = Pool.QUEUES + threads * LINE
    address: int = -(-_calloc(size + LINE, 8) // (8 * LINE)) * (8 * LINE)
    words = (_WORD * size).from_address(address)
    words[Pool.THREADS] = threads
    for thread in range(1, threads):
        queue, lock = Pool.QUEUES + thread * LINE, _new_lock()
        _acquire(lock, 1)
        words[queue + Queue.LOCK], words[queue + Queue.POOL], words[queue + Queue.THREAD] = (
            lock,
            address,
            thread,
        )
        # If the system refuses a thread, the others take its tasks.
        _start_thread(_entries()[1], address + 8 * queue)
    return address


def _forget_threads() -> None:
    pool_of.cache_clear()
    cell.forget_all_bindings()


system.at_fork(after_in_child=_forget_threads)
