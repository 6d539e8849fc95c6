"""Subscripts, and the methods of lists, dicts, tuples and strings."""

from collections.abc import Callable
from functools import partial

from shaped.analysis import arrays, attributes, calls, conditions, constants, tensors, typed_reshape
from shaped.analysis.joining import any_entry, any_item, flatten, values_in
from shaped.analysis.machine import Machine
from shaped.analysis.paths import branch, mapped, present, snapshot, split
from shaped.analysis.sequences import SOME, item_at, items_of, length, reverse, sliced, spread
from shaped.analysis.sources import MUTATORS
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Array,
    Cell,
    Choice,
    Class,
    DictValue,
    External,
    Form,
    Instance,
    Items,
    ListValue,
    Native,
    Run,
    Spelled,
    StaticTensor,
    Unknown,
    Value,
    is_dim,
    is_enum,
    is_key,
    is_layer,
    is_several,
    leaves,
    new_list,
)

_TYPES = ("typing.", "builtins.", "shaped.", "dataclasses.")
_MOST_KEYS_TRIED = 6


def read_item(m: Machine, owner: Value, key: Value) -> Value:
    owner, key = present(m, owner), m.resolve(key)
    if any(isinstance(each, StaticTensor | Cell) for each in leaves(owner)):
        return tensors.operate(m, "index", [owner, arrays.as_key(key)])
    match owner:
        case Array():
            return arrays.index(m, owner, key)
        case Spelled():
            return typed_reshape.with_shape(m, owner, key)
        case External(path="shaped.Gradients"):
            return snapshot(m, key)
        case Class() if is_enum(owner):
            return _known(owner.fields.get(key, MISSING)) if isinstance(key, str) else UNKNOWN
        case Class() | Form() | External() if not isinstance(owner, External) or owner.path.startswith(
            _TYPES
        ):
            return Form(owner, key if isinstance(key, tuple) and key else (key,) * (key != ()), m.frame.scope)
        case Choice():
            return split(m, owner, lambda each: read_item(m, each, key))
        case Instance() if (getter := attributes.special(m, owner, "__getitem__")) is not MISSING:
            return calls.call(m, getter, [key])
        case Unknown() if isinstance(key, int | str):
            return attributes.member_of_unknown(m, owner, f"[{key!r}]")
        case _ if isinstance(key, Choice):
            return split(m, key, lambda each: read_item(m, owner, each))
        case DictValue() if "factory" in owner.fields and _lacks(m, owner, key):
            return _set_default(m, owner, key, calls.call(m, owner.fields["factory"], []))
        case DictValue():
            return _get(m, owner, key, MISSING)
        case str():
            return _known(constants.folded(m, owner.__getitem__, [key], {}))
        case ListValue() if isinstance(items := m.resolve(owner.fields["items"]), Choice):
            return split(m, items, lambda each: read_item(m, new_list(each), key))
        case tuple() | ListValue() | Instance():
            return _of_sequence(m, owner, key)
    return UNKNOWN


def _of_sequence(m: Machine, owner: Value, key: Value) -> Value:
    items = items_of(m, owner)
    if isinstance(key, slice):
        part = sliced(items, snapshot(m, key))
        return new_list(part) if isinstance(owner, ListValue) else part
    if not isinstance(key, int) and not is_dim(key):
        return UNKNOWN  # It may be a slice.
    found = item_at(items, m.current(key))
    if found is MISSING and getattr(getattr(m.frame.node, "value", None), "attr", "") == "shape":
        m.fail(f"cannot index the shape {items}: axis {key} is out of range for rank {len(items)}")
    return UNKNOWN if found is MISSING else found


def write_item(m: Machine, owner: Value, key: Value, value: Value) -> None:
    owner, key = present(m, owner), m.resolve(key)
    admit_layers(m, (value,))
    if isinstance(owner, Choice):
        branch(m, owner, lambda each: write_item(m, each, key, value))
    elif isinstance(owner, DictValue):
        _update(m, owner, {key: value} if is_key(key) else any_entry((value,)))
    elif isinstance(owner, ListValue):
        items = spread(items_of(m, owner))
        if isinstance(key, int) and -len(items) <= key < len(items) and not any(map(is_several, items)):
            position = key % len(items)
            m.store(owner, "items", (*items[:position], value, *items[position + 1 :]))
        else:
            m.store(owner, "items", (Run(any_item((*items, value)), length(items)),) if is_dim(key) else SOME)
    elif (
        isinstance(owner, Instance) and (setter := attributes.special(m, owner, "__setitem__")) is not MISSING
    ):
        calls.call(m, setter, [key, value])
    else:
        calls.call_unknown(m, [owner])


