"""Notices a value that leaves the graph inside `grad` and comes back as a constant, as in `math.sin(y) * y`.

Python's floats cannot be followed. So once a value has been read, only numbers that cannot have come from it
may enter: literals, and those that the program's variables held at the time. Logging enters nothing.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from shaped.core.value import AnyTensor, Value
from shaped.errors import GradientError

# How far numbers are looked for, as in `self.config.rate`, and in how large a container.
DEEPEST = 3
LARGEST = 256

_LIBRARY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NUMERIC = (float, np.floating, np.ndarray)


@dataclass
class Differentiation:
    """One running call of `grad`."""

    argument: AnyTensor
    # How and where a value that depends on the argument was first read.
    read: str = ""
    # Numbers that are older than that read, by id. Holding them keeps their ids from being used again.
    older: dict[int, object] = field(default_factory=dict)

    def note_read(self, call: str) -> None:
        frames = [each for each in _frames() if not _in_library(each)]
        self.read = f"{call} at {os.path.basename(frames[0].f_code.co_filename)}:{frames[0].f_lineno}"
        for frame in frames:
            names = frame.f_code.co_names
            named = [frame.f_globals.get(name) for name in names]
            scopes = [vars(each) for each in named if isinstance(each, ModuleType | type)]
            named += [scope.get(name) for scope in scopes for name in names]
            self.older |= {id(each): each for each in _numbers([*frame.f_locals.values(), *named], DEEPEST)}


differentiations: ContextVar[tuple[Differentiation, ...]] = ContextVar("differentiations", default=())


def admit(data: object) -> None:
    """Refuse floats from the caller that may have been computed from a value that `grad` is following."""
    for each in differentiations.get():
        if each.read and any(id(number) not in each.older for number in _given(data)):
            raise GradientError(
                f"cannot take grad: a value that depends on its argument left the graph through {each.read}, "
                "and this number may have been computed from it; use tensor ops, such as x.sin() for "
                "math.sin(x), or read x.detach() if no gradient should flow through it"
            )


def _given(data: object) -> list[object]:
    """The floats in `data` that the caller passed to the library, other than as literals."""
    passed: list[object] = []
    for frame in _frames():
        if not _in_library(frame):
            literals = {id(each) for each in _numbers(frame.f_code.co_consts, DEEPEST)}
            if any(each is data for each in passed):
                return [each for each in _leaves(data) if id(each) not in literals]
            break
        own = frame.f_locals
        passed = [*own.values(), *own.get("args", ()), *own.get("kwargs", {}).values()]
    return []


def _leaves(data: object) -> Iterator[object]:
    if isinstance(data, list | tuple):
        for each in data:
            yield from _leaves(each)
    elif isinstance(data, _NUMERIC) or (hasattr(data, "__dlpack__") and not isinstance(data, Value)):
        yield data


def _numbers(values: Iterable[Any], depth: int) -> Iterator[object]:
    for value in values:
        if isinstance(value, _NUMERIC):
            yield value
        elif depth and not isinstance(value, ModuleType | type):
            held = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
            if len(held) <= LARGEST:
                yield from _numbers(list(held.values() if isinstance(held, dict) else held), depth - 1)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _in_library(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_LIBRARY)
