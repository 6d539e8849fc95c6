"""The items of tuples, lists and whatever else can be iterated over."""

from typing import Final

from shaped.analysis.joining import any_item, flatten
from shaped.analysis.machine import Machine
from shaped.analysis.paths import present, snapshot
from shaped.analysis.values import (
    MISSING,
    UNKNOWN,
    Array,
    Cell,
    Choice,
    DictValue,
    Instance,
    Items,
    ListValue,
    Run,
    StaticTensor,
    Value,
    array_or_scalar,
    is_several,
    new_list,
)
from shaped.shapes.dims import DYNAMIC, Dim
from shaped.shapes.solving import UNKNOWN_RANK, Variadic

MOST_ITEMS: Final = 512
SOME: Final[Items] = (Run(UNKNOWN),)


def items_of(m: Machine, value: Value) -> Items:
    match value := present(m, value):
        case tuple():
            return value
        case ListValue():
            return items_of(m, value.fields["items"])
        case DictValue():
            entries = m.resolve(value.fields["entries"])
            return tuple(entries) if isinstance(entries, dict) else SOME
        case StaticTensor() | Cell():
            return _rows(m, value)
        case Array() if value.shape:
            return (Run(array_or_scalar(value.shape[1:], value.dtype), value.shape[0]),)
        case str() | bytes() if len(value) <= MOST_ITEMS:
            return tuple(value)
        case Instance():
            return m.iterate(m, value)
        case Choice():
            return items_of(m, flatten(value))
    return SOME


def _rows(m: Machine, value: Value) -> Items:
    tensor = snapshot(m, value)
    if not isinstance(tensor, StaticTensor) or not tensor.shape:
        return SOME
    if isinstance(count := tensor.shape[0], Variadic):
        return (Run(StaticTensor(tensor.dtype, (UNKNOWN_RANK,))),)
    return (Run(StaticTensor(tensor.dtype, tensor.shape[1:]), count),)


def columns_of(m: Machine, rows: Run) -> Value:
    """`zip(*rows)`."""
    fields = items_of(m, rows.item)
    if any(map(is_several, fields)):
        return UNKNOWN
    return new_list(tuple((Run(each, rows.count),) for each in fields))


def length(items: Items) -> Dim:
    counts = (each.count if type(each) is Run else DYNAMIC if type(each) is Variadic else 1 for each in items)
    return sum(counts)


def spread(items: Items) -> Items:
    """The items, with each short run of constant length written out."""
    if not any(type(each) is Run for each in items):
        return items
    return tuple(
        item
        for each in items
        for item in (
            map(each.pick, range(each.count))
            if type(each) is Run and isinstance(each.count, int) and each.count <= MOST_ITEMS
            else [each]
        )
    )


def as_run(items: Items) -> Run:
    if len(items) == 1 and isinstance(only := items[0], Run):
        return only
    return Run(any_item(items), length(items), lambda index: item_at(items, index))


def item_at(items: Items, index: Dim) -> Value:
    """The item, or `MISSING` if the index is out of range."""
    if not isinstance(index, int):
        return items[0].pick(index) if len(items) == 1 and type(items[0]) is Run else any_item(items)
    ordered, position = (items, index) if index >= 0 else (items[::-1], -index - 1)
    for passed, each in enumerate(ordered):
        if type(each) is Run and isinstance(each.count, int) and position >= each.count:
            position -= each.count
        elif type(each) is Run and (isinstance(each.count, int) or passed == len(ordered) - 1):
            return each.pick(position if index >= 0 else each.count - 1 - position)
        elif is_several(each):
            return any_item(ordered[passed:])
        elif position == 0:
            return each
        else:
            position -= 1
    return MISSING


def reverse(items: Items) -> Items:
    return tuple(_reversed(each) if type(each) is Run else each for each in items[::-1])


def _reversed(run: Run) -> Run:
    return Run(run.item, run.count, lambda index: run.pick(run.count - 1 - index)) if run.at else run


def sliced(items: Items, key: slice) -> Items:
    items = spread(items)
    start, stop, step = bounds = key.start, key.stop, key.step
    if all(each is None or isinstance(each, int) for each in bounds) and step != 0:
        several = [i for i, each in enumerate(items) if is_several(each)]
        if not several:
            return items[key]
        if bounds == (None, None, -1):
            return reverse(items)
        fixed_before, fixed_after = several[0], len(items) - several[-1] - 1
        at_ends = all(each is None or -fixed_after <= each <= fixed_before for each in (start, stop))
        crosses = (start or 0) < 0 and stop is not None and stop >= 0
        if step in (None, 1) and at_ends and not crosses:
            return items[key]
        if step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0):
            return (Run(any_item(items), length(items) - (start or 0) + (stop or 0)),)
    return (Run(any_item(items)),)
