"""Names from code that is not followed: the standard library, most of `shaped`, and other packages."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar, TypeVarTuple

from shaped import dims, dtypes
from shaped.analysis import calls, constants, modules, sequences, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.sources import in_library
from shaped.analysis.values import MISSING, UNKNOWN, External, Run, TypeVariable, Value
from shaped.dtypes import DType
from shaped.shapes import rules

_CONSTANTS = {
    "typing.TYPE_CHECKING": True,
    **{f"math.{name}": getattr(math, name) for name in ("pi", "tau", "e", "inf", "nan")},
    **{f"numpy.{name}": getattr(math, name) for name in ("pi", "e", "inf", "nan")},
    "numpy.newaxis": None,
}
_SAME_AS = {
    "typing_extensions": "typing",
    "collections.abc": "typing",
    "tqdm.auto": "tqdm",
    "shaped.nn.cells": "shaped",
}
_OPERATIONS = (
    "api",
    "autograd",
    "compiler",
    "contracts",
    "core",
    "dtypes",
    "functional",
    "markers",
    "shapes",
    "tensors",
    "jitted",
    "transforms",
)
_MARKERS = ("Tensor", "Shape", "L", "Dyn", "Add", "Sub", "Mul", "Div")


@cache
def _known() -> dict[str, Callable[..., Value]]:
    """What a call of each name gives. An entry takes the machine, and then the call's own arguments."""
    from shaped.analysis import (
        arrays,
        builtin_functions,
        collection_functions,
        configuration,
        iteration_functions,
        library_functions,
        standard_library,
        transforms,
    )

    built_in = {f"builtins.{name}": function for name, function in builtin_functions.FUNCTIONS.items()}
    return (
        built_in
        | standard_library.FUNCTIONS
        | arrays.FUNCTIONS
        | collection_functions.FUNCTIONS
        | configuration.FUNCTIONS
        | iteration_functions.FUNCTIONS
        | library_functions.FUNCTIONS
        | transforms.FUNCTIONS
    )


@cache
def named(path: str) -> Value:
    if path in _CONSTANTS:
        return _CONSTANTS[path]
    if in_library(path) and (path + ".").split(".")[1] in _OPERATIONS:
        return named("shaped")  # Wherever an op is defined, it is known by its public name.
    return External(path=_SAME_AS.get(path, path))


def member(m: Machine, owner: External, name: str) -> Value:
    if owner.path == "shaped.dims":
        return TypeVariable(name, (named("builtins.int"),), name == "Batch")
    if owner.path == "shaped.Tensor":
        return named(f"shaped.{name}")
    if owner.path != "shaped":
        return named(f"{owner.path}.{name}")
    if isinstance(dtype := getattr(dtypes, name, None), type) and issubclass(dtype, DType):
        return dtype
    if name in modules.FOLLOWED:
        return modules.load(m, f"shaped.{name}")
    return named("typing.Literal" if name == "L" else f"shaped.{name}")


def public_names(module: str) -> list[str]:
    """What `import *` brings. A name that is left out is only unknown."""
    if module == "shaped.dims":
        return [name for name, each in vars(dims).items() if isinstance(each, TypeVar | TypeVarTuple)]
    known = [*rules.__all__, *(path.removeprefix("shaped.") for path in _known() if in_library(path))]
    names = [
        *(name.partition(".")[0] for name in known),
        *map(repr, dtypes.ALL),
        *modules.FOLLOWED,
        *_MARKERS,
    ]
    return names if module == "shaped" else []


def call(m: Machine, callee: External, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if callee.path == "builtins.zip" and len(args) == 1 and isinstance(rows := args[0], Run):
        return sequences.columns_of(m, rows)
    if (pure := constants.FUNCTIONS.get(callee.path)) and (
        found := constants.folded(m, pure, args, kwargs)
    ) is not MISSING:
        return found
    if known := _known().get(callee.path):
        return calls.call_native(m, partial(known, m), args, kwargs)
    package = callee.path.rpartition(".")[0]
    if in_library(package) and tensors.rule_of(name := callee.path.removeprefix("shaped.")):
        return tensors.operate(m, name, args, kwargs)
    if in_library(package) or package in ("builtins", "math", "json", "logging", "typing"):
        return UNKNOWN
    return calls.call_unknown(m, [*args, *kwargs.values()])
