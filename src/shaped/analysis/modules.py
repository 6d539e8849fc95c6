"""Imports, and the look-up of names."""

import ast
import builtins
from contextlib import suppress
from dataclasses import dataclass

from shaped.analysis import externals, statements
from shaped.analysis.joining import same
from shaped.analysis.machine import Dead, Frame, Machine
from shaped.analysis.sources import Source, in_library
from shaped.analysis.values import MISSING, UNKNOWN, DictValue, ListValue, Mutable, Scope, Value

FOLLOWED = ("distributions", "nn")
"""The parts of the library that are read like a user's code, but for the modules in `_BY_NAME`."""

_BY_NAME = {f"shaped.nn.{each}" for each in ("cells", "copying", "members", "state", "summary")}


@dataclass(frozen=True)
class Deferred:
    """A name from an installed package, which is read only if it is used."""

    module: str
    name: str | None


def load(m: Machine, name: str) -> Value:
    if name not in m.modules:
        followed = not in_library(name) or (f"{name}.".split(".")[1] in FOLLOWED and name not in _BY_NAME)
        source = m.sources.of_module(name) if followed else None
        if source is None:
            return externals.named(name)
        _execute(m, source)
    return m.modules[name]


def new_scope(m: Machine, source: Source, name: str) -> Scope:
    scope = m.modules[source.module] = Scope(source, None)
    scope.fields["__name__"] = name
    m.report.modules.add(source.module)
    return scope


def _execute(m: Machine, source: Source) -> None:
    """A module runs once, apart from the path that first needs it."""
    scope = new_scope(m, source, source.module)
    saved = m.trail, m.facts, m.forks, m.frames, m.epoch, m.steps, m.symbols
    m.trail, m.facts, m.forks, m.frames, m.epoch, m.steps, m.symbols = [], Mutable(), [], [], 0, 0, []
    try:
        with m.quiet(), m.entered(Frame(scope, source.tree)), suppress(Dead):
            statements.run(m, source.tree.body)
    finally:
        m.trail, m.facts, m.forks, m.frames, m.epoch, m.steps, m.symbols = saved
        m.last_operation = m.steps


def member(m: Machine, module: Scope, name: str) -> Value:
    if name in module.fields:
        return _read(m, module, name)
    inner = f"{module.source.module}.{name}"
    return load(m, inner) if module.source.is_package and m.sources.of_module(inner) else UNKNOWN


def look_up(m: Machine, name: str) -> Value:
    scope: Scope | None = m.frame.scope
    while scope:
        if name in scope.fields:
            return _read(m, scope, name)
        scope = scope.parent
    if name == "reveal_type":
        return externals.named("typing.reveal_type")
    return externals.named(f"builtins.{name}") if hasattr(builtins, name) else UNKNOWN


def _read(m: Machine, scope: Scope, name: str) -> Value:
    value = scope.fields[name]
    if type(value) is Deferred:
        # Meanwhile the name is not there, so `from . import part` finds the file and a circle of imports ends.
        del scope.fields[name]
        try:
            value = _imported(m, value.module, value.name)
        finally:
            scope.fields[name] = value
        return value
    if scope.born < m.epoch and (scope, name) not in m.facts.fields:
        changed = scope.source.mutated
        if (
            name in scope.rebound
            or f"={name}" in changed
            or (name in changed and isinstance(value, ListValue | DictValue))
        ):
            rebind(m, scope, name, value := m.named(UNKNOWN, name))
    return m.resolve(value)


def rebind(m: Machine, scope: Scope, name: str, value: Value) -> None:
    before = scope.fields.get(name, MISSING)
    if scope.born < m.epoch:
        m.store(m.facts, (scope, name), True)
    elif before is not MISSING and not same(before, value):
        scope.rebound.add(name)
    m.store(scope, name, value)


def assign(m: Machine, name: str, value: Value) -> None:
    scope = m.frame.scope
    rebind(m, scope.outer.get(name, scope), name, value)


def _imported(m: Machine, module: str, name: str | None) -> Value:
    found = load(m, module)
    if name is None:
        return found
    return member(m, found, name) if isinstance(found, Scope) else externals.member(m, found, name)


def _bind(m: Machine, alias: str, module: str, name: str | None) -> None:
    source = None if in_library(module) else m.sources.of_module(module)
    lazy = (source and source.is_installed) or m.frame.scope.source.is_library
    m.store(m.frame.scope, alias, Deferred(module, name) if lazy else _imported(m, module, name))


def run_import(m: Machine, node: ast.Import) -> None:
    for alias in node.names:
        module = alias.name if alias.asname else alias.name.partition(".")[0]
        _bind(m, alias.asname or module, module, None)


def run_import_from(m: Machine, node: ast.ImportFrom) -> None:
    module = m.frame.scope.source.absolute(node)
    for alias in node.names:
        if alias.name != "*":
            _bind(m, alias.asname or alias.name, module, alias.name)
        else:
            found = load(m, module)
            for name in list(found.fields) if isinstance(found, Scope) else externals.public_names(module):
                if not name.startswith("_"):
                    _bind(m, name, module, name)
