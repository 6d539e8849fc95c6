"""Notices when Python state that a traced function can see has changed."""

from collections.abc import Callable, Iterable
from importlib import import_module

from shaped.compiler.guards.places import same
from shaped.compiler.guards.walk import Walk
from shaped.core import cell


class Guards:
    """The state that `roots` can reach, as it is now."""

    def __init__(self, roots: Iterable[object]) -> None:
        walk = Walk(roots)
        self.records = walk.records
        self._places, self._seen = walk.places, walk.seen
        self._caches = [(each, each.cache_info().misses) for each in walk.caches]
        self._drawn_from = walk.drawn_from()
        self._probes = [(name, probe, probe()) for name, probe in walk.probes]
        # It needs LLVM, which `import shaped` does not load.
        self._scan = import_module("shaped.compiler.guards.scan").Scan(walk.places)
        # If this gives nothing true, nothing has changed. It is as quick a test as there is.
        self.doubt: Callable[[], object] = self.change if self._probes else self._scan.first_moved

    def reach(self, value: object) -> bool:
        return id(value) in self._seen

    def effect(self) -> str | None:
        """What the function did to this state, if it has run just once since."""
        if self._drawn_from:
            return f"it may draw from {self._drawn_from}"
        filled = (each for each, misses in self._caches if each.cache_info().misses != misses)
        return self.change() or next((f"the cache of {each.__name__} changed" for each in filled), None)

    def change(self) -> str | None:
        """What has changed, if anything."""
        while number := self._scan.first_moved():
            place = self._places[number - 1]
            with cell.lock:
                present = place.read()
                if not same(present, self._scan.expected[number - 1]):
                    return f"{place.label} changed"
                self._scan.expect(number - 1, present)
        for name, probe, value in self._probes:
            if not same(probe(), value):
                return f"{name} changed"
        return None
