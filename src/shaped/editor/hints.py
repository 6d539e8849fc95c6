"""The shapes that an editor shows: after each assignment, and under the pointer."""

import ast
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shaped.analysis import Site, display, listing
from shaped.analysis.sources import statements_in
from shaped.editor.checking import Checked, Definition, Seen
from shaped.editor.text import Difference, contains, encoded


class Hint(NamedTuple):
    line: int
    column: int
    text: str
    is_lost: bool

    def moved(self, edit: Difference) -> "Hint | None":
        """On a line that was rewritten, it goes to the end."""
        if line := edit.rewritten.get(self.line):
            return self._replace(line=line, column=len(encoded(edit.lines[line - 1])))
        return self._replace(line=edit.kept[self.line]) if self.line in edit.kept else None


def shapes_in(checked: Checked, callers: Sequence[Checked]) -> dict[Site, Seen]:
    """The file's own shapes, and where those are lost the ones that other files' calls into it give."""
    path = checked.source.path
    shapes = {site: seen for site, seen in checked.shapes.items() if site.path == path}
    for caller in callers:
        if caller is not checked and caller.read.get(path) == checked.source.text:
            for site, seen in caller.shapes.items():
                if site.path == path and (site not in shapes or display.summarise(shapes[site])[1]):
                    shapes[site] = [*shapes.get(site, ()), *seen]
    return shapes


def hints_of(checked: Checked, shapes: Mapping[Site, Seen]) -> list[Hint]:
    hints = []
    for statement in statements_in(checked.source.tree):
        for value in listing.values_of(statement):
            text, is_lost = _summary(shapes.get(Site.of(checked.source.path, value), []))
            if text:
                assert isinstance(statement, ast.stmt)
                hints.append(Hint(*Site.of("", statement)[3:], text, is_lost))
    return hints


def _summary(seen: Seen) -> tuple[str, bool]:
    """No text where neither a dtype nor a shape is known."""
    text, is_lost = display.summarise(seen)
    return text if text.strip("?, ") else "", is_lost


def hover(checked: Checked, shapes: Mapping[Site, Seen], line: int, column: int) -> tuple[Site, str] | None:
    """The innermost tensor or layer at a place, and what it is."""
    path, tree = checked.source.path, checked.source.tree
    around = [
        each
        for each in ast.walk(tree)
        if isinstance(each, ast.expr | ast.stmt | ast.arg) and contains(_site(path, each), line, column)
    ]
    for depth, node in reversed(list(enumerate(around))):
        read, position = _reading(node, around[:depth])
        site = _site(path, read)
        seen = shapes.get(site, [])
        if position is not None:
            seen = [
                (own, each[position]) for own, each in seen if type(each) is tuple and position < len(each)
            ]
        if text := _summary(seen)[0]:
            return _site(path, node), text
        if described := checked.layers.get(site):
            own = [text for at_root, text in described if at_root]
            return _site(path, node), "\n".join(dict.fromkeys(own[:1] or [text for _, text in described]))
        if isinstance(node, ast.Name | ast.Constant | ast.stmt) and not _is_callee(node, around):
            break
    return None


def _site(path: str, node: ast.expr | ast.stmt | ast.arg) -> Site:
    return Site(path, node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0)


def _is_callee(node: ast.AST, around: Sequence[ast.AST]) -> bool:
    return any(isinstance(each, ast.Call) and each.func is node for each in around)


def _reading(
    node: ast.expr | ast.stmt | ast.arg, outer: Sequence[ast.AST]
) -> tuple[ast.expr | ast.stmt | ast.arg, int | None]:
    """An expression that has the value which a target or a parameter gets, and which item of it that is."""
    if not isinstance(node, ast.arg) and not isinstance(getattr(node, "ctx", None), ast.Store):
        return node, None
    match outer:
        case [*_, ast.Assign() | ast.AnnAssign() | ast.AugAssign() as statement]:
            return next(listing.values_of(statement), node), None
        case [*_, ast.Assign(value=value), ast.Tuple(elts=targets)] if not any(
            isinstance(each, ast.Starred) for each in targets
        ):
            return value, next(at for at, each in enumerate(targets) if each is node)
        case [*_, ast.For(body=body), ast.Tuple()] | [*_, ast.For(body=body)]:
            pass
        case [*_, function] if isinstance(function, Definition):
            body = function.body
        case _:
            return node, None
    name = getattr(node, "arg", None) or getattr(node, "id", None)
    for statement in body:
        uses = [each for each in ast.walk(statement) if isinstance(each, ast.Name) and each.id == name]
        if uses:
            loads = (each for each in uses if isinstance(each.ctx, ast.Load))
            return min(loads, key=lambda each: (each.lineno, each.col_offset), default=node), None
    return node, None
