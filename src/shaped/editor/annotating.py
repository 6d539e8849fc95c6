"""The edit that writes a function's inferred return annotation."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence

from shaped import markers
from shaped.analysis import Site, display
from shaped.analysis.sources import Source, statements_in
from shaped.editor.checking import Definition, Seen
from shaped.editor.fixes import Fix
from shaped.editor.text import encoded, lines_of

_LIBRARY_NAME = re.compile(
    rf"shaped\.\w+\.(?P<name>\w+)|\b(?P<marker>Literal|{'|'.join(markers.__all__)})(?=\[)"
)


def return_annotation(source: Source, shapes: Mapping[Site, Seen], line: int) -> Fix | None:
    """For the function whose signature or `return` is on this line, if it always returns one known type."""
    functions = [each for each in statements_in(source.tree) if isinstance(each, Definition)]
    function = next((each for each in functions[::-1] if _is_at(each, line)), None)
    if function is None or not (inferred := _result(function, source.path, shapes)):
        return None
    missing: set[str] = set()
    text = _LIBRARY_NAME.sub(
        lambda found: _spelled(found["name"] or found["marker"], source, missing), inferred
    )
    if function.returns is None:
        edits = [(_end_of_parameters(source, function), f" -> {text}")]
    elif ast.unparse(function.returns) != text:
        edits = [(Site.of(source.path, function.returns), text)]
    else:
        return None
    if missing:
        imports = [each for each in source.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        above = [each.end_lineno or 0 for each in imports if each.lineno < function.lineno]
        at = max(above, default=0) + 1
        edits.append((Site(source.path, at, 0, at, 0), f"from shaped import {', '.join(sorted(missing))}\n"))
    return Fix(f"Annotate the result as {text}", edits)


def _returns(body: Sequence[ast.AST]) -> Iterator[ast.Return]:
    for node in body:
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, Definition | ast.ClassDef | ast.expr):
            yield from _returns(list(ast.iter_child_nodes(node)))


def _is_at(function: Definition, line: int) -> bool:
    in_signature = function.lineno <= line < max(function.body[0].lineno, function.lineno + 1)
    return in_signature or any(
        each.lineno <= line <= (each.end_lineno or 0) for each in _returns(function.body)
    )


def _always_leaves(body: Sequence[ast.stmt]) -> bool:
    match body:
        case [*_, ast.If(body=yes, orelse=no)]:
            return _always_leaves(yes) and _always_leaves(no)
        case [*_, ast.With(body=inner)]:
            return _always_leaves(inner)
    return bool(body) and isinstance(body[-1], ast.Return | ast.Raise)


def _result(function: Definition, path: str, shapes: Mapping[Site, Seen]) -> str:
    """The type that holds for every caller, as mypy spells it, or ""."""
    types = set()
    for each in _returns(function.body):
        seen = shapes.get(Site.of(path, each.value), []) if each.value else []
        types |= {display.as_type(value) for at_root, value in seen if at_root} or {""}
    if len(types) != 1 or not _always_leaves(function.body):
        return ""
    return "" if re.search(r"\bAny\b", inferred := types.pop()) else inferred


def _spelled(name: str, source: Source, missing: set[str]) -> str:
    """One of the library's names, as this file's imports give it."""
    name, package = "L" if name == "Literal" else name, None
    for node in source.tree.body:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            origin = getattr(node, "module", None), alias.name
            if origin in (("shaped", name), ("typing", "Literal" if name == "L" else None)):
                return alias.asname or alias.name
            if origin == (None, "shaped"):
                package = alias.asname or alias.name
    if package:
        return f"{package}.{name}"
    missing.add(name)
    return name


def _end_of_parameters(source: Source, function: Definition) -> Site:
    lines, depth = lines_of(source.text)[function.lineno - 1 :], 0
    for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
        if token.type == tokenize.OP:
            depth += (token.string in "([{") - (token.string in ")]}")
            if token.string == ")" and not depth:
                break
    row, offset = token.end
    end = function.lineno + row - 1, len(encoded(lines[row - 1][:offset]))
    return Site(source.path, *end, *end)
