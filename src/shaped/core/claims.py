"""Keeps threads apart only where one writes a cell that another uses. There is no lock over all cells.

A thread adds its claim to `running`, and goes ahead if it then finds itself alone. Otherwise it queues.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from shaped.core.system import at_fork


class Footprint(NamedTuple):
    """Cells by their `id`. None stands for all of them."""

    reads: frozenset[int] | None
    writes: frozenset[int] | None

    def conflicts(self, other: Footprint) -> bool:
        pairs = ((self.writes, other.writes), (self.writes, other.reads), (self.reads, other.writes))
        return any(_overlap(*pair) for pair in pairs)


def _overlap(first: frozenset[int] | None, second: frozenset[int] | None) -> bool:
    if first is None or second is None:
        return first != frozenset() and second != frozenset()
    return not first.isdisjoint(second)


# A footprint, and the thread that holds it.
Claim: TypeAlias = tuple[Footprint, int]

running: list[Claim] = []
queued: list[Claim] = []
_changed = threading.Condition()


def wait_for_turn(claim: Claim) -> None:
    """For a claim that is in `running`, and is not alone. It is there again afterwards."""
    footprint, thread = claim
    with _changed:
        queued.append(claim)
        running.remove(claim)
        try:
            _changed.notify_all()
            # A thread that holds a claim, as in a signal handler, cannot queue behind one that waits for it.
            is_nested = any(holder == thread for _, holder in running)
            while True:
                ahead = [*running, *([] if is_nested else queued[: queued.index(claim)])]
                if not any(holder != thread and footprint.conflicts(other) for other, holder in ahead):
                    break
                _changed.wait()
        finally:
            running.append(claim)
            queued.remove(claim)


def wake() -> None:
    with _changed:
        _changed.notify_all()


class Claiming:
    """Holds a claim within a `with` block."""

    __slots__ = ("_claim",)

    def __init__(self, footprint: Footprint) -> None:
        self._claim = (footprint, threading.get_ident())

    def __enter__(self) -> None:
        running.append(self._claim)
        try:
            if len(running) > 1 or queued:
                wait_for_turn(self._claim)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        running.remove(self._claim)
        if queued:
            wake()


def reading(cells: Iterable[object] | None = None) -> Claiming:
    """No other thread changes these cells, or by default any, within the block."""
    return Claiming(Footprint(None if cells is None else frozenset(map(id, cells)), frozenset()))


def writing(cells: Iterable[object] | None = None) -> Claiming:
    """No other thread uses these cells, or by default any, within the block."""
    return Claiming(Footprint(frozenset(), None if cells is None else frozenset(map(id, cells))))


_forking: list[Claiming] = []


def _before_fork() -> None:
    """A child must not start with half of another thread's step."""
    (claim := reading()).__enter__()
    _forking.append(claim)


def _in_child() -> None:
    global _changed
    _changed, thread = threading.Condition(), threading.get_ident()
    queued.clear()
    running[:] = [claim for claim in running if claim[1] == thread]
    _after_fork()


def _after_fork() -> None:
    claim = next(each for each in _forking if each._claim[1] == threading.get_ident())
    _forking.remove(claim)
    claim.__exit__()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
