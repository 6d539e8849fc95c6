"""Class definitions, and the making of their objects."""

import ast
from dataclasses import dataclass

from shaped.analysis import attributes, calls, expressions, matching, sequences, specs, statements
from shaped.analysis.generic_syntax import type_parameters
from shaped.analysis.machine import Machine
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Class,
    Descriptor,
    External,
    Form,
    Function,
    Instance,
    Items,
    Scope,
    Value,
    is_constant,
    is_enum,
)

_TRANSPARENT = {"typing.Generic", "typing.Protocol", "abc.ABC", "builtins.object"}


@dataclass(frozen=True)
class Field:
    """What `dataclasses.field` makes."""

    default: Value
    factory: Value
    in_init: bool


def define(m: Machine, node: ast.ClassDef) -> Class:
    frame, outer = m.frame, m.frame.scope
    cls = Class(node, specs.generic_scope(node, outer, m))
    body = Scope(outer.source, cls.scope)
    body.is_class = True
    try:
        frame.scope = cls.scope
        _inherit(cls, [expressions.evaluate(m, base) for base in node.bases])
        frame.scope = body
        statements.run(m, node.body)
    finally:
        frame.scope = outer
    cls.fields.update(body.fields)
    if cls.parameters and cls.is_protocol:
        m.overrule(node.bases[0], "misc")  # mypy sees no use of a size, and so would have it covariant.
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            cls.annotations[statement.target.id] = statement.annotation
    for function in m.cache.pop(("methods", body), ()):
        function.owner = cls
    if is_enum(cls):
        _make_members(cls)
    return cls


def _inherit(cls: Class, bases: list[Value]) -> None:
    lines: list[list[Class]] = []
    listed = [each.name for each in type_parameters(cls.node)]
    for base in bases:
        origin = base.origin if isinstance(base, Form) else base
        names = [each.name for each in specs.variables_in(base)]
        cls.parameters += names
        if isinstance(origin, Class):
            lines.append(origin.mro)
            cls.bases |= origin.bases
            cls.is_record |= origin.is_record
        elif isinstance(origin, External) and (
            origin.path in _TRANSPARENT or origin.path.startswith("shaped.nn.")
        ):
            listed = listed or names
        else:
            cls.bases.add(origin.path if isinstance(origin, External) else "?")
    cls.parameters = list(dict.fromkeys(listed or cls.parameters))
    # Keeping the last mention of each class gives Python's order in all but contrived hierarchies.
    cls.mro += list(dict.fromkeys(each for line in lines[::-1] for each in line[::-1]))[::-1]
    cls.is_record |= bool(cls.bases & {"typing.NamedTuple", "pydantic.BaseModel"})


def _make_members(cls: Class) -> None:
    for name, value in list(cls.fields.items()):
        if not isinstance(value, Function | Descriptor):
            member = Instance(cls)
            member.fields.update(name=name, value=value)
            cls.fields[name] = member if cls.bases == {"enum.Enum"} else value


def record_fields(cls: Class) -> list[tuple[str, Class]]:
    """The fields of a dataclass or the like, each with the class that last declares it."""
    found = {
        name: owner
        for owner in cls.mro[::-1]
        if owner.is_record or "typing.TypedDict" in owner.bases
        for name, annotation in owner.annotations.items()
        if "ClassVar" not in ast.unparse(annotation) and name != "_"
    }
    return list(found.items())


def has_generated_init(cls: Class) -> bool:
    first = next((each for each in cls.mro if "__init__" in each.fields or each.is_record), None)
    return first is not None and "__init__" not in first.fields


def own_bindings(m: Machine, cls: Class, bindings: "matching.Bindings") -> "matching.Bindings":
    return {key: value for key, value in bindings.items() if key.name in (*cls.parameters, *m.new_types)}


def construct(m: Machine, cls: Class, args: list[Value], kwargs: "calls.Keywords") -> Value:
    if "typing.TypedDict" in cls.bases:
        return calls.call(m, External(path="builtins.dict"), args, kwargs)
    if is_enum(cls):
        wanted = args[0] if len(args) == 1 and is_constant(args[0]) else MISSING
        values = ((each, getattr(each, "fields", {}).get("value", each)) for each in cls.fields.values())
        return next((member for member, value in values if value == wanted), UNKNOWN)
    if cls.find("__new__") is not MISSING:
        return UNKNOWN
    made, count = Instance(cls), len(m.findings)
    if has_generated_init(cls):
        values = _bind_fields(m, cls, args, kwargs)
        if values is None:
            return UNKNOWN
        fill_record(m, made, values)
    elif cls.find("__init__") is not MISSING:
        calls.call(m, attributes.special(m, made, "__init__"), args, kwargs)
    elif cls.bases:
        return calls.call_unknown(m, [*args, *kwargs.values()])
    if m.at_root and len(m.findings) == count and cls.derives("Module"):
        m.uncalled[made] = m.frame.node
    return made


def _bind_fields(
    m: Machine, cls: Class, args: list[Value], kwargs: "calls.Keywords"
) -> "calls.Keywords | None":
    names, defaults, fixed = [], {}, {}
    for name, _ in record_fields(cls):
        default = cls.find(name)
        in_init = not isinstance(default, Field) or default.in_init
        if isinstance(default, Field):
            default = default.default if default.factory is MISSING else calls.call(m, default.factory, [])
        if in_init:
            names.append(ast.arg(name))
            defaults[name] = default
        elif default is not MISSING:
            fixed[name] = default
    bound = calls.bind(ast.arguments([], names, None, [], [], None, []), defaults, args, kwargs)
    return None if bound is None else bound | fixed


def fill_record(m: Machine, made: Instance, values: "calls.Keywords") -> None:
    cls = made.cls
    owners = dict(record_fields(cls))
    declared = {
        name: specs.of_annotation(m, owners[name].annotations[name], owners[name].scope) for name in values
    }
    bindings: matching.Bindings = {}
    claims = [
        matching.Claim(f'argument "{name}" of "{cls.name}"', declared[name], values[name]) for name in values
    ]
    fits = matching.conform(m, claims, bindings)
    for name, value in values.items():
        value = matching.refine(m, value, declared[name], bindings, name) if fits else UNKNOWN
        m.store(made, name, m.named(value, name))
    m.store(made, ("bindings", cls), own_bindings(m, cls, bindings))
    if cls.find("__post_init__") is not MISSING:
        passed = [values[name] for name in values if "InitVar" in ast.unparse(owners[name].annotations[name])]
        calls.call(m, attributes.special(m, made, "__post_init__"), passed)


def items_of(m: Machine, instance: Instance) -> Items:
    """What iterating over an object gives."""
    if "typing.NamedTuple" in instance.cls.bases:
        return tuple(attributes.read(m, instance, name) for name, _ in record_fields(instance.cls))
    iterate = attributes.special(m, instance, "__iter__")
    made = UNKNOWN if iterate is MISSING else calls.call(m, iterate, [])
    return sequences.SOME if isinstance(made, Instance) else sequences.items_of(m, made)
