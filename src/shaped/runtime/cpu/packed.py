"""Packed copies of arrays that seldom change. Programs share them. Each goes with its array, or its last user."""

from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary, finalize

from shaped.compiler.artifact import is_packed_twice
from shaped.core.device import Array

# By an array's id, a layout and a user.
_copies: dict[int, dict[str, WeakKeyDictionary[object, Array]]] = {}


def packed_copy(array: Array, layout: str, user: object, pack: Callable[[], Array]) -> Array:
    """The copy in a layout, which `pack` makes if nobody has it. The array must never change from now on."""
    if id(array) not in _copies:
        _copies.setdefault(id(array), {})
        finalize(array, _copies.pop, id(array), None).atexit = False
    users = _copies[id(array)].setdefault(layout, WeakKeyDictionary())
    found = _any_of(users)
    return users.setdefault(user, pack() if found is None else found)


def has_copies(array: Array) -> bool:
    return id(array) in _copies


def kept_layouts(array: Array) -> dict[str, int]:
    """The size of each copy that is in use."""
    copies = {layout: _any_of(users) for layout, users in _copies.get(id(array), {}).copy().items()}
    return {layout: copy.nbytes for layout, copy in copies.items() if copy is not None}


def has_other_copy(array: Array, layouts: Mapping[str, int]) -> bool:
    """Whether packing the array in `layouts` of these sizes would keep it twice."""
    kept = kept_layouts(array)
    sizes = [*{**kept, **layouts}.values()]
    return len(sizes) > len(kept) and is_packed_twice(array.nbytes, sizes)


def _any_of(users: WeakKeyDictionary[object, Array]) -> Array | None:
    """Other threads may add users meanwhile."""
    return next((users[user] for each in users.keyrefs() if (user := each()) is not None), None)
