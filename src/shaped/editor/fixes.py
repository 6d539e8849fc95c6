"""Edits that do what an error's message advises."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shaped.analysis import Finding, Site
from shaped.analysis.sources import Source
from shaped.analysis.values import StaticTensor
from shaped.editor.checking import Seen
from shaped.shapes.solving import Pattern

_PERMUTE = re.compile(r"(?P<how>use |then |)permute(?P<axes>\([\d, ]+\))")


class Fix(NamedTuple):
    title: str
    edits: Sequence[tuple[Site, str]]


def fixes_for(finding: Finding, source: Source, shapes: Mapping[Site, Seen]) -> list[Fix]:
    """The edits are where the fault arises, if that is in this file."""
    expressions = (each for each in ast.walk(source.tree) if isinstance(each, ast.expr | ast.AugAssign))
    node = next((each for each in expressions if Site.of(source.path, each) == finding.chain[-1]), None)
    if node is None:
        return []
    fixer = _Fixer(source, shapes, finding.message)
    if finding.code == "reshape-order":
        # The error of `x.reshape[...]()` is at the subscript.
        call = next((each for each in ast.walk(source.tree) if getattr(each, "func", None) is node), node)
        return list(fixer.permutation(call))
    return list(fixer.alignment(node)) if finding.code == "shape" else []


class _Fixer:
    def __init__(self, source: Source, shapes: Mapping[Site, Seen], message: str) -> None:
        self._source, self._shapes, self._message = source, shapes, message

    def _site(self, node: ast.expr) -> Site:
        return Site.of(self._source.path, node)

    def _text(self, node: ast.expr) -> str:
        return ast.get_source_segment(self._source.text, node) or ast.unparse(node)

    def _followed(self, node: ast.expr, suffix: str) -> tuple[Site, str]:
        binds_tightly = isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
        return self._site(node), (self._text(node) if binds_tightly else f"({self._text(node)})") + suffix

    def _shape(self, node: ast.expr) -> Pattern | None:
        """Of the shapes that an operand has had, the one which the message speaks of."""
        seen = (value for _, value in self._shapes.get(self._site(node), ()))
        shapes = (each.shape for each in seen if isinstance(each, StaticTensor))
        return next((each for each in shapes if str(each) in self._message), None)

    def permutation(self, node: ast.AST) -> Iterator[Fix]:
        advice, reshape = _PERMUTE.search(self._message), self._reshape(node)
        if advice is None or reshape is None:
            return
        assert isinstance(node, ast.expr)
        tensor, sizes = reshape
        call, axes = f".permute{advice['axes']}", ast.literal_eval(advice["axes"])
        if advice["how"] == "use ":
            yield Fix(f"Use {call}", [(self._site(node), self._followed(tensor, call)[1])])
        elif not advice["how"]:
            yield Fix(f"Add {call} before the reshape", [self._followed(tensor, call)])
        elif len(sizes) == len(axes):
            edits = [
                (self._site(sizes[axis]), self._text(size)) for axis, size in zip(axes, sizes, strict=True)
            ]
            whole = self._site(node)
            end = whole._replace(line=whole.end_line, column=whole.end_column)
            yield Fix(f"Reshape in order, then {call}", [*edits, (end, call)])

    def _reshape(self, node: ast.AST) -> tuple[ast.expr, list[ast.expr]] | None:
        """The tensor, and an expression for each new size if they are written out."""
        match node:
            case ast.Call(func=ast.Subscript(value=ast.Attribute(value=tensor), slice=target)):
                if isinstance(target, ast.Subscript):
                    target = target.slice
            case ast.Call(func=ast.Attribute(value=tensor), args=[target]) | ast.Call(args=[tensor, target]):
                pass
            case _:
                return None
        sizes = target.elts if isinstance(target, ast.Tuple | ast.List) else []
        return tensor, [] if any(isinstance(each, ast.Starred) for each in sizes) else sizes

    def alignment(self, node: ast.AST) -> Iterator[Fix]:
        """For two operands of which one has the axes of the other, and more."""
        pairs = [(each, shape) for each in _operands(node) if (shape := self._shape(each)) is not None]
        if len(pairs) != 2:
            return
        (lower, few), (higher, many) = sorted(pairs, key=lambda pair: len(pair[1]))
        extra = _extra_axes(few, many)
        only_ones = bool(extra) and all(many[axis] == 1 for axis in extra)
        advised = "squeeze" in self._message
        if only_ones and not isinstance(getattr(higher, "ctx", None), ast.Store):
            call = f".squeeze({extra[0] if len(extra) == 1 else tuple(extra)})"
            yield Fix(f"Drop an axis with {call}", [self._followed(higher, call)])
        # `x / x.sum(1)` is a common slip. With the extra axes elsewhere, the cause is more often a missing permute.
        is_prefix = many[: len(few)] == few and not isinstance(node, ast.Call)
        if only_ones or advised or is_prefix:
            extra = extra or list(range(len(many) - len(few)))
            index = ", ".join("None" if axis in extra else ":" for axis in range(max(extra, default=0) + 1))
            if extra and not isinstance(getattr(lower, "ctx", None), ast.Store):
                yield Fix(f"Add an axis with [{index}]", [self._followed(lower, f"[{index}]")])


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return []
        case (
            ast.BinOp(left=left, right=right)
            | ast.AugAssign(target=left, value=right)
            | ast.Compare(left=left, comparators=[right])
        ):
            return [left, right]
        case ast.Call(func=function, args=args):
            return [function.value, *args] if isinstance(function, ast.Attribute) else args
    return []


def _extra_axes(few: Pattern, many: Pattern) -> list[int]:
    """The axes without which `many` is `few`, if there are such."""
    extra: list[int] = []
    for axis, size in enumerate(many):
        matched = axis - len(extra)
        if few[matched : matched + 1] != (size,):
            extra.append(axis)
    return extra if len(many) - len(extra) == len(few) else []
