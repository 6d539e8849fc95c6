"""Lowers the compiler's thresholds, so that small programs take the paths of large ones."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from shaped.compiler.cpu import backend, machine, schedule
from shaped.compiler.cpu.winograd import planning
from shaped.compiler.lowering import primitives, reductions


@contextmanager
def everything_large():
    costs = machine.host().costs._replace(
        shortest_task=8,
        band_rows=2,
        deepest_product=32,
        shallow_depth=8,
        slice_bytes=64,
        slice_overhead=10_000,
        weight_check=0,
        least_skipped_share=0,
    )
    small = replace(machine.host(), cache_bytes=16 << 10, tuned=costs)
    with ExitStack() as stack:
        for module, name, value in [
            *[(each, "host", lambda: small) for each in (backend, schedule)],
            (primitives, "REUSED_FROM", 1),
            (planning, "FEWEST_CHANNELS", {2: 2}),
            (planning, "LEAST_GAIN", 0),
            (reductions, "FEWEST_PAIRED", 3),  # One pair would leave nothing to sum.
        ]:
            stack.enter_context(patch.object(module, name, value))
        yield
