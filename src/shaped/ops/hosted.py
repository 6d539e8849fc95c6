"""Kernels that call SciPy or NumPy whatever the device."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from shaped.core.device import Array
from shaped.core.op import Kernel


@cache
def scipy(module: str) -> Any:
    """A module of SciPy, which is slow to import and which few programs need."""
    return import_module(f"scipy.{module}")


def on_host(function: Callable[..., Array]) -> Kernel:
    """A function of NumPy's arrays and an op's parameters as a kernel. A GPU's arrays go there and back."""

    def kernel(xp: Any, *arguments: Any) -> Array:
        if xp is np:
            return function(*arguments)
        return xp.asarray(function(*[x.get() if isinstance(x, xp.ndarray) else x for x in arguments]))

    return kernel


def with_formula(function: Callable[..., Array], formula: Kernel) -> Kernel:
    """An elementwise kernel: `function` on NumPy's arrays, and `formula` on a GPU's or on the compiler's symbols."""
    return lambda xp, *xs: function(*xs) if isinstance(xs[0], np.ndarray) else formula(xp, *xs)
