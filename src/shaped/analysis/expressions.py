"""Evaluates expressions."""

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from shaped.analysis import (
    assignment,
    attributes,
    calls,
    conditions,
    constants,
    containers,
    loops,
    modules,
    operators,
    specs,
    statements,
    tensors,
)
from shaped.analysis.machine import MOST_STEPS, Machine
from shaped.analysis.paths import Jump, snapshot, spelled_out
from shaped.analysis.reports import Site
from shaped.analysis.sequences import SOME, items_of, spread
from shaped.analysis.values import (
    UNKNOWN,
    UNKNOWN_TENSOR,
    Cell,
    Choice,
    DictValue,
    Form,
    Instance,
    Items,
    Scope,
    StaticTensor,
    TypeVariable,
    Unknown,
    Value,
    is_dim,
    leaves,
    new_list,
)
from shaped.shapes.dims import DYNAMIC

_MOST_RECORDED = 64
_MAY_HOLD_TENSORS = (StaticTensor, Cell, Choice, tuple)


class OverBudget(Exception):
    """A statement has taken too long even with no call followed."""


def evaluate(m: Machine, node: ast.expr) -> Value:
    m.steps += 1
    if m.steps > 2 * MOST_STEPS:
        raise OverBudget
    handler = _HANDLERS.get(type(node))
    value = handler(m, node) if handler else UNKNOWN
    if type(value) is StaticTensor and m.at_root:
        m.overrule(node, "object")  # mypy's name for an item of a dict that holds other things too
    return recorded(m, node, value) if m.record else value


def recorded(m: Machine, node: ast.expr | ast.stmt, value: Value) -> Value:
    if m.steering.observe:
        m.steering.observe(m, node, value)
    if m.muted or not m.record or not isinstance(value, _MAY_HOLD_TENSORS):
        return value
    if not (source := m.frame.scope.source).is_library:
        options = leaves(m.resolve(value))
        if any(isinstance(each, StaticTensor) for each in options):
            options = [UNKNOWN_TENSOR if type(each) is Unknown else each for each in options]
        for each in options:
            items = each if isinstance(each, tuple) else (each,)
            if any(isinstance(leaf, StaticTensor | Cell) for item in items for leaf in leaves(item)):
                seen, shown = m.report.shapes.setdefault(Site.of(source.path, node), []), snapshot(m, each)
                if (m.at_root, shown) not in seen and len(seen) < _MOST_RECORDED:
                    seen.append((m.at_root, shown))
    return value


def test(m: Machine, node: ast.expr) -> Value:
    """Evaluate an expression of which only the truth is used."""
    match node:
        case ast.Compare():
            return _compare(m, node, True)
        case ast.BoolOp():
            return _shortcut(m, node, 0, lambda m, each: conditions.truth(m, test(m, each)))
        case ast.UnaryOp(op=ast.Not()):
            return conditions.negate(conditions.truth(m, test(m, node.operand)))
        case ast.BinOp(op=ast.Mod()) if conditions.is_sizes(remainder := evaluate(m, node)):
            m.compared = (remainder,)
            return remainder
    return evaluate(m, node)


def peek(m: Machine, node: ast.expr) -> Value:
    """The value of a name, or of attributes of one, where reading it runs nothing."""
    if isinstance(node, ast.Name):
        return modules.look_up(m, node.id)
    owner = peek(m, node.value) if isinstance(node, ast.Attribute) else None
    if isinstance(node, ast.Attribute) and isinstance(owner, StaticTensor):
        return tensors.attribute(m, owner, node.attr)
    return (
        owner.fields.get(getattr(node, "attr", ""), UNKNOWN)
        if isinstance(owner, Instance | Scope)
        else UNKNOWN
    )


def _items(m: Machine, nodes: Sequence[ast.expr]) -> Items:
    items: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            items.append(evaluate(m, node))
        elif isinstance(value := evaluate(m, node.value), Form | TypeVariable):
            items.append(Form(specs.UNPACK, (value,)))
        else:
            items += spread(items_of(m, value))
    return tuple(items)


def _call(m: Machine, node: ast.Call) -> Value:
    callee = evaluate(m, node.func)
    args = list(_items(m, node.args))
    kwargs: calls.Keywords = {}
    for keyword in node.keywords:
        value = evaluate(m, keyword.value)
        if keyword.arg:
            kwargs[keyword.arg] = value
        else:
            entries = containers.entries_of(m, value)
            kwargs |= {calls.MORE: UNKNOWN} if entries is None else entries
    m.frame.node = node
    if m.record and type(callee) is Unknown and isinstance(node.func, ast.Attribute):
        recorded(m, node, tensors.note_unchecked(m, node.func.attr))
    return calls.call(m, callee, args, kwargs)


def _attribute(m: Machine, node: ast.Attribute) -> Value:
    owner = evaluate(m, node.value)
    m.frame.node = node
    return attributes.read(m, owner, node.attr)


def _subscript(m: Machine, node: ast.Subscript) -> Value:
    owner, key = evaluate(m, node.value), evaluate(m, node.slice)
    m.frame.node = node
    return containers.read_item(m, owner, key)


def _binary(m: Machine, node: ast.BinOp) -> Value:
    left, right = evaluate(m, node.left), evaluate(m, node.right)
    m.frame.node = node
    return operators.binary(m, node.op, left, right)


