"""What this machine can do at best, measured with loops that do nothing else, and a workload's floor from it."""

import ctypes
import math
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import Any

import shaped as sh
from shaped.compiler.codegen.builder import I64, POINTER, VOID, Function, IRModule, Type, constant
from shaped.compiler.cpu.engine import object_code
from shaped.compiler.cpu.machine import host
from shaped.compiler.cpu.padding import skipping_padding
from shaped.compiler.ir.kernels import LoopKernel
from shaped.runtime.cpu.arrays import aligned_bytes
from shaped.runtime.cpu.linking import link

# Independent sums, which hide the latency of a multiply-add, and places that memory is read from at once.
CHAINS, STREAMS = 12, 4
ATTEMPTS = 9

_peaks: list[float] = []


def _best_seconds(emit: Callable[[Function, Type], None], size: int, count: int, attempts: int) -> float:
    """The least time in which all threads at once run a function of `(memory of its own, count)`."""
    module, threads = IRModule(), sh.get_num_threads()
    code = module.function("probe", VOID, [POINTER, I64])
    emit(code, Type("float", host().vector_bytes // 4))
    code.finish()
    engine = link(object_code(module))
    probe = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(engine.get_function_address("probe"))
    arrays = [aligned_bytes(size) for _ in range(threads)]
    for array in arrays:
        array.view("f4")[:] = 0.5
    cores, ready = sorted(os.sched_getaffinity(0)), Barrier(threads)

    def run(number: int) -> list[float]:
        os.sched_setaffinity(0, {cores[number % len(cores)]})
        seconds = []
        for _ in range(attempts):
            ready.wait()
            start = time.perf_counter()
            probe(arrays[number].ctypes.data, count)
            seconds.append(time.perf_counter() - start)
        return seconds

    with ThreadPoolExecutor(threads) as pool:
        return min(map(statistics.harmonic_mean, zip(*pool.map(run, range(threads)), strict=True)))


def peak_flops() -> float:
    """The most so far, with one more measurement: a shared machine can be at half speed for minutes."""
    _peaks.append(flops_now(ATTEMPTS))
    return max(_peaks)


def flops_now(attempts: int = 1) -> float:
    """f32 operations a second on all threads, counting a multiply-add as two."""
    turns, width = 20_000_000, host().vector_bytes

    def emit(code: Function, vector: Type) -> None:
        memory, count = code.parameters
        places = [code.offset(memory, "i8", chain * width) for chain in range(CHAINS + 1)]
        half, *starts = [code.load(vector, place) for place in places]
        sums = code.fold(
            (0, count, 1), starts, lambda _, xs: [code.intrinsic("fma", x, half, half) for x in xs]
        )
        for total, place in zip(sums, places[1:], strict=True):
            code.store(total, place)

    operations = sh.get_num_threads() * turns * CHAINS * 2 * width // 4
    return operations / _best_seconds(emit, (CHAINS + 1) * width, turns, attempts)


@cache
def bandwidth(size: int) -> float:
    """Bytes a second that all threads read from a working set of `size` bytes, cached as far as it fits."""
    width, threads = host().vector_bytes, sh.get_num_threads()
    stream = max(1, size // (threads * STREAMS * width)) * width
    passes = max(2, (1 << 30) // (stream * STREAMS))

    def emit(code: Function, vector: Type) -> None:
        memory, count = code.parameters

        def read(at: Any, sums: list[Any]) -> list[Any]:
            places = [code.offset(memory, "i8", code.add(at, each * stream)) for each in range(STREAMS)]
            return [code.binary("fadd", x, code.load(vector, y)) for x, y in zip(sums, places, strict=True)]

        zeros = [constant(vector, 0)] * STREAMS
        sums = code.fold(
            (0, count, 1), zeros, lambda _, carried: code.fold((0, stream, width), carried, read)
        )
        for each, total in enumerate(sums):
            code.store(total, code.offset(memory, "i8", each * stream))

    return threads * passes * stream * STREAMS / _best_seconds(emit, stream * STREAMS, passes, ATTEMPTS)


def floor_seconds(jitted: Any) -> float:
    """The longer of the times for the last call's products, and for touching its arguments and state once."""
    actions = jitted._last[0].compiled.program.executable.actions
    products = [x for x in skipping_padding(actions, host(), 1) if isinstance(x, LoopKernel) and x.product]
    flops = sum(2 * x.nest.size * _share_without_padding(x) for x in products)
    size = sum(x.bytes for x in {b for a in actions for b in a.reads | a.writes} if x.role != "temporary")
    return max(flops / peak_flops(), size / bandwidth(size))


def _share_without_padding(product: LoopKernel) -> float:
    return math.prod(step.clip.share for step in product.nest.steps if step.clip)


def description() -> str:
    machine = host()
    return (
        f"{sh.get_num_threads()} threads of {machine.name}, {8 * machine.vector_bytes}-bit vectors: "
        f"{peak_flops() / 1e9:.0f} GFLOP/s, and {bandwidth(1 << 30) / 1e9:.0f} GB/s from memory"
    )
