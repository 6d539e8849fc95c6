"""Merges the values that two paths, or two turns of a loop, leave in one place."""

from functools import reduce
from typing import Final

from shaped.analysis.values import (
    MISSING,
    REAL,
    UNKNOWN,
    Array,
    Cell,
    Choice,
    Condition,
    DictValue,
    Function,
    Instance,
    Items,
    ListValue,
    Mutable,
    Real,
    Run,
    StaticTensor,
    Value,
    is_dim,
    is_dtype,
    is_several,
    leaves,
)
from shaped.shapes.dims import DYNAMIC
from shaped.shapes.dtype_solving import ANY_DTYPE
from shaped.shapes.solving import UNKNOWN_RANK, Pattern, Variadic

MOST_ALTERNATIVES: Final = 8
_DEEPEST = 12


def same(a: Value, b: Value) -> bool:
    if a is b:
        return True
    if type(a) is not type(b):
        return is_dim(a) and is_dim(b) and a == b
    if type(a) is tuple:
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) is dict:
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if type(a) is Choice:
        return a.condition is b.condition and same(a.yes, b.yes) and same(a.no, b.no)
    return bool(a == b)


def choose(condition: Condition, yes: Value, no: Value) -> Value:
    """`yes if condition else no`, or what they share once there are too many alternatives."""
    if type(yes) is Choice and yes.condition is condition:
        yes = yes.yes
    if type(no) is Choice and no.condition is condition:
        no = no.no
    if same(yes, no):
        return yes
    if (
        type(yes) is tuple
        and type(no) is tuple
        and len(yes) == len(no)
        and not any(map(is_several, yes + no))
    ):
        return tuple(choose(condition, a, b) for a, b in zip(yes, no, strict=True))
    if isinstance(yes, Real | float) and isinstance(no, Real | float):
        return REAL
    made = Choice(condition, yes, no)
    return made if len(leaves(made)) <= MOST_ALTERNATIVES else flatten(made)


def flatten(value: Value) -> Value:
    """What all the alternatives share."""
    return reduce(widen, leaves(value))


def widen(a: Value, b: Value, depth: int = 0) -> Value:
    """A value that covers both, with what they do not share made unknown."""
    if same(a, b) or b is MISSING:
        return a
    if a is MISSING:
        return b
    if depth > _DEEPEST:
        return UNKNOWN
    depth += 1
    if type(a) is Choice and type(b) is Choice and a.condition is b.condition:
        return choose(a.condition, widen(a.yes, b.yes, depth), widen(a.no, b.no, depth))
    if type(a) is Choice or type(b) is Choice:
        return reduce(lambda x, y: widen(x, y, depth), leaves(a) + leaves(b))
    if is_dim(a) and is_dim(b):
        return DYNAMIC
    if isinstance(a, Real | float) and isinstance(b, Real | float):
        return REAL
    if is_dtype(a) and is_dtype(b):
        return ANY_DTYPE
    are_entries = isinstance(a, Run | dict) and isinstance(b, Run | dict)
    if are_entries and not (isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys()):
        return any_entry((*values_in(a), *values_in(b)))
    if type(a) is not type(b):
        return UNKNOWN
    if isinstance(a, StaticTensor):
        return StaticTensor(a.dtype if a.dtype == b.dtype else ANY_DTYPE, widen_shapes(a.shape, b.shape))
    if isinstance(a, Array) and len(a.shape) == len(b.shape):
        return Array(shape=_widen_items(a.shape, b.shape, depth), dtype=widen(a.dtype, b.dtype))
    if isinstance(a, tuple):
        return _widen_items(a, b, depth)
    if isinstance(a, dict):
        return {key: widen(a[key], b[key], depth) for key in a}
    if isinstance(a, Function):
        return a if a.node is b.node and a.scope is b.scope else UNKNOWN
    if isinstance(a, ListValue | DictValue | Cell) or (isinstance(a, Instance) and a.cls is b.cls):
        return _widen_objects(a, b, depth)
    return UNKNOWN


def _widen_objects(a: Mutable, b: Mutable, depth: int) -> Mutable:
    fields = {
        key: widen(a.fields.get(key, MISSING), b.fields.get(key, MISSING), depth)
        for key in a.fields | b.fields
    }
    if same(fields, a.fields):
        return a
    made = Instance(a.cls) if isinstance(a, Instance) else type(a)()
    made.fields = fields
    return made


def _widen_items(a: Items, b: Items, depth: int) -> Items:
    if len(a) == len(b) and not any(map(is_several, a + b)):
        return tuple(widen(x, y, depth) for x, y in zip(a, b, strict=True))
    kept = shared_start(a, b)
    return (*a[:kept], Run(any_item(a[kept:] + b[kept:], depth)))


def shared_start(a: Items, b: Items) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if not same(x, y)), min(len(a), len(b)))


def any_item(items: Items, depth: int = 0) -> Value:
    """A value that covers every item."""
    single = [
        each.item if type(each) is Run else DYNAMIC if type(each) is Variadic else each for each in items
    ]
    return reduce(lambda x, y: widen(x, y, depth), single) if single else UNKNOWN


def values_in(entries: Value) -> Items:
    return tuple(entries.values()) if isinstance(entries, dict) else (getattr(entries, "item", UNKNOWN),)


def any_entry(values: Items) -> Value:
    """The entries of a dict with these values under unknown keys. What may change in place has no one stand-in."""
    item = any_item(values)
    return Run(item) if is_dim(item) or isinstance(item, StaticTensor | Array | Real | float) else UNKNOWN


def widen_shapes(a: Pattern, b: Pattern) -> Pattern:
    """Where the ranks differ, the last axes that agree are kept, and of the others the first."""
    if len(a) == len(b) and all(x == y or (is_dim(x) and is_dim(y)) for x, y in zip(a, b, strict=True)):
        return tuple(x if x == y else DYNAMIC for x, y in zip(a, b, strict=True))
    last = _agreeing(a[::-1], b[::-1])[::-1]
    return (*_agreeing(a[: len(a) - len(last)], b[: len(b) - len(last)]), UNKNOWN_RANK, *last)


def _agreeing(a: Pattern, b: Pattern) -> Pattern:
    found: Pattern = ()
    for x, y in zip(a, b, strict=False):
        if isinstance(x, Variadic) or isinstance(y, Variadic):
            break
        found = (*found, x if x == y else DYNAMIC)
    while found and found[-1] == DYNAMIC:
        found = found[:-1]
    return found
