"""What the functions of `itertools` give."""

import ast
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from shaped.analysis import builtin_functions, calls, operators
from shaped.analysis.joining import any_item
from shaped.analysis.machine import Machine
from shaped.analysis.paths import as_size
from shaped.analysis.sequences import MOST_ITEMS, SOME, items_of, length, sliced, spread
from shaped.analysis.values import UNKNOWN, Items, Native, Run, Value, is_dim, is_several, new_list
from shaped.shapes.dims import DYNAMIC

_MOST_CHOSEN = 8


def _pairs(m: Machine, source: Value) -> Value:
    items = items_of(m, source)
    return builtin_functions.zipped(m, sliced(items, slice(-1)), sliced(items, slice(1, None)))


def _rows(columns: list[Items], make: Callable[[], Iterator[Items]]) -> Value:
    """Tuples with an item of each column, which `make` lists if those are known and few."""
    is_vague = any(is_several(each) for column in columns for each in column)
    if is_vague or math.prod(map(len, columns)) > MOST_ITEMS:
        return new_list((Run(tuple(map(any_item, columns))),))
    return new_list(tuple(make()))


def _product(m: Machine, *sources: Value, repeat: Value = 1) -> Value:
    if not isinstance(repeat, int) or repeat > _MOST_CHOSEN:
        return UNKNOWN
    columns = [spread(items_of(m, each)) for each in sources] * repeat
    return _rows(columns, lambda: itertools.product(*columns))


def _chosen(name: str, m: Machine, source: Value, r: Value) -> Value:
    if not isinstance(r, int) or not 0 <= r <= _MOST_CHOSEN:
        return UNKNOWN
    items = spread(items_of(m, source))
    return _rows([items] * r, lambda: getattr(itertools, name)(items, r))


def _longest(m: Machine, *sources: Value, fillvalue: Value = None) -> Value:
    columns = [spread(items_of(m, each)) for each in sources]
    padded = [(*each, fillvalue) for each in columns]
    return _rows(padded, lambda: itertools.zip_longest(*columns, fillvalue=fillvalue))


def _running(m: Machine, source: Value, func: Value = None, *, initial: Value = None) -> Value:
    def step(total: Value, item: Value) -> Value:
        return (
            operators.binary(m, ast.Add(), total, item)
            if func is None
            else calls.call(m, func, [total, item])
        )

    items = spread(items_of(m, source))
    return new_list(
        SOME if any(map(is_several, items)) else tuple(itertools.accumulate(items, step, initial=initial))
    )


def _chain(m: Machine, *sources: Value) -> Value:
    return new_list(tuple(item for each in sources for item in items_of(m, each)))


def _flattened(m: Machine, source: Value) -> Value:
    rows = spread(items_of(m, source))
    if not any(map(is_several, rows)):
        return _chain(m, *rows)
    row = items_of(m, any_item(rows))
    return new_list((Run(any_item(row), length(rows) * length(row)),))


def _counted(m: Machine, start: Value = 0, step: Value = 1) -> Value:
    are_sizes = is_dim(start) and is_dim(step)
    return new_list((Run(DYNAMIC, DYNAMIC, lambda index: start + index * step),) if are_sizes else SOME)


def _starmap(m: Machine, function: Value, source: Value) -> Value:
    spreading = Native(lambda m, args, kwargs: calls.call(m, function, list(spread(items_of(m, args[0])))))
    return builtin_functions.mapping(m, spreading, source)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"itertools.{name}": partial(_chosen, name) for name in ("combinations", "permutations")},
    "itertools.accumulate": _running,
    "itertools.chain": _chain,
    "itertools.chain.from_iterable": _flattened,
    "itertools.count": _counted,
    "itertools.cycle": lambda m, source: new_list((Run(any_item(items_of(m, source))),)),
    "itertools.islice": lambda m, source, *bounds: new_list(
        sliced(items_of(m, source), slice(*bounds[:3] or [None]))
    ),
    "itertools.pairwise": _pairs,
    "itertools.product": _product,
    "itertools.repeat": lambda m, item, count=DYNAMIC: new_list((Run(item, as_size(m, count)),)),
    "itertools.starmap": _starmap,
    "itertools.zip_longest": _longest,
}
