"""Writes the inferred dtype and shape beside each statement that assigns or returns a tensor."""

from collections.abc import Iterator, Mapping

from mypy import nodes
from mypy.nodes import Expression, MypyFile, Statement
from mypy.types import Type

from shaped.mypy.statements import walk_statements
from shaped.mypy.translation import Translator
from shaped.mypy.values import Either, StaticTensor
from shaped.shapes.solving import show_pattern


def annotate(
    text: str, module: MypyFile, types: Mapping[Expression, Type], modules: dict[str, MypyFile]
) -> str:
    lines = text.removesuffix("\n").split("\n")
    for statement, _ in walk_statements(module.defs):
        values = [Translator(modules).read(types[each]) for each in _values(statement) if each in types]
        if shown := ", ".join(filter(None, map(_show, values))):
            lines[(statement.end_line or statement.line) - 1] += f"  # {shown}"
    return "".join(f"{line}\n" for line in lines)


def _values(statement: Statement) -> Iterator[Expression]:
    if isinstance(statement, nodes.AssignmentStmt) and not isinstance(statement.rvalue, nodes.TempNode):
        unpacked = isinstance(statement.lvalues[0], nodes.TupleExpr)
        if unpacked and isinstance(statement.rvalue, nodes.TupleExpr):
            yield from statement.rvalue.items
        else:
            yield statement.rvalue
    elif isinstance(statement, nodes.OperatorAssignmentStmt):
        yield statement.lvalue
    elif isinstance(statement, nodes.ReturnStmt) and statement.expr is not None:
        yield statement.expr


def _show(value: object) -> str:
    match value:
        case StaticTensor():
            return f"{value.dtype!r} {show_pattern(value.shape)}"
        case tuple():
            return ", ".join(filter(None, map(_show, value)))
        case Either():
            return " or ".join(filter(None, map(_show, (value.first, value.second))))
    return ""
