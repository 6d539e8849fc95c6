"""Reads the target of `x.reshape[...]`, which may spell its dims as types or as values."""

from mypy import nodes
from mypy.nodes import Expression
from mypy.types import Instance, TupleType, Type, get_proper_type

from shaped.mypy import names
from shaped.mypy.calls import Call
from shaped.mypy.values import is_pattern
from shaped.shapes.dims import Dim, Undecided
from shaped.shapes.solving import Pattern, Variadic

_LITERAL = ("typing.Literal", "typing_extensions.Literal")


def read_subscript(index: Expression, call: Call) -> tuple[Pattern, Pattern]:
    """The dims, and those among them that are spelled as types whose value a run cannot see."""
    dims: list[Dim | Variadic] = []
    unseen: list[Dim | Variadic] = []
    for entry in index.items if isinstance(index, nodes.TupleExpr) else [index]:
        if (types := _as_types(entry, call)) is not None:
            spelled = call.translator.read_shape(types)
            dims += spelled
            unseen += (dim for dim in spelled if not isinstance(dim, int))
            continue
        value = call.evaluator.value(entry.expr if isinstance(entry, nodes.StarExpr) else entry)
        if not is_pattern(sizes := value if isinstance(value, tuple) else (value,)):
            raise Undecided
        dims += sizes
    return tuple(dims), tuple(unseen)


def _as_types(entry: Expression, call: Call) -> list[Type] | None:
    if isinstance(entry, nodes.IndexExpr) and isinstance(entry.base, nodes.RefExpr):
        if entry.base.fullname in _LITERAL:
            return [call.translator.write(call.evaluator.value(entry.index))]
        if isinstance(entry.analyzed, nodes.TypeApplication):
            if entry.base.fullname in (names.SHAPE, "builtins.tuple"):
                return entry.analyzed.types
            if entry.base.fullname in names.ANNOTATIONS:
                operation = f"{names.ARITHMETIC}.{entry.base.fullname.rpartition('.')[2]}"
                return [call.translator.instance(operation, *entry.analyzed.types)]
            raise Undecided
    if not isinstance(entry, nodes.RefExpr):
        return None
    if entry.fullname in ("builtins.int", names.DYN):
        return [call.translator.instance("builtins.int")]
    if isinstance(entry.node, nodes.TypeAlias):
        target = get_proper_type(entry.node.target)
        if isinstance(target, Instance) and target.type.fullname == names.SHAPE:
            return list(target.args)
        return target.items if isinstance(target, TupleType) else [target]
    return None
