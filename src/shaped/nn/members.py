"""Finds and names the modules and cells that a module holds, however it holds them."""

from __future__ import annotations

import argparse
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Iterable, Iterator, Mapping, MappingView
from contextlib import suppress
from dataclasses import is_dataclass
from enum import IntEnum
from functools import lru_cache, partial
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from shaped.core.value import Value, is_tracked
from shaped.nn.cells import AnyCell, Assignable, Buffer, Parameter
from shaped.nn.state import Stateful

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})
_NAMESPACES = (SimpleNamespace, argparse.Namespace)


class Composite(Stateful):
    """Something whose state is that of its members."""

    _is_weights = True

    def _members(self) -> Iterable[tuple[object, object]]:
        """What it holds, under the names that state dicts use."""
        members = dict(_attributes(self))
        for kind in _own_classes(type(self).__mro__):
            members |= {
                name: each for name, each in vars(kind).items() if _is_part(each) and name not in members
            }
        return members.items()

    def _cells(self) -> dict[str, AnyCell]:
        cells: dict[str, AnyCell] = {}
        for name, each in walk(self):
            saved = isinstance(each, Parameter) or (isinstance(each, Buffer) and each.persistent)
            if isinstance(each, Assignable) and saved and cells.setdefault(name, each) is not each:
                raise ValueError(f"cannot name the state of {type(self).__name__}: two tensors are {name!r}")
        return cells


class Route(IntEnum):
    """The loosest link on the way from a module to a part."""

    DIRECT = 0  # attributes, lists, tuples and dicts
    HELD = 1  # any other object or container
    CALLED = 2  # a method, a closure or a partial
    UNORDERED = 3  # a set, or the keys of a dict


class Member(NamedTuple):
    name: str
    value: Any
    route: Route = Route.DIRECT
    # The id of each container on the way, while the route is direct.
    within: tuple[int, ...] = ()
    # The first object on the way that is not just a container or a record.
    helper: object = None


def walk(root: Composite, loosest: Route = Route.UNORDERED) -> list[tuple[str, object]]:
    """Every module and cell within `root`, in the order of definition, and each attribute that takes gradients.

    A part has each of its direct names, as a tied weight does. A looser route only names a part that has none.
    """
    return surveyed(root, loosest)[0]


def surveyed(
    root: Composite, loosest: Route = Route.UNORDERED
) -> tuple[list[tuple[str, object]], list[object]]:
    """What `walk` gives, and the objects that it looked into, which `jit` watches in place of the search."""
    search = Search()
    found: list[tuple[str, object]] = [("", root)]
    unordered: list[Member] = []
    named: set[int] = set()

    def visit(owner: Composite, prefix: str, path: tuple[int, ...]) -> None:
        members = search.parts(owner)
        for member in members:
            name, part, route, _, _ = member
            if id(part) in path or route > loosest:
                continue
            name = _joined(prefix, name)
            if route:
                if not named:
                    named.update(search.reach(root, Route.DIRECT))
                if route is Route.UNORDERED:
                    unordered.append(member._replace(name=name))
                    continue
                if id(part) in named or _leads_back(member._replace(name=name), members, path):
                    continue
                named.update(search.reach(part, Route.DIRECT))
            found.append((name, part))
            if isinstance(part, Composite):
                visit(part, name, (*path, id(part)))

    visit(root, "", (id(root),))
    for member in unordered:
        if id(member.value) not in named:
            raise TypeError(
                f"cannot find the parameters in {member.name}: a set has no order, and a key no name; "
                "use a list, or the values of a dict"
            )
    return found, list(search.looked.values())


def _leads_back(member: Member, beside: list[Member], path: tuple[int, ...]) -> bool:
    """Whether a member is the module's owner, as in a callback. Raises where either could own the other."""
    if member.route is Route.CALLED:
        return not Search().reach(member.value, Route.HELD).isdisjoint(path)
    helper = member.helper
    if helper is not None and any(each.helper is helper and id(each.value) in path for each in beside):
        holder = helper
    elif not Search().reach(member.value, Route.DIRECT).isdisjoint(path):
        holder = member.value
    else:
        return False
    raise TypeError(
        f"cannot tell whether {member.name} is part of the model: a {type(holder).__name__} and the module "
        "hold each other; hold whichever is not a part through weakref.proxy"
    )


