"""Reads and writes attributes."""

import ast
from dataclasses import replace
from functools import partial

from shaped.analysis import (
    arrays,
    assuming,
    calls,
    classes,
    containers,
    externals,
    matching,
    modules,
    specs,
    tensors,
)
from shaped.analysis.machine import Machine
from shaped.analysis.paths import branch, mapped, present, split
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    UNKNOWN_TENSOR,
    Array,
    Cell,
    Choice,
    Class,
    Descriptor,
    DictValue,
    Doubt,
    External,
    Function,
    Instance,
    ListValue,
    Native,
    Partial,
    Scope,
    StaticTensor,
    Super,
    Unknown,
    Value,
    leaves,
)
from shaped.shapes.dims import variable, variables

_OF_NUMBERS = ("real", "imag", "numerator", "denominator")


def read(m: Machine, value: Value, name: str) -> Value:
    found = find(m, value, name)
    return UNKNOWN if found is MISSING else _defined(found)


def _defined(value: Value) -> Value:
    if type(value) is not Choice:
        return value
    yes, no = _defined(value.yes), _defined(value.no)
    return no if yes is MISSING else yes if no is MISSING else Choice(value.condition, yes, no)


def find(m: Machine, value: Value, name: str) -> Value:
    """The attribute, or `MISSING` where the object is known not to have it."""
    match value := present(m, value):
        case StaticTensor() | Cell():
            return tensors.attribute(m, value, name)
        case Instance():
            return _of_instance(m, value, name)
        case Array():
            return arrays.attribute(value, name)
        case External():
            return externals.member(m, value, name)
        case Scope():
            return modules.member(m, value, name)
        case Class():
            found = value.name if name == "__name__" else value.find(name)
            return (
                UNKNOWN
                if found is MISSING or isinstance(found, classes.Field)
                else _bound(m, found, None, value)
            )
        case Super():
            cls = value.receiver.cls if isinstance(value.receiver, Instance) else value.receiver
            found = cls.find(name, value.owner) if isinstance(cls, Class) else MISSING
            if found is MISSING:
                return Native(partial(_inherited, value.receiver, name))
            return _bound(m, found, value.receiver if isinstance(value.receiver, Instance) else None, cls)
        case Function(node=ast.FunctionDef(name=own)) if name == "__name__":
            return own if value.wrapped is None else read(m, value.wrapped, name)
        case Descriptor(kind="property") if name == "setter":
            return Native(lambda m, args, kwargs: replace(value, setter=args[0]))
        case tuple() if name in getattr(value, "_fields", ()):
            return getattr(value, name)
        case ListValue() | DictValue() | tuple() | str() | bytes() | int() | float() if (
            name not in _OF_NUMBERS
        ):
            return containers.method(value, name)
        case Choice() if all(isinstance(each, StaticTensor | Cell) for each in leaves(value)):
            return tensors.attribute(m, value, name)
        case Choice():
            return split(m, value, lambda each: find(m, each, name))
        case Unknown() if name in tensors.OWN_METHODS:
            return tensors.attribute(m, UNKNOWN_TENSOR, name)
        case Unknown():
            return member_of_unknown(m, value, f".{name}")
    return UNKNOWN


