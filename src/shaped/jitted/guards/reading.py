"""Which places each use of an object depends on."""

import array
import gc
import threading
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from types import (
    CellType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.core import modes
from shaped.core.cell import Cell
from shaped.core.scalar import TracedFloat
from shaped.core.value import Value
from shaped.jitted.guards import natives, places
from shaped.jitted.guards.log import Log
from shaped.jitted.guards.natives import IMMUTABLE, inherited, is_frozen, native_base
from shaped.jitted.guards.origins import Origin, is_ours, origin_of, package_of
from shaped.jitted.guards.places import ABSENT

_SIZED = (list, dict, set, deque, bytearray, array.array)
_BUFFERS = (bytearray, array.array, memoryview)
# Objects of these packages, such as iterators and views, hold other objects and no state of their own.
_WRAPPING = frozenset({"builtins", "itertools", "collections", "_collections", "operator", "functools"})
_OF_LAYOUT = frozenset(
    {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "T", "mT", "flags"}
)
# The trace follows these itself.
_OURS = frozenset(map(id, [modes.example, modes.tracer, modes.recording, modes.compiling]))


@natives.per_class
def is_stateless(kind: type) -> bool:
    """Whether its objects never change, apart from what the trace sees of cells."""
    if issubclass(kind, Value):
        return not issubclass(kind, Cell)
    if kind is TracedFloat or (is_frozen(kind) and issubclass(kind, IMMUTABLE)):
        return True
    return origin_of(str(kind.__module__)) is Origin.PURE and not issubclass(kind, tuple | dict | list)


class Reader:
    """Notes in `log` the places that a use reads or writes. `impure` is told of a native function to distrust."""

    def __init__(self, log: Log, impure: Callable[[Any], None]) -> None:
        self.note, self._has = log.note, log.has
        self.cells: dict[int, Cell] = {}
        self._impure = impure

    def variable(self, namespace: dict[str, Any], builtins: dict[str, Any], name: str) -> None:
        if self.note(places.ENTRY, namespace, name, f"global {name}") is ABSENT:
            self.note(places.ENTRY, builtins, name, f"built-in {name}")

    def attribute(self, owner: Any, name: str) -> None:
        kind = type(owner)
        if issubclass(kind, Cell):
            self.cells[id(owner)] = owner
        elif issubclass(kind, type):
            if not is_frozen(owner):
                self.note(places.OF_CLASS, owner, name, f"{owner.__name__}.{name}")
        elif issubclass(kind, ModuleType):
            self.note(places.ENTRY, vars(owner), name, f"{vars(owner).get('__name__')}.{name}")
        elif kind is MethodType:
            self.attribute(owner.__func__, name)
        elif kind is super:
            self.inherited(owner.__self__, name)
        elif not is_stateless(kind) and id(owner) not in _OURS:
            self._of_instance(owner, name)

    def _of_instance(self, owner: Any, name: str) -> None:
        kind, found = type(owner), inherited(type(owner), name, ABSENT)
        label, base, own = f"{kind.__name__}.{name}", native_base(kind), own_attributes(owner)
        is_descriptor = hasattr(type(found), "__get__")
        if base is threading.local and not is_descriptor:
            self.note(places.COMPUTED, owner, name, label)
        elif base is np.ndarray and type(found) is GetSetDescriptorType:
            self.layout(owner) if name in _OF_LAYOUT else self.contents(owner)
        elif type(found) in (MemberDescriptorType, GetSetDescriptorType):
            is_stored = type(found) is MemberDescriptorType or base in (object, FunctionType)
            self.note(places.ATTRIBUTE, owner, name, label) if is_stored else self.items(owner)
        elif not is_descriptor and (found is not ABSENT or name in (own or ())):
            if not self._has(places.OWN, owner, name):  # The call itself has set it.
                self.note(places.ATTRIBUTE, owner, name, label)
        else:
            if own is not None and not hasattr(type(found), "__set__"):
                self.note(places.OWN, owner, name, label)
            self.method(owner, name)
            if type(found) is property and type(found.fget) is not FunctionType:
                self.everything(owner)
            elif found is ABSENT and inherited(base, "__getattribute__", None) is not object.__getattribute__:
                self._unlisted(owner, base)

    def _unlisted(self, owner: object, base: type) -> None:
        """An attribute that native code may answer for, as a proxy's does."""
        if not issubclass(base, (*_SIZED, *IMMUTABLE, tuple, SimpleNamespace, np.ndarray, FunctionType)):
            self.items(owner)

    def method(self, owner: object, name: str) -> None:
        if not is_frozen(kind := type(owner)):
            self.note(places.OF_OWN_CLASS, owner, name, f"{kind.__name__}.{name}")

    def inherited(self, owner: object, name: str) -> None:
        """An attribute of `super()`."""
        for base in (owner if isinstance(owner, type) else type(owner)).__mro__[1:]:
            self.attribute(base, name)

    def item(self, container: Any, key: Any) -> None:
        base = native_base(type(container))
        label = f"an item of a {type(container).__name__}"
        self.contents(key)
        key = float(key) if type(key) is TracedFloat and issubclass(base, dict) else key
        if issubclass(base, dict):
            is_simple = type(key) is str or type(key) is int
            label = f"the entry {key!r} of a {type(container).__name__}" if is_simple else label
            place = places.ENTRY if is_simple else places.ENTRY_BY_OBJECT
            if self.note(place, container, key, label) is ABSENT and isinstance(container, defaultdict):
                self.contents(container.default_factory)
        elif base is list and type(key) is slice:
            start, stop, step = key.indices(list.__len__(container))
            for index in range(start, stop, step):
                self.note(places.ITEM, container, index, label)
            if (start, stop) != (key.start or 0, key.stop):
                self.size(container, places.LENGTH)
        elif base in (list, deque) and isinstance(key, int | np.integer):
            self.note(places.ITEM if base is list else places.INDEXED, container, int(key), label)
        elif base is np.ndarray and not container.dtype.hasobject:
            self._picked(container, key)
        elif base is MappingProxyType:
            self.item(gc.get_referents(container)[0], key)
        elif base is not tuple and base is not type:
            self.items(container)

    def member(self, key: Any, container: Any) -> None:
        base = native_base(type(container))
        if issubclass(base, dict | MappingProxyType):
            self.item(container, key)
        elif base is set and isinstance(key, IMMUTABLE):
            self.note(places.MEMBER, container, key, "a member of a set")
        else:
            self.contents(key, container)

    def size(self, value: Any, place: places.Place) -> None:
        """`len(value)`, or its truth."""
        base = native_base(type(value))
        if issubclass(base, _SIZED) or (base is np.ndarray and place is places.LENGTH):
            self.note(place, value, base, f"the length of a {type(value).__name__}")
        elif base not in (tuple, type, FunctionType, ModuleType):
            self.items(value)

    def layout(self, array: NDArray[Any]) -> None:
        self.note(places.LAYOUT, array, None, "the shape of a NumPy array")

    def items(self, value: Any) -> Iterable[object]:
        """All that native code can see of one object. The result is the objects within it."""
        kind = type(value)
        if is_stateless(kind) or id(value) in _OURS:
            return ()
        base, label = native_base(kind), f"a {kind.__name__}"
        if issubclass(kind, Cell):
            self.cells[id(value)] = value
        elif base is tuple or base is frozenset:
            return list(inherited(base, "__iter__", None)(value))
        elif issubclass(base, dict):
            place = places.ORDERED_ENTRIES if base is OrderedDict else places.ENTRIES
            self.note(place, value, None, label)
            return [*dict.keys(value), *dict.values(value), getattr(value, "default_factory", None)]
        elif base in (list, set, deque):
            place = places.ITEMS if base is list else places.MEMBERS
            self.note(place, value, None, label)
            return list(place.read(value, None))
        elif base is np.ndarray:
            self.layout(value)
            owner, view, name = _memory(value)
            self.note(places.ELEMENTS, owner, view, "a NumPy array", name)
            return value.ravel().tolist() if value.dtype.hasobject else ()
        elif base in _BUFFERS:
            self.note(places.BUFFER, value, None, label)
            if base is memoryview:
                return [value.obj]
        elif base is SimpleNamespace:
            return [vars(value)]
        elif base is ContextVar:
            self.note(places.CONTEXT, value, None, f"context variable {value.name}")
        elif base is weakref.ref:
            self.note(places.CALLED, value, ((), ()), "a weak reference")
        elif base is CellType:
            return [self.note(places.CELL, value, None, "a closure's variable")]
        elif base in (slice, MethodType, partial, staticmethod, classmethod, property):
            return gc.get_referents(value)
        elif not issubclass(base, (*IMMUTABLE, FunctionType, ModuleType)) and base is not object:
            return self._foreign(value, base)
        return ()

    def _foreign(self, value: Any, base: type) -> Iterable[object]:
        is_wrapper = package_of(base.__module__) in _WRAPPING and base is not GeneratorType
        if isinstance(value, type):
            if native_base(value) is not object and not natives.is_pure(native_base(value)):
                self._impure(native_base(value))
            return ()
        if callable(value) and not hasattr(value, "cache_info") and hasattr(value, "__qualname__"):
            if not natives.is_pure(value):
                self._impure(value)
            owner = getattr(value, "__self__", None)
            return () if isinstance(owner, type | ModuleType) else [owner]
        if is_wrapper and not hasattr(base, "__next__") and not hasattr(value, "cache_info"):
            # A view of a dict, or something like `itemgetter`.
            return [each for held in gc.get_referents(value) if held is not base for each in self.items(held)]
        if not is_ours(getattr(value, "__module__", None)) or base is GeneratorType:
            self.note(None, value, None, f"a {type(value).__name__}")
        return [held for held in gc.get_referents(value) if held is not base] if is_wrapper else ()

    def contents(self, *values: object, opening: Callable[[Any], list[object]] | None = None) -> None:
        """Whatever native code can reach from them. `opening` adds what it reaches by name."""
        pending, seen = list(values), {}
        while pending:
            value = pending.pop()
            if not is_stateless(type(value)) and id(value) not in seen:
                seen[id(value)] = value
                pending += self.items(value)
                if opening and not isinstance(value, type | ModuleType | FunctionType | Cell):
                    pending += opening(value)

    def everything(self, *values: object) -> None:
        self.contents(*values, opening=self.attributes)

    def fields(self, owner: object) -> list[object]:
        """Those of a dataclass, which transforms take apart."""
        return self.attributes(owner, of_class=False) if hasattr(type(owner), "__dataclass_fields__") else []

    def attributes(self, owner: object, of_class: bool = True) -> list[object]:
        """All that an object stores, and perhaps the plain values that it gets from its class."""
        own = own_attributes(owner)
        if own is not None:
            self.note(places.ENTRIES, own, None, f"an attribute of a {type(owner).__name__}")
        found = [] if own is None else list(self.items(own))
        for base in type(owner).__mro__:
            for name, value in {} if is_frozen(base) else list(vars(base).items()):
                is_plain = of_class and not name.startswith("__") and not hasattr(type(value), "__get__")
                if is_plain or type(value) is MemberDescriptorType:
                    self.attribute(owner, name)
                    found.append(places.ATTRIBUTE.read(owner, name))
        return found

    def _picked(self, array: NDArray[Any], key: Any) -> None:
        parts = key if type(key) is tuple else (key,)
        if not all(
            isinstance(x, int | slice | list | np.integer | np.ndarray) or x in (None, ...) for x in parts
        ):
            self.items(array)
            return
        self.layout(array)
        owner, view, name = _memory(array)
        picked = view[key]
        # A view reads nothing yet, unless it is being assigned to: `written` sees to that.
        if not np.may_share_memory(picked, view):
            index = tuple([np.array(x) if isinstance(x, list | np.ndarray) else x for x in parts])
            self.note(places.PICKED, owner, (view, index), "a NumPy array", (name, object()))

    def written(self, container: Any, key: Any) -> None:
        """An item that is about to be set or deleted."""
        base = native_base(type(container))
        if base in (list, np.ndarray):
            self.items(container)
        self.item(container, key)


def own_attributes(owner: object) -> dict[str, Any] | None:
    """An object's `__dict__`, without running its `__getattr__`."""
    found = places.ATTRIBUTE.read(owner, "__dict__")
    return found if issubclass(type(found), dict) else None


def _memory(array: NDArray[Any]) -> tuple[object, NDArray[Any], object]:
    """The array that owns the memory, a view of the elements' bytes, and a name for that view.

    The view does not keep its owner alive, unless the memory is not NumPy's: it then always counts as state.
    """
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    described = np.ndarray.view(array, np.ndarray).__array_interface__
    name = (described["data"][0], array.shape, array.strides, array.itemsize)
    raw = {**described, "typestr": f"|V{array.itemsize}", "descr": [("", f"|V{array.itemsize}")]}
    kept = None if owner.flags.owndata else owner
    return owner, np.asarray(SimpleNamespace(__array_interface__=raw, kept=kept)), name
