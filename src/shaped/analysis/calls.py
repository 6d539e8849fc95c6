"""Calls: a followed function's body is evaluated again for the arguments of each."""

import ast
from collections.abc import Callable
from typing import Final, TypeAlias

from shaped.analysis import (
    assuming,
    attributes,
    classes,
    expressions,
    externals,
    layers,
    matching,
    specs,
    statements,
    typed_reshape,
)
from shaped.analysis.machine import Dead, Frame, Machine
from shaped.analysis.paths import Returned, as_size, mapped, present, split
from shaped.analysis.sources import mutated_in
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Choice,
    Class,
    DictValue,
    External,
    Form,
    Function,
    Instance,
    ListValue,
    Native,
    Partial,
    Run,
    Scope,
    Spelled,
    StaticTensor,
    TypeVariable,
    Unknown,
    Value,
    is_layer,
    is_several,
    leaves,
    new_list,
)
from shaped.shapes.dims import variables
from shaped.shapes.reshape_order import AxisSize

Keywords: TypeAlias = dict[str, Value]

MORE: Final = "**"
"""Among keywords, says that there may be others."""
_MOST_RECURSION = 6


def call(m: Machine, callee: Value, args: list[Value], kwargs: Keywords | None = None) -> Value:
    kwargs = kwargs or {}
    match callee := present(m, callee):
        case Function():
            return _call_function(m, callee, args, kwargs)
        case Partial():
            return call(m, callee.function, [*callee.args, *args], dict(callee.kwargs) | kwargs)
        case Native():
            return callee.run(m, args, kwargs)
        case External():
            return externals.call(m, callee, args, kwargs)
        case Instance() if callee.cls.find("__call__") is not MISSING:
            return call(m, attributes.special(m, callee, "__call__"), args, kwargs)
        case Spelled():
            return typed_reshape.refuse_parentheses(m, callee)
        case Class():
            return classes.construct(m, callee, args, kwargs)
        case Form():
            return call(m, callee.origin, args, kwargs)
        case TypeVariable() if len(args) == 1:
            return (
                m.named(as_size(m, args[0]), callee.name)
                if specs.read(m, callee, m.frame.scope).parts
                else args[0]
            )
        case Choice():
            return split(m, callee, lambda each: call(m, each, args, kwargs))
    return call_unknown(m, [callee, *args, *kwargs.values()])


def call_unknown(m: Machine, values: list[Value]) -> Value:
    """Code that is not followed may change the lists, the dicts and the unknown objects that it is given."""
    for value in (leaf for each in values for leaf in leaves(each)):
        if isinstance(value, ListValue):
            m.store(value, "items", (Run(UNKNOWN),))
        elif isinstance(value, DictValue):
            m.store(value, "entries", UNKNOWN)
        elif isinstance(value, Function | Partial):
            _let_escape(m, value)
        elif is_layer(value) and m.source.mixes_floats:
            layers.convert(m, value, UNKNOWN)
        elif type(value) is Unknown:
            for each in variables(value.size):
                m.cache.pop(("members", each.scope.partition("/")[0]), None)
    return UNKNOWN


def _let_escape(m: Machine, callback: Function | Partial) -> None:
    """A callback may run at any time, and change what it can reach."""
    if isinstance(callback, Partial):
        attributes.forget_state(m, callback.args[0] if callback.args else None)
        call_unknown(m, [callback.function])
        return
    for name in m.remembered(("mutated", callback.node), lambda: sorted(set(mutated_in(callback.node)))):
        scope: Scope | None = callback.scope
        while scope and name.lstrip("=") not in scope.fields:
            scope = scope.parent
        if scope and name.startswith("="):
            m.store(scope, name[1:], UNKNOWN)
        elif scope and isinstance(held := scope.fields[name], ListValue | DictValue):
            call_unknown(m, [held])


def takes_receiver(function: Function) -> bool:
    static = any(
        getattr(each, "id", "") == "staticmethod" for each in getattr(function.node, "decorator_list", ())
    )
    return (
        function.owner is not None
        and not static
        and bool(function.node.args.posonlyargs + function.node.args.args)
    )


def parameter_spec(m: Machine, function: Function, parameter: ast.arg) -> specs.Spec:
    spec = specs.of_annotation(m, parameter.annotation, function.scope)
    if function.defaults.get(parameter.arg, MISSING) is None and spec.kind not in ("any", "union"):
        return specs.Spec("union", (spec, specs.Spec("constant", (None,))))
    return spec


def result_spec(m: Machine, function: Function) -> specs.Spec:
    annotation = None if function.scope.source.is_library else getattr(function.node, "returns", None)
    return specs.of_annotation(m, annotation, function.scope)


def bind(
    arguments: ast.arguments, defaults: Keywords, args: list[Value], kwargs: Keywords
) -> Keywords | None:
    """The value of each parameter, or None if the call does not fit."""
    names = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    counted = next((i for i, each in enumerate(args) if is_several(each)), len(args))
    bound = dict(zip(names, args[:counted], strict=False))
    if arguments.vararg:
        bound[arguments.vararg.arg] = tuple(args[len(names) :]) if counted >= len(names) else (Run(UNKNOWN),)
    elif counted > len(names):
        return None
    extra = dict(kwargs)
    for name in (*names[counted:], *(each.arg for each in arguments.kwonlyargs)):
        hidden = MORE in kwargs or (counted < len(args) and name in names)
        bound[name] = extra.pop(name, UNKNOWN if hidden else defaults.get(name, MISSING))
        if bound[name] is MISSING:
            return None
    if arguments.kwarg:
        bound[arguments.kwarg.arg] = DictValue(entries=UNKNOWN if MORE in extra else extra)
    return bound if arguments.kwarg or extra.keys() <= {MORE} else None


