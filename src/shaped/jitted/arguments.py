"""The arguments of a jitted call, taken apart into tensors, ints, stateful objects and all the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shaped.core.device import Array
from shaped.core.modes import recording
from shaped.core.signature import Signature, signature
from shaped.core.value import Value, wrap
from shaped.dtypes import f64
from shaped.jitted.sharing import is_shareable
from shaped.transforms import trees

_FLOAT = signature(f64, ())

LEAVES = trees.Leaves(lambda x: x is int or trees.ARGUMENTS.holds(x) or is_shareable(x), "jit", False)


class Arguments:
    """Calls with one `key` run the same code. `tensors` has the floats too, as tensors."""

    __slots__ = ("arrays", "ints", "key", "leaves", "objects", "tensors")

    def __init__(self, args: Any, kwargs: Any) -> None:
        self.leaves: list[Any] = []
        self.tensors: list[Any] = []
        self.arrays: list[Array] = []
        self.ints: list[int] = []
        self.objects: list[object] = []
        structure = trees.flatten_each(args, self.leaves, LEAVES)
        key: list[Any] = [
            structure,
            trees.flatten(kwargs, self.leaves, LEAVES) if kwargs else None,
            recording.get(),
        ]
        first_use: dict[object, int] = {}
        for x in self.leaves:
            kind = type(x)
            if kind is int:
                self.ints.append(x)
                key.append(x)
            elif is_shareable(kind):
                # The key must not keep it alive.
                self.objects.append(x)
                key.append(Identity((kind, id(x))))
            else:
                if isinstance(x, Value):
                    record = x._record
                    origin = record and ("computed" if record.op else first_use.setdefault(record, len(key)))
                    key += (x._signature, x._data.strides, origin and str(origin))
                else:
                    x = wrap(np.array(x, np.float64), _FLOAT)
                    key.append(float)
                self.tensors.append(x)
                self.arrays.append(x._data)
        self.key = tuple(key)

    @property
    def family(self) -> tuple[Any, ...]:
        """The key without sizes, strides, ints and the identity of objects."""
        return (*self.key[:3], *map(_general, self.key[3:]))

    def rebuilt(self, tensors: Iterator[Any], ints: Iterator[int]) -> tuple[Any, Any]:
        """New positional and keyword arguments, with others in the place of the tensors, floats and ints."""
        leaves = (
            next(ints) if type(x) is int else x if is_shareable(type(x)) else next(tensors)
            for x in self.leaves
        )
        args = tuple([trees.unflatten(each, leaves) for each in self.key[0]])
        return args, {} if self.key[1] is None else trees.unflatten(self.key[1], leaves)

    def statics(self) -> Iterator[object]:
        """All that the function is given as it is."""
        yield from self.objects
        for shape in (*self.key[0], self.key[1]):
            yield from trees.statics(shape)


class Identity(tuple[type, int]):
    """An object's class and its id."""

    __slots__ = ()


def _general(part: Any) -> object:
    if type(part) is Signature:
        return part.dtype, len(part.shape), part.device
    return part[0] if type(part) is Identity else type(part) if type(part) in (int, tuple) else part
