"""Tensors within tuples, lists, dicts and dataclasses, as the transforms take them."""

from collections.abc import Callable

from shaped.analysis import classes, containers
from shaped.analysis.machine import Machine
from shaped.analysis.paths import snapshot
from shaped.analysis.sequences import items_of, spread
from shaped.analysis.values import (
    UNKNOWN,
    DictValue,
    Instance,
    ListValue,
    StaticTensor,
    Value,
    is_layer,
    is_several,
    new_list,
)

Change = Callable[[str, Value, Value], Value]

_DEEPEST = 8


def _members(m: Machine, tree: Value) -> dict[Value, Value] | None:
    """What a container holds, if that is known. A dataclass's fields come in their order."""
    if isinstance(tree, tuple | ListValue):
        items = spread(items_of(m, tree))
        return None if any(map(is_several, items)) else dict(enumerate(items))
    if isinstance(tree, Instance) and tree.cls.is_record and not is_layer(tree):
        return {name: tree.fields.get(name, UNKNOWN) for name, _ in classes.record_fields(tree.cls)}
    return containers.entries_of(m, tree)


def mapped(
    m: Machine, tree: Value, change: Change, other: Value = None, name: str = "", depth: int = 0
) -> Value:
    """The tree with each leaf replaced. `change` takes its name, the leaf, and the same place in `other`.

    A leaf of `other` stands for all that is below its place, as an axis does in `in_axes`.
    """
    tree, other = m.resolve(tree), m.resolve(other)
    members = _members(m, tree) if depth < _DEEPEST else None
    if members is None:
        unknown = isinstance(tree, tuple | ListValue | DictValue)
        return change(name, UNKNOWN if unknown else snapshot(m, tree), snapshot(m, other))
    beside = _members(m, other)

    def member(key: Value, item: Value) -> Value:
        label = f"{name}.{key}" if isinstance(tree, Instance) else f"{name}[{key!r}]"
        return mapped(
            m, item, change, other if beside is None else beside.get(key, UNKNOWN), label, depth + 1
        )

    return with_members(m, tree, member)


def with_members(m: Machine, tree: Value, change: Callable[[Value, Value], Value]) -> Value:
    """A container of the same kind, with what `change` makes of each key and member."""
    if (members := _members(m, tree)) is None:
        return UNKNOWN
    changed = {key: change(key, item) for key, item in members.items()}
    if isinstance(tree, Instance):
        made = Instance(tree.cls)
        made.fields = changed
        return made
    if isinstance(tree, DictValue):
        return DictValue(entries=changed)
    return new_list(tuple(changed.values())) if isinstance(tree, ListValue) else tuple(changed.values())


def tensors(m: Machine, tree: Value, change: Callable[[StaticTensor], Value]) -> Value:
    """The tree with each tensor replaced. None stays, and any other leaf becomes unknown."""

    def leaf(name: str, value: Value, _: Value) -> Value:
        return change(value) if isinstance(value, StaticTensor) else None if value is None else UNKNOWN

    return mapped(m, tree, leaf)
