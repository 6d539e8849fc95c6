"""One check of an open file: of all of it, or of just the functions that an edit touched."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from shaped.analysis import Finding, Project, Site, display, layers
from shaped.analysis.generic_syntax import parse
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot
from shaped.analysis.project import module_at
from shaped.analysis.sources import Source, search
from shaped.analysis.steering import Steering
from shaped.analysis.values import Function, Instance, Value, is_dim, is_layer
from shaped.editor.suppression import unsuppressed
from shaped.mypy.settings import Settings

Seen: TypeAlias = list[tuple[bool, Value]]
Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef

_MOST_LAYERS = 8
_CONTAINERS = ("list", "tuple", "dict", "optional", "sequence")


class Outdated(BaseException):
    """An edit has come since the check began. The analysis would catch an `Exception`."""


@dataclass
class Checked:
    """`shapes` and `layers` also cover the other files that this one calls into, whose text is in `read`.

    `names` has each word of each import that the result may depend on. `part` has the lines of the functions
    that were checked, if those were not all. `reach` has the functions and classes that each function's check ran.
    """

    source: Source
    findings: list[Finding] = field(default_factory=list)
    shapes: dict[Site, Seen] = field(default_factory=dict)
    layers: dict[Site, list[tuple[bool, str]]] = field(default_factory=dict)
    read: dict[str, str] = field(default_factory=dict)
    names: frozenset[str] = frozenset()
    faults: list[str] = field(default_factory=list)
    part: frozenset[int] | None = None
    reach: dict[str, set[str]] = field(default_factory=dict)


def check(
    path: str,
    texts: Mapping[str, str],
    roots: Sequence[str],
    is_outdated: Callable[[], bool] = bool,
    touched: Collection[int] | None = None,
    last: Checked | None = None,
) -> Checked | None:
    """None if the file has a syntax error. `texts` has this file's text, and that of any other open one."""
    found: dict[Site, list[tuple[bool, str]]] = {}
    chosen: list[Definition] = []
    names: dict[str, Value] = {}
    runs: set[tuple[Function | None, Function | None]] = set()

    def observe(m: Machine, node: ast.expr | ast.stmt, value: Value) -> None:
        if is_outdated():
            raise Outdated
        runs.add((m.frames[0].function, m.frames[-1].function))
        if type(value) is Instance and not m.muted and not m.frame.scope.source.is_library:
            seen = found.setdefault(Site.of(m.frame.scope.source.path, node), [])
            is_settled = any(own for own, _ in seen) or (len(seen) >= _MOST_LAYERS and not m.at_root)
            if not is_settled and is_layer(value):
                seen.append((m.at_root, _describe(m, value)))

    steering = Steering(lambda function: touched is None or _within(function.node, chosen), names, observe)
    # Imports are looked for beside the script or its outermost package, and then in the project.
    module, folder = module_at(Path(path))
    settings, own = Settings(Path(path).parent), [folder, *roots]
    inside = (str(each) for root in roots for each in (Path(root), Path(root, "src")))
    look = search([*settings.folders, folder, *inside], texts)

    def find(name: str) -> str | None:
        there = look(name)
        is_foreign = there and ("site-packages" in there or not any(map(Path(there).is_relative_to, own)))
        return None if is_foreign and settings.skips(name) else there

    project = Project((), texts, find, True, settings.is_silent, steering)
    source = project.sources.at(module, path)
    if source is None or not (source.tree.body or _parses(source.text)):
        return None
    if touched is not None and (edited := list(_edited(source.tree, touched))):
        names["__name__"] = source.module
        chosen += edited
        if not (all(map(_is_annotated, edited)) and any(map(_names_sizes, edited))):
            chosen += _entry_points(source.tree, touched, last.reach if last else {})
    report = project.check(path, module)
    read = project.sources.closure(source).values()
    reach: dict[str, set[str]] = {}
    for root, function in runs:
        if root and function:
            reach.setdefault(root.name, set()).add(function.name.partition(".")[0])
    return Checked(
        source,
        unsuppressed(report.messages, module, source.text, settings),
        report.shapes,
        found,
        {each.path: each.text for each in read},
        frozenset(word for each in read for name in each.imports for word in name.split(".")),
        report.faults,
        None if touched is None else frozenset(line for each in chosen for line in _lines(each)),
        reach,
    )


def _parses(text: str) -> bool:
    try:
        parse(text)
    except Exception:
        return False
    return True


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _within(node: Definition | ast.Lambda, chosen: Sequence[Definition]) -> bool:
    return any(node.lineno in _lines(each) for each in chosen)


def _edited(owner: ast.Module | ast.ClassDef, touched: Collection[int]) -> Iterator[Definition]:
    """The functions that have these lines. A constructor decides the shapes in `__call__` too."""
    for node in owner.body:
        if not any(line in touched for line in _lines(node)):
            continue
        if isinstance(node, ast.ClassDef):
            yield from _edited(node, touched)
        elif isinstance(owner, ast.ClassDef) and getattr(node, "name", "__init__") == "__init__":
            methods = (each for each in owner.body if isinstance(each, Definition))
            yield from (each for each in methods if each.name in ("__init__", "__call__"))
        elif isinstance(node, Definition):
            yield node


def _is_annotated(function: Definition) -> bool:
    return all(each.annotation or each.arg in ("self", "cls") for each in function.args.args)


def _names_sizes(function: Definition) -> bool:
    """An `int`, a config or a bare `Tensor` says no more of a shape than no annotation does."""
    annotations = [ast.unparse(each.annotation) for each in function.args.args if each.annotation]
    return any("[" in each and not each.lower().startswith(_CONTAINERS) for each in annotations)


def _entry_points(
    tree: ast.Module, touched: Collection[int], reach: Mapping[str, set[str]]
) -> list[Definition]:
    """The functions that the top level calls and that lead to the edit. Code without annotations gets shapes there."""
    definitions = [each for each in tree.body if isinstance(each, Definition | ast.ClassDef)]
    edited = {each.name for each in definitions if any(line in touched for line in _lines(each))}
    top = (each for each in tree.body if each not in definitions)
    calls = (each for statement in top for each in ast.walk(statement) if isinstance(each, ast.Call))
    called = {getattr(each.func, "id", "") for each in calls}
    return [
        each
        for each in definitions
        if isinstance(each, Definition) and each.name in called and edited & reach.get(each.name, edited)
    ]


def _describe(m: Machine, layer: Instance) -> str:
    """`Linear(in_features=D, out_features=3*D)`, and for a user's module the sizes and layers that it holds."""

    def call(each: Instance) -> str:
        own = layers.settings(each.cls.name) if each.cls.scope.source.is_library else []
        values = ((name, snapshot(m, each.fields.get(name))) for name in own or list(each.fields))
        sizes = (f"{name}={_size(value)}" for name, value in values if isinstance(name, str) and _size(value))
        return f"{each.cls.name}({', '.join(sizes)})"

    held = layer.fields.get("layers") if layer.cls.scope.source.is_library else None
    rows = [call(layer)]
    for name, value in enumerate(held) if isinstance(held, tuple) else layer.fields.items():
        if is_layer(value):
            rows.append(f"  {name}: {call(value)}")
        elif not _size(value := snapshot(m, value)) and (shown := display.describe(value)):
            rows.append(f"  {name}: {shown}")
    return "\n".join(rows)


def _size(value: Value) -> str:
    value = getattr(value, "size", value)
    is_size = is_dim(value) or (isinstance(value, tuple) and value and all(map(is_dim, value)))
    return str(value) if is_size else ""
