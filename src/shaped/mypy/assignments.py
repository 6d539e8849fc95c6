"""Finds the names and attributes that a module assigns exactly once, so that their values can be followed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mypy import nodes
from mypy.nodes import Expression, MemberExpr, MypyFile, NameExpr, Statement, TypeInfo, Var
from mypy.server.subexpr import get_subexpressions

_INITIALIZERS = ("__init__", "__post_init__")


@dataclass(frozen=True, eq=False)
class Source:
    """An assigned expression, and the part of it that a target took if it was unpacked."""

    expression: Expression
    part: int | slice | None = None


class _AttributeStore(NamedTuple):
    owner: TypeInfo | None  # None when the store is not to `self`, and could be to any object.
    source: Source | None


class Assignments:
    """Every store in one module. A store whose value cannot be followed, like `n += 1`, has no source."""

    def __init__(self, module: MypyFile) -> None:
        self._names: defaultdict[object, list[Source | None]] = defaultdict(list)
        self._attributes: defaultdict[str, list[_AttributeStore]] = defaultdict(list)
        self._visit(module.defs, None)
        for expression in get_subexpressions(module):
            if isinstance(expression, nodes.AssignmentExpr):
                self._store(expression.target, Source(expression.value), None)

    def of_name(self, variable: Var) -> Source | None:
        stores = self._names.get(variable, ())
        return stores[0] if len(stores) == 1 and variable.is_inferred and not variable.is_argument else None

    def of_attribute(self, attribute: Var) -> Source | None:
        """The value that the initializer gives an attribute, if nothing else in the module may change it."""
        defining = attribute.info
        stores = [
            store
            for store in self._attributes.get(attribute.name, ())
            if store.owner is None or defining in store.owner.mro
        ]
        return stores[0].source if len(stores) == 1 and stores[0].owner is defining else None

    def _visit(self, statements: list[Statement], function: nodes.FuncDef | None) -> None:
        for statement in statements:
            conditional = function is not None and statements is not function.body.body
            for target, value in _stores(statement):
                # An attribute that is set only sometimes may have a default in the class.
                known = not (conditional and isinstance(target, MemberExpr))
                self._store(target, Source(value) if value and known else None, function)
            if isinstance(statement, nodes.FuncDef):
                self._visit(statement.body.body, statement)
            else:
                self._visit(_children(statement), function)

    def _store(self, target: Expression, source: Source | None, function: nodes.FuncDef | None) -> None:
        if isinstance(target, NameExpr):
            self._names[target.node].append(source)
        elif isinstance(target, MemberExpr):
            base = target.expr.node if isinstance(target.expr, NameExpr) else None
            if function is not None and function.info and isinstance(base, Var) and base.is_self:
                store = _AttributeStore(function.info, source if function.name in _INITIALIZERS else None)
            else:
                store = _AttributeStore(None, None)
            self._attributes[target.name].append(store)
        elif isinstance(target, nodes.TupleExpr | nodes.ListExpr):
            whole = source.expression if source is not None and source.part is None else None
            starred = False
            for position, item in enumerate(target.items):
                from_end = position - len(target.items)
                part: int | slice = from_end if starred else position
                if isinstance(item, nodes.StarExpr):
                    item, part, starred = item.expr, slice(position, from_end + 1 or None), True
                self._store(item, whole and Source(whole, part), function)


def _stores(statement: Statement) -> Iterator[tuple[Expression, Expression | None]]:
    match statement:
        case nodes.AssignmentStmt():
            yield from ((target, statement.rvalue) for target in statement.lvalues)
        case nodes.OperatorAssignmentStmt():
            yield statement.lvalue, None
        case nodes.ForStmt():
            yield statement.index, None
        case nodes.WithStmt():
            yield from ((target, None) for target in statement.target if target is not None)
        case nodes.MatchStmt():
            for pattern in statement.patterns:
                yield from ((name, None) for name in get_subexpressions(pattern) if isinstance(name, NameExpr))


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


_latest: tuple[list[Statement], Assignments] | None = None


def assignments_in(module: MypyFile) -> Assignments:
    # The daemon keeps a module's node across edits, but replaces its statements.
    global _latest
    if _latest is None or _latest[0] is not module.defs:
        _latest = (module.defs, Assignments(module))
    return _latest[1]
