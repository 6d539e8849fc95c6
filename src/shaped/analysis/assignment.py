"""Assignments of every kind."""

import ast
from typing import Any

from shaped.analysis import attributes, calls, containers, expressions, matching, modules, operators, specs
from shaped.analysis.generic_syntax import type_parameters
from shaped.analysis.joining import any_item
from shaped.analysis.machine import Machine
from shaped.analysis.paths import branch, present, snapshot
from shaped.analysis.probing import parts
from shaped.analysis.sequences import items_of, length, spread
from shaped.analysis.values import (
    UNKNOWN,
    UNKNOWN_TENSOR,
    Cell,
    Choice,
    DictValue,
    Form,
    Instance,
    Items,
    ListValue,
    Run,
    StaticTensor,
    Unknown,
    Value,
    is_dim,
    is_layer,
    is_several,
    leaves,
    new_list,
)
from shaped.shapes.dims import DYNAMIC
from shaped.shapes.solving import UNKNOWN_RANK


def assign(m: Machine, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name():
            modules.assign(m, target.id, m.named(value, target.id))
        case ast.Attribute():
            owner = expressions.evaluate(m, target.value)
            m.frame.node = target
            attributes.write(m, owner, target.attr, value)
        case ast.Subscript():
            owner = expressions.evaluate(m, target.value)
            containers.write_item(m, owner, expressions.evaluate(m, target.slice), value)
        case ast.Tuple() | ast.List():
            _unpack(m, target, present(m, value))


def _unpack(m: Machine, target: ast.Tuple | ast.List, value: Value) -> None:
    if isinstance(value, Choice):
        with m.quiet():
            branch(m, value, lambda each: _unpack(m, target, each))
        return
    star = next((i for i, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
    count = len(target.elts)
    if type(value) is Unknown and star is None:
        items: Items = tuple(attributes.member_of_unknown(m, value, f"[{i}]") for i in range(count))
    else:
        items = spread(items_of(m, value))
    fitted = _fitted(items, count, star)
    sizes = (
        isinstance(value, tuple)
        and any(map(is_dim, value))
        and all(is_dim(e) or is_several(e) for e in value)
    )
    if fitted is None and (sizes or isinstance(value, StaticTensor) or m.cache.get("cut") is value):
        m.overrule(target, "misc")
        m.frame.node = target
        m.fail(f"cannot unpack {length(items)} values into {count - (star is not None)} names", "misc")
    for each, item in zip(target.elts, fitted or [UNKNOWN] * count, strict=True):
        assign(m, each.value if isinstance(each, ast.Starred) else each, item)


def _fitted(items: Items, count: int, star: int | None) -> Items | None:
    """One value for each target, or None if their numbers differ."""
    several = [i for i, each in enumerate(items) if is_several(each)]
    before, after = (count, 0) if star is None else (star, count - star - 1)
    if not several:
        if len(items) < before + after or (star is None and len(items) > count):
            return None
        middle = [] if star is None else [new_list(items[before : len(items) - after])]
        return (*items[:before], *middle, *items[len(items) - after :])
    first, last, rest = items[: several[0]], items[several[-1] + 1 :], any_item(items[several[0] :])
    if star is None:
        gap = count - len(first) - len(last)
        return (*first, *[any_item(items[several[0] : several[-1] + 1])] * gap, *last) if gap >= 0 else None
    if before <= len(first) and after <= len(last):
        return (*items[:before], new_list(items[before : len(items) - after]), *items[len(items) - after :])
    rest = any_item(items)
    return (
        *(first + (rest,) * before)[:before],
        new_list((Run(rest),)),
        *((rest,) * after + last)[len(last) :],
    )


def _name_axes(m: Machine, target: ast.expr, source: ast.expr) -> None:
    """`b, t, c = x.shape` tells the rank of `x`, and names the sizes that had no name."""
    match target, source:
        case ast.Tuple(elts=names), ast.Attribute(value=ast.Name(id=variable), attr="shape"):
            labels = [getattr(each, "id", "_") for each in names if not isinstance(each, ast.Starred)]
        case _:
            return
    tensor = modules.look_up(m, variable)
    if type(tensor) is Unknown and _is_input(m, variable):
        tensor = UNKNOWN_TENSOR
    if (
        not isinstance(tensor, StaticTensor)
        or len(labels) < len(names)
        or variable not in m.frame.scope.fields
    ):
        return
    shape = m.current_tensor(tensor).shape
    fitted = _fitted(shape, len(names), None) if UNKNOWN_RANK in shape else shape
    if fitted is not None and len(fitted) == len(names):
        named = tuple(
            m.symbol(label) if size is DYNAMIC else size for size, label in zip(fitted, labels, strict=True)
        )
        m.store(m.frame.scope, variable, StaticTensor(tensor.dtype, named))


def _is_input(m: Machine, name: str) -> bool:
    """What a module is called on is taken for a tensor if it has a shape. Elsewhere it may be an array."""
    function = m.frame.function
    in_module = function and function.owner and function.owner.derives("Module")
    return bool(function and in_module and getattr(function.node, "name", "") == "__call__")


def run_plain(m: Machine, node: ast.Assign) -> None:
    if type_parameters(node):
        return run_alias(m, node.targets[0], node)
    _name_axes(m, node.targets[0], node.value)
    value = expressions.evaluate(m, node.value)
    if value is DYNAMIC or value is UNKNOWN:
        value = m.named(value, ast.unparse(node.targets[0]).removeprefix("self."))
    for target in node.targets:
        assign(m, target, value)
    for each in (value if isinstance(value, tuple) else (value,)) if m.at_root else ():
        if isinstance(each, ListValue):
            m.cache["assigned", each] = node
    if m.at_root and (any(map(is_layer, leaves(value))) or _is_state(m, node.targets[0], value)):
        # The analysis follows whatever is stored, so the first value need not fix the type.
        m.overrule(node, "assignment", "var-annotated")


def _is_state(m: Machine, target: ast.expr, value: Value) -> bool:
    """Whether it is tensors, or none yet, for an attribute of a module that has no annotation."""
    owner = expressions.peek(m, target.value) if isinstance(target, ast.Attribute) else None
    if (
        not isinstance(owner, Instance)
        or not is_layer(owner)
        or attributes.is_declared(m, owner, getattr(target, "attr", ""))
    ):
        return False
    found = list(parts(snapshot(m, value)))
    empty = isinstance(value, ListValue | DictValue) and not items_of(m, value)
    return empty or any(each is None or isinstance(each, StaticTensor) for each in found)


def run_alias(m: Machine, target: ast.expr, node: Any) -> None:
    scope = specs.generic_scope(node, m.frame.scope, m)
    parameters = [scope.fields[each.name] for each in type_parameters(node)]
    assign(m, target, Form(specs.ALIAS, (ast.unparse(node.value), *parameters), scope))


def run_annotated(m: Machine, node: ast.AnnAssign) -> None:
    if node.value is None:
        return
    frame = m.frame
    value = expressions.evaluate(m, node.value)
    if frame.scope.source.is_library or frame.scope.is_class:
        pass
    elif ast.unparse(node.annotation).endswith("TypeAlias"):
        value = Form(specs.ALIAS, (value,), frame.scope) if isinstance(value, str) else value
    elif isinstance(node.target, ast.Attribute) and frame.function and frame.function.owner:
        m.cache["declared", frame.function.owner, node.target.attr] = node.annotation
    else:
        spec, bindings = specs.of_annotation(m, node.annotation, frame.scope), dict(frame.bindings)
        frame.node, name = node.value, ast.unparse(node.target)
        fits = matching.conform(m, [matching.Claim(f'"{name}"', spec, value)], bindings)
        value = matching.refine(m, value if fits else UNKNOWN, spec, bindings, name)
    assign(m, node.target, value)


def run_augmented(m: Machine, node: ast.AugAssign) -> None:
    before = expressions.evaluate(m, node.target)
    operand = expressions.evaluate(m, node.value)
    m.frame.node = node
    if isinstance(before, ListValue) and isinstance(node.op, ast.Add):
        calls.call(m, containers.method(before, "extend"), [operand])
    elif isinstance(before, Cell) and not isinstance(node.target, ast.Name):
        operators.binary(m, node.op, before, operand)  # The cell stays, and so do its dtype and shape.
    else:
        assign(m, node.target, expressions.recorded(m, node, operators.binary(m, node.op, before, operand)))


def run_delete(m: Machine, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            containers.delete_item(
                m, *(expressions.evaluate(m, each) for each in (target.value, target.slice))
            )
        else:
            assign(m, target, UNKNOWN)


def forget_targets(m: Machine, node: ast.stmt) -> None:
    """Make unknown all that a statement may assign or call a method of."""
    for each in ast.walk(node):
        match each:
            case ast.Name(ctx=ast.Store()):
                modules.assign(m, each.id, UNKNOWN)
            case ast.Attribute(ctx=ast.Store()):
                if isinstance(owner := expressions.peek(m, each.value), Instance):
                    m.store(owner, each.attr, UNKNOWN)
            case ast.Call(func=ast.Attribute(value=inner)) | ast.Subscript(value=inner, ctx=ast.Store()):
                calls.call_unknown(m, [expressions.peek(m, inner)])
