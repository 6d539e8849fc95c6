"""Walks the statements of a module."""

from collections.abc import Iterator

from mypy import nodes
from mypy.nodes import FuncDef, Statement


def walk_statements(
    statements: list[Statement], function: FuncDef | None = None
) -> Iterator[tuple[Statement, FuncDef | None]]:
    """Each statement at any depth, with the innermost function around it."""
    for statement in statements:
        yield statement, function
        if isinstance(statement, FuncDef):
            yield from walk_statements(statement.body.body, statement)
        else:
            yield from walk_statements(_children(statement), function)


def _children(statement: Statement) -> list[Statement]:
    blocks: list[nodes.Block | None] = []
    match statement:
        case nodes.Block():
            return statement.body
        case nodes.Decorator():
            return [statement.func]
        case nodes.OverloadedFuncDef():
            return [*statement.items, *([statement.impl] if statement.impl else [])]
        case nodes.ClassDef():
            blocks = [statement.defs]
        case nodes.IfStmt():
            blocks = [*statement.body, statement.else_body]
        case nodes.ForStmt() | nodes.WhileStmt():
            blocks = [statement.body, statement.else_body]
        case nodes.WithStmt():
            blocks = [statement.body]
        case nodes.TryStmt():
            blocks = [statement.body, *statement.handlers, statement.else_body, statement.finally_body]
        case nodes.MatchStmt():
            blocks = [*statement.bodies]
    return [block for block in blocks if block is not None]