def _call_function(m: Machine, function: Function, args: list[Value], kwargs: Keywords) -> Value:
    bound = bind(function.node.args, function.defaults, args, kwargs)
    if bound is None:
        return UNKNOWN
    receiver = args[0] if args and function.owner else None
    if function.scope.source.is_library:
        found = layers.call_method(m, function, args, kwargs)
        return _run(m, function, receiver, bound, {}) if found is MISSING else found
    bindings = bindings_of(m, function, receiver)
    arguments = function.node.args
    typed = [
        (each.arg, specs.Spec("items", (spec,)) if each is arguments.vararg else spec)
        for each in (*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs)
        if each and (spec := parameter_spec(m, function, each)).kind != "any"
    ]
    claims = [
        matching.Claim(f'argument "{name}" of "{function.name}"', spec, bound[name]) for name, spec in typed
    ]
    if not matching.conform(m, claims, bindings):
        return UNKNOWN
    for name, spec in typed:
        bound[name] = matching.refine(m, bound[name], spec, bindings, name)
    recursion = sum(each.function is function and each.receiver is receiver for each in m.frames)
    if is_stub(function):
        return _promised(m, function, receiver, bindings)
    if m.exhausted or recursion > (1 if m.forks else _MOST_RECURSION):
        call_unknown(m, list(bound.values()))
        attributes.forget_state(m, receiver)
        return _promised(m, function, receiver, bindings)
    return _run(
        m, function, receiver, {name: _tagged(m.named(v, name)) for name, v in bound.items()}, bindings
    )


def bindings_of(m: Machine, function: Function, receiver: Value) -> "matching.Bindings":
    found = (
        m.resolve(receiver.fields.get(("bindings", function.owner)))
        if isinstance(receiver, Instance)
        else None
    )
    return dict(found) if isinstance(found, dict) else {}


def _tagged(value: Value) -> Value:
    """A tensor whose constant axes can be told apart, whatever their sizes."""
    if type(value) is not StaticTensor:
        return value
    return StaticTensor(
        value.dtype, tuple(AxisSize(d) if type(d) is int and d > 1 else d for d in value.shape)
    )


def _promised(m: Machine, function: Function, receiver: Value, bindings: "matching.Bindings") -> Value:
    spec = result_spec(m, function)
    return (
        receiver if spec.kind == "self" else assuming.Assumer(m, bindings).value(spec, f"{function.name}()")
    )


def is_stub(function: Function) -> bool:
    """Whether the body is left to a subclass or to another overload."""
    if isinstance(function.node, ast.Lambda):
        return False
    *before, last = function.node.body
    if not all(isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant) for each in before):
        return False
    return isinstance(last, ast.Raise | ast.Pass) or (
        isinstance(getattr(last, "value", None), ast.Constant) and isinstance(last, ast.Expr)
    )


def run_with(
    m: Machine, function: Function, receiver: Value, values: Keywords, bindings: "matching.Bindings"
) -> Value:
    """Run a function on a value for each parameter but the receiver."""
    if takes_receiver(function):
        values = {(function.node.args.posonlyargs + function.node.args.args)[0].arg: receiver} | values
    return _run(m, function, receiver, values, bindings)


def _run(
    m: Machine, function: Function, receiver: Value, bound: Keywords, bindings: "matching.Bindings"
) -> Value:
    node, scope = function.node, Scope(function.scope.source, function.scope)
    scope.fields.update(bound)
    if (
        isinstance(receiver, Instance)
        and function.owner
        and bindings
        and getattr(node, "name", "") == "__init__"
    ):
        m.store(receiver, ("bindings", function.owner), classes.own_bindings(m, function.owner, bindings))
    frame = Frame(scope, node, function, receiver, bindings)
    yields = m.remembered(("yields", node), lambda: _yields(node))
    frame.yielded = new_list() if yields else None
    m.guarded += yields
    try:
        with m.entered(frame):
            if isinstance(node, ast.Lambda):
                return expressions.evaluate(m, node.body)
            ended = statements.run(m, node.body)
    except Dead:
        if m.forks or m.guarded > yields:
            raise
        return UNKNOWN
    finally:
        m.guarded -= yields
    if isinstance(node, ast.AsyncFunctionDef):
        return UNKNOWN
    return frame.yielded or mapped(ended, lambda each: each.value if isinstance(each, Returned) else None)


def _yields(node: ast.AST) -> bool:
    return any(
        isinstance(child, ast.Yield | ast.YieldFrom)
        or (not isinstance(child, ast.FunctionDef | ast.Lambda | ast.ClassDef) and _yields(child))
        for child in ast.iter_child_nodes(node)
    )


def call_native(m: Machine, function: Callable[..., Value], args: list[Value], kwargs: Keywords) -> Value:
    """Call one of the analysis's own functions, unless the arguments do not fit it."""
    if any(map(is_several, args)):
        return UNKNOWN
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        return UNKNOWN
