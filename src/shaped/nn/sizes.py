"""The type variables of the layers, and the run-time checks of their sizes.

A layer's type parameters hold the constructor arguments that decide its output shape, in the order of the
keyword-only parameters of its rule in `shaped.shapes.layers`. Without the mypy plugin they are `Any`.
"""

from functools import cache
from inspect import Parameter, signature
from typing import Any

import numpy as np
from typing_extensions import TypeVar

from shaped.graph.checked import planned
from shaped.shapes.layers import LAYERS
from shaped.shapes.requirements import refusal, require_size

In = TypeVar("In", bound=int, default=Any)
Out = TypeVar("Out", bound=int, default=Any)
Width = TypeVar("Width", bound=int, default=Any)
Groups = TypeVar("Groups", bound=int, default=Any)
Heads = TypeVar("Heads", bound=int, default=Any)
Kernel = TypeVar("Kernel", default=Any)
Stride = TypeVar("Stride", default=Any)
Padding = TypeVar("Padding", default=Any)
Dilation = TypeVar("Dilation", default=Any)
Size = TypeVar("Size", default=Any)
BatchFirst = TypeVar("BatchFirst", default=Any)


def require_sizes(layer: object, least: int = 0, **sizes: int) -> None:
    """Refuse constructor arguments that are not integers of at least `least`."""
    for name, size in sizes.items():
        require_size(type(layer).__name__, name, int(size) if isinstance(size, np.integer) else size, least)


def require_divisible(layer: object, parts: int, kind: str, **sizes: int) -> None:
    """Refuse sizes that do not divide into `parts` groups or heads."""
    for name, size in sizes.items():
        if size % parts:
            raise refusal(type(layer).__name__, f"{name}={size} does not divide into {parts} {kind}")


def check_call(name: str, layer: object, *args: object) -> None:
    """Run the rule that mypy runs for a call of the layer `name`, which keeps its sizes as attributes."""
    _check(name, [getattr(layer, setting) for setting in _settings(name)], *args)


@planned
def _check(name: str, values: list[object], *args: object) -> object:
    return LAYERS[name](*args, **dict(zip(_settings(name), values, strict=True)))


@cache
def _settings(name: str) -> list[str]:
    parameters = signature(LAYERS[name]).parameters.values()
    return [each.name for each in parameters if each.kind is Parameter.KEYWORD_ONLY]
