"""Arguments and results as flat lists of tensors, and a hashable description of all the rest."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from itertools import accumulate
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from shaped.autograd.gradients import Gradients
from shaped.core.cell import Cell
from shaped.core.scalar import TracedFloat
from shaped.core.traced_size import TracedSize
from shaped.core.value import Record, Value
from shaped.errors import TraceError

MAX_DEPTH = 64

# None for a leaf; otherwise `(kind, labels, children)`.
Shape: TypeAlias = tuple[Any, Any, tuple[Any, ...]] | None

_BY_VALUE = (TracedSize, int, float, str, bytes, type(None), Enum, range, frozenset, np.generic, MethodType)


class Same:
    """Any object as a key, by identity."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.value is self.value

    def __repr__(self) -> str:
        return f"{type(self.value).__name__} object"


class Borrowed(Same):
    """An object that is not kept alive."""

    __slots__ = ()

    def __init__(self, value: object) -> None:
        super().__init__(weakref.ref(value))


def is_module(kind: Any) -> bool:
    return hasattr(kind, "named_parameters")


_FLOATS = (float, np.floating, TracedFloat)


class Leaves(NamedTuple):
    """Which classes are leaves, who is asking, and whether a dataclass that compares by identity is opened."""

    holds: Callable[[type], bool]
    call: str = "a transform"
    opens_all: bool = True


# Among the arguments of `jit` a cell is an object like a module, which the trace reads.
ARGUMENTS = Leaves(lambda x: issubclass(x, (*_FLOATS, Value)) and not issubclass(x, Cell), "jit", False)
RESULTS = Leaves(lambda x: issubclass(x, (*_FLOATS, Value, TracedSize)), "jit")
TENSORS = Leaves(lambda x: issubclass(x, Value))
VALUES = Leaves(
    lambda x: (
        issubclass(x, (*_FLOATS, Value, int, TracedSize, np.number, np.bool_)) and not issubclass(x, Enum)
    )
)
PRIMALS = Leaves(lambda x: issubclass(x, (*_FLOATS, Value)) or is_module(x))


def flatten(
    tree: Any, leaves: list[Any], kinds: Leaves = ARGUMENTS, opened: Callable[[Any], None] | None = None
) -> Shape:
    """Append the leaves of `tree` to `leaves`. `opened` is told of each container within."""
    return flatten_each((tree,), leaves, kinds, opened)[0]


def flatten_each(
    trees: Iterable[Any],
    leaves: list[Any],
    kinds: Leaves = ARGUMENTS,
    opened: Callable[[Any], None] | None = None,
    depth: int = 0,
) -> tuple[Shape, ...]:
    if depth > MAX_DEPTH:
        raise TraceError(
            f"cannot pass data nested more than {MAX_DEPTH} deep, or holding itself, through {kinds.call}"
        )
    shapes: list[Shape] = []
    for tree in trees:
        kind: Any = type(tree)
        treatment = _treatment(kind, kinds)
        if treatment == "leaf":
            leaves.append(tree)
            shapes.append(None)
        elif isinstance(treatment, str):
            # The type keeps 1 and True apart.
            shapes.append((None, (kind, tree if treatment == "value" else Same(tree)), ()))
        else:
            if opened:
                opened(tree)
            labels, children = treatment(tree)
            shapes.append((kind, labels, flatten_each(children, leaves, kinds, opened, depth + 1)))
    return tuple(shapes)


@lru_cache(maxsize=256)
def _treatment(kind: Any, kinds: Leaves) -> str | Callable[[Any], tuple[Any, Iterable[Any]]]:
    """How a class's objects are described: in a word, or by a function for their labels and children."""
    if kinds.holds(kind):
        return "leaf"
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return lambda tree: (None, tree)
    if kind is dict or kind is OrderedDict:
        return _items
    if issubclass(kind, Gradients):
        return lambda tree: _items(tree._by_leaf)
    if kind is slice:
        return lambda tree: (None, (tree.start, tree.stop, tree.step))
    if issubclass(kind, np.ndarray):
        raise TypeError(f"cannot pass a NumPy array through {kinds.call}: convert it with shaped.tensor")
    by_identity = kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__
    # A dataclass that compares by identity, or can be called, is an object like a module.
    if (
        (is_dataclass(kind) or kind is SimpleNamespace)
        and "__call__" not in dir(kind)
        and (kinds.opens_all or not by_identity)
    ):
        return _attributes
    return "value" if by_identity or issubclass(kind, _BY_VALUE) else "identity"


def _items(mapping: Mapping[Any, Any]) -> tuple[Any, Iterable[Any]]:
    return tuple(mapping), mapping.values()


