"""The entry to the analysis."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from shaped.analysis import classes, expressions, roots
from shaped.analysis.machine import Machine
from shaped.analysis.reports import Finding, Report
from shaped.analysis.sources import Finder, Source, Sources, in_library, search
from shaped.analysis.steering import Steering

_RECURSION = 2**14


class Project:
    """A program at one moment. Make another after an edit: files whose text is the same are not parsed again.

    `texts` maps a path to its unsaved text. Imports are looked up by `find`, or else beside the checked
    file, in `folders` and among the installed packages. `record` asks for the shape of each expression.
    `is_silent` picks the files whose own errors nobody is shown.
    """

    def __init__(
        self,
        folders: Sequence[str] = (),
        texts: Mapping[str, str] | None = None,
        find: Finder | None = None,
        record: bool = False,
        is_silent: Callable[[Source], bool] = lambda source: source.is_installed,
        steering: Steering | None = None,
    ) -> None:
        self._folders, self._record = list(folders), record
        self.sources = Sources(find or search(self._folders, texts or {}), texts or {})
        self._is_silent = is_silent
        self._reports: dict[Source, Report] = {}
        self._steering = steering or Steering()

    def check(self, path: str, module: str | None = None) -> Report:
        """The errors of one file. Nothing is checked in a file that does not reach `shaped` by its imports."""
        if module is None:
            module, folder = module_at(Path(path))
            self._folders += [folder] * (folder not in self._folders)
        source = self.sources.at(module, path)
        if source is None:
            return Report()
        report = self._analysed(source)
        # A fault that a callee has whatever its arguments is reported there, and not again at each call.
        others = [
            each
            for each in self.sources.closure(source).values()
            if each is source or not self._is_silent(each)
        ]
        paths = {site.path for each in report.findings for site in each.chain[1:]}
        faults = [f for each in others if each.path in paths for f in self._analysed(each).findings if f.code]
        kept: dict[object, Finding] = {}
        for each in report.findings:
            if not any(
                len(f.chain) < len(each.chain) and f.functions[0] and f.functions[0] in each.functions[1:]
                for f in faults
            ):
                kept.setdefault((each.site.line, each.message if each.code is None else None), each)
        return replace(report, findings=sorted(kept.values(), key=lambda each: each.site))

    def _analysed(self, source: Source) -> Report:
        if source not in self._reports:
            m = Machine(self.sources, source, self._record, expressions.evaluate, classes.items_of)
            m.steering = self._steering
            closure = self.sources.closure(source)
            if any(in_library(name) for each in closure.values() for name in each.imports):
                sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION))
                roots.check_module(m)
            m.report.modules |= closure.keys()
            self._reports[source] = replace(m.report, findings=m.findings)
        return self._reports[source]


def module_at(path: Path) -> tuple[str, str]:
    """A file's module name, and the folder from which it has that name."""
    names, folder = [path.stem] * (path.stem != "__init__"), path.parent
    while (folder / "__init__.py").is_file() and folder.resolve().name:
        names, folder = [folder.resolve().name, *names], folder.parent if folder.name else folder / ".."
    return ".".join(names), str(folder)
