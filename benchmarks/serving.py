"""Latency in a threaded server, and the first call of a second process.

python -m benchmarks.serving [--seconds 5]
"""

import argparse
import itertools
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.peers import Jax, Shaped, Torch
from benchmarks.rounds import duration, print_row
from benchmarks.workloads import NAMED, mlp

REQUESTS_APART = 1e-3


def inference(library: Any, *sizes: int) -> Callable[[], Any]:
    work = mlp(*sizes)
    work.labels = None
    return library.prepare(work)


def tail_latency(make: Callable[[], Any], neighbour: str, seconds: float) -> float:
    """The 99th percentile of a small model's calls, while another thread runs a large one or compiles new ones."""
    library, done = make(), threading.Event()
    small, large = inference(library, 1, 64, 32, 10), inference(library, 2048, 2048, 2048, 10)
    small(), large()
    compiler = Torch(compiled=True) if isinstance(library, Torch) else library

    def busy() -> None:
        for depth in itertools.count(2):
            if done.is_set():
                break
            (large if neighbour == "large" else inference(compiler, 8, *range(20, 21 + depth)))()

    other = threading.Thread(target=busy)
    other.start()
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        small()
        times.append(time.perf_counter() - start)
        time.sleep(REQUESTS_APART)
    done.set()
    other.join()
    return float(np.percentile(times, 99))


def first_call(make: Callable[[], Any], name: str, folder: str) -> float:
    """With the library's cache of compiled code in `folder`, if there is one."""
    os.environ["SHAPED_CACHE_DIR"] = folder
    if folder:
        os.environ |= {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    call = make().prepare(NAMED[name]())
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def alone(function: Callable[..., float], *arguments: Any) -> float:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    print_row("A small model's p99 beside", "shaped", "PyTorch", is_header=True)
    for neighbour in ("large", "compiling"):
        tails = [alone(tail_latency, each, neighbour, options.seconds) for each in (Shaped, Torch)]
        print_row(f"a {neighbour} one", *map(duration, tails))
    print_row("First call", "shaped, from disk", "JAX", "JAX, from disk", is_header=True)
    for name in NAMED:
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = (partial(alone, first_call, each, name) for each in (Shaped, Jax))
            ours(folder), theirs(folder)
            print_row(name, *map(duration, (ours(folder), theirs(""), theirs(folder))))


if __name__ == "__main__":
    main()