def _unary(m: Machine, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return test(m, node)
    operand = evaluate(m, node.operand)
    m.frame.node = node
    return operators.unary(m, node.op, operand)


def _compare(m: Machine, node: ast.Compare, tested: bool = False) -> Value:
    left, result = evaluate(m, node.left), True
    for op, comparator in zip(node.ops, node.comparators, strict=True):
        right = _items(m, comparator.elts) if isinstance(comparator, ast.Set) else evaluate(m, comparator)
        m.frame.node = node
        outcome = conditions.compare(m, op, left, right, tested)
        if len(node.ops) == 1:
            return outcome
        left, result = right, conditions.both(result, conditions.truth(m, outcome))
    return result


def _shortcut(
    m: Machine, node: ast.BoolOp, position: int, operand: Callable[[Machine, ast.expr], Value]
) -> Value:
    value = operand(m, node.values[position])
    if position == len(node.values) - 1:
        return value
    stop = isinstance(node.op, ast.Or)

    def kept() -> Value:
        return stop if all(isinstance(each, bool) for each in leaves(value)) else m.resolve(value)

    def rest() -> Value:
        return _shortcut(m, node, position + 1, operand)

    return conditions.decide(m, value, *((kept, rest) if stop else (rest, kept)))


def _boolean(m: Machine, node: ast.BoolOp) -> Value:
    value = _shortcut(m, node, 0, evaluate)
    options = leaves(value)
    if len(options) > 1 and any(type(each) is Unknown for each in options):
        return UNKNOWN
    # `hidden or 4 * dim` is one size, which takes the name that it is given.
    return DYNAMIC if len(options) > 1 and all(map(is_dim, options)) else value


def _conditional(m: Machine, node: ast.IfExp) -> Value:
    def side(each: ast.expr) -> Callable[[], Value]:
        """A bare name, as in `f(x) if c else x`, is like an `else` that is left out."""
        run = partial(evaluate, m, each)
        return run if isinstance(each, ast.Name) else spelled_out(m, run)

    return conditions.decide(m, test(m, node.test), side(node.body), side(node.orelse))


def _comprehension(m: Machine, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Value:
    made, frame, outer = new_list(), m.frame, m.frame.scope

    def level(position: int) -> Value:
        if position == len(node.generators):
            item = (
                (evaluate(m, node.key), evaluate(m, node.value))
                if isinstance(node, ast.DictComp)
                else evaluate(m, node.elt)
            )
            containers.extend(m, made, (item,))
            return Jump.NEXT
        clause = node.generators[position]

        def body(item: Value) -> Value:
            assignment.assign(m, clause.target, item)
            passes = test(m, ast.BoolOp(ast.And(), clause.ifs)) if clause.ifs else True
            return conditions.decide(m, passes, lambda: level(position + 1), lambda: Jump.NEXT)

        return loops.iterate(m, evaluate(m, clause.iter), body, getattr(clause.target, "id", "index"))

    frame.scope = Scope(outer.source, outer)
    try:
        level(0)
    finally:
        frame.scope = outer
    if isinstance(node, ast.DictComp):
        return DictValue(entries=containers.entries_from(m, made))
    return UNKNOWN if isinstance(node, ast.SetComp) else made


def _dict(m: Machine, node: ast.Dict) -> Value:
    pairs: list[Value] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key:
            pairs.append((evaluate(m, key), evaluate(m, value)))
        else:
            entries = containers.entries_of(m, evaluate(m, value))
            pairs += SOME if entries is None else entries.items()
    return DictValue(entries=containers.entries_from(m, tuple(pairs)))


def _text(m: Machine, node: ast.JoinedStr) -> Value:
    """Only a name such as `f"layer{i}"` matters."""
    pieces = [evaluate(m, each) for each in node.values]
    return "".join(pieces) if all(isinstance(each, str) for each in pieces) else UNKNOWN


def _field(m: Machine, node: ast.FormattedValue) -> Value:
    value, layout = evaluate(m, node.value), evaluate(m, node.format_spec) if node.format_spec else ""
    if not (isinstance(value, str | int) and isinstance(layout, str)) or node.conversion != -1:
        return UNKNOWN
    return constants.folded(m, constants.formatted(layout, format), [value, layout], {})


def _walrus(m: Machine, node: ast.NamedExpr) -> Value:
    value = m.named(evaluate(m, node.value), node.target.id)
    assignment.assign(m, node.target, value)
    return value


def _yield(m: Machine, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(m, node.value) if node.value else None
    if m.frame.yielded:
        containers.extend(m, m.frame.yielded, (value,) if isinstance(node, ast.Yield) else items_of(m, value))
    return UNKNOWN


def _slice(m: Machine, node: ast.Slice) -> Value:
    return slice(*(evaluate(m, each) if each else None for each in (node.lower, node.upper, node.step)))


_HANDLERS: dict[type, Callable[[Machine, Any], Value]] = {
    ast.Constant: lambda m, node: UNKNOWN if isinstance(node.value, complex) else node.value,
    ast.Name: lambda m, node: modules.look_up(m, node.id),
    ast.Tuple: lambda m, node: _items(m, node.elts),
    ast.List: lambda m, node: new_list(_items(m, node.elts)),
    ast.Lambda: lambda m, node: statements.function_of(m, node),
    ast.Starred: lambda m, node: _items(m, [node])[0],
    ast.Call: _call,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.Compare: _compare,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.ListComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.Dict: _dict,
    ast.JoinedStr: _text,
    ast.FormattedValue: _field,
    ast.NamedExpr: _walrus,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
    ast.Slice: _slice,
}
