"""Finds the names and attributes that a module assigns exactly once, so that their values can be followed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mypy import nodes
from mypy.nodes import Context, Expression, MemberExpr, MypyFile, NameExpr, Statement, TypeInfo, Var
from mypy.server.subexpr import get_subexpressions
from mypy.types import TupleType, Type, find_unpack_in_list, get_proper_type

from shaped.mypy.statements import walk_statements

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
        self._destinations: dict[Context, tuple[Statement, int | None]] = {}
        for statement, function in walk_statements(module.defs):
            if isinstance(statement, nodes.FuncDef):
                for argument in statement.arguments:
                    self._names[argument.variable].append(None)
            if isinstance(statement, nodes.ReturnStmt) and statement.expr is not None:
                self._deliver(statement.expr, statement)
            elif isinstance(statement, nodes.AssignmentStmt) and statement.unanalyzed_type is not None:
                self._deliver(statement.rvalue, statement)
            for target, value in _stores(statement):
                # An attribute that is set only sometimes may have a default in the class.
                doubtful = isinstance(target, MemberExpr) and function and statement not in function.body.body
                self._store(target, Source(value) if value and not doubtful else None, function)
        for expression in get_subexpressions(module):
            if isinstance(expression, nodes.AssignmentExpr):
                self._store(expression.target, Source(expression.value), None)

    def _deliver(self, value: Expression, statement: Statement) -> None:
        items = enumerate(value.items) if isinstance(value, nodes.TupleExpr) else [(None, value)]
        for position, item in items:
            if isinstance(item, nodes.StarExpr):
                return
            self._destinations[item] = (statement, position)
            if (
                isinstance(item, nodes.CallExpr)
                and isinstance(item.callee, nodes.IndexExpr)
                and not item.args
            ):
                self._destinations[item.callee] = (statement, position)  # `x.reshape[3, 8]()`

    def annotation_over(self, value: Context, returned: Type | None) -> Type | None:
        """The type that `value` is declared to have, if it is returned or assigned under an annotation."""
        statement, position = self._destinations.get(value, (None, None))
        declared = returned if isinstance(statement, nodes.ReturnStmt) else None
        if isinstance(statement, nodes.AssignmentStmt):
            declared = statement.type
        if position is None:
            return declared
        whole = get_proper_type(declared)
        items = whole.items if isinstance(whole, TupleType) else []
        return items[position] if position < len(items) and find_unpack_in_list(items) is None else None

    def of_name(self, variable: Var) -> Source | None:
        stores = self._names.get(variable, ())
        return stores[0] if len(stores) == 1 else None

    def of_attribute(self, attribute: Var) -> Source | None:
        """The value that the initializer gives an attribute, if nothing else in the module may change it."""
        defining = attribute.info
        stores = [
            store
            for store in self._attributes.get(attribute.name, ())
            if store.owner is None or defining in store.owner.mro
        ]
        return stores[0].source if len(stores) == 1 and stores[0].owner is defining else None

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
                self._store(item, Source(whole, part) if whole else None, function)


def _stores(statement: Statement) -> Iterator[tuple[Expression, Expression | None]]:
    match statement:
        case nodes.AssignmentStmt():
            # `n: int = 5` is how to say that a size is dynamic.
            declared = statement.unanalyzed_type is not None and not statement.is_final_def
            for target in statement.lvalues:
                yield target, None if declared and isinstance(target, NameExpr) else statement.rvalue
        case nodes.OperatorAssignmentStmt():
            yield statement.lvalue, None
        case nodes.ForStmt():
            yield statement.index, None
        case nodes.WithStmt():
            yield from ((target, None) for target in statement.target if target is not None)
        case nodes.MatchStmt():
            for pattern in statement.patterns:
                yield from (
                    (name, None) for name in get_subexpressions(pattern) if isinstance(name, NameExpr)
                )


_latest: tuple[list[Statement], Assignments] | None = None


def assignments_in(module: MypyFile) -> Assignments:
    # The daemon keeps a module's node across edits, but replaces its statements.
    global _latest
    if _latest is None or _latest[0] is not module.defs:
        _latest = (module.defs, Assignments(module))
    return _latest[1]
