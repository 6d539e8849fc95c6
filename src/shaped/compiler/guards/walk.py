"""Finds the Python state that a function can reach.

From the function and its arguments, the walk follows the globals and closure variables that the code names,
attributes whose names it mentions anywhere, and the items of containers. Guarding too much only costs
another trace, so it errs on that side.
"""

import gc
import random
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cache, cached_property, partial
from itertools import chain
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from shaped.compiler.guards.mentions import Mentions, mentions, names
from shaped.compiler.guards.origins import Origin, origin_of, package_of
from shaped.compiler.guards.places import ABSENT, PLAIN, Place
from shaped.core.cell import Cell
from shaped.core.value import Record, Value

# Standard, but their objects are there to hold the user's state.
_HOLDERS = frozenset({"builtins", "types", "argparse", "functools", "collections"})
_CACHE: Any = type(cache(id))
_RANDOM = ("random", "numpy", "numpy.random")
_NOT_IN_A_CALL = frozenset(
    {"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__reduce__", "__deepcopy__"}
)


class Walk:
    """`places` can be read natively, `probes` are functions to call, and `records` belong to tensors met."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.places: list[Place] = []
        self.probes: list[tuple[str, Callable[[], object]]] = []
        self.records: set[Record] = set()
        self.caches: list[Any] = []
        self._iterator: str | None = None
        self._users = Mentions()
        # A library's methods look only at objects of libraries' classes.
        self._libraries: set[str] = set()
        self.seen: dict[int, object] = {}
        self._watched: set[tuple[str, int, object]] = set()
        self._owners: list[Any] = []
        self._pending: list[tuple[object, str]] = [(root, "an argument") for root in roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            # The code just met may mention more attributes of objects met before.
            self._anyones = self._libraries | self._users.read | self._users.called | self._users.possible
            self._inherited: dict[type, list[tuple[str, object]]] = {}
            for owner in self._owners:
                if isinstance(owner, type):
                    self._class(owner)
                elif isinstance(owner, ModuleType):
                    self._module(owner)
                else:
                    self._instance(owner)

    def drawn_from(self) -> str | None:
        """An iterator that the code may advance. Nothing shows whether it has."""
        return self._iterator if "next" in self._users.variables or "send" in self._users.called else None

    def _is_new(self, kind: str, holder: object, key: object) -> bool:
        count = len(self._watched)
        self._watched.add((kind, id(holder), key))
        return len(self._watched) > count

    def _watch(self, place: Place) -> None:
        if self._is_new(*place[:3]):
            self.places.append(place)
            self._pending.append((place.read(), place.label))

    def _probe(self, label: str, probe: Callable[[], object]) -> None:
        self.probes.append((label, probe))
        self._pending.append((probe(), label))

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, PLAIN) or value is ABSENT or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        inner: Iterable[object] = ()
        if isinstance(value, Value):
            self.records.update([value._record] if value._record else [])
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, MethodType | BuiltinFunctionType):
            inner = (value.__self__, getattr(value, "__func__", None))
        elif str(type(value).__module__).startswith("shaped.compiler"):
            inner = (getattr(value, "__wrapped__", None),)
        elif isinstance(value, partial):
            inner = (value.func, value.args, value.keywords)
        elif isinstance(value, property | staticmethod | classmethod):
            inner = (value.fget if isinstance(value, property) else value.__func__,)
        elif isinstance(value, cached_property):
            inner = (value.func,)
        elif isinstance(value, _CACHE):
            self.caches += [value] if origin_of(value.__module__) is Origin.USER else []
            inner = (value.__wrapped__,)
        elif isinstance(value, MappingProxyType):
            inner = gc.get_referents(value)
        elif type(value) is weakref.ref:
            inner = (value(),)
        elif isinstance(value, ContextVar):
            self._probe(label, partial(value.get, None))
        elif isinstance(value, threading.local):
            self._probe(label, lambda: tuple(vars(value).items()))
        elif isinstance(value, np.ndarray):
            self.probes.append((label, value.tobytes))
        elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            self.probes.append(("a random generator outside shaped", partial(_random_state, value)))
        else:
            inner = self._items(value, label)
            if hasattr(type(value), "__next__"):
                self._iterator = label
            if type(value).__module__ != "builtins" or isinstance(value, type | ModuleType):
                self._owners.append(value)
                inner = chain(inner, value.__mro__ if isinstance(value, type) else [type(value)])
        self._pending += [(each, label) for each in inner]

    def _items(self, value: Any, label: str) -> Iterable[object]:
        """Watch a container, and give whatever in it is still to be visited."""
        if issubclass(type(value), list | dict):
            self._watch(Place("length", value, None, f"the length of {label}"))
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                self._watch(Place("entry" if isinstance(value, dict) else "item", value, key, label))
        elif isinstance(value, set | deque | bytearray):
            self.probes.append((label, partial(tuple, value)))
        return value if isinstance(value, set | deque | tuple | frozenset | dict) else ()

    def _function(self, function: FunctionType) -> None:
        origin, code = origin_of(function.__globals__.get("__name__")), function.__code__
        cells = [
            Place("contents", cell, None, f"variable {name}")
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
            if name != "__class__"
        ]
        if origin is Origin.USER:
            found = mentions(code)
            self._users.include(found)
            variables = (
                list(function.__globals__) if "globals" in found.variables else sorted(found.variables)
            )
            for name in variables:
                self._watch(Place("entry", function.__globals__, name, f"global {name}"))
            for place in cells:
                self._watch(place)
            imported = [each for name in found.imported for each in (name, package_of(name))]
            self._pending += [(sys.modules.get(name), name) for name in imported]
        elif hasattr(function, "__wrapped__"):
            self._pending.append((function.__wrapped__, function.__name__))
            if origin is Origin.STANDARD:
                return
        else:
            self._pending += [(place.read(), place.label) for place in cells]
            if origin is Origin.LIBRARY and "." in function.__qualname__:
                self._libraries |= names(code)
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._pending += [(each, f"a default of {function.__name__}") for each in defaults]
        if origin is Origin.USER and vars(function):
            self._owners.append(function)

    def _module(self, module: ModuleType) -> None:
        namespace = vars(module)
        mentioned = self._users.read | self._users.called | self._users.possible
        origin = origin_of(module.__name__)
        if origin is not Origin.STANDARD and package_of(module.__name__) != "shaped":
            everything = origin is Origin.USER and self._users.reflection
            for name in sorted(namespace if everything else mentioned & namespace.keys()):
                if not name.startswith("__"):
                    self._watch(Place("entry", namespace, name, f"{module.__name__}.{name}"))
        elif module.__name__ in _RANDOM:
            # NumPy loads its `random` on first use.
            found = [getattr(module, name, None) for name in mentioned & {"random", *namespace}]
            self._pending += [(each, module.__name__) for each in found if id(each) not in self.seen]

    def _instance(self, owner: Any) -> None:
        kind, users = type(owner), self._users
        package = package_of(kind.__module__)
        if origin_of(kind.__module__) is Origin.STANDARD and package not in _HOLDERS:
            return
        own = _namespace(owner)
        namespace = own or {}
        is_library = any(origin_of(base.__module__) is Origin.LIBRARY for base in kind.__mro__)
        forwards = is_library and (hasattr(kind, "__getattr__") or isinstance(owner, Mapping))
        everything = users.reflection or forwards or package == "collections"
        watched = [
            name
            for name, value in namespace.items()
            if everything
            or name in users.read
            or name == "__wrapped__"
            or (name in users.called and callable(value))
            or (is_library and (name in self._libraries or _is_layer(value)))
        ]
        for name, default in self._defaults(kind):
            if not isinstance(default, MemberDescriptorType):
                # The instance may yet get a value of its own, as `training` does.
                is_value = not hasattr(default, "__get__") or isinstance(default, cached_property)
                if name not in namespace and (is_value or name in users.called):
                    watched.append(name)
            elif self._is_new("slot", owner, name):
                self._probe(f"{kind.__name__}.{name}", partial(getattr, owner, name, None))
        if own is not None:
            for name in (*watched, *sorted(users.possible)):
                self._watch(Place("entry", own, name, f"{kind.__name__}.{name}"))
            if is_library or everything:
                self._watch(Place("length", own, None, f"the attributes of a {kind.__name__}"))

    def _defaults(self, kind: type) -> list[tuple[str, object]]:
        """What a class offers its instances under the mentioned names."""
        if kind not in self._inherited:
            offered = {name: value for base in reversed(kind.__mro__) for name, value in vars(base).items()}
            self._inherited[kind] = [
                (name, value)
                for name, value in offered.items()
                if not name.startswith("__") and (name in self._anyones or self._users.reflection)
            ]
        return self._inherited[kind]

    def _class(self, kind: type) -> None:
        origin = origin_of(kind.__module__)
        if origin is Origin.STANDARD:
            return
        # `vars` gives a view of the class's dict.
        (namespace,) = gc.get_referents(vars(kind))
        for name, value in list(namespace.items()):
            if name.startswith("__"):
                is_used = name not in _NOT_IN_A_CALL and callable(value)
            else:
                is_used = name in self._anyones or (origin is Origin.USER and bool(self._users.reflection))
            if is_used and origin is Origin.USER:
                self._watch(Place("entry", namespace, name, f"{kind.__name__}.{name}"))
            elif is_used and self._is_new("entry", namespace, name):
                self._pending.append((value, name))
        if origin is Origin.USER:
            for name, _ in self._defaults(kind):  # It may yet override what it inherits.
                self._watch(Place("entry", namespace, name, f"{kind.__name__}.{name}"))


def _namespace(owner: object) -> dict[str, Any] | None:
    """An object's own attributes, without running its `__getattr__`."""
    try:
        found = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        return None
    return found if issubclass(type(found), dict) else None


def _is_layer(value: object) -> bool:
    """Whether `model.parameters()` and the like could find something in an attribute without naming it."""
    if isinstance(value, list | tuple | dict):
        first = next(iter(value.values() if isinstance(value, dict) else value), None)
        return not isinstance(first, list | dict) and _is_layer(first)
    is_ours = any(package_of(base.__module__) == "shaped" for base in type(value).__mro__)
    return isinstance(value, Cell) or (is_ours and callable(value))


def _random_state(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.getstate() if isinstance(generator, random.Random) else generator.get_state()[1:])
