"""Tensors whose shapes live in their types: checked by mypy, trained as native code."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from shaped import data as data
    from shaped import distributed as distributed
    from shaped import distributions as distributions
    from shaped import export as export
    from shaped import fft as fft
    from shaped import io as io
    from shaped import linalg as linalg
    from shaped import nn as nn
    from shaped import optim as optim
    from shaped.api import *  # noqa: F403
else:
    # mypy imports this package to reach its plugin, and must not pay for NumPy.

    def __getattr__(name: str) -> object:
        # Subpackages such as `nn` load on first use, which may come while the API is half imported.
        if name.isidentifier() and find_spec(f"shaped.{name}"):
            return import_module(f"shaped.{name}")
        api = import_module("shaped.api")
        loaded = {public: getattr(api, public) for public in api.__all__ if public not in api.DEFERRED}
        globals().update(loaded, __all__=api.__all__)
        if name in api.DEFERRED:
            globals()[name] = getattr(import_module(f"shaped.{api.DEFERRED[name]}"), name)
        if name not in globals():
            instead = import_module("shaped.spellings").FUNCTIONS.get(name)
            raise AttributeError(
                f"module 'shaped' has no attribute {name!r}" + (f": use {instead}" if instead else "")
            )
        return globals()[name]

    def load_ipython_extension(shell: object) -> None:
        import_module("shaped.editor.extension").load(shell)

    def unload_ipython_extension(shell: object) -> None:
        import_module("shaped.editor.extension").unload(shell)

    def __dir__() -> list[str]:
        return sorted(
            [
                *__getattr__("__all__"),
                "data",
                "distributed",
                "distributions",
                "export",
                "fft",
                "io",
                "linalg",
                "nn",
                "optim",
            ]
        )
