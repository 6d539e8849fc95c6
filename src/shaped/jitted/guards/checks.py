"""The guards of one trace: the places that it read, and what they held."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from shaped.core.value import Value
from shaped.jitted.guards import places
from shaped.jitted.guards.log import Read
from shaped.jitted.guards.places import same
from shaped.jitted.guards.watch import Watch

if TYPE_CHECKING:
    from shaped.jitted.guards.searches import Found


class Guards:
    """Make it once nothing refers to the call's local objects. The trace itself checks the cells in `followed`.

    `effect` says why running the traced ops again would not be the same as calling the function, if it would not.
    """

    def __init__(self, watch: Watch, followed: Collection[int]) -> None:
        # It needs LLVM, which `import shaped` does not load.
        from shaped.jitted.guards.scan import Scan

        for key, each in watch.read.cells.items():
            for name in () if key in followed else ("_signature", "_record"):
                watch.log.note(places.ATTRIBUTE, each, name, f"the type of a {type(each).__name__}")
        self.effect = watch.doubt or _filled_cache(watch)
        if not self.effect and _effect(watch.log.survivors()):
            gc.collect()  # What the call changed may be garbage that a cycle keeps.
            self.effect = _effect(watch.log.survivors())
        reads = [] if self.effect else watch.log.survivors()
        self._seen = {id(each): each for each in _within(read.value for _, read in reads)}
        self._scanned: list[tuple[Any, Read]] = []
        self._probed: list[tuple[Any, Read]] = []
        for holder, read in reads:
            (self._scanned if _is_scannable(holder, read) else self._probed).append((holder, read))
        self._lock = threading.RLock()
        self._searches = [] if self.effect else _searches(watch)
        self._seen |= {id(part): part for each in self._searches for _, part in each.parts}
        self.records = {x._record for x in self._seen.values() if isinstance(x, Value) and x._record}
        self._scan = Scan(
            [(read.place.native or "", holder, read.key) for holder, read in self._scanned if read.place],
            [read.value for _, read in self._scanned],
        )
        # If this gives nothing true, nothing has changed. It is as quick a test as there is.
        self.may_be_stale: Callable[[], object] = (
            self.change if self._probed or self._searches else self._scan.first_moved
        )

    def reach(self, value: object) -> bool:
        return id(value) in self._seen

    def change(self) -> str | None:
        """What has changed, if anything."""
        while number := self._scan.first_moved():
            holder, read = self._scanned[number - 1]
            assert read.place is not None
            with self._lock:
                present = read.place.read(holder, read.key)
                if not same(present, read.value):
                    return f"{read.label} changed"
                self._scan.expect(number - 1, present)
        for holder, read in self._probed:
            if not _holds(holder, read):
                return f"{read.label} changed"
        for each in self._searches:
            if not each.holds():
                return "the layers or parameters of a module changed"
        return None


def _is_scannable(holder: object, read: Read) -> bool:
    """The scan compares identities, and a native object may make a new value each time it is asked."""
    place = read.place
    if place is places.ATTRIBUTE:
        return place.read(holder, read.key) is place.read(holder, read.key)
    if place in (places.LENGTH, places.TRUTH):  # A subclass may have its own idea of them.
        return type(holder) is read.key
    return place is not None and place.native is not None


def _holds(holder: object, read: Read) -> bool:
    place = read.place
    assert place is not None
    return (
        place.holds(holder, read.key, read.value)
        if place.holds
        else same(place.read(holder, read.key), read.value)
    )


def _effect(reads: Iterable[tuple[Any, Read]]) -> str | None:
    for holder, read in reads:
        if read.place is None:
            return f"it uses {read.label}, whose state jit cannot see{read.line}"
        if not _holds(holder, read):
            return f"it changes {read.label}{read.line}"
    return None


def _filled_cache(watch: Watch) -> str | None:
    """A cached function must have had each answer ready, and must go on giving it."""
    for function, args, misses in watch.caches:
        if function.cache_info().misses != misses:
            return f"it fills the cache of {function.__name__}"
        watch.log.note(places.CALLED, function, args, f"the cache of {function.__name__}")
    return None


def _searches(watch: Watch) -> list[Found]:
    """One for each module that outlives the call, and lies within no other."""
    from shaped.jitted.guards.searches import Found

    found, covered = [], set[int]()
    for search, modules in watch.searches:
        for reference in modules:
            if (module := reference()) is not None and id(module) not in covered:
                found.append(Found(search, module))
                covered.update(id(part) for _, part in found[-1].parts)
    return found


def _within(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        yield value
        if isinstance(value, tuple):
            yield from _within(value)
