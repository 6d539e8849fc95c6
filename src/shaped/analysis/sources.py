"""Finds and parses the files that the analysis follows."""

import ast
import re
import sys
import sysconfig
import tokenize
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final, TypeAlias

from shaped.analysis.generic_syntax import parse

Finder: TypeAlias = Callable[[str], str | None]

LIBRARY: Final = Path(__file__).parents[1]
LARGEST_FOREIGN: Final = 20_000
"""An installed file that does not mention `shaped` is followed up to this many characters."""

MUTATORS: Final = frozenset(
    {
        "append",
        "extend",
        "insert",
        "pop",
        "clear",
        "remove",
        "update",
        "setdefault",
        "reverse",
        "sort",
        "popitem",
        "appendleft",
        "extendleft",
        "popleft",
    }
)


class Source:
    """A parsed file. Its `tree` is empty if it has a syntax error."""

    def __init__(self, module: str, path: str, text: str) -> None:
        self.module, self.path, self.text = module, path, text
        self.is_library = in_library(module)
        self.is_package = Path(path).stem == "__init__"
        self.is_installed = "site-packages" in path or path.startswith(sysconfig.get_path("purelib"))

    @cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError):
            return ast.Module([], [])

    def absolute(self, statement: ast.ImportFrom) -> str:
        parts = self.module.split(".") + [""] * self.is_package
        base = parts[: -statement.level] if statement.level else []
        return ".".join([*base, *filter(None, [statement.module])])

    @cached_property
    def imports(self) -> frozenset[str]:
        """Every name that may be a module which this one imports."""
        found: set[str] = set()
        for node in statements_in(self.tree):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = self.absolute(node)
                found.update([base, *(f"{base}.{alias.name}" for alias in node.names)])
        return frozenset(found)

    @cached_property
    def mutated(self) -> frozenset[str]:
        """The attributes that change outside a constructor, and the names that a function changes in place."""
        return frozenset(mutated_in(self.tree))

    @cached_property
    def mixes_floats(self) -> bool:
        return bool(re.search(r"\b(bf16|f16|f64|Float|DType)\b", self.text))


def statements_in(root: ast.AST) -> Iterator[ast.AST]:
    for name in ("body", "orelse", "finalbody", "handlers", "cases"):
        for node in getattr(root, name, ()):
            yield node
            yield from statements_in(node)


def mutated_in(tree: ast.AST) -> Iterator[str]:
    """An attribute is spelled `.name`, or `[name` if it changes in place. A global or nonlocal is `=name`."""
    pending: list[tuple[ast.AST, str | None]] = [(tree, None)]
    while pending:
        node, function = pending.pop()
        changed: ast.AST | None = None
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function = node.name
        elif isinstance(node, ast.Lambda):
            function = "lambda"
        elif isinstance(node, ast.Global | ast.Nonlocal):
            yield from (f"={name}" for name in node.names)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed = node
        elif isinstance(node, ast.Attribute) and node.attr in MUTATORS:
            changed = node.value
        while isinstance(changed, ast.Subscript):
            changed = changed.value
        if isinstance(changed, ast.Attribute) and function not in ("__init__", "__post_init__"):
            yield f"{'.' if changed is node else '['}{changed.attr}"
        elif isinstance(changed, ast.Name) and function:
            yield changed.id
        pending += [(child, function) for child in ast.iter_child_nodes(node)]


def in_library(module: str) -> bool:
    return module == "shaped" or module.startswith("shaped.")


def search(folders: Sequence[str], texts: Mapping[str, str]) -> Finder:
    """Finds modules as Python does: in `folders`, and then among the installed packages that are typed."""

    def find(module: str) -> str | None:
        parts = module.split(".")
        typed = [each for each in sys.path if Path(each, parts[0], "py.typed").is_file()]
        for folder in [*folders, *typed]:
            for path in (Path(folder, *parts, "__init__.py"), Path(folder, *parts[:-1], f"{parts[-1]}.py")):
                if str(path) in texts or path.is_file():
                    return str(path)
        return next((str(path) for each in folders if (path := Path(each, *parts)).is_dir()), None)

    return find


class Sources:
    """The files of one check. `texts` maps a path to text that takes the place of what is saved there."""

    def __init__(self, find: Finder, texts: Mapping[str, str]) -> None:
        self._find, self._texts = find, texts
        self._found: dict[str, Source | None] = {}

    def of_module(self, module: str) -> Source | None:
        if module not in self._found:
            self._found[module] = self._locate(module)
        return self._found[module]

    def at(self, module: str, path: str) -> Source | None:
        if self._found.get(module) is None or getattr(self._found[module], "path", None) != path:
            self._found[module] = self._read(module, path)
        return self._found[module]

    def _locate(self, module: str) -> Source | None:
        if in_library(module):
            path = search([str(LIBRARY.parent)], {})(module)
            return self._read(module, path) if path else None
        path = self._find(module) if module else None
        source = self._read(module, path) if path and not path.endswith(".pyi") else None
        if source and source.is_installed and "shaped" not in source.text:
            return source if len(source.text) <= LARGEST_FOREIGN else None
        return source

    def _read(self, module: str, path: str) -> Source | None:
        if path in self._texts:
            return _source(module, path, self._texts[path])
        if Path(path).is_dir():
            return _source(module, str(Path(path, "__init__.py")), "")
        try:
            with tokenize.open(path) as stream:
                return _source(module, path, stream.read())
        except (OSError, SyntaxError, UnicodeDecodeError):
            return None

    def closure(self, source: Source) -> dict[str, Source]:
        """The module and those of the user's that it imports, directly or not."""
        found, pending = {source.module: source}, [source]
        while pending:
            for name in sorted(pending.pop().imports):
                other = None if name in found or in_library(name) else self.of_module(name)
                if other and (not other.is_installed or "shaped" in other.text):
                    found[name] = other
                    pending.append(other)
        return found


_latest: dict[tuple[str, str], Source] = {}


def _source(module: str, path: str, text: str) -> Source:
    """Only a file's latest text stays parsed, so that edits take no more memory."""
    known = _latest.get((module, path))
    if known is None or known.text != text:
        known = _latest[module, path] = Source(module, path, text)
    return known
