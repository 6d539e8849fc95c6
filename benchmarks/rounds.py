"""Times one job in several libraries, each in a process of its own, in rounds that take turns.

Thread pools that spin stall each other within a process, and a machine's speed drifts between minutes.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

CHECKED_CALLS, CHECKED_ELEMENTS = 3, 4096
# Long enough for the pool of the library that ran last to stop spinning.
PAUSE_SECONDS = 0.25


@dataclass
class Result:
    """`seconds` has the median call of each round; `megabytes` is peak memory above that after the import.

    `start_up` is the time to import the library and set up the job, before the first call.
    """

    start_up: float
    first_call: float
    samples: np.ndarray
    seconds: list[float] = field(default_factory=list)
    megabytes: float = 0.0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def compare(
    libraries: Mapping[str, Callable[[], Any]],
    job: Callable[[], Any],
    rounds: int = 5,
    seconds: float = 0.3,
    tolerance: float = 1e-3,
) -> dict[str, Result]:
    """Time `library().prepare(job())`, once the first results of all agree with those of the first library."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can force slow kernels on a peer
        os.environ.pop(name, None)
    context = multiprocessing.get_context("spawn")
    pipes, processes, results = {}, [], {}
    try:
        for name, library in libraries.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(theirs, library, job)))
            processes[-1].start()
            theirs.close()
            results[name] = pipes[name].recv()
            wanted = next(iter(results.values())).samples
            if not np.abs(results[name].samples - wanted).max() <= tolerance * np.abs(wanted).max():
                raise SystemExit(f"{name} computes something else: {results[name].samples}, not {wanted}")
        for _ in range(rounds):
            for name, pipe in pipes.items():
                time.sleep(PAUSE_SECONDS)
                pipe.send(seconds)
                median, results[name].megabytes = pipe.recv()
                results[name].seconds.append(median)
    finally:
        for process in processes:
            process.terminate()
            process.join()
    return results


def _serve(pipe: Connection, make_library: Callable[[], Any], job: Callable[[], Any]) -> None:
    start = time.perf_counter()
    library = make_library()
    imported, importing = _megabytes("VmRSS"), time.perf_counter() - start
    work = job()
    start = time.perf_counter()
    call = library.prepare(work)
    start_up = importing + time.perf_counter() - start
    del work
    samples, durations = [], []
    for _ in range(CHECKED_CALLS):
        start = time.perf_counter()
        result = call()
        durations.append(time.perf_counter() - start)
        samples.append(library.to_numpy(result).flat[:CHECKED_ELEMENTS])
    pipe.send(Result(start_up, durations[0], np.concatenate(samples)))
    while True:
        pipe.send((median_call(call, pipe.recv()), _megabytes("VmHWM") - imported))


def median_call(call: Callable[[], object], seconds: float) -> float:
    """The median time of the calls that fit in about `seconds`."""
    marks = [time.perf_counter()]
    while marks[-1] < marks[0] + seconds or len(marks) < 4:
        call()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


def _megabytes(field_name: str) -> float:
    return int(Path("/proc/self/status").read_text().partition(f"{field_name}:")[2].split()[0]) / 1024


def speedups(ours: Result, peers: Iterable[Result]) -> list[float]:
    """For each round, how many times faster than the fastest peer of that round."""
    return [
        min(theirs) / mine for mine, *theirs in zip(ours.seconds, *[x.seconds for x in peers], strict=True)
    ]


def spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def duration(seconds: float) -> str:
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{seconds * scale:.3g} {unit}" if seconds * scale < 999 else f"{seconds * scale:.0f} {unit}"


def print_row(*cells: object, is_header: bool = False) -> None:
    """A line of a Markdown table."""
    if is_header:
        print()
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if is_header:
        print("|" + "---|" * len(cells))
