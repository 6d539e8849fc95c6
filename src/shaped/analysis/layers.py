"""The library's layers. Their source is evaluated like any other, but for the methods here."""

import ast
from collections.abc import Iterator
from functools import cache
from inspect import Parameter, signature

from shaped.analysis import attributes, calls, matching, specs, tensors
from shaped.analysis.machine import Machine
from shaped.analysis.paths import mapped, snapshot
from shaped.analysis.sequences import items_of, sliced
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Cell,
    Class,
    DictValue,
    External,
    Function,
    Instance,
    ListValue,
    Mutable,
    Run,
    StaticTensor,
    Value,
    is_dim,
    is_dtype,
    is_layer,
    leaves,
    new_list,
)
from shaped.dtypes import FLOATS
from shaped.shapes.dims import differ
from shaped.shapes.layers import LAYERS
from shaped.shapes.solving import UNKNOWN_RANK

# These do much more than their rule needs to see.
_BY_RULE = ("MultiheadAttention", "Transformer", "LSTM", "GRU")


@cache
def settings(layer: str) -> list[str]:
    """The constructor's arguments that decide a layer's shapes, in the order of its type parameters."""
    parameters = signature(LAYERS[layer]).parameters.values() if layer in LAYERS else ()
    return [each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY]


def _held(cls: Class) -> str | None:
    """The attribute, and parameter, whose dtype and shape are a distribution's type arguments."""
    if cls.scope.source.module != "shaped.distributions":
        return None
    return "loc" if cls.name.endswith("Normal") else "low" if cls.name == "Uniform" else "probs"


def settings_from(cls: Class, given: dict[str, Value]) -> dict[str, Value]:
    if (name := _held(cls)) and isinstance(x := given.get(cls.parameters[0]), StaticTensor):
        if cls.name == "MultivariateNormal":
            square = StaticTensor(x.dtype, x.shape[-1:] * 2)
            return {name: x, "covariance_matrix": None, "scale_tril": square}
        other = {"loc": "scale", "low": "high"}.get(name)
        return {name: x, other: x} if other else {name: x, "logits": None}
    pairs = zip(cls.parameters, settings(cls.name) if cls.scope.source.is_library else (), strict=False)
    return {setting: given[parameter] for parameter, setting in pairs if parameter in given}


def type_arguments(instance: Instance, cls: Class) -> dict[str, Value]:
    if name := _held(cls):
        return {cls.parameters[0]: instance.fields.get(name)}
    if cls.scope.source.is_library:
        return {
            key: instance.fields.get(name)
            for key, name in zip(cls.parameters, settings(cls.name), strict=False)
        }
    bindings = instance.fields.get(("bindings", cls))
    return {key.name: value for key, value in bindings.items()} if isinstance(bindings, dict) else {}


