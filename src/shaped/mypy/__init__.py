"""The mypy plugin: `plugins = shaped.mypy`.

It hides sizes and dtypes from mypy, which then checks all else as usual, and reports what `shaped.analysis`
finds in each module. A program that never imports `shaped` loads neither part.
"""

import gc
from collections.abc import Callable
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Final

from mypy.build import BuildManager
from mypy.errorcodes import ErrorCode
from mypy.nodes import MypyFile
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import Type

from shaped.mypy import erasure

if TYPE_CHECKING:
    from shaped.mypy.reporting import Reporter

# Making them registers them, for `--disable-error-code`.
CODES: Final = (
    ErrorCode("shape", "Check that tensor shapes fit", "General"),
    ErrorCode("dtype", "Check that tensor dtypes fit", "General"),
    ErrorCode("reshape-order", "Check that a reshape only splits or merges axes", "General"),
    ErrorCode("unproved", "Check that no lost shape takes an annotation", "General", default_enabled=False),
)


class ShapedPlugin(Plugin):
    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self.modules = modules
        # No hook leads to the build, whose list of errors the reporter needs. It holds these modules.
        self.manager = next(each for each in gc.get_referrers(modules) if isinstance(each, BuildManager))

    @cached_property
    def reporter(self) -> "Reporter":
        from shaped.mypy.reporting import Reporter

        return Reporter(self.manager)

    def _is_needed(self) -> bool:
        """Whether the program imports the library. Every hook asks, so the reporter keeps up with mypy here."""
        if needed := "shaped" in self.manager.import_map:
            self.reporter.keep_up()
        return needed

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        """Shapes follow from bodies, so any edit to a module counts as a change of its interface."""
        path = Path(ctx.path)
        return sha256(path.read_bytes()).hexdigest() if path.suffix == ".py" and path.is_file() else None

    def get_additional_indirect_deps(self, file: MypyFile) -> set[str]:
        """mypy asks this when it has checked a module."""
        return self.reporter.report(file) if self._is_needed() else set()

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return erasure.for_annotation(self, fullname) if self._is_needed() else None

    def get_customize_class_mro_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        return erasure.default_sizes if self._is_needed() and not erasure.is_stub(self, fullname) else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        return erasure.shape if fullname == f"{erasure.TENSOR}.shape" else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname.startswith(erasure.CONTAINERS):
            return erasure.container
        return erasure.total if self._is_needed() and fullname == "builtins.sum" else None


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
    folders = ("analysis", "distributions", "functional", "mypy", "nn", "ops", "shapes")
    sources = [*package.glob("*.py"), *(path for each in folders for path in package.glob(f"{each}/**/*.py"))]
    return sha256(b"".join(source.read_bytes() for source in sorted(sources))).hexdigest()
