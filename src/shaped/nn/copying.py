"""Deep copies in which closures use the copy's layers. By itself, `copy.deepcopy` shares functions."""

import copy
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, TypeVar

from shaped.nn.members import Composite, Search

C = TypeVar("C", bound=Composite)


def deep_copy(module: C, memo: dict[int, Any]) -> C:
    """What `copy.deepcopy` gives, with a twin of each function that has captured a module or a cell."""
    search = Search()
    search.parts(module)
    functions = {id(each): each for each in search.opened.values() if isinstance(each, FunctionType)}
    twins = [
        (each, _blank(each, memo)) for key, each in functions.items() if key not in memo and _holds(each)
    ]
    made: C = copy._reconstruct(module, memo, *module.__reduce_ex__(4))  # type: ignore[attr-defined]

    def own(value: Any) -> Any:
        return copy.deepcopy(value, memo) if _holds(value) else value

    for function, twin in twins:
        for old, new in zip(function.__closure__ or (), twin.__closure__ or (), strict=True):
            if new is not old:
                new.cell_contents = own(old.cell_contents)
        twin.__defaults__, twin.__kwdefaults__ = own(function.__defaults__), own(function.__kwdefaults__)
        vars(twin).update({name: own(each) for name, each in vars(function).items()})
    return made


def _blank(function: FunctionType, memo: dict[int, Any]) -> FunctionType:
    """The twin, still without the parts: they may lead back to it."""
    variables = list(function.__closure__ or ())
    for position, variable in enumerate(variables):
        with suppress(ValueError):  # It has no value yet.
            if _holds(variable.cell_contents):
                variables[position] = CellType()
    twin = FunctionType(function.__code__, function.__globals__, function.__name__, None, tuple(variables))
    memo[id(function)] = twin
    return twin


def _holds(value: object) -> bool:
    return bool(Search().among([("", value)]))
