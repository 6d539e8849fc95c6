"""What Python's built-in functions give."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from shaped.analysis import attributes, calls, conditions, containers, kinds, loops, operators, tensors
from shaped.analysis.joining import any_item
from shaped.analysis.machine import Machine
from shaped.analysis.paths import Jump, as_size, mapped, present, snapshot, split
from shaped.analysis.sequences import as_run, items_of, length, reverse, spread
from shaped.analysis.values import (
    MISSING,
    REAL,
    UNKNOWN,
    Array,
    Cell,
    Class,
    Descriptor,
    DictValue,
    Function,
    Instance,
    Items,
    ListValue,
    Mutable,
    Native,
    Partial,
    Real,
    Run,
    StaticTensor,
    Super,
    Unknown,
    Value,
    is_dim,
    is_several,
    new_list,
    undecided,
)
from shaped.shapes.dims import DYNAMIC, Dim
from shaped.shapes.scalars import count_steps


def _length(m: Machine, value: Value) -> Value:
    def of(each: Value) -> Value:
        if isinstance(each, Instance) and (method := attributes.special(m, each, "__len__")) is not MISSING:
            return calls.call(m, method, [])
        if isinstance(each, ListValue):
            return mapped(m.resolve(each.fields["items"]), lambda items: length(items_of(m, items)))
        if isinstance(each, Array) and each.shape:
            return each.shape[0]
        if type(each) is Unknown:
            return attributes.member_of_unknown(m, each, ".shape[0]").size
        return len(each) if isinstance(each, str | bytes) else length(items_of(m, each))

    return split(m, present(m, value), of)


def _range(m: Machine, first: Value, stop: Value = None, step: Value = 1) -> Value:
    def made(start: Dim, end: Dim, by: Dim) -> Value:
        if by == 0:
            return UNKNOWN
        return new_list((Run(DYNAMIC, count_steps(start, end, by), lambda index: start + index * by),))

    bounds = (0, first, step) if stop is None else (first, stop, step)
    return made(*(as_size(m, each) for each in bounds))


def _enumerate(m: Machine, source: Value, start: Value = 0) -> Value:
    position, made = as_size(m, start), list[Value]()
    for each in items_of(m, source):
        if is_several(each):
            run = as_run((each,))
            made.append(Run((DYNAMIC, run.item), run.count, partial(_numbered, position, run)))
        else:
            made.append((position, each))
        position += length((each,))
    return new_list(tuple(made))


def _numbered(start: Dim, run: Run, index: Dim) -> Value:
    return start + index, run.pick(index)


def zipped(m: Machine, *sources: Value, strict: Value = False) -> Value:
    columns = [spread(items_of(m, each)) for each in sources]
    fixed = [len(each) for each in columns if not any(map(is_several, each))]
    if len(fixed) == len(columns):
        return new_list(tuple(zip(*columns, strict=False)))
    runs = [as_run(each) for each in columns]

    def row(index: Dim) -> Value:
        return tuple(UNKNOWN if (item := run.pick(index)) is MISSING else item for run in runs)

    counts = {m.current(run.count) for run in runs}
    count = counts.pop() if len(counts) == 1 else 0 if 0 in fixed else DYNAMIC
    return new_list((Run(tuple(run.item for run in runs), count, row),) * (count != 0))


def fold(m: Machine, source: Value, start: Value, step: Callable[[Value, Value], Value]) -> Value:
    state = Mutable(total=start)

    def body(item: Value) -> Value:
        total = m.resolve(state.fields.get("total", MISSING))
        m.store(state, "total", item if total is MISSING else step(total, item))
        return Jump.NEXT

    loops.iterate(m, source, body)
    return UNKNOWN if (total := state.fields.get("total", MISSING)) is MISSING else total


def _sum(m: Machine, source: Value, start: Value = 0) -> Value:
    return fold(m, source, start, partial(operators.binary, m, ast.Add()))


def _extreme(pick: Callable[..., Value], m: Machine, *args: Value, **kwargs: Value) -> Value:
    values = snapshot(m, spread(items_of(m, args[0])) if len(args) == 1 else args)
    if kwargs or not values:
        return UNKNOWN
    if all(isinstance(each, int | float) for each in values):
        return pick(values)
    if all(map(is_dim, values)):
        gaps = [each - values[0] for each in values]
        return values[0] + pick(gaps) if all(isinstance(each, int) for each in gaps) else DYNAMIC
    numbers = [any_item((each,)) for each in values]
    if all(map(is_dim, numbers)):
        return DYNAMIC
    return REAL if all(isinstance(each, Real | float) for each in numbers) else UNKNOWN


def rounded(function: Callable[[float], int], m: Machine, value: Value = 0, *digits: Value) -> Value:
    """`int`, `round`, `floor` or `ceil`."""

    def of(number: Value) -> Value:
        if isinstance(number, StaticTensor | Cell):
            tensors.item(m, number)
        elif digits:
            return UNKNOWN
        elif isinstance(number, int | float) or (function is int and isinstance(number, str)):
            with suppress(ArithmeticError, ValueError):
                return function(number)  # type: ignore[arg-type]
        elif isinstance(number, Real) and number.ratio and function is not round:
            top, bottom = number.ratio
            with suppress(ZeroDivisionError):
                return (top + bottom - 1) // bottom if function.__name__ == "ceil" else top // bottom
        return number if is_dim(number) else DYNAMIC

    return split(m, value, of)


def _float(m: Machine, value: Value = 0) -> Value:
    if isinstance(value := snapshot(m, value), StaticTensor):
        tensors.item(m, value)
    if isinstance(value, int | float | str):
        with suppress(ValueError):
            return float(value)
    return Real((value, 1)) if is_dim(value) else REAL


def _absolute(m: Machine, value: Value) -> Value:
    if isinstance(number := snapshot(m, value), StaticTensor):
        return tensors.operate(m, "abs", [value])
    if isinstance(number, int | float):
        return abs(number)
    return DYNAMIC if is_dim(number) else REAL if isinstance(number, Real) else UNKNOWN


def _every(wanted: bool, m: Machine, source: Value) -> Value:
    """`all`, or for a `wanted` of False the negation of `any`."""
    result: Value = True
    for each in spread(items_of(m, source)):
        holds = undecided() if is_several(each) else conditions.truth(m, each)
        result = conditions.both(result, holds if wanted else conditions.negate(holds))
    return result


def mapping(m: Machine, function: Value, *sources: Value) -> Value:
    made = new_list()

    def body(row: Value) -> Value:
        containers.extend(m, made, (calls.call(m, function, list(items_of(m, row))),))
        return Jump.NEXT

    loops.iterate(m, zipped(m, *sources), body)
    return made


def _sorted(m: Machine, source: Value, **kwargs: Value) -> Value:
    items = spread(items_of(m, source))
    keys = [each[0] if isinstance(each, tuple) and each else each for each in items]
    if not kwargs and {*map(type, keys)} in ({int}, {str}) and len(set(keys)) == len(keys):
        return new_list(tuple(items[keys.index(key)] for key in sorted(keys)))
    return new_list((Run(any_item(items), length(items)),))


def _next(m: Machine, iterator: Value, *default: Value) -> Value:
    iterator = m.resolve(iterator)
    if not isinstance(iterator, ListValue):
        return UNKNOWN
    if not default:
        return containers.pop(m, iterator, 0)
    return conditions.decide(m, iterator, lambda: containers.pop(m, iterator, 0), lambda: default[0])


def _filter(m: Machine, test: Value, source: Value) -> Value:
    made = new_list()

    def body(item: Value) -> Value:
        passes = item if test is None else calls.call(m, test, [item])
        conditions.decide(m, passes, lambda: containers.extend(m, made, (item,)), lambda: None)
        return Jump.NEXT

    loops.iterate(m, source, body)
    return made


def _dict(m: Machine, source: Value = (), /, **added: Value) -> Value:
    entries = containers.entries_from(m, source)
    return DictValue(
        entries=entries | added if isinstance(entries, dict) and calls.MORE not in added else UNKNOWN
    )


def _get_attribute(m: Machine, owner: Value, name: Value, default: Value = UNKNOWN) -> Value:
    if not isinstance(name := m.resolve(name), str):
        return UNKNOWN
    return mapped(attributes.find(m, owner, name), lambda each: default if each is MISSING else each)


def _has_attribute(m: Machine, owner: Value, name: Value) -> Value:
    if isinstance(owner := m.resolve(owner), StaticTensor | Array) and name in ("shape", "dtype", "ndim"):
        return True
    if not isinstance(name, str) or not isinstance(owner, Instance):
        return undecided()
    found = attributes.find(m, owner, name)
    return conditions.select(
        found, lambda each: undecided() if isinstance(each, Unknown) else each is not MISSING
    )


def _set_attribute(m: Machine, owner: Value, name: Value, value: Value) -> None:
    if isinstance(name := m.resolve(name), str):
        attributes.write(m, owner, name, value)
    elif isinstance(owner := m.resolve(owner), Instance):
        attributes.open_up(m, owner)


def _variables(m: Machine, owner: Value = None) -> Value:
    if (
        isinstance(owner := m.resolve(owner), Instance)
        and not owner.assumed
        and ("more",) not in owner.fields
    ):
        return DictValue(entries={key: value for key, value in owner.fields.items() if isinstance(key, str)})
    return UNKNOWN


def _super(m: Machine, *args: Value) -> Value:
    function = m.frame.function
    owner, receiver = args if len(args) == 2 else (function and function.owner, m.frame.receiver)
    return Super(owner, receiver) if isinstance(owner, Class) else UNKNOWN


def _callable(m: Machine, value: Value) -> Value:
    def test(each: Value) -> Value:
        if isinstance(each, Instance):
            return each.cls.find("__call__") is not MISSING or (bool(each.cls.bases) and undecided())
        return (
            undecided()
            if isinstance(each, Unknown)
            else isinstance(each, Function | Partial | Native | Class)
        )

    return conditions.select(m.resolve(value), test)


def _copy_of(m: Machine, source: Value, wrap: Callable[[Items], Value]) -> Value:
    source = present(m, source)
    items = m.resolve(source.fields["items"]) if isinstance(source, ListValue) else source
    return split(m, items, lambda each: wrap(items_of(m, each)))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": _absolute,
    "all": partial(_every, True),
    "any": lambda m, source: conditions.negate(_every(False, m, source)),
    "bool": lambda m, value=False: conditions.truth(m, value),
    "callable": _callable,
    "classmethod": lambda m, function: Descriptor("classmethod", function),
    "dict": _dict,
    "dict.fromkeys": lambda m, keys, value=None: _dict(
        m, tuple((key, value) for key in spread(items_of(m, keys)))
    ),
    "divmod": lambda m, a, b: tuple(operators.binary(m, op, a, b) for op in (ast.FloorDiv(), ast.Mod())),
    "enumerate": _enumerate,
    "filter": _filter,
    "float": _float,
    "getattr": _get_attribute,
    "hasattr": _has_attribute,
    "int": partial(rounded, int),
    "isinstance": lambda m, value, cls: kinds.is_instance(m, value, cls),
    "iter": lambda m, source: new_list(items_of(m, source)),
    "len": _length,
    "list": lambda m, source=(): _copy_of(m, source, new_list),
    "map": mapping,
    "max": partial(_extreme, max),
    "min": partial(_extreme, min),
    "next": _next,
    "object.__setattr__": _set_attribute,
    "pow": lambda m, a, b: operators.binary(m, ast.Pow(), a, b),
    "property": lambda m, function: Descriptor("property", function),
    "range": _range,
    "reversed": lambda m, source: _copy_of(m, source, lambda items: new_list(reverse(items))),
    "round": partial(rounded, round),
    "setattr": _set_attribute,
    "slice": lambda m, *bounds: slice(*bounds) if 0 < len(bounds) < 4 else UNKNOWN,
    "sorted": _sorted,
    "staticmethod": lambda m, function: Descriptor("staticmethod", function),
    "sum": _sum,
    "super": _super,
    "tuple": lambda m, source=(): _copy_of(m, source, spread),
    "type": lambda m, value: value.cls if isinstance(value, Instance) and not value.assumed else UNKNOWN,
    "vars": _variables,
    "zip": zipped,
}