def _inherited(receiver: Value, name: str, m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    """A method of a base class that is not followed. Its constructor may keep its keywords as attributes."""
    if name == "__init__" and isinstance(receiver, Instance) and (args or kwargs):
        m.store(receiver, ("more",), True)
    return calls.call_unknown(m, [*args, *kwargs.values()])


def member_of_unknown(m: Machine, value: Unknown, suffix: str) -> Value:
    """`config.width` is one symbol, until code that is not followed may have changed it."""
    mentioned = list(variables(value.size))
    if len(mentioned) != 1 or value.size != variable(*mentioned[0]) or mentioned[0] in m.retired:
        return UNKNOWN
    [(name, scope)] = mentioned
    root = scope.partition("/")[0]
    return Unknown(variable(name + suffix, f"{root}/{m.remembered(('members', root), m.numbered)}"))


def special(m: Machine, instance: Instance, name: str) -> Value:
    """A method such as `__call__`, which Python looks for in the class alone."""
    found = instance.cls.find(name)
    if name != "__init__":
        m.uncalled.pop(instance, None)
    return MISSING if found is MISSING else _bound(m, found, instance, instance.cls)


def _bound(m: Machine, member: Value, instance: Instance | None, cls: Class) -> Value:
    if isinstance(member, Descriptor):
        if member.kind == "property":
            return calls.call(m, member.function, [instance]) if instance else UNKNOWN
        return Partial(member.function, (cls,)) if member.kind == "classmethod" else member.function
    if isinstance(member, classes.Field):
        return UNKNOWN
    return Partial(member, (instance,)) if instance and isinstance(member, Function) else member


def _of_instance(m: Machine, instance: Instance, name: str) -> Value:
    if (instance.born < m.epoch or instance.assumed) and (instance, name) not in m.facts.fields:
        if name == "training" and instance.cls.derives("Module"):
            return m.condition("training", Doubt.DATA)
        if instance.born < m.epoch and _may_change(m, instance, name):
            _forget(m, instance, name)
    own = m.resolve(instance.fields.get(name, MISSING))
    if type(own) is Choice and any(each is MISSING for each in leaves(own)):
        return branch(m, own, lambda each: _of_class(m, instance, name) if each is MISSING else each)
    return _of_class(m, instance, name) if own is MISSING else own


def _of_class(m: Machine, instance: Instance, name: str) -> Value:
    cls = instance.cls
    if (member := cls.find(name)) is not MISSING:
        if ("more",) in instance.fields and not isinstance(member, Function | Descriptor):
            return UNKNOWN
        return _bound(m, member, instance, cls)
    if name == "__class__":
        return cls
    if name == "__dict__":
        open_up(m, instance)
    if name in ("_replace", "_asdict") and cls.is_record:
        return Partial(External(path=f"dataclasses.{name[1:]}"), (instance,))
    open_ended = (
        name == "state_dict" or cls.bases or instance.assumed or cls.find("__getattr__") is not MISSING
    )
    return UNKNOWN if open_ended or name.startswith("__") or ("more",) in instance.fields else MISSING


def _may_change(m: Machine, instance: Instance, name: str) -> bool:
    """A write into an array leaves its shape as it is."""
    sources = [each.scope.source for each in instance.cls.mro if not each.scope.source.is_library]
    ways = (f".{name}",) if isinstance(instance.fields.get(name), Array) else (f".{name}", f"[{name}")
    return bool(sources) and any(way in each.mutated for each in (m.source, *sources) for way in ways)


def _forget(m: Machine, instance: Instance, name: str) -> None:
    """Keep no more of an attribute than its annotation says."""
    if not isinstance(instance.cls.find(name), Function | Descriptor):
        spec, bindings = _declared(m, instance, name)
        m.store(m.facts, (instance, name), True)
        m.store(instance, name, assuming.Assumer(m, bindings).value(spec, f"self.{name}"))


def open_up(m: Machine, instance: Instance) -> None:
    """For an object of which any attribute may have been set."""
    m.store(instance, ("more",), True)
    for name in list(instance.fields):
        if isinstance(name, str):
            m.store(instance, name, UNKNOWN)


def forget_state(m: Machine, instance: Value) -> None:
    """For a method that is not followed."""
    if isinstance(instance, Instance):
        for name in list(instance.fields):
            if isinstance(name, str) and _may_change(m, instance, name):
                _forget(m, instance, name)


def is_declared(m: Machine, instance: Instance, name: str) -> bool:
    return any(name in each.annotations or ("declared", each, name) in m.cache for each in instance.cls.mro)


def _declared(m: Machine, instance: Instance, name: str) -> "tuple[specs.Spec, matching.Bindings]":
    for owner in instance.cls.mro:
        annotation = owner.annotations.get(name) or m.cache.get(("declared", owner, name))
        if annotation and not owner.scope.source.is_library:
            bindings = m.resolve(instance.fields.get(("bindings", owner)))
            return specs.of_annotation(m, annotation, owner.scope), dict(bindings) if type(
                bindings
            ) is dict else {}
    return specs.ANY, {}


def write(m: Machine, target: Value, name: str, value: Value) -> None:
    match target := present(m, target):
        case Instance():
            member = target.cls.find(name)
            if isinstance(member, Descriptor) and member.setter:
                calls.call(m, member.setter, [target, value])
                return
            spec, bindings = _declared(m, target, name)
            fits = matching.conform(m, [matching.Claim(f'attribute "{name}"', spec, value)], bindings)
            value = matching.refine(m, value, spec, bindings, name) if fits else UNKNOWN
            m.store(target, name, mapped(value, lambda each: m.named(each, name)))
            if target.born < m.epoch or target.assumed:
                m.store(m.facts, (target, name), True)
        case Scope():
            modules.rebind(m, target, name, value)
        case Class():
            m.store(target, name, value)
        case Choice():
            branch(m, target, lambda each: write(m, each, name, value))
        case Unknown():
            calls.call_unknown(m, [target])