def call_method(m: Machine, function: Function, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """The result of one of the library's functions, or `MISSING` if its body is to be evaluated."""
    name, owner = getattr(function.node, "name", ""), function.owner
    receiver = args[0] if args else None
    if function.scope.source.module == "shaped.nn.sizes":
        if name == "check_call" and isinstance(receiver, str) and receiver in LAYERS:
            return _by_rule(m, receiver, args[1], args[2:], {})
        if name == "require_divisible":
            _require_divisible(m, args, kwargs)
        return None
    if name == "by_fan_in" and owner is None:  # It makes most weights, and only their shape matters.
        return calls.call(m, External(path="shaped.Parameter"), [tensors.operate(m, "uniform", args[:1])])
    if name == "quantize" and owner is None:
        return receiver
    if name == "__getitem__" and owner and owner.name == "_Container" and isinstance(args[-1], slice):
        return _part(m, receiver, args[-1])
    if owner and owner.name == "Module":
        return _of_module(m, function, receiver, [*args[1:], *kwargs.values()])
    if name == "__call__" and owner and owner.name in LAYERS and owner.name.startswith(_BY_RULE):
        _require_dtype(m, owner.name, receiver, [*args[1:], *kwargs.values()])
        return _by_rule(m, owner.name, receiver, args[1:], kwargs)
    return MISSING


def _part(m: Machine, container: Value, key: slice) -> Value:
    if not isinstance(container, Instance):
        return UNKNOWN
    kind = next(each for each in container.cls.mro if each.scope.source.is_library)
    return calls.call(m, kind, list(sliced(items_of(m, container), snapshot(m, key))))


def _by_rule(m: Machine, name: str, layer: Value, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return tensors.apply(
        m, LAYERS[name], args, kwargs | {key: attributes.read(m, layer, key) for key in settings(name)}
    )


def _require_dtype(m: Machine, name: str, layer: Value, args: list[Value]) -> None:
    weight = snapshot(m, next((each for each in _within(layer, set()) if isinstance(each, Cell)), None))
    if args and isinstance(weight, StaticTensor) and weight.dtype in FLOATS:
        wanted = specs.Spec("tensor", (weight.dtype, (UNKNOWN_RANK,), False))
        matching.conform(m, [matching.Claim(f"the input of {name}", wanted, args[0])], {})


def _require_divisible(m: Machine, args: list[Value], sizes: dict[str, Value]) -> None:
    layer, count, kind = args[0], snapshot(m, args[1]), args[2]
    for name, size in sizes.items():
        if (
            is_dim(size := snapshot(m, size))
            and is_dim(count)
            and count != 0
            and differ(size // count * count, size)
        ):
            return m.fail(f"cannot call {layer.cls.name}: {name}={size} does not divide into {count} {kind}")


def _of_module(m: Machine, function: Function, module: Value, args: list[Value]) -> Value:
    name = getattr(function.node, "name", "")
    if name in ("train", "eval"):
        for each in _within(module, set()):
            if isinstance(each, Instance):
                attributes.write(m, each, "training", args[0] if args else name == "train")
    elif name in ("modules", "named_modules"):
        inside = filter(is_layer, _within(module, set()))
        return new_list(tuple(each if name == "modules" else (UNKNOWN, each) for each in inside))
    elif name == "load_state_dict" and m.source.mixes_floats:
        convert(m, module, UNKNOWN)
    elif name == "to_dtype":
        convert(m, module, snapshot(m, args[0]) if args else UNKNOWN)
    elif name == "__call__" and isinstance(module, Instance) and module.cls.find("forward") is not MISSING:
        m.fail(f"cannot call {module.cls.name}: it has a forward method; name it __call__", "operator")
    returns = getattr(function.node, "returns", None)
    return module if returns and ast.unparse(returns) == "Self" else UNKNOWN


def convert(m: Machine, module: Value, dtype: Value) -> None:
    def converted(tensor: Value) -> Value:
        if not isinstance(tensor, StaticTensor):
            return tensor
        floats = tensor.dtype in FLOATS or getattr(tensor.dtype, "choices", None) == FLOATS
        return StaticTensor(dtype, tensor.shape) if floats and is_dtype(dtype) else tensor.of_any_float()

    for cell in _within(module, set()):
        if isinstance(cell, Cell):
            m.store(cell, "tensor", mapped(cell.fields["tensor"], converted))
            m.store(m.facts, (cell, "tensor"), True)


def _within(value: Value, seen: set[Mutable]) -> Iterator[Mutable]:
    """The modules and cells that a module holds."""
    for each in leaves(value):
        if isinstance(each, Run):
            yield from _within(each.item, seen)
        elif isinstance(each, tuple | dict):
            for item in each.values() if isinstance(each, dict) else each:
                yield from _within(item, seen)
        elif (is_layer(each) or isinstance(each, Cell | ListValue | DictValue)) and each not in seen:
            seen.add(each)
            yield each
            yield from _within(dict(each.fields), seen)
