"""Finds the loop that gives a local list its length, so that stacking one tensor a step has a known size."""

from mypy import nodes
from mypy.nodes import CallExpr, Expression, FuncDef, MemberExpr, NameExpr, RefExpr, Statement
from mypy.server.subexpr import get_subexpressions

from shaped.mypy import names
from shaped.mypy.statements import walk_statements


def sole_iterable(generator: nodes.GeneratorExpr) -> Expression | None:
    """What a comprehension runs over, if it yields once for each item."""
    return generator.sequences[0] if generator.condlists == [[]] else None


def filled_from(use: NameExpr, function: FuncDef) -> tuple[Expression, int] | None:
    """The iterable that gave the list `use` an item for each of its own, and the items that it had before.

    None if anything else can change the list's length.
    """
    statements = [each for each, _ in walk_statements([function.body])]
    if any(isinstance(each, nodes.DelStmt) for each in statements):
        return None
    expressions = get_subexpressions(function.body)
    reads = set(map(_only_read, expressions))
    others = {e for e in expressions if isinstance(e, NameExpr) and e.node is use.node and e not in reads}
    for block in (each.body for each in statements if isinstance(each, nodes.Block)):
        for position, statement in enumerate(block):
            match statement:
                case nodes.AssignmentStmt(lvalues=[target], rvalue=nodes.ListComprehension() as made):
                    if others == {target} and (iterable := sole_iterable(made.generator)):
                        return iterable, 0
                case nodes.AssignmentStmt(lvalues=[target], rvalue=nodes.ListExpr(items=items)):
                    if any(isinstance(item, nodes.StarExpr) for item in items):
                        continue
                    for loop in block[position + 1 :]:
                        if isinstance(loop, nodes.ForStmt) and use.line > (loop.end_line or use.line):
                            appends = map(_appended_to, loop.body.body)
                            if _runs_through(loop) and any(others == {target, each} for each in appends):
                                return loop.expr, len(items)
    return None


def _only_read(expression: Expression) -> Expression | None:
    match expression:
        case CallExpr(callee=RefExpr() as callee, args=[first, *_]):
            return first if callee.fullname.startswith((*names.OPERATIONS, "builtins.len")) else None
        case nodes.IndexExpr() if not isinstance(expression.index, nodes.SliceExpr):
            return expression.base
    return None


def _appended_to(statement: Statement) -> Expression | None:
    match statement:
        case nodes.ExpressionStmt(expr=CallExpr(callee=MemberExpr(name="append") as method)):
            return method.expr
    return None


def _runs_through(loop: nodes.ForStmt) -> bool:
    jumps = (nodes.BreakStmt, nodes.ContinueStmt)
    return not any(isinstance(statement, jumps) for statement, _ in walk_statements([loop.body]))
