"""The places in Python's objects that a guard can watch, and what it means for one to be unchanged."""

from collections import OrderedDict, deque
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shaped.jitted.guards.natives import inherited

# Immutable, and the same thing whenever they are equal.
PLAIN = (int, float, complex, str, bytes, type(None), range, np.generic)
ABSENT = object()


def same(first: object, second: object) -> bool:
    """Whether no function could tell one from the other, short of asking for their identity."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, float | np.floating):  # 0.0 is not -0.0, and NaN is NaN
        return repr(first) == repr(second)
    return isinstance(first, (*PLAIN, bytearray, np.dtype)) and bool(first == second)


class Place(NamedTuple):
    """A kind of place. `read(holder, key)` gives what is there, and `native` names a quicker reader in `scan`."""

    read: Callable[[Any, Any], Any]
    native: str | None = None
    # From `(holder, key, expected)`, a test that copies nothing.
    holds: Callable[[Any, Any, Any], bool] | None = None


def _or_absent(read: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def attempt(holder: object, key: object) -> Any:
        try:
            return read(holder, key)
        except (LookupError, AttributeError, ValueError):
            return ABSENT

    return attempt


def _entries(mapping: dict[Any, Any], _: object) -> tuple[object, ...]:
    pairs = OrderedDict.items(mapping) if isinstance(mapping, OrderedDict) else dict.items(mapping)
    return tuple(chain.from_iterable(pairs))


def _members(collection: set[object] | deque[object], _: object) -> tuple[object, ...]:
    return tuple(set.__iter__(collection) if isinstance(collection, set) else deque.__iter__(collection))


def _has_bytes(owner: object, view: NDArray[Any], expected: bytearray) -> bool:
    present: object = view.data if view.flags.c_contiguous else view.tobytes()
    return expected == present


def _layout(array: NDArray[Any], _: object) -> tuple[object, ...]:
    return array.shape, array.strides, array.dtype


def _entry(mapping: dict[Any, Any], key: object) -> Any:
    return dict.get(mapping, key, ABSENT)


_attribute = _or_absent(object.__getattribute__)

# One that is stored, and not computed.
ATTRIBUTE = Place(_attribute, "attribute")
# One in the holder's own `__dict__`.
OWN = Place(lambda owner, name: _entry(_attribute(owner, "__dict__"), name), "own")
# What the holder, or else its class, defines or inherits.
OF_CLASS = Place(lambda kind, name: inherited(kind, name, ABSENT), "of_class")
OF_OWN_CLASS = Place(lambda owner, name: inherited(type(owner), name, ABSENT), "of_own_class")
# One that native code computes, or keeps for each thread.
COMPUTED = Place(_or_absent(getattr))
CELL = Place(_or_absent(lambda cell, _: cell.cell_contents), "cell")
# Of a dict: under a string or an int, under any other key, and all of them in their order.
ENTRY, ENTRY_BY_OBJECT = Place(_entry, "entry"), Place(_entry)
ENTRIES, ORDERED_ENTRIES = Place(_entries, "entries"), Place(_entries)
# Of a list.
ITEM = Place(_or_absent(list.__getitem__), "item")
ITEMS = Place(lambda items, _: tuple(list.__iter__(items)), "items")
# Of a set or a deque.
MEMBERS = Place(_members)
MEMBER = Place(set.__contains__)
INDEXED = Place(_or_absent(deque.__getitem__))
# The key is the holder's native class.
LENGTH = Place(lambda holder, base: base.__len__(holder), "length")
TRUTH = Place(lambda holder, base: base.__len__(holder) > 0, "truth")
BUFFER = Place(lambda holder, _: bytes(memoryview(holder)))
LAYOUT = Place(_layout)
# The holder owns the memory, and the key is a view of it, or a view and an index.
ELEMENTS = Place(lambda owner, view: bytearray(view.tobytes()), holds=_has_bytes)
PICKED = Place(lambda owner, key: key[0][key[1]].tobytes())
# The key is the positional arguments, and the others as pairs.
CALLED = Place(lambda function, key: function(*key[0], **dict(key[1])))
CONTEXT = Place(lambda variable, _: variable.get(ABSENT))
# The key is a search of a module. What it finds first is the module itself.
SEARCHED = Place(lambda module, search: tuple(search(module)[0][1:]))
