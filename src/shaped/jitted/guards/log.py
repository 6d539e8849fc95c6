"""What a trace has read, and which of that is state and not a passing local.

Every object is noted as if it had been there before the call. Those that die with the call are then dropped.
"""

import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from shaped.jitted.guards.places import Place


class Read(NamedTuple):
    """What a place held when the trace first touched it. Without a place, the object cannot be seen into."""

    place: Place | None
    key: Any
    value: Any
    label: str
    line: str


class _Notes:
    """The reads of one object. It is held weakly if it can be, so that cycles through it can die."""

    __slots__ = ("held", "reads", "reference")

    def __init__(self, holder: object) -> None:
        self.reads: dict[object, Read] = {}
        self.reference: Callable[[], object] | None
        try:
            self.held, self.reference = None, weakref.ref(holder)
        except TypeError:
            self.held, self.reference = holder, None

    @property
    def holder(self) -> Any:
        return self.held if self.reference is None else self.reference()

    @property
    def is_dead(self) -> bool:
        return sys.getrefcount(self.held) <= 2 if self.reference is None else self.reference() is None


class Log:
    """`line()` names the place in the user's code that is running."""

    def __init__(self, line: Callable[[], str]) -> None:
        self._notes: dict[int, _Notes] = {}
        self._line = line

    def note(self, place: Place | None, holder: object, key: Any, label: str, name: object = None) -> Any:
        """What the place held at first. `name` stands for a key that cannot be hashed."""
        notes = self._notes.get(id(holder))
        if notes is None or notes.holder is not holder:
            notes = self._notes[id(holder)] = _Notes(holder)
        slot = (id(place), key if name is None else name)
        read = notes.reads.get(slot)
        if read is None:
            read = notes.reads[slot] = Read(
                place, key, place and place.read(holder, key), label, self._line()
            )
        return read.value

    def clear(self) -> None:
        self._notes.clear()

    def has(self, place: Place, holder: object, key: object) -> bool:
        notes = self._notes.get(id(holder))
        return notes is not None and notes.holder is holder and (id(place), key) in notes.reads

    def survivors(self) -> list[tuple[Any, Read]]:
        """The reads of objects that something else still refers to, each with its object."""
        count = 0
        while count != len(self._notes):
            count = len(self._notes)
            # Dropping an object's notes lets go of what it held, which mostly came later.
            for key in list(self._notes):
                if self._notes[key].is_dead:
                    del self._notes[key]
        return [(notes.holder, read) for notes in self._notes.values() for read in notes.reads.values()]
