"""Notebook cells as one Python program, and the way back from its lines to theirs."""

import ast
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from shaped.analysis import Project, Report, Site, listing
from shaped.analysis.generic_syntax import parse
from shaped.analysis.steering import Steering
from shaped.editor.suppression import unsuppressed
from shaped.editor.text import lines_of
from shaped.mypy.settings import Settings

# These run their body as Python, in the notebook's own namespace.
_PYTHON_CELL = re.compile(r"%%(shapes|time|capture|prun|debug)\b")
_TIMED = re.compile(r"(?P<start>\s*(?:[^=#]+=\s*)?)%time\s+(?!-)(?P<code>.*)")
_ESCAPED = re.compile(r"(?P<indent>\s*)(?:(?P<target>[\w\s,.]+)=\s*[%!]|[%!?]|[^#]*\?\s*$)")
_WITHOUT_PERCENT = re.compile(r"(cd|ls|pwd|pip|conda|cat|mkdir|rm|cp|mv|env|run|matplotlib|load_ext)\s")
_UNKNOWN = "get_ipython()"


class Cell(NamedTuple):
    """`label` names it in messages. `code` is Python, whose first line is line `first` of the cell."""

    label: str
    code: str
    first: int = 1


def as_python(text: str) -> str:
    """A cell without its magics and shell lines, each other line staying where it is. Raises `SyntaxError`.

    Only a line at which Python's parser stops is rewritten, so strings and continued lines are safe.

    >>> print(as_python("%time y = f(x)\\nfiles = !ls\\nfor f in files:\\n    !rm $f"))
    y = f(x)
    files = get_ipython()
    for f in files:
        pass
    """
    lines = lines_of(text)
    start = next((at for at, line in enumerate(lines) if line.strip()), 0)
    if lines[start].lstrip().startswith("%%"):
        if not _PYTHON_CELL.match(lines[start].lstrip()):
            return "\n" * (len(lines) - 1)
        lines[start] = ""
    indent = lines[start][: len(lines[start]) - len(lines[start].lstrip())]
    lines = [line.removeprefix(indent) for line in lines]
    while error := _syntax_error(code := "\n".join(lines)):
        at = min(error.lineno or 1, len(lines)) - 1
        line, escaped = lines[at], _ESCAPED.match(lines[at])
        if timed := _TIMED.match(line):
            lines[at] = timed["start"] + timed["code"]
        elif escaped or (len(lines) == 1 and _WITHOUT_PERCENT.match(line)):
            target = escaped and escaped["target"]
            lines[at] = (escaped["indent"] if escaped else "") + (
                f"{target}= {_UNKNOWN}" if target else "pass"
            )
            while line.endswith("\\") and (at := at + 1) < len(lines):
                line, lines[at] = lines[at], ""
        if "\n".join(lines) == code:
            raise error
    return code


def _syntax_error(code: str) -> SyntaxError | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            ast.parse(code)
        except SyntaxError as error:
            try:
                parse(code)
            except (SyntaxError, tokenize.TokenError):
                return error
        except (ValueError, RecursionError, MemoryError) as error:
            return SyntaxError(str(error))
    return None


class Program:
    """The check of cells that run in order. `path` says where their imports are looked for."""

    def __init__(
        self, path: Path, cells: Sequence[Cell], folders: Sequence[str] = (), steering: Steering | None = None
    ) -> None:
        self.path, self._cells = str(path), cells
        self._places = [
            (cell.label, cell.first + at) for cell in cells for at in range(cell.code.count("\n") + 1)
        ]
        text = "".join(f"{cell.code}\n" for cell in cells)
        self._settings = Settings(path.parent)
        folders = [*self._settings.folders, str(path.parent), *folders]
        project = Project(folders, {self.path: text}, None, True, self._settings.is_silent, steering)
        self.report: Report = project.check(self.path, "__main__")
        self._source = project.sources.at("__main__", self.path)

    def place(self, site: Site) -> str:
        if site.path != self.path:
            return f"{site.path}:{site.line}"
        return "{}:{}".format(*self._places[site.line - 1])

    def _spans(self) -> Iterator[range]:
        start = 1
        for cell in self._cells:
            yield range(start, start := start + cell.code.count("\n") + 1)

    def messages(self, index: int) -> list[tuple[bool, str]]:
        """The lines to print for a cell, each with whether it is an error."""
        span, lines = list(self._spans())[index], []
        own = [each for each in self.report.messages if each.site.line in span]
        text = "\n" * (span.start - 1) + self._cells[index].code
        for finding in unsuppressed(own, "__main__", text, self._settings):
            place = self.place(finding.site)
            if finding.code:
                lines.append((True, f"{place}: error: {finding.message}  [{finding.code}]"))
            else:
                lines.append((False, f"{place}: note: {finding.message}"))
            if finding.related:
                note = f"It arises at {self.place(finding.related)}, which this line leads to"
                lines.append((False, f"{place}: note: {note}"))
        return lines

    def annotated(self, index: int, text: str) -> str:
        """A cell's text, magics and all, with the shape beside each tensor assignment."""
        assert self._source is not None
        span = list(self._spans())[index]
        listed = listing.annotate(self._source, self.report).split("\n")[span.start - 1 : span.stop - 1]
        rows = zip(lines_of(text), self._cells[index].code.split("\n"), listed, strict=True)
        return "\n".join(line + shown[len(code) :] for line, code, shown in rows).rstrip("\n")
