"""The mypy plugin: `plugins = shaped.mypy`.

It turns mypy's types into dims and back, and calls the same rules as the run time. Its hooks are
imported on first use, so that a program that never imports `shaped` pays for none of them.
"""

from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from mypy.nodes import MypyFile
from mypy.plugin import AnalyzeTypeContext, AttributeContext, FunctionSigContext, MethodSigContext, Plugin
from mypy.types import FunctionLike, Type

from shaped.mypy import names

if TYPE_CHECKING:
    from shaped.mypy.hooks import Hooks


class ShapedPlugin(Plugin):
    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self.modules = modules
        self.__dict__.pop("hooks", None)

    @cached_property
    def hooks(self) -> "Hooks":
        from shaped.mypy.hooks import Hooks

        return Hooks(self.modules)

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return self.hooks.for_annotation(fullname) if fullname in names.ANNOTATIONS else None

    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], FunctionLike] | None:
        return self.hooks.for_function(fullname) if names.MARKERS in self.modules else None

    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        return self.hooks.for_method(fullname) if names.MARKERS in self.modules else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        return self.hooks.for_attribute(fullname) if names.MARKERS in self.modules else None


def plugin(version: str) -> type[Plugin]:
    return ShapedPlugin


def __getattr__(name: str) -> str:
    """`__version__` is a digest of every file that decides a verdict, read afresh each time.

    mypy fingerprints only this file and its `__version__`. When either changes it drops its cache, and
    `dmypy run` restarts the daemon.
    """
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    package = Path(__file__).parent.parent
    sources = [package / "dtypes.py", *package.glob("mypy/*.py"), *package.glob("shapes/**/*.py")]
    return sha256(b"".join(source.read_bytes() for source in sorted(sources))).hexdigest()
