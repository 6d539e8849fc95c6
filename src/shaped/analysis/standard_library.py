"""What the functions of the standard library give, where that can matter to a shape."""

import ast
import math
from collections.abc import Callable
from functools import partial

from shaped.analysis import (
    assertions,
    attributes,
    builtin_functions,
    calls,
    classes,
    containers,
    matching,
    operators,
    specs,
)
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot
from shaped.analysis.sequences import items_of
from shaped.analysis.values import (
    MISSING,
    REAL,
    UNKNOWN,
    Cell,
    Class,
    Descriptor,
    DictValue,
    External,
    Function,
    Instance,
    ListValue,
    Mutable,
    Native,
    Partial,
    TypeVariable,
    Value,
)
from shaped.shapes.dims import DYNAMIC


def unchanged(m: Machine, function: Value = MISSING, /, *args: Value, **options: Value) -> Value:
    """A decorator that changes no result, used with or without options."""
    configured = function is MISSING or function is None or isinstance(function, int | str)
    return Native(lambda m, args, kwargs: args[0] if args else UNKNOWN) if configured else function


def _wrapping(wrapped: Value, m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if args and isinstance(args[0], Function):
        args[0].wrapped = wrapped
    return args[0] if args else UNKNOWN


def _item_getter(key: Value, m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    return containers.read_item(m, args[0], key) if args else UNKNOWN


def _dataclass(m: Machine, cls: Value = None, **options: Value) -> Value:
    if not isinstance(cls, Class):
        return External(path="dataclasses.dataclass") if cls is None else UNKNOWN
    cls.is_record = True
    return cls


def _field(
    m: Machine, default: Value = MISSING, default_factory: Value = MISSING, init: Value = True, **_: Value
) -> Value:
    return classes.Field(default, default_factory, init is not False)


def _fields_of(m: Machine, record: Value) -> dict[str, Value] | None:
    if not isinstance(record := m.resolve(record), Instance) or not record.cls.is_record:
        return None
    names = [
        name
        for name, _ in classes.record_fields(record.cls)
        if getattr(record.cls.find(name), "in_init", True)
    ]
    return {name: attributes.read(m, record, name) for name in names}


def _replace(m: Machine, record: Value, /, **changes: Value) -> Value:
    fields = _fields_of(m, record)
    return (
        UNKNOWN
        if fields is None or calls.MORE in changes
        else calls.call(m, m.resolve(record).cls, [], fields | changes)
    )


def _made_class(m: Machine, name: str, fields: dict[str, ast.expr]) -> Class:
    cls = Class(ast.ClassDef(name, [], [], [], []), m.frame.scope)
    cls.annotations = fields
    return cls


def namespace(m: Machine, /, **fields: Value) -> Instance:
    made = Instance(_made_class(m, "SimpleNamespace", {}))
    made.fields.update(fields)
    made.assumed = calls.MORE in fields
    return made


def _named_tuple(m: Machine, name: Value, fields: Value) -> Value:
    names = fields.replace(",", " ").split() if isinstance(fields, str) else items_of(m, fields)
    if not all(isinstance(each, str) for each in (name, *names)):
        return UNKNOWN
    cls = _made_class(m, name, dict.fromkeys(names, ast.Constant(...)))
    cls.is_record, cls.bases = True, {"typing.NamedTuple"}
    return cls


def _copy(m: Machine, value: Value, deep: bool, copies: dict[Mutable, Mutable]) -> Value:
    value = m.resolve(value)
    if isinstance(value, tuple | dict) and deep:
        inside = [
            _copy(m, each, deep, copies) for each in (value.values() if isinstance(value, dict) else value)
        ]
        return dict(zip(value, inside, strict=True)) if isinstance(value, dict) else tuple(inside)
    if not isinstance(value, Instance | ListValue | DictValue | Cell):
        return value
    if value not in copies:
        m.steps += 4
        made = copies[value] = Instance(value.cls) if isinstance(value, Instance) else type(value)()
        vars(made).update(vars(value) | {"fields": _copy(m, dict(value.fields), deep, copies)})
    return copies[value]


def _real(name: str, m: Machine, *args: Value) -> Value:
    numbers = snapshot(m, args)
    if all(isinstance(each, int | float) for each in numbers):
        try:
            return getattr(math, name)(*numbers)
        except (ArithmeticError, TypeError, ValueError):
            return UNKNOWN
    return DYNAMIC if name in ("isqrt", "gcd", "lcm") else REAL


def _product(m: Machine, source: Value, start: Value = 1) -> Value:
    return builtin_functions.fold(m, source, start, partial(operators.binary, m, ast.Mult()))


def _reduce(m: Machine, function: Value, source: Value, start: Value = MISSING) -> Value:
    return builtin_functions.fold(
        m, source, start, lambda total, item: calls.call(m, function, [total, item])
    )


def _cast(m: Machine, annotation: Value, value: Value) -> Value:
    spec, bindings = specs.read(m, annotation, m.frame.scope), dict(m.frame.bindings)
    if spec.kind == "any":
        return UNKNOWN if annotation == External(path="typing.Any") else value
    count = len(m.findings)
    fits = matching.conform(m, [matching.Claim("", spec, value)], bindings)
    del m.findings[count:]
    return matching.refine(m, value if fits else UNKNOWN, spec, bindings, "cast")


def _variable(m: Machine, name: Value, *choices: Value, bound: Value = None, **_: Value) -> Value:
    return TypeVariable(name, choices or (bound,)) if isinstance(name, str) else UNKNOWN


def _new_type(m: Machine, name: Value, base: Value) -> Value:
    m.new_types.add(str(name))
    return _variable(m, name, base)


_DECORATORS = (
    "functools.cache",
    "functools.lru_cache",
    "abc.abstractmethod",
    "typing.final",
    "typing.override",
)
_MATH = ("sqrt", "log", "log2", "log10", "exp", "pow", "sin", "cos", "isqrt", "gcd", "lcm")

FUNCTIONS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys((*_DECORATORS, "typing.runtime_checkable", "typing.overload"), unchanged),
    **{f"math.{name}": partial(_real, name) for name in _MATH},
    **{
        f"operator.{name}": partial(lambda op, m, a, b: operators.binary(m, op(), a, b), op)
        for op, (name, _) in operators.NAMES.items()
    },
    "collections.OrderedDict": builtin_functions.FUNCTIONS["dict"],
    "collections.namedtuple": _named_tuple,
    "copy.copy": lambda m, value: _copy(m, value, False, {}),
    "copy.deepcopy": lambda m, value: _copy(m, value, True, {}),
    "dataclasses.asdict": lambda m, record: DictValue(entries=_fields_of(m, record) or UNKNOWN),
    "dataclasses.astuple": lambda m, record: (
        tuple(found.values()) if (found := _fields_of(m, record)) else UNKNOWN
    ),
    "dataclasses.dataclass": _dataclass,
    "dataclasses.field": _field,
    "dataclasses.replace": _replace,
    "functools.cached_property": lambda m, function: Descriptor("property", function),
    "functools.partial": lambda m, function, /, *args, **kwargs: Partial(
        function, args, tuple(kwargs.items())
    ),
    "functools.reduce": _reduce,
    "functools.wraps": lambda m, wrapped: Native(partial(_wrapping, wrapped)),
    "math.ceil": partial(builtin_functions.rounded, math.ceil),
    "math.floor": partial(builtin_functions.rounded, math.floor),
    "math.prod": _product,
    "operator.itemgetter": lambda m, key: Native(partial(_item_getter, key)),
    "tqdm.tqdm": lambda m, source=UNKNOWN, *args, **options: source,
    "tqdm.trange": lambda m, *bounds, **options: calls.call(m, External(path="builtins.range"), list(bounds)),
    "types.SimpleNamespace": namespace,
    "typing.NewType": _new_type,
    "typing.TypeVar": _variable,
    "typing.TypeVarTuple": lambda m, name, **options: TypeVariable(str(name), (), True),
    "typing.assert_type": assertions.assert_type,
    "typing.cast": _cast,
    "typing.reveal_type": assertions.reveal_type,
}