class Search:
    """Looks into each object once. `opened` has those that it has looked into."""

    def __init__(self) -> None:
        self.opened: dict[tuple[int, Route], object] = {}
        self.looked: dict[int, object] = {}
        self._parts: dict[int, list[Member]] = {}

    def parts(self, part: object) -> list[Member]:
        """The modules and cells that a module holds, but not those within them."""
        if not isinstance(part, Composite):
            return []
        if id(part) not in self._parts:
            found = self._parts[id(part)] = []
            self.looked[id(part)] = part
            for key, each in part._members():
                if _is_bare(each):
                    continue
                if _is_part(each) or (isinstance(each, Value) and is_tracked(each)):
                    found.append(Member(str(key), each))
                else:
                    found += self.among([(key, each)])
        return self._parts[id(part)]

    def reach(self, root: object, loosest: Route) -> set[int]:
        """The id of `root`, and of each part within it."""
        reached, pending = {id(root)}, [root]
        while pending:
            for member in self.parts(pending.pop()):
                if member.route <= loosest and id(member.value) not in reached:
                    reached.add(id(member.value))
                    pending.append(member.value)
        return reached

    def among(self, members: Iterable[tuple[object, object]]) -> list[Member]:
        """The modules and cells among some named values, or held by them."""
        found = []
        pending = [Member(str(key), each) for key, each in members if not _is_bare(each)][::-1]
        while pending:
            name, value, route, within, helper = member = pending.pop()
            if _is_part(value):
                found.append(member)
            elif id(value) not in within and (id(value), route) not in self.opened:
                if route or not isinstance(value, list | tuple | Mapping):
                    self.opened[id(value), route] = value
                for link, contents, is_helper in _contents(value, route):
                    self.looked[id(value)] = value
                    further = max(route, link)
                    onward = (further, () if further else (*within, id(value)))
                    first = value if helper is None and is_helper else helper
                    pending += [
                        Member(_joined(name, str(key)), each, *onward, first)
                        for key, each in contents
                        if not _is_bare(each)
                    ][::-1]
        return found


def _contents(value: Any, route: Route) -> Iterator[tuple[Route, Iterable[tuple[object, object]], bool]]:
    """How an object holds others, those under their names, and whether it is more than a container."""
    kind = type(value)
    package = str(value.__module__ if kind is FunctionType else kind.__module__).partition(".")[0]
    if issubclass(kind, Value | Stateful | type | ModuleType):
        return
    if issubclass(kind, list | tuple):
        yield Route.DIRECT, enumerate(value), False
    # Deep in a foreign object, a mapping may well be one that loads its items when asked.
    elif issubclass(kind, dict | UserDict | ChainMap | MappingProxyType if route else Mapping):
        yield Route.DIRECT, value.items(), False
        yield Route.UNORDERED, (("", key) for key in value), False
    elif issubclass(kind, deque | UserList | MappingView):
        yield Route.HELD, enumerate(value), False
    elif issubclass(kind, np.ndarray):
        yield Route.HELD, enumerate(value.flat if value.dtype == object else ()), False
    elif issubclass(kind, set | frozenset):
        yield Route.UNORDERED, (("", each) for each in value), False
    elif kind is MethodType:
        yield Route.CALLED, [("", value.__self__)], False
    elif issubclass(kind, partial):
        yield Route.CALLED, [("", value.func), ("args", value.args), *value.keywords.items()], False
    elif kind is FunctionType:
        yield Route.CALLED, [("", vars(value).get("__wrapped__")), *_captured(value, package)], False
    elif issubclass(kind, _NAMESPACES) or (is_dataclass(kind) and package != "shaped"):
        yield Route.HELD, _attributes(value), False
    elif package == "shaped" or package in sys.stdlib_module_names:
        # What `jit` and other decorators return is transparent. A logger or a thread is no part of a model.
        yield Route.HELD, [("", each) for name, each in _attributes(value) if name == "__wrapped__"], False
    else:
        yield Route.HELD, _attributes(value), True


def _captured(function: FunctionType, package: str) -> Iterator[tuple[str, object]]:
    if package != "shaped":
        for name, variable in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                yield name, variable.cell_contents
        yield "defaults", function.__defaults__
        yield from (function.__kwdefaults__ or {}).items()


def _attributes(value: object) -> Iterable[tuple[str, object]]:
    try:
        state = object.__getstate__(value)  # a pair, if the class has slots
    except TypeError:  # An object of an extension type has none to show.
        return ()
    if isinstance(state, tuple):
        state = {**(state[0] or {}), **state[1]}
    return state.items() if isinstance(state, dict) else ()


@lru_cache(maxsize=1024)
def _own_classes(kinds: tuple[type, ...]) -> list[type]:
    """The classes that belong neither to this library nor to Python."""
    return [
        each for each in kinds if each.__module__.partition(".")[0] not in ("shaped", "builtins", "typing")
    ]


def _is_bare(value: Any) -> bool:
    """A quick way past what most attributes and most data are."""
    kind = type(value)
    if kind is dict and value:
        return _ATOMS.issuperset(map(type, value)) and _ATOMS.issuperset(map(type, value.values()))
    return kind in _ATOMS or (kind in (list, tuple) and bool(value) and _ATOMS.issuperset(map(type, value)))


def _is_part(value: object) -> bool:
    # Unlike `isinstance`, this does not see through a `weakref.proxy`.
    return issubclass(type(value), (Composite, Assignable))


def _joined(name: str, key: str) -> str:
    return f"{name}.{key}" if name and key else name or key
