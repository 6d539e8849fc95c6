"""Guards what a search of a module's members finds, as in `model.parameters()`.

The search looks at every attribute, but a counter or a list of losses makes no difference to it. So it is not
watched. It runs again whenever something that it looked into has changed, and only its result is compared.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from shaped.jitted.guards import places
from shaped.jitted.guards.reading import own_attributes
from shaped.jitted.guards.scan import Scan

# From a module, its parts by name, and all the objects that were looked into to find them.
Search: TypeAlias = Callable[[Any], tuple[Sequence[tuple[str, object]], Iterable[object]]]


class Found:
    def __init__(self, search: Search, root: Callable[[], object], parts: tuple[object, ...]) -> None:
        self._search, self._root, self._parts = search, root, parts
        self._watch(search(root())[1])

    def holds(self) -> bool:
        if self._is_complete and not self._scan.first_moved():
            return True
        parts, looked = self._search(self._root())
        if not places.same(tuple(parts[1:]), self._parts):
            return False
        self._watch(looked)
        return True

    def _watch(self, looked: Iterable[object]) -> None:
        found = [each for value in looked for each in _places_in(value)]
        rows = [(place.native, holder, None) for place, holder in found if place.native]
        expected = [place.read(holder, None) for place, holder in found if place.native]
        self._scan, self._is_complete = Scan(rows, expected), len(rows) == len(found)


def _places_in(value: Any) -> Iterator[tuple[places.Place, object]]:
    if type(value) is dict or isinstance(value, list):
        yield places.ENTRIES if type(value) is dict else places.ITEMS, value
    elif type(value) is FunctionType:
        yield from ((places.CELL, each) for each in value.__closure__ or ())
    elif isinstance(value, dict | set) or hasattr(type(value), "appendleft"):
        yield places.MEMBERS, value
    if (own := own_attributes(value)) is not None:
        yield places.ENTRIES, own
