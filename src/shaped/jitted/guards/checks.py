"""The guards of one trace: the places that it read, and what they held."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from shaped.core.value import Value
from shaped.jitted.guards import places
from shaped.jitted.guards.log import Read
from shaped.jitted.guards.places import same
from shaped.jitted.guards.watch import Watch


def surviving_reads(watch: Watch, followed: Collection[int]) -> tuple[str | None, list[tuple[Any, Read]]]:
    """Call it once nothing refers to the call's local objects. The trace itself checks the cells in `followed`.

    It gives why running the traced ops again would not be the same as calling the function, or else the reads.
    """
    for key, each in watch.read.cells.items():
        for name in () if key in followed else ("_signature", "_record"):
            watch.log.note(places.ATTRIBUTE, each, name, f"the type of a {type(each).__name__}")
    effect = watch.doubt or _filled_cache(watch)
    if not effect and _effect(watch.log.survivors()):
        gc.collect(1)  # What the call changed may be garbage that a cycle keeps.
        effect = _effect(watch.log.survivors())
    reads = [] if effect else [*watch.log.survivors(), *_searches(watch)]
    # The watch is in a cycle, and would keep what it has seen until the next collection.
    watch.log.clear()
    watch.read.cells.clear()
    return effect, reads


class _Borrowed(weakref.ref[Any]):
    """A holder that the guards do not keep alive."""

    __slots__ = ()


class Guards:
    """They do not keep the call's `arguments` alive, and may be asked only while those are."""

    def __init__(self, reads: Sequence[tuple[Any, Read]], arguments: Sequence[object] = ()) -> None:
        # It needs LLVM, which `import shaped` does not load.
        from shaped.jitted.guards.scan import Scan
        from shaped.jitted.guards.searches import Found

        self._seen = {id(each): each for each in _within(read.value for _, read in reads)}
        self._scanned: list[tuple[Any, Read]] = []
        self._probed: list[tuple[Any, Read]] = []
        self._searches: list[Found] = []
        borrowed = {id(each): _Borrowed(each) for each in arguments}
        for holder, read in reads:
            if read.place is places.SEARCHED:
                root = borrowed.get(id(holder)) or partial(_lent, holder)
                self._searches.append(Found(read.key, root, read.value))
            else:
                (self._scanned if _is_scannable(holder, read) else self._probed).append((holder, read))
        self._lock = threading.RLock()
        self.records = {x._record for x in self._seen.values() if isinstance(x, Value) and x._record}
        self._scan = Scan(
            [(read.place.native or "", holder, read.key) for holder, read in self._scanned if read.place],
            [read.value for _, read in self._scanned],
            borrowed,
        )
        for pairs in (self._scanned, self._probed) if borrowed else ():
            pairs[:] = [(borrowed.get(id(holder), holder), read) for holder, read in pairs]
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
                present = read.place.read(_lent(holder), read.key)
                if not same(present, read.value):
                    return f"{read.label} changed"
                self._scan.expect(number - 1, present)
        for holder, read in self._probed:
            if not _holds(_lent(holder), read):
                return f"{read.label} changed"
        for each in self._searches:
            if not each.holds():
                return "the layers or parameters of a module changed"
        return None


def _lent(holder: object) -> object:
    return holder() if type(holder) is _Borrowed else holder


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


def _searches(watch: Watch) -> list[tuple[Any, Read]]:
    """One for each module that outlives the call, and lies within no other."""
    found, covered = [], set[int]()
    for search, modules in watch.searches:
        for reference in modules:
            if (module := reference()) is not None and id(module) not in covered:
                parts = places.SEARCHED.read(module, search)
                found.append((module, Read(places.SEARCHED, search, parts, "", "")))
                covered.update([id(module), *[id(part) for _, part in parts]])
    return found


def _within(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        yield value
        if isinstance(value, tuple):
            yield from _within(value)
