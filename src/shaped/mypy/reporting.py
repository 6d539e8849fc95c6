"""Puts the analysis's findings among mypy's errors.

mypy offers no hook for a whole module, and its daemon checks a module again only when an interface that
it uses has changed. So this works on the build's own list of errors: the daemon empties that list at each
edit, and every module's findings are then put back, worked out again where a file that they read differs.
"""

from typing import NamedTuple

from mypy.build import BuildManager, is_silent_import_module
from mypy.errorcodes import error_codes
from mypy.errors import ErrorInfo, ErrorWatcher
from mypy.nodes import MypyFile

from shaped.analysis import Finding, Project, Report, Site
from shaped.analysis.sources import Source, in_library

# The daemon checks the target of each error again, even after an edit that has it check nothing else.
# This one is small, and has an annotation, for which the plugin is called.
_TARGET = "shaped.markers"


class _Result(NamedTuple):
    read: dict[str, Source | None]
    report: Report


class Reporter:
    def __init__(self, manager: BuildManager) -> None:
        self._manager, self._modules = manager, manager.modules
        self._errors = self._manager.errors
        self._round: object = None
        self._results: dict[str, _Result] = {}
        self._checked: set[str] = set()
        self._reported: set[str] = set()

    def keep_up(self) -> None:
        """Start again if mypy has."""
        if self._round is self._errors.error_info_map:
            return
        self._round = self._errors.error_info_map
        self._project = Project(find=self._find, texts=self._given_texts(), is_silent=self._is_silent)
        self._current: dict[str, Report] = {}
        self._reported = set()
        self._errors._watchers.insert(0, ErrorWatcher(self._errors, filter_errors=self._is_overruled))
        self._checked &= self._modules.keys()
        for name in sorted(self._checked):
            self._add_findings(self._modules[name])

    def _given_texts(self) -> dict[str, str]:
        """Editors pass unsaved text with `--shadow-file`."""
        texts = {}
        for path, shadow in self._manager.options.shadow_file or ():
            texts[path] = self._manager.fscache.read(shadow).decode(errors="replace")
        return texts

    def _find(self, module: str) -> str | None:
        return self._modules[module].path if module in self._modules else None

    def _is_silent(self, source: Source) -> bool:
        options, file = (
            self._manager.options.clone_for_module(source.module),
            self._modules.get(source.module),
        )
        if options.ignore_errors or file is None:
            return True
        followed = not self._manager.source_set.is_source(file)
        return followed and (
            options.follow_imports == "silent" or is_silent_import_module(self._manager, source.path)
        )

    def report(self, file: MypyFile) -> set[str]:
        """Report on a module that mypy has checked, and return the modules that the report depends on."""
        if file.is_stub or in_library(file.fullname) or file.path in self._errors.ignored_files:
            return set()
        self._checked.add(file.fullname)
        self._add_findings(file)
        return {name for name in self._report_of(file).modules if not in_library(name)}

    def _report_of(self, file: MypyFile) -> Report:
        name, sources = file.fullname, self._project.sources
        if name not in self._current:
            earlier = self._results.get(name)
            if earlier is None or any(
                sources.of_module(each) is not old for each, old in earlier.read.items()
            ):
                report = self._project.check(file.path, name)
                source = sources.of_module(name)
                imported = (
                    each
                    for other in (sources.closure(source).values() if source else ())
                    for each in other.imports
                )
                read = {
                    each: sources.of_module(each)
                    for each in (*report.modules, *imported)
                    if not in_library(each)
                }
                self._results[name] = _Result(read, report)
            self._current[name] = self._results[name].report
        return self._current[name]

    def _add_findings(self, file: MypyFile) -> None:
        if file.fullname in self._reported:
            return
        self._reported.add(file.fullname)
        errors, report = self._errors, self._report_of(file)
        options = self._manager.options.clone_for_module(file.fullname)
        if file.path not in errors.ignored_lines:
            errors.set_file_ignored_lines(file.path, file.ignored_lines, options.ignore_errors)
        own, errors.options = errors.options, errors.options if errors.file == file.path else options
        try:
            for finding in report.messages:
                self._add(file, finding)
            # The daemon looks for unused comments only in the file that was edited.
            for line in file.ignored_lines if options.warn_unused_ignores else ():
                if _ignores_only_shapes(file, line) and not errors.used_ignored_lines[file.path][line]:
                    site = Site(file.path, line, -1, line, -1)
                    self._add(file, Finding((site,), 'Unused "type: ignore" comment', "unused-ignore"))
        finally:
            errors.options = own

    def _add(self, file: MypyFile, finding: Finding) -> None:
        site, code = finding.site, error_codes[finding.code or "misc"]

        def info(severity: str, message: str, parent: ErrorInfo | None = None) -> ErrorInfo:
            return ErrorInfo(
                import_ctx=[],
                local_ctx=(None, None),
                line=site.line,
                column=site.column,
                end_line=site.end_line,
                end_column=site.end_column,
                severity=severity,
                message=message,
                code=code,
                blocker=False,
                only_once=False,
                module=file.fullname,
                target=_TARGET,
                origin_span=range(site.line, site.end_line + 1),
                parent_error=parent,
            )

        error = info("error" if finding.code else "note", finding.message)
        self._errors.add_error_info(error, file=file.path)
        if related := finding.related:
            place = f"{self._errors.simplify_path(related.path)}:{related.line}"
            self._errors.add_error_info(
                info("note", f"It arises at {place}, which this line leads to", error), file=file.path
            )

    def _is_overruled(self, path: str, info: ErrorInfo) -> bool:
        file = self._modules.get(info.module or "")
        if info.target == _TARGET or info.code is None or file is None or file.is_stub or path != file.path:
            return False
        if in_library(file.fullname) or path in self._errors.ignored_files:
            return False
        code = "reveal" if info.message.startswith("Revealed type is") else info.code.code
        report = self._report_of(file)
        if code == "unused-ignore":
            # The daemon looks for unused comments before it lets the plugin report.
            self._add_findings(file)
            covered = any(each.site.line <= info.line <= each.site.end_line for each in report.messages)
            used = covered and bool(self._errors.used_ignored_lines[path][info.line])
            return used or _ignores_only_shapes(file, info.line)
        if '"object"' in info.message and (info.line, "object") in report.overruled:
            return True
        return (info.line, code) in report.overruled


def _ignores_only_shapes(file: MypyFile, line: int) -> bool:
    codes = file.ignored_lines.get(line)
    return (
        bool(codes)
        and set(codes or ()) <= {"shape", "dtype", "reshape-order", "unproved"}
        and line not in file.skipped_lines
    )
