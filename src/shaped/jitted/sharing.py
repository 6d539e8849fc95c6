"""Lets modules and caches of one structure share a trace.

A trace depends on an argument only through the places that it read. Another object can take that argument's
place if the same reads of it give the same values, up to a one-to-one renaming of the objects that they lead to.
"""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import Any, NamedTuple

from shaped.core.cell import Cell
from shaped.core.value import Record
from shaped.jitted.guards import natives, places
from shaped.jitted.guards.log import Read
from shaped.jitted.guards.origins import Origin, origin_of

_CONTAINERS = (list, dict, OrderedDict, set, deque)


@natives.per_class
def is_shareable(kind: type) -> bool:
    """Whether the guards see all that a trace learns of such an object."""
    if issubclass(kind, Cell):
        return True
    is_watched = origin_of(str(kind.__module__)) in (Origin.USER, Origin.STATEFUL)
    is_plain = (
        natives.native_base(kind) is object and not natives.is_frozen(kind) and not issubclass(kind, Enum)
    )
    return is_watched and is_plain and bool(kind.__weakrefoffset__) and not _is_opened(kind)


def _is_opened(kind: Any) -> bool:
    """A dataclass that compares by value is passed as its fields."""
    return (
        hasattr(kind, "__dataclass_fields__")
        and kind.__eq__ is not object.__eq__
        and "__call__" not in dir(kind)
    )


class Hole:
    """Stands for the object with this number among those that the arguments lead to."""

    __slots__ = ("kind", "number")

    def __init__(self, number: int, kind: type) -> None:
        self.number, self.kind = number, kind


class Match(NamedTuple):
    """The objects that fill a pattern's holes, and the reads of them."""

    objects: list[Any]
    reads: list[tuple[Any, Read]]

    def filled(self, value: Any) -> Any:
        if type(value) is Hole:
            return self.objects[value.number]
        return _rebuilt(value, map(self.filled, value)) if type(value) is tuple else value


class Pattern:
    """The reads of a trace, with holes in place of `roots` and of the stateful objects that they lead to."""

    def __init__(
        self, roots: Sequence[object], reads: Sequence[tuple[Any, Read]], cells: Sequence[Cell]
    ) -> None:
        by_holder: dict[int, list[tuple[Any, Read]]] = {}
        for holder, read in reads:
            by_holder.setdefault(id(holder), []).append((holder, read))
        self._holes: dict[int, Hole] = {}
        found: list[Any] = []
        ordered: list[tuple[Any, Read]] = []

        def reach(values: Iterable[Any]) -> None:
            for value in values:
                for x in (value, value._record) if isinstance(value, Cell) else (value,):
                    kind = type(x)
                    if id(x) not in self._holes and (
                        kind in _CONTAINERS or kind is Record or is_shareable(kind)
                    ):
                        self._holes[id(x)] = Hole(len(found), kind)
                        found.append(x)

        reach(roots)
        for holder in found:  # It grows meanwhile, so each holder is reached before it is read.
            ordered += (own := by_holder.pop(id(holder), []))
            reach(x for _, read in own for x in _within(read.value))
        ordered += [each for own in by_holder.values() for each in own]
        self._roots = tuple(map(self.emptied, roots))
        self._reads = [
            (self.emptied(holder), read._replace(key=self.emptied(read.key), value=self.emptied(read.value)))
            for holder, read in ordered
        ]
        self._types = {
            self._holes[id(x)].number: (x._signature, self.emptied(x._record))
            for x in found
            if isinstance(x, Cell)
        }
        held = [x for holder, read in self._reads for x in _within((holder, read.key, read.value))]
        held += [*map(self.emptied, cells), *[member for x in held if type(x) is frozenset for member in x]]
        # What other objects must not be or lead to, since the trace told it apart from the arguments.
        self._fixed = {id(x): x for x in held if type(x) is not Hole}
        # A table under `id(argument)` is not seen to depend on the argument.
        self.is_sound = self._holes.keys().isdisjoint([*self._fixed, *[x for x in held if type(x) is int]])
        self._count = len(found)

    def emptied(self, value: Any) -> Any:
        """With holes for the objects that the pattern was made from, while those are alive."""
        if type(value) is tuple:
            return _rebuilt(value, map(self.emptied, value))
        return self._holes.get(id(value), value)

    def match(self, roots: Sequence[object]) -> Match | None:
        made, taken = Match([None] * self._count, []), set(self._fixed)
        if not self._fits(self._roots, tuple(roots), made.objects, taken):
            return None
        for holder, read in self._reads:
            assert read.place is not None
            holder, key = made.filled(holder), made.filled(read.key)
            if not self._fits(read.value, value := read.place.read(holder, key), made.objects, taken):
                return None
            made.reads.append((holder, read._replace(key=key, value=value)))
        return made

    def _fits(self, expected: Any, actual: Any, objects: list[Any], taken: set[int]) -> bool:
        """It fills the holes that it meets for the first time, each with an object that is not yet `taken`."""
        if type(expected) is tuple:
            is_alike = type(actual) is tuple and len(actual) == len(expected)
            return is_alike and all(
                self._fits(x, y, objects, taken) for x, y in zip(expected, actual, strict=True)
            )
        if type(expected) is not Hole:
            return places.same(expected, actual)
        if (known := objects[expected.number]) is not None:
            return known is actual
        kind: Any = type(actual)
        if kind is not expected.kind or id(actual) in taken:
            return False
        taken.add(id(actual))
        objects[expected.number] = actual
        if expected.number not in self._types:
            return True
        signature, record = self._types[expected.number]
        return actual._signature is signature and self._fits(record, actual._record, objects, taken)


def _rebuilt(old: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    new = tuple(items)
    return old if all(x is y for x, y in zip(old, new, strict=True)) else new


def _within(value: object) -> Iterator[Any]:
    if type(value) is tuple:
        for each in value:
            yield from _within(each)
    else:
        yield value
