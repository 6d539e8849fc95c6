"""Checks the library's layers. A constructor stores sizes in type parameters, and a call reads them."""

from collections.abc import Callable
from functools import cache, partial
from inspect import Parameter, signature

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import TypeInfo
from mypy.types import CallableType, Instance, Type

from shaped.mypy import containers, names
from shaped.mypy.calls import Call
from shaped.mypy.operations import Rule, apply_rule
from shaped.mypy.signatures import specialize
from shaped.mypy.translation import ANY
from shaped.mypy.values import Opaque
from shaped.shapes.dims import DYNAMIC, Undecided
from shaped.shapes.layers import BRANCHES, CHAINS, LAYERS


def find_constructor(layer: TypeInfo) -> Callable[[Call], CallableType] | None:
    if not layer.fullname.startswith(names.LAYERS) or not layer.defn.type_vars:
        return None
    if layer.name in CHAINS or layer.name in BRANCHES:
        return partial(containers.construct, layer)
    return partial(_construct, layer) if layer.name in LAYERS else None


def find_call(owner: TypeInfo) -> Callable[[Call], CallableType] | None:
    checks = ((LAYERS, _call), (CHAINS, containers.call_chain), (BRANCHES, containers.call_branches))
    for layer in owner.mro:
        for table, check in checks:
            if layer.name in table and layer.fullname.startswith(names.LAYERS):
                return partial(check, layer)
    return None


@cache
def _settings(rule: Rule) -> list[Parameter]:
    return [each for each in signature(rule).parameters.values() if each.kind is Parameter.KEYWORD_ONLY]


def _construct(layer: TypeInfo, call: Call) -> CallableType:
    given = dict(zip(call.signature.arg_names, call.actuals, strict=True))
    arguments: list[Type] = []
    for setting in _settings(LAYERS[layer.name]):
        match given.get(setting.name, []):
            case [] if setting.default is not Parameter.empty:
                arguments.append(call.translator.write(setting.default))
            case [actual] if not call.passing(actual)[0].is_star():
                value = call.evaluator.argument(actual)
                whole = int(value) if isinstance(value, float) and value.is_integer() else value
                arguments.append(call.translator.write(whole))
            case _:
                arguments.append(ANY)
    return call.returning(Instance(layer, arguments))


def _call(layer: TypeInfo, call: Call) -> CallableType:
    if not isinstance(call.receiver, Instance):
        return call.signature
    rule = LAYERS[layer.name]
    try:
        args, kwargs = call.arguments()
        stored = map_instance_to_supertype(call.receiver, layer).args
        for setting, argument in zip(_settings(rule), stored, strict=True):
            value = call.translator.read(argument)
            if isinstance(value, Opaque):
                if isinstance(setting.default, bool | str | type) and setting.default is not Parameter.empty:
                    raise Undecided
                value = DYNAMIC
            kwargs[setting.name] = value
        return call.returning(apply_rule(call, rule, args, kwargs, call.signature.ret_type))
    except Undecided:
        return specialize(call, admit_dynamic=True, silent=True)
