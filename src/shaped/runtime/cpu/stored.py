"""Artifacts and fixed pieces of machine code, from the cache on disk or else from the compiler."""

import marshal
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from shaped.compiler.artifact import Artifact, Packing, Part, Source, Strided, Symbol
from shaped.compiler.cpu.machine import host
from shaped.core.device import Device
from shaped.core.op import Op
from shaped.core.signature import Signature
from shaped.core.size_formulas import formulas_of
from shaped.core.size_scope import SizeScope
from shaped.core.sizes import Size
from shaped.core.spans import Span
from shaped.graph.nodes import Graph
from shaped.runtime.cache import folder, stored
from shaped.runtime.cpu.linking import Engine, link


class _Unrepeatable(Exception):
    """Another process could not tell that its graph is the same."""


def artifact_for(
    graph: Graph, sources: Sequence[Source], scope: SizeScope, threads: int, make: Callable[[], Artifact]
) -> Artifact:
    """One whose guards the scope's present values pass."""
    values, typical = ([each[x] for x in scope.inputs] for each in (scope.values, scope.typical))
    try:
        description = folder() and _text((graph, tuple(sources), threads, *typical))
    except _Unrepeatable:
        description = None
    if not description:
        return make()
    found = _stored_artifact(description, make)
    if found.formulas and isinstance(formulas_of(found.formulas)(values), int):
        return _stored_artifact(f"{description} at {values}", make)
    return found


def _stored_artifact(description: str, make: Callable[[], Artifact]) -> Artifact:
    made: list[Artifact] = []

    def serialised() -> bytes:
        made.append(make())
        return marshal.dumps(_plain(made[0]))

    contents = stored(_platform() + description, serialised)
    return made[0] if made else _revived(*marshal.loads(contents))


def fixed_code(module: str) -> Engine:
    """The functions that `generate()` in that module gives, which is imported only if they must be compiled."""

    def compiled() -> bytes:
        from shaped.compiler.cpu.engine import object_code

        return object_code(import_module(module).generate())

    return link(stored(_platform() + module, compiled))


@cache
def _platform() -> str:
    return repr(
        (host(), llvm.llvm_version_info, llvmlite.__version__, np.__version__, sys.version, sys.platform)
    )


def _text(value: Any) -> str:
    if isinstance(value, Graph):
        if any(x.op and x.op.alternatives for x in value.nodes):
            raise _Unrepeatable
        return _text(value.structure)
    if isinstance(value, tuple):
        return f"({','.join(map(_text, value))})"
    if isinstance(value, Signature):
        return f"{value.dtype}{value.shape}"
    if isinstance(value, Op) and value.foreign:
        if value.elementwise:  # Its kernel becomes part of the code.
            raise _Unrepeatable
        return "foreign"
    if not isinstance(value, int | float | str | bytes | range | Size | Span | type | Op | Device | None):
        raise _Unrepeatable
    return repr(value)


def _plain(value: Any) -> Any:
    if isinstance(value, Symbol):
        return value.code, value.name
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def _revived(table: Any, routines: Any, parts: Any, packings: Any, *rest: Any) -> Artifact:
    def part(start: int, end: int, node: int, *views: Any) -> Part:
        return Part(start, end, node, *[tuple([Strided(*x) for x in each]) for each in views])

    return Artifact(
        table,
        tuple([(position, Symbol(*symbol)) for position, symbol in routines]),
        tuple([part(*each) for each in parts]),
        tuple([Packing(part(*first), *others) for first, *others in packings]),
        *rest,
    )
