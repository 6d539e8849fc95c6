"""The way from eager code to the compiler, which lies above this layer and loads on first use."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

from shaped.core.value import AnyTensor

# With less work than this, counted in elements read, NumPy is too quick for compiling ever to pay.
# The choice depends on shapes alone, so that equal calls give equal bits.
NATIVE_FROM = 1 << 15
# Up to this many elements, copying an array into a table of loops takes less time than a NumPy call does.
LARGEST_TABULATED = 1 << 12


@cache
def native_runner() -> Callable[[Callable[..., Any], tuple[Any, ...]], Sequence[AnyTensor]]:
    """`run(function, args)` compiles a pure function once per layout, and lists its results."""
    return import_module("shaped.jitted.eager").run_natively  # type: ignore[no-any-return]


@cache
def tabulator() -> Callable[..., Callable[..., Any]]:
    """`tabulated(script, arrays)` gives a quicker form of `script.run`."""
    return import_module("shaped.runtime.cpu.loop_tables.building").tabulated  # type: ignore[no-any-return]
