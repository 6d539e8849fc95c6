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
        self._places = walk.places
        self._probes = [(name, probe, probe()) for name, probe in walk.probes]
        # It needs LLVM, which `import shaped` does not load.
        self._scan = import_module("shaped.compiler.guards.scan").Scan(walk.places)
        # If this gives nothing true, nothing has changed. It is as quick a test as there is.
        self.doubt: Callable[[], object] = self.change if self._probes else self._scan.first_moved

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
