"""Arguments and results as flat lists of tensors, and a hashable description of all the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from shaped.autograd.gradients import Gradients
from shaped.core.cell import Cell
from shaped.core.value import Record, Value
from shaped.errors import TraceError

MAX_DEPTH = 64

# None for a leaf; otherwise `(kind, labels, children)`.
Shape: TypeAlias = tuple[Any, Any, tuple[Any, ...]] | None

_BY_VALUE = (int, str, bytes, type(None), Enum, range, frozenset, np.generic)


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


def flatten(tree: Any, leaves: list[Any], is_result: bool = False, depth: int = 0) -> Shape:
    """Append the tensors and floats of `tree` to `leaves`. Cells, and objects such as modules, are no leaves."""
    kind = type(tree)
    if isinstance(tree, float) or (isinstance(tree, Value) and (is_result or not isinstance(tree, Cell))):
        leaves.append(tree)
        return None
    if depth > MAX_DEPTH:
        raise TraceError(
            f"cannot pass data nested more than {MAX_DEPTH} deep, or holding itself, through jit"
        )
    labels: Any = None
    if kind is list or kind is tuple or (isinstance(tree, tuple) and hasattr(kind, "_make")):
        children = tree
    elif kind is dict:
        labels, children = tuple(tree), tree.values()
    elif kind is Gradients:
        labels, children = tuple(tree._by_leaf), tree.values()
    elif kind is slice:
        children = (tree.start, tree.stop, tree.step)
    elif _is_record(tree, is_result):
        labels = tuple([field.name for field in fields(tree)])
        children = [getattr(tree, name) for name in labels]
    elif isinstance(tree, np.ndarray):
        raise TypeError("cannot pass a NumPy array through jit: convert it with shaped.tensor")
    else:
        # The type keeps 1 and True apart.
        return (None, (kind, tree) if isinstance(tree, _BY_VALUE) else Same(tree), ())
    return (kind, labels, tuple([flatten(child, leaves, is_result, depth + 1) for child in children]))


def _is_record(tree: Any, is_result: bool) -> bool:
    """A dataclass of data. One that compares by identity, or can be called, is an object like a module."""
    return is_dataclass(tree) and not callable(tree) and (is_result or type(tree).__eq__ is not object.__eq__)


def unflatten(shape: Shape, leaves: Iterator[Any], leaf_of: Callable[[Record], Record] | None = None) -> Any:
    """The inverse of `flatten`. `leaf_of` renames the keys of `Gradients`."""
    if shape is None:
        return next(leaves)
    kind, labels, shapes = shape
    if kind is None:
        return labels.value if isinstance(labels, Same) else labels[1]
    children = [unflatten(each, leaves, leaf_of) for each in shapes]
    if kind is Gradients:
        return Gradients(dict(zip(map(leaf_of, labels) if leaf_of else labels, children, strict=True)))
    if kind is dict:
        return dict(zip(labels, children, strict=True))
    if labels is None:
        return kind(children) if kind is list or kind is tuple else kind(*children)
    made = object.__new__(kind)
    for name, child in zip(labels, children, strict=True):
        object.__setattr__(made, name, child)
    return made


def statics(shape: Shape) -> Iterator[object]:
    """The objects that the description holds by identity."""
    if shape is not None:
        if isinstance(shape[1], Same):
            yield shape[1].value
        for child in shape[2]:
            yield from statics(child)
