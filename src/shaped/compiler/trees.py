"""Arguments and results as flat lists of tensors, and a hashable description of all the rest."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import lru_cache
from types import MethodType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from shaped.autograd.gradients import Gradients
from shaped.core.cell import Cell
from shaped.core.scalar import TracedFloat
from shaped.core.value import Record, Value
from shaped.errors import TraceError

MAX_DEPTH = 64

# None for a leaf; otherwise `(kind, labels, children)`.
Shape: TypeAlias = tuple[Any, Any, tuple[Any, ...]] | None

_BY_VALUE = (int, str, bytes, type(None), Enum, range, frozenset, np.generic, MethodType)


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


def flatten(tree: Any, leaves: list[Any], opened: Callable[[Any], None] | None = None) -> Shape:
    """Append the tensors and floats of `tree` to `leaves`. Cells and modules are no leaves.

    `opened` makes it a function's result, whose cells are leaves, and is told of each container within.
    """
    return flatten_each((tree,), leaves, opened)[0]


def flatten_each(
    trees: Iterable[Any], leaves: list[Any], opened: Callable[[Any], None] | None = None, depth: int = 0
) -> tuple[Shape, ...]:
    if depth > MAX_DEPTH:
        raise TraceError(
            f"cannot pass data nested more than {MAX_DEPTH} deep, or holding itself, through jit"
        )
    shapes: list[Shape] = []
    for tree in trees:
        kind: Any = type(tree)
        treatment = _treatment(kind, opened is not None)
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
            shapes.append((kind, labels, flatten_each(children, leaves, opened, depth + 1)))
    return tuple(shapes)


@lru_cache(maxsize=256)
def _treatment(kind: Any, is_result: bool) -> str | Callable[[Any], tuple[Any, Iterable[Any]]]:
    """How a class's objects are described: in a word, or by a function for their labels and children."""
    if issubclass(kind, float | np.floating | TracedFloat) or (
        issubclass(kind, Value) and (is_result or not issubclass(kind, Cell))
    ):
        return "leaf"
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return lambda tree: (None, tree)
    if kind is dict or kind is OrderedDict:
        return _items
    if kind is Gradients:
        return lambda tree: _items(tree._by_leaf)
    if kind is slice:
        return lambda tree: (None, (tree.start, tree.stop, tree.step))
    if issubclass(kind, np.ndarray):
        raise TypeError("cannot pass a NumPy array through jit: convert it with shaped.tensor")
    by_identity = kind.__eq__ is object.__eq__ and kind.__hash__ is object.__hash__
    # A dataclass that compares by identity, or can be called, is an object like a module.
    if (
        (is_dataclass(kind) or kind is SimpleNamespace)
        and "__call__" not in dir(kind)
        and (is_result or not by_identity)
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
    if kind is Gradients:
        return Gradients(dict(zip(map(leaf_of, labels) if leaf_of else labels, children, strict=True)))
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


def _held(label: object) -> object:
    return label.value if isinstance(label, Same) else label
