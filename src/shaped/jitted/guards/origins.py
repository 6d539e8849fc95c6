"""Whose code a frame runs, which decides how closely it is watched."""

import sys
from enum import Enum, auto
from functools import lru_cache


class Origin(Enum):
    # Anyone else's, installed or not.
    USER = auto()
    # This library's layers, optimizers and the like, whose objects have attributes that users change.
    STATEFUL = auto()
    # Python's and NumPy's. It is watched if its caller is.
    STANDARD = auto()
    # What it gives depends only on cells and on its arguments, all of which it may read.
    PURE = auto()
    # It only hands its arguments on to another function.
    WRAPPER = auto()
    # It has no bearing on a result, nor has anything that it calls.
    SILENT = auto()


_STANDARD = frozenset({"numpy", "typing_extensions", *sys.stdlib_module_names})
_PREFIXES = {
    Origin.SILENT: (
        *("importlib._bootstrap", "_frozen_importlib", "warnings.", "_py_warnings."),
        *("cupy.", "shaped.compiler.cuda."),
    ),
    Origin.STATEFUL: ("shaped.nn.", "shaped.optim.", "shaped.data.", "shaped.distributed.", "shaped.io."),
    Origin.WRAPPER: ("shaped.jitted.", "shaped.contracts."),
    # Their caches change, and their results do not.
    Origin.PURE: ("shaped.", "typing.", "typing_extensions.", "abc.", "re."),
}
# See `searches`.
SEARCH = "surveyed"
_SILENT = {
    "logging": frozenset({"debug", "info", "warning", "warn", "error", "exception", "critical", "log"}),
    # They run when some other object dies.
    "weakref": frozenset({"remove", "__call__"}),
    "_weakrefset": frozenset({"_remove"}),
    "shaped": frozenset({"__getattr__"}),
    "shaped.nn.members": frozenset({SEARCH}),
    # The trace follows a cell's elements itself.
    "shaped.nn.cells": frozenset({"_data"}),
    "shaped.core.dispatch": frozenset({"plan", "run_kernel"}),
}


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


@lru_cache(maxsize=8192)
def origin_of(module: str, function: str = "") -> Origin:
    if function == "__del__" or function in _SILENT.get(module, ()):
        return Origin.SILENT
    for origin, prefixes in _PREFIXES.items():
        if f"{module}.".startswith(prefixes):
            return origin
    # The constructor of a named tuple is generated in a namespace of its own.
    is_standard = package_of(module) in _STANDARD or module.startswith("namedtuple_")
    return Origin.STANDARD if is_standard else Origin.USER


def is_ours(module: object) -> bool:
    return package_of(module) == "shaped"
