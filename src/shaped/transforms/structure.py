"""The trees of tensors that transforms take and give, and the errors for ones that do not match."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from shaped.core.conversion import from_data
from shaped.core.device import CPU
from shaped.core.scalar import TracedFloat
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import f32
from shaped.errors import DeviceError, DTypeError, ShapeError
from shaped.ops.elementwise import cast
from shaped.transforms import trees


class Tree(NamedTuple):
    """Some tensors, and how to put others in their places. `name` is what an error calls the whole."""

    name: str
    shape: trees.Shape
    leaves: list[AnyTensor]

    def rebuilt(self, leaves: Iterable[Any]) -> Any:
        return trees.unflatten(self.shape, iter(leaves))

    def named(self) -> Iterator[tuple[str, AnyTensor]]:
        return zip(trees.paths(self.shape, self.name), self.leaves, strict=True)


def tensors_of(tree: object, name: str) -> Tree:
    """Whatever is no tensor and no container stays as it is."""
    leaves: list[Any] = []
    shape = trees.flatten(tree, leaves, trees.TENSORS)
    return Tree(name, shape, [each._snapshot() for each in leaves])


def values_of(tree: object, name: str) -> Tree:
    """Python's numbers become tensors, since they are about to vary."""
    leaves: list[Any] = []
    shape = trees.flatten(tree, leaves, trees.VALUES)
    return Tree(name, shape, [*map(_as_tensor, leaves)])


def _as_tensor(leaf: Any) -> AnyTensor:
    if type(leaf) is TracedFloat:
        return cast(leaf.tensor, f32)
    return (
        leaf._snapshot()
        if isinstance(leaf, Value)
        else from_data(np.array(leaf) if hasattr(leaf, "dtype") else leaf, None, CPU)
    )


def require_alike(action: str, wanted: Tree, given: Tree) -> list[AnyTensor]:
    """The leaves of `given` in the order of `wanted`, which must have its structure, and tensors of its types."""
    if given.shape != wanted.shape:
        shape, order = trees.aligned(given.shape, wanted.shape)
        given = Tree(given.name, shape, [given.leaves[at] for at in order])
    if given.shape != wanted.shape:
        raise TypeError(
            f"cannot {action}: {given.name} is {trees.described(given.shape)}, "
            f"and {wanted.name} is {trees.described(wanted.shape)}"
        )
    for (name, x), (other_name, other) in zip(given.named(), wanted.named(), strict=True):
        for field, error in (("shape", ShapeError), ("dtype", DTypeError), ("device", DeviceError)):
            mine, theirs = getattr(x, field), getattr(other, field)
            if mine != theirs:
                raise error(f"cannot {action}: {name} has {field} {mine}, and {other_name} has {theirs}")
    return given.leaves


def common_size(action: str, sizes: Iterable[tuple[str, int]]) -> int | None:
    """The one size that these named tensors have along the axis that is stepped through, if there are any."""
    first: tuple[str, int] | None = None
    for name, size in sizes:
        first = first or (name, size)
        if size != first[1]:
            raise ShapeError(f"cannot {action}: {first[0]} has {first[1]} items, and {name} has {size}")
    return first and first[1]
