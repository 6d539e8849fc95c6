"""Notices when Python state that a traced function can see has changed.

From the function and its arguments, a walk follows globals and closure variables that the code names,
attributes whose names it mentions anywhere, and the items of containers. Guarding too much only costs
another trace, so the walk errs on that side.
"""

from __future__ import annotations

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from itertools import chain, compress
from operator import is_, is_not
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from shaped.core.value import Record, Value

_REFLECTION = frozenset({"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "globals"})
_PLAIN = (int, float, complex, str, bytes, type(None), range, np.generic)
# Their own globals never change, and their code holds no state of the user's.
_SETTLED = frozenset({"shaped", "numpy", "typing_extensions", *sys.stdlib_module_names})
_CONSTRUCTORS = frozenset(
    {"__init__", "__post_init__", "__new__", "__repr__", "__str__", "__reduce__", "__deepcopy__"}
)


class Guards:
    """The state that `roots` can reach, as it is now."""

    def __init__(self, roots: Iterable[object]) -> None:
        walk = _Walk(roots)
        self.records = walk.records
        self._labels = walk.labels
        self._namespaces, self._keys = [x for x, _ in walk.entries], [x for _, x in walk.entries]
        self._containers = walk.containers
        self._items = [each.values() if isinstance(each, dict) else each for each in walk.containers]
        self._lengths = list(map(len, self._containers))
        self._probes = [(name, probe, probe()) for name, probe in walk.probes]
        self._expected = list(self._present())

    def _present(self) -> Iterable[object]:
        return chain(map(dict.get, self._namespaces, self._keys), *self._items)

    def hold(self) -> bool:
        if self._lengths != list(map(len, self._containers)):
            return False
        if not all(map(is_, self._present(), self._expected)):
            return self.change() is None
        return not self._probes or all(_same(probe(), value) for _, probe, value in self._probes)

    def change(self) -> str | None:
        """What has changed, if anything."""
        if self._lengths != list(map(len, self._containers)):
            return "a list or dict changed its length"
        present = list(self._present())
        for position in compress(range(len(present)), map(is_not, present, self._expected)):
            if not _same(present[position], self._expected[position]):
                return f"{self._labels[position] if position < len(self._labels) else 'an item'} changed"
        return next(
            (f"{name} changed" for name, probe, value in self._probes if not _same(probe(), value)), None
        )


def _same(first: object, second: object) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, _PLAIN) and (
        repr(first) == repr(second) if isinstance(first, float) else first == second
    )


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    """Every identifier in a function, and in those nested in it, that might name a global or attribute."""
    nested = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    texts = [each for each in code.co_consts if isinstance(each, str) and each.isidentifier()]
    return frozenset([*code.co_names, *texts]).union(*nested)


def _is_settled(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _SETTLED


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return None


class _Walk:
    def __init__(self, roots: Iterable[object]) -> None:
        self.entries: list[tuple[dict[str, Any], str]] = []
        self.labels: list[str] = []
        self.containers: list[Any] = []
        self.probes: list[tuple[str, Callable[[], object]]] = []
        self.records: set[Record] = set()
        self._mentioned: set[str] = set()
        # Classes whose methods look attributes up by computed names; `object` if a plain function does.
        self._reflective: set[type] = set()
        self._seen: dict[int, object] = {}
        self._watched: set[tuple[int, str]] = set()
        self._owners: list[Any] = []
        self._pending: list[tuple[object, type]] = [(root, object) for root in roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            for owner in self._owners:
                self._attributes(owner)

    def _watch(self, namespace: dict[str, Any], name: str, label: str) -> None:
        if (id(namespace), name) not in self._watched:
            self._watched.add((id(namespace), name))
            self.entries.append((namespace, name))
            self.labels.append(label)
            self._pending.append((namespace.get(name), object))

    def _probe(self, name: str, probe: Callable[[], object]) -> None:
        self.probes.append((name, probe))
        self._pending.append((probe(), object))

    def _visit(self, value: Any, owner: type) -> None:
        if isinstance(value, _PLAIN) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        inner: Iterable[object] = ()
        if isinstance(value, Value):
            self.records.update([value._record] if value._record else [])
        elif isinstance(value, FunctionType):
            self._function(value, owner)
        elif isinstance(value, MethodType | BuiltinFunctionType):
            inner = (value.__self__, getattr(value, "__func__", None))
        elif type(value).__module__.startswith("shaped.compiler"):
            inner = (getattr(value, "__wrapped__", None),)
        elif isinstance(value, partial):
            inner = (value.func, *value.args, *value.keywords.values())
        elif isinstance(value, property | staticmethod | classmethod):
            self._pending.append((value.fget if isinstance(value, property) else value.__func__, owner))
        elif isinstance(value, np.ndarray):
            self.probes.append(("a NumPy array", value.tobytes))
        elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
            self.probes.append(("a random generator outside shaped", partial(_random_state, value)))
        else:
            if isinstance(value, list | dict | set | deque):
                self.containers.append(value)
            if isinstance(value, list | dict | set | deque | tuple | frozenset):
                inner = value.values() if isinstance(value, dict) else value
            if type(value).__module__ != "builtins" or isinstance(value, type | ModuleType):
                self._owners.append(value)
                inner = chain(inner, value.__mro__ if isinstance(value, type) else [type(value)])
        self._pending += [(each, object) for each in inner]

    def _function(self, function: FunctionType, owner: type) -> None:
        module = function.__globals__.get("__name__")
        settled, names = _is_settled(module), _names(function.__code__)
        if settled and hasattr(function, "__wrapped__"):
            self._pending.append((function.__wrapped__, owner))
            return
        if not settled or (owner is not object and str(module).startswith("shaped")):
            self._mentioned |= names
            if names & _REFLECTION:
                self._reflective.add(owner)
        if not settled:
            for name in sorted(names & function.__globals__.keys()):
                self._watch(function.__globals__, name, f"global {name}")
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if settled:
                self._pending.append((_contents(cell), owner))
            elif name != "__class__":
                self._probe(f"variable {name}", partial(_contents, cell))
        self._pending += [
            (x, object) for x in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        ]

    def _attributes(self, owner: Any) -> None:
        if isinstance(owner, type):
            self._class(owner)
            return
        namespace: dict[str, Any] = getattr(owner, "__dict__", {})
        if isinstance(owner, ModuleType):
            for name in sorted(self._mentioned & namespace.keys()):
                if not _is_settled(owner.__name__):
                    self._watch(namespace, name, f"{owner.__name__}.{name}")
                elif (
                    owner.__name__ in ("random", "numpy", "numpy.random")
                    and id(namespace[name]) not in self._seen
                ):
                    self._pending.append((namespace[name], object))
            return
        kind = type(owner)
        if _is_settled(kind.__module__) and not kind.__module__.startswith(
            ("shaped", "types", "argparse", "functools")
        ):
            return
        reflected = any(isinstance(owner, each) for each in self._reflective)
        for name in namespace:
            if reflected or name in self._mentioned or name == "__wrapped__":
                self._watch(namespace, name, f"{kind.__name__}.{name}")
        for name in self._mentioned.intersection(dir(kind)).difference(namespace):
            default = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
            if isinstance(default, MemberDescriptorType) and (id(owner), name) not in self._watched:
                self._watched.add((id(owner), name))
                self._probe(f"{kind.__name__}.{name}", partial(getattr, owner, name, None))
            elif not hasattr(default, "__get__") and hasattr(owner, "__dict__"):
                # The instance may yet get a value of its own, as `training` does.
                self._watch(namespace, name, f"{kind.__name__}.{name}")

    def _class(self, kind: type) -> None:
        ours = kind.__module__.startswith("shaped")
        if _is_settled(kind.__module__) and not ours:
            return
        for name, value in vars(kind).items():
            special = name.startswith("__") and name not in _CONSTRUCTORS and callable(value)
            if (special or name in self._mentioned) and (id(kind), name) not in self._watched:
                self._watched.add((id(kind), name))
                self._pending.append((value, kind))
                if not ours and not isinstance(value, MemberDescriptorType):
                    self.probes.append((f"{kind.__name__}.{name}", partial(vars(kind).get, name)))


def _random_state(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    return repr(generator.getstate() if isinstance(generator, random.Random) else generator.get_state()[1:3])