def _attributes(record: Any) -> tuple[Any, Iterable[Any]]:
    """Its fields, and whatever else `__post_init__` has set."""
    state: Any = object.__getstate__(record)  # a pair, if the class has slots
    return _items({**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {})


def unflatten(shape: Shape, leaves: Iterator[Any], leaf_of: Callable[[Record], Record] | None = None) -> Any:
    """The inverse of `flatten`. `leaf_of` renames the keys of `Gradients`."""
    if shape is None:
        return next(leaves)
    kind, labels, shapes = shape
    if kind is None:
        return _held(labels[1])
    children = [unflatten(each, leaves, leaf_of) for each in shapes]
    if issubclass(kind, Gradients):
        return kind(dict(zip(map(leaf_of, labels) if leaf_of else labels, children, strict=True)))
    if kind is dict or kind is OrderedDict:
        return kind(zip(labels, children, strict=True))
    if labels is None:
        return kind(children) if kind is list or kind is tuple else kind(*children)
    made = kind() if kind is SimpleNamespace else object.__new__(kind)
    for name, child in zip(labels, children, strict=True):
        object.__setattr__(made, name, child)
    return made


def statics(shape: Shape) -> Iterator[object]:
    """The objects that the description holds as they are."""
    if shape is not None:
        if shape[0] is None:
            yield _held(shape[1][1])
        for child in shape[2]:
            yield from statics(child)


def with_statics(shape: Shape, convert: Callable[[Any], object]) -> Shape:
    """The description with other objects in the place of those that it holds as they are."""
    if shape is None:
        return None
    kind, labels, children = shape
    if kind is None:
        return None, (labels[0], convert(_held(labels[1]))), ()
    return kind, labels, tuple([with_statics(child, convert) for child in children])


def paths(shape: Shape, name: str) -> Iterator[str]:
    """How Python would reach each leaf, as in `xs[0]['mask']`."""
    if shape is None:
        yield name
        return
    kind, labels, children = shape
    for position, child in enumerate(children):
        if labels is None or issubclass(kind, Gradients):
            yield from paths(child, f"{name}[{position}]")
        else:
            yield from paths(
                child,
                name + (f"[{labels[position]!r}]" if issubclass(kind, dict) else f".{labels[position]}"),
            )


def described(shape: Shape) -> str:
    """The structure for an error, as in `(tensor, {'mask': tensor})`."""
    if shape is None:
        return "tensor"
    kind, labels, children = shape
    if kind is None:
        return repr(labels[1])
    if issubclass(kind, Gradients):
        return f"Gradients of {len(children)}"
    names = (
        [""] * len(children)
        if labels is None
        else [f"{x!r}: " if issubclass(kind, dict) else f"{x}=" for x in labels]
    )
    inner = ", ".join(name + described(child) for name, child in zip(names, children, strict=True))
    brackets = {list: "[%s]", dict: "{%s}", tuple: "(%s,)" if len(children) == 1 else "(%s)"}
    return brackets.get(kind, kind.__name__ + "(%s)") % inner


def spread(prefix: Any, shape: Shape) -> Iterator[Any]:
    """For each leaf, what stands above it in a tree that may end sooner. A `ValueError` if the two disagree."""
    if not isinstance(prefix, tuple | list | dict):
        yield from (prefix for _ in paths(shape, ""))
        return
    if shape is None or shape[0] is None or (isinstance(prefix, dict) and set(prefix) != set(shape[1] or ())):
        raise ValueError
    for each, child in zip(
        [prefix[x] for x in shape[1]] if isinstance(prefix, dict) else prefix, shape[2], strict=True
    ):
        yield from spread(each, child)


def aligned(shape: Shape, like: Shape, first: int = 0) -> tuple[Shape, list[int]]:
    """The shape with the keys of each dict in the order that `like` has them, and where its leaves then come from."""
    if shape is None:
        return None, [first]
    kind, labels, children = shape
    starts = [*accumulate([sum(1 for _ in paths(each, "")) for each in children], initial=first)]
    order = list(range(len(children)))
    if like is None or like[0] is not kind or len(like[2]) != len(children):
        return shape, list(range(first, starts[-1]))
    if kind is not None and labels is not None and set(labels) == set(like[1]):
        order, labels = [*map(labels.index, like[1])], like[1]
    parts = [aligned(children[at], other, starts[at]) for at, other in zip(order, like[2], strict=True)]
    return (kind, labels, tuple([part for part, _ in parts])), [at for _, own in parts for at in own]


def _held(label: object) -> object:
    if isinstance(label, Borrowed):
        return cast(Callable[[], object], label.value)()
    return label.value if isinstance(label, Same) else label
