"""Packed copies of arrays that seldom change. All programs share them, and each goes with its array."""

from weakref import finalize

from shaped.core.device import Array

_copies: dict[int, dict[object, Array]] = {}


def copies_of(array: Array) -> dict[object, Array]:
    """The array's packed copies by layout, to look up and add to. It must never change from now on."""
    if id(array) not in _copies:
        _copies[id(array)] = {}
        finalize(array, _copies.pop, id(array)).atexit = False
    return _copies[id(array)]


def has_copies(array: Array) -> bool:
    return id(array) in _copies
