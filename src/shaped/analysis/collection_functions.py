"""What the functions of `collections` and `random` give."""

from collections.abc import Callable
from functools import partial

from shaped.analysis import containers
from shaped.analysis.joining import any_item
from shaped.analysis.machine import Machine
from shaped.analysis.paths import as_size
from shaped.analysis.sequences import items_of, length
from shaped.analysis.values import REAL, UNKNOWN, DictValue, ListValue, Run, Value, new_list
from shaped.shapes.dims import DYNAMIC


def _deque(m: Machine, iterable: Value = (), maxlen: Value = None) -> Value:
    made = ListValue(items=(), is_deque=True)
    containers.extend(m, made, items_of(m, iterable))
    return made


def _drawn(number: Value, m: Machine, *bounds: Value) -> Value:
    return number


def _sample(m: Machine, population: Value, k: Value) -> Value:
    return new_list((Run(any_item(items_of(m, population)), as_size(m, k)),))


def _shuffle(m: Machine, values: Value) -> None:
    if isinstance(values := m.resolve(values), ListValue) and (items := items_of(m, values)):
        m.store(values, "items", (Run(any_item(items), length(items)),))


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{f"random.{name}": partial(_drawn, REAL) for name in ("random", "uniform", "gauss")},
    **{f"random.{name}": partial(_drawn, DYNAMIC) for name in ("randint", "randrange")},
    "collections.defaultdict": lambda m, factory=None, *given: DictValue(
        entries=UNKNOWN if given else {}, factory=factory
    ),
    "collections.deque": _deque,
    "random.choice": lambda m, population: any_item(items_of(m, population)),
    "random.choices": lambda m, population, weights=None, k=1: _sample(m, population, k),
    "random.sample": _sample,
    "random.shuffle": _shuffle,
}
