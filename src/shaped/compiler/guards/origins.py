"""Whose code a function or class is, which decides how far a guard looks into it."""

import sys
from enum import Enum, auto
from functools import lru_cache
from pathlib import PurePath
from types import FunctionType, ModuleType


class Origin(Enum):
    # Python's and NumPy's, which hold no state of the user's.
    STANDARD = auto()
    # This library, and installed code that knows nothing of it. Their objects change, but not their globals.
    LIBRARY = auto()
    USER = auto()


_STANDARD = frozenset({"numpy", "typing_extensions", *sys.stdlib_module_names})


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def origin_of(module: object) -> Origin:
    """The origin of the module with that name."""
    return _origin(str(module))


@lru_cache(maxsize=4096)
def _origin(name: str) -> Origin:
    if package_of(name) in _STANDARD:
        return Origin.STANDARD
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    is_installed = {"site-packages", "dist-packages"} & set(PurePath(namespace.get("__file__") or "").parts)
    if package_of(name) == "shaped" or (is_installed and not any(map(_is_ours, list(namespace.values())))):
        return Origin.LIBRARY
    return Origin.USER


def _is_ours(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, ModuleType):
        return package_of(vars(value).get("__name__")) == "shaped"
    is_definition = issubclass(kind, type | FunctionType)
    return package_of((value if is_definition else kind).__module__) == "shaped"