def delete_item(m: Machine, owner: Value, key: Value) -> None:
    owner, key = present(m, owner), m.resolve(key)
    if isinstance(owner, DictValue):
        _pop_entry(m, owner, key)
    elif isinstance(owner, ListValue) and isinstance(key, int):
        pop(m, owner, key)
    else:
        calls.call_unknown(m, [owner])


def entries_of(m: Machine, value: Value) -> dict[Value, Value] | None:
    value = present(m, value)
    entries = flatten(m.resolve(value.fields["entries"])) if isinstance(value, DictValue) else None
    return entries if isinstance(entries, dict) else None


def entries_from(m: Machine, pairs: Value) -> Value:
    """What `dict(pairs)` holds."""
    if (entries := entries_of(m, pairs)) is not None:
        return entries
    listed = [m.resolve(each) for each in spread(items_of(m, pairs))]
    items = [items_of(m, each) if isinstance(each, tuple | ListValue) else () for each in listed]
    if all(len(each) == 2 and is_key(each[0]) for each in items):
        return dict(items)
    pair = any_item(tuple(listed))
    return any_entry(pair[1:]) if isinstance(pair, tuple) and len(pair) == 2 else UNKNOWN


def _lacks(m: Machine, owner: DictValue, key: Value) -> bool:
    """Whether a `defaultdict` may have to make the key's value."""
    entries = m.resolve(owner.fields["entries"])
    return not (isinstance(entries, dict) and is_key(key) and key in entries)


def _get(m: Machine, owner: DictValue, key: Value, default: Value) -> Value:
    """With `MISSING` for a default, the key is taken to be there."""

    def look(entries: Value) -> Value:
        found = UNKNOWN if default is MISSING else default
        if isinstance(entries, dict) and is_key(key):
            return entries.get(key, found)
        if not isinstance(entries, dict) or len(entries) > _MOST_KEYS_TRIED:
            return getattr(any_entry((*values_in(entries), default)), "item", UNKNOWN)
        # With a key that is not known it is one of the values: which, only the key's own tests can tell.
        for name, value in entries.items():
            test = conditions.equal(m, key, name)
            found = value if found is UNKNOWN else conditions.decide(m, test, lambda: value, lambda: found)  # noqa: B023
        return found

    return mapped(m.resolve(owner.fields["entries"]), look)


def _update(m: Machine, owner: DictValue, added: Value) -> None:
    def change(entries: Value) -> Value:
        if isinstance(entries, dict) and isinstance(added, dict):
            return entries | added
        return any_entry((*values_in(entries), *values_in(added)))

    m.store(owner, "entries", mapped(m.resolve(owner.fields["entries"]), change))


def _change(m: Machine, owner: ListValue, change: Callable[[Items], Items]) -> None:
    items = mapped(m.resolve(owner.fields["items"]), lambda each: change(items_of(m, each)))
    if "is_deque" in owner.fields and items:  # It may drop an item for each that it gains.
        items = (Run(any_item(items_of(m, items))),)
    m.store(owner, "items", items)


def admit_layers(m: Machine, items: Items) -> None:
    """The analysis follows each layer of a list, so the first need not fix the type of the rest."""
    if m.at_root and any(is_layer(leaf) for each in items for leaf in leaves(getattr(each, "item", each))):
        m.overrule(m.frame.node, "arg-type", "list-item", "operator", "misc", "assignment")


def extend(m: Machine, owner: ListValue, added: Items) -> None:
    _change(m, owner, lambda items: items + added)


def pop(m: Machine, owner: ListValue, position: Value = -1) -> Value:
    def take(each: Value) -> Value:
        items = spread(items_of(m, each))
        if not items or not isinstance(position, int) or not -len(items) <= position < len(items):
            m.store(owner, "items", (Run(any_item(items)),) if items else ())
            return any_item(items)
        at, found = position % len(items), item_at(items, position)
        if any(map(is_several, items[: at + 1] if position >= 0 else items[at:])):
            m.store(owner, "items", (Run(any_item(items), length(items) - 1),))
        else:
            m.store(owner, "items", items[:at] + items[at + 1 :])
        return found

    return split(m, owner.fields["items"], take)


