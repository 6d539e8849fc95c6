"""Lowers the compiler's thresholds, so that small programs take the paths of large ones."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from shaped.compiler.cpu import backend, executable, grouping, machine, padding, stages
from shaped.compiler.lowering import primitives, reductions


@contextmanager
def everything_large():
    small_cache = replace(machine.host(), cache_bytes=16 << 10)
    with ExitStack() as stack:
        for module, name, value in [
            *[(each, "SHORTEST_TASK", 8) for each in (backend, grouping, stages)],
            *[(each, "host", lambda: small_cache) for each in (backend, executable)],
            (backend, "BAND", 2),
            (backend, "DEEPEST_PRODUCT", 32),
            (backend, "SHALLOW_PART", 8),
            (grouping, "SLICE_BYTES", 64),
            (grouping, "TOLERATED_CYCLES", 10_000),
            (padding, "CYCLES_PER_WEIGHT", 0),
            (padding, "LEAST_SAVING", 0),
            (primitives, "REUSED_FROM", 1),
            (reductions, "FEWEST_PAIRED", 2),
        ]:
            stack.enter_context(patch.object(module, name, value))
        yield
