"""From a sequence of kernels to a table."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from shaped.core.device import Array
from shaped.core.native import LARGEST_TABULATED
from shaped.core.op import Kernel
from shaped.core.scripts import Call, Script
from shaped.runtime.cpu.loop_tables.recording import Recorded, Recorder
from shaped.runtime.cpu.loop_tables.table import Table, copier, span


def tabulated(script: Script, examples: Sequence[Array]) -> Kernel:
    """`script.run` as a table, or as it is where that would gain nothing. `examples` are a call's arguments."""
    if not all(map(_is_small, examples)):
        return script.run
    table = Table(examples)
    slots = [*table.arguments, *script.constants]
    for call in script.calls:
        operands = [slots[number] for number in call.operands]
        if not _is_small(expected := call.kernel(*operands)):
            return script.run
        slots.append(_result(table, call, operands, expected))
    results = [slots[number] for number in script.results]
    gains = table.steps and (len(script.calls) > 1 or not table.only_calls_python())
    if not gains or not all(map(_is_small, results)):
        return script.run
    copies = [*map(copier, results)]
    kernel = table.as_kernel(
        copies[0] if len(copies) == 1 else lambda: [copy() for copy in copies], script.run
    )
    found, wanted = ([x] if len(copies) == 1 else x for x in (kernel(*examples), script.run(*examples)))
    return kernel if all(map(_is_same, found, wanted)) else script.run


def _result(table: Table, call: Call, operands: Sequence[Array], expected: Array) -> Array:
    """The buffer for a call's result. A kernel that cannot be recorded is called as it is."""
    xp, earlier = Recorder(table), len(table.steps)
    with suppress(Exception):
        result = call.bind(xp)(*[Recorded(xp, each) for each in operands])
        if type(result) is Recorded and _is_same(result.array, expected):
            return result.array
    del table.steps[earlier:]
    out, kernel = copier(expected)(), partial(call.kernel, *operands)
    table.add_call(lambda: out.__setitem__(..., kernel()))
    return out


def _is_small(array: Array) -> bool:
    is_plain = type(array) is np.ndarray and 0 < array.size <= LARGEST_TABULATED
    return is_plain and span(array)[1] <= LARGEST_TABULATED * array.itemsize


def _is_same(first: Array, second: Array) -> bool:
    """In its bits, and in its layout, which decides the order of later sums."""
    strides = zip(first.shape, first.strides, second.strides, strict=False)
    has_layout = first.shape == second.shape and all(size == 1 or x == y for size, x, y in strides)
    return has_layout and first.dtype == second.dtype and bool(first.tobytes() == second.tobytes())
