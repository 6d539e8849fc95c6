"""What the analysis is told of the objects in a running program. Reading them runs none of their code."""

import sys
from dataclasses import is_dataclass
from types import FunctionType, ModuleType, SimpleNamespace

import numpy as np

from shaped.analysis import attributes, modules, standard_library
from shaped.analysis.machine import Machine
from shaped.analysis.values import (
    UNKNOWN,
    Array,
    Cell,
    Class,
    DictValue,
    Instance,
    Run,
    StaticTensor,
    Value,
    is_dtype,
    new_list,
)
from shaped.nn import Buffer, Module, Parameter
from shaped.tensors import Tensor

_MOST_ITEMS = 256
_MOST_OBJECTS = 20_000
_DEEPEST = 32


class Reflector:
    """An object that is reached twice gives one value, so that tied weights and shared lists stay so."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self._namespace = namespace
        self._made: dict[int, Value] = {}
        self._count = 0

    def __call__(self, m: Machine, args: list[Value], kwargs: dict[str, Value]) -> Value:
        """The value of the variable whose name is the argument."""
        self._count = 0
        return self._value(m, self._namespace[args[0]], 0)

    def _value(self, m: Machine, live: object, depth: int) -> Value:
        if live is None or type(live) in (bool, int, float, str):
            return live
        self._count += 1
        if id(live) not in self._made:
            self._made[id(live)] = UNKNOWN
            if depth < _DEEPEST and self._count < _MOST_OBJECTS:
                self._made[id(live)] = self._reflected(m, live, depth + 1)
        return self._made[id(live)]

    def _reflected(self, m: Machine, live: object, depth: int) -> Value:
        kind = type(live)
        if issubclass(kind, Tensor) and isinstance(live, Tensor):
            tensor = StaticTensor(live.dtype, live.shape)
            return Cell(tensor=tensor) if isinstance(live, Parameter | Buffer) else tensor
        if type(live) is np.ndarray:
            is_numeric = live.ndim and live.dtype.kind in "biuf"
            return Array(shape=live.shape) if is_numeric else UNKNOWN
        if type(live) is list or type(live) is tuple:
            short = len(live) <= _MOST_ITEMS
            items = (
                tuple(self._value(m, each, depth) for each in live) if short else (Run(UNKNOWN, len(live)),)
            )
            return new_list(items) if kind is list else items
        if type(live) is dict and len(live) <= _MOST_ITEMS and all(type(key) in (str, int) for key in live):
            return DictValue(entries={key: self._value(m, each, depth) for key, each in live.items()})
        if kind is ModuleType:
            return modules.load(m, vars(live)["__name__"])
        if kind is FunctionType or issubclass(kind, type):
            return live if is_dtype(live) else self._definition(m, live)
        if kind is SimpleNamespace:
            return standard_library.namespace(m, **self._fields(m, live, depth))
        is_plain = issubclass(kind, Module) or is_dataclass(kind) or kind.__module__ == "__main__"
        if is_plain and kind.__dictoffset__ and isinstance(cls := self._definition(m, kind), Class):
            made = self._made[id(live)] = Instance(cls)
            made.fields.update(self._fields(m, live, depth))
            return made
        return UNKNOWN

    def _fields(self, m: Machine, live: object, depth: int) -> dict[str, Value]:
        return {name: self._value(m, each, depth) for name, each in vars(live).items()}

    def _definition(self, m: Machine, live: object) -> Value:
        """A class or a function, unless its name has since been given to another."""
        module, name = getattr(live, "__module__", None) or "", getattr(live, "__qualname__", "")
        names = self._namespace if module == "__main__" else getattr(sys.modules.get(module), "__dict__", {})
        if names.get(name) is not live:
            return UNKNOWN
        if module == "__main__":
            return m.frame.scope.module.fields.get(name, UNKNOWN)
        return attributes.read(m, modules.load(m, module), name)