def _insert(m: Machine, owner: ListValue, position: Value, item: Value) -> None:
    def change(items: Items) -> Items:
        if position == 0 or (isinstance(position, int) and not any(map(is_several, items))):
            return (*items[:position], item, *items[position:])
        return (Run(any_item((*items, item)), length(items) + 1),)

    _change(m, owner, change)


def _pop_entry(m: Machine, owner: DictValue, key: Value, default: Value = UNKNOWN) -> Value:
    found, entries = _get(m, owner, key, default), entries_of(m, owner)
    known = entries is not None and is_key(key)
    m.store(owner, "entries", {k: v for k, v in (entries or {}).items() if k != key} if known else UNKNOWN)
    return found


def _set_default(m: Machine, owner: DictValue, key: Value, default: Value = None) -> Value:
    write_item(m, owner, key, found := _get(m, owner, key, default))
    return found


def _merge(m: Machine, owner: DictValue, other: Value = (), /, **added: Value) -> None:
    entries = entries_from(m, other)
    _update(m, owner, entries | added if isinstance(entries, dict) and calls.MORE not in added else UNKNOWN)


def _view(m: Machine, owner: DictValue, part: Callable[[Value, Value], Value]) -> Value:
    entries = entries_of(m, owner)
    if isinstance(run := m.resolve(owner.fields["entries"]), Run):
        return new_list((Run(part(UNKNOWN, run.item)),))
    return new_list(SOME if entries is None else tuple(part(key, value) for key, value in entries.items()))


_OF_LISTS: dict[str, Callable[..., Value]] = {
    "append": lambda m, owner, item: extend(m, owner, (item,)),
    "extend": lambda m, owner, items: extend(m, owner, items_of(m, items)),
    "insert": _insert,
    "pop": pop,
    "reverse": lambda m, owner: _change(m, owner, reverse),
    "clear": lambda m, owner: m.store(owner, "items", ()),
    "copy": lambda m, owner: ListValue(**owner.fields),
}
_OF_DEQUES = {"appendleft": "append", "extendleft": "extend", "popleft": "pop", "rotate": "count"}
_OF_DICTS: dict[str, Callable[..., Value]] = {
    "get": lambda m, owner, key, default=None: _get(m, owner, m.resolve(key), default),
    "pop": _pop_entry,
    "setdefault": _set_default,
    "update": _merge,
    "keys": lambda m, owner: _view(m, owner, lambda key, _: key),
    "values": lambda m, owner: _view(m, owner, lambda _, value: value),
    "items": lambda m, owner: _view(m, owner, lambda *pair: pair),
    "copy": lambda m, owner: DictValue(**owner.fields),
}


def method(owner: Value, name: str) -> Value:
    kind = list if isinstance(owner, ListValue) else dict if isinstance(owner, DictValue) else type(owner)
    name = _OF_DEQUES.get(name, name) if kind is list else name  # A deque's items are kept in no order.
    if hasattr(kind, name):
        return Native(partial(_call_method, owner, name))
    return UNKNOWN


def _call_method(owner: Value, name: str, m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
    table = _OF_LISTS if isinstance(owner, ListValue) else _OF_DICTS if isinstance(owner, DictValue) else {}
    if name in table:
        if name in MUTATORS and args:
            admit_layers(m, items_of(m, args[-1]) if name == "extend" else (args[-1],))
            if ("assigned", owner) in m.cache and isinstance(m.resolve(args[-1]), StaticTensor | Array):
                # mypy asks for the type of a list that is read before it is filled.
                m.overrule(m.cache["assigned", owner], "var-annotated")
        return calls.call_native(m, partial(table[name], m, owner), args, kwargs)
    if name in MUTATORS:
        return calls.call_unknown(m, [owner])

    def run(known: object, *given: object, **named: object) -> object:
        return found(*given, **named) if (found := constants.method(known, name)) else UNKNOWN

    return _known(constants.folded(m, run, [owner, *args], kwargs))


def _known(value: Value) -> Value:
    return UNKNOWN if value is MISSING else value
