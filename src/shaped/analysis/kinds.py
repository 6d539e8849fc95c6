"""`isinstance`, on what is known of a value."""

from functools import reduce

from shaped.analysis import conditions, specs
from shaped.analysis.machine import Machine
from shaped.analysis.values import (
    Cell,
    Class,
    DictValue,
    Doubt,
    External,
    Form,
    Instance,
    ListValue,
    Real,
    StaticTensor,
    Unknown,
    Value,
    undecided,
)
from shaped.shapes.dims import DYNAMIC, Symbolic

_SEQUENCES = (tuple, ListValue, str)
_CLASSES: dict[str, Value] = {
    "builtins.bool": bool,
    "builtins.int": int | Symbolic,
    "builtins.float": float | Real,
    "builtins.str": str,
    "builtins.tuple": tuple,
    "builtins.list": ListValue,
    "builtins.dict": DictValue,
    "builtins.slice": slice,
    "builtins.type": Class | type,
    "numbers.Integral": int | Symbolic,
    "numbers.Number": int | Symbolic | float | Real,
    "typing.Sequence": _SEQUENCES,
    "typing.Iterable": (*_SEQUENCES, DictValue, StaticTensor, Cell),
    "typing.Mapping": DictValue,
    "shaped.Tensor": StaticTensor | Cell,
}


def is_instance(m: Machine, value: Value, cls: Value) -> Value:
    options = cls.args if isinstance(cls, Form) and cls.origin == specs.UNION else cls
    if isinstance(options, tuple):
        refusals = (conditions.negate(is_instance(m, value, each)) for each in options)
        return conditions.negate(reduce(conditions.both, refusals, True))
    return conditions.select(m.resolve(value), lambda each: _is_instance(m, each, cls))


def _is_instance(m: Machine, value: Value, cls: Value) -> Value:
    if cls is None:
        return conditions.select(
            value, lambda each: undecided() if isinstance(each, Unknown) else each is None
        )
    if isinstance(value, Unknown):
        named = value.size is not DYNAMIC and isinstance(cls, Class | External)
        return m.condition(("instance", value, cls), Doubt.GUESS) if named else undecided()
    if isinstance(value, Instance):
        if cls in value.cls.mro:
            return True
        plain = isinstance(cls, External) and cls.path in _CLASSES and not cls.path.startswith("typing.")
        exact = (isinstance(cls, Class) and not value.assumed and not cls.is_protocol) or (
            plain and not value.cls.bases
        )
        return False if exact else undecided()
    if isinstance(cls, Class):
        return undecided() if cls.is_protocol else False
    if isinstance(cls, External) and cls.path in _CLASSES:
        return isinstance(value, _CLASSES[cls.path])
    foreign = isinstance(cls, External) and cls.path.startswith("numpy.")
    return False if value is None or (foreign and isinstance(value, StaticTensor)) else undecided()
