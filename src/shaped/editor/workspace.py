"""The open files, what is known of each, and the order in which they are checked again.

After an edit, the functions that it touched are checked first and the rest of the file's errors and hints move
with their lines. Then the whole file is checked, and then the open files that import it. The next edit ends
whichever check is running.
"""

import asyncio
import traceback
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from shaped.analysis import Finding, Site
from shaped.editor import checking
from shaped.editor.checking import Checked, Outdated, Seen
from shaped.editor.hints import Hint, hints_of, shapes_in
from shaped.editor.text import Difference
from shaped.mypy.settings import FILE_NAMES


class Progress(IntEnum):
    EDITED = 0
    PARTLY_CHECKED = 1
    CHECKED = 2
    SETTLED = 3  # The open files that call into it have been checked too.


@dataclass(eq=False)
class Document:
    """`findings` and `hints` are placed in `good_text`, the latest that parsed. `checked` is the last full check."""

    path: str
    text: str
    progress: Progress = Progress.PARTLY_CHECKED
    good_text: str | None = None
    findings: list[Finding] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    checked: Checked | None = None

    def edit(self) -> Difference:
        return Difference(self.good_text or "", self.text)

    def current_findings(self) -> list[Finding]:
        edit, moved = self.edit(), []
        for each in self.findings:
            chain = [edit.moved(site) if site.path == self.path else site for site in each.chain]
            if chain[0]:
                moved.append(replace(each, chain=tuple(filter(None, chain))))
        return moved

    def current_hints(self) -> list[Hint]:
        edit = self.edit()
        return [moved for each in self.hints if (moved := each.moved(edit))]


class Workspace:
    """`publish` is told of each file whose results may have changed, and `log` of each fault of the analysis."""

    def __init__(self, publish: Callable[[Document], None], log: Callable[[str], None]) -> None:
        self.roots: list[str] = []
        self.documents: dict[str, Document] = {}
        self._publish, self._log = publish, log
        self._moment = 0
        self._thread = ThreadPoolExecutor(1)
        self._task: asyncio.Task[None] | None = None
        self._advanced = asyncio.Event()

    def write(self, path: str, text: str) -> None:
        """Open a file, or change its text."""
        document = self.documents.pop(path, None) or Document(path, text)
        document.text = text
        document.progress = Progress.EDITED if document.checked else Progress.PARTLY_CHECKED
        self.documents = {path: document, **self.documents}
        self.changed(path)

    def close(self, path: str) -> None:
        self.documents.pop(path, None)
        self.changed(path)

    def changed(self, path: str) -> None:
        """Check again each open file that may import this one, or have its settings in it."""
        name = Path(path).parent.name if Path(path).stem == "__init__" else Path(path).stem
        for each in self.documents.values():
            is_read = Path(path).name in FILE_NAMES or (each.checked and name in each.checked.names)
            if is_read and each.path != path:
                each.progress = min(each.progress, Progress.PARTLY_CHECKED)
        self.interrupt()
        if self._task is None or self._task.done():
            self._task = asyncio.get_running_loop().create_task(self._work())

    def interrupt(self) -> None:
        self._moment += 1

    async def reached(self, path: str, progress: Progress) -> Document | None:
        """Wait until an open file's present text has been checked this far."""
        while (document := self.documents.get(path)) and (
            document.progress < (progress if document.checked else max(progress, Progress.CHECKED))
        ):
            await self._advanced.wait()
        return document

    def shapes(self, checked: Checked) -> dict[Site, Seen]:
        return shapes_in(checked, [each.checked for each in self.documents.values() if each.checked])

    def _unfinished(self) -> list[Document]:
        return [each for each in self.documents.values() if each.progress < Progress.CHECKED]

    async def _work(self) -> None:
        while unfinished := self._unfinished():
            document, moment = min(unfinished, key=lambda each: each.progress), self._moment
            try:
                await self._advance(document)
            except Outdated:
                pass
            except Exception:
                document.progress = Progress(document.progress + (self._moment == moment))
                self._log(f"cannot check {document.path}:\n{traceback.format_exc()}")
            self._wake()
        for document in self.documents.values():
            document.progress = Progress.SETTLED
        self._wake()
        for document in self.documents.values():
            if document.checked and document.checked.source.text == document.good_text:
                hints = hints_of(document.checked, self.shapes(document.checked))
                if hints != document.hints:
                    document.hints = hints
                    self._publish(document)

    def _wake(self) -> None:
        self._advanced.set()
        self._advanced.clear()

    async def _advance(self, document: Document) -> None:
        touched = document.edit().touched if document.progress is Progress.EDITED else None
        checked = await self._check(document, touched)
        if checked is None:
            document.progress = Progress.CHECKED
        else:
            self._take(document, checked)
            document.progress = Progress(document.progress + 1)
            for fault in checked.faults:
                self._log(f"cannot check {fault}")
        self._publish(document)

    async def _check(self, document: Document, touched: Collection[int] | None) -> Checked | None:
        moment = self._moment
        # While another file has a syntax error, this one sees it as it last was.
        texts = {path: each.good_text or each.text for path, each in self.documents.items()}
        texts[document.path] = document.text
        checked = await asyncio.get_running_loop().run_in_executor(
            self._thread,
            lambda: checking.check(
                document.path, texts, self.roots, lambda: self._moment != moment, touched, document.checked
            ),
        )
        if self._moment != moment:
            raise Outdated
        return checked

    def _take(self, document: Document, checked: Checked) -> None:
        findings, hints = checked.findings, hints_of(checked, self.shapes(checked))
        if checked.part is None:
            document.checked = checked
        else:
            others = [each for each in document.current_findings() if each.site.line not in checked.part]
            # A full check reports a function's own fault there, and not again at each call.
            reported = {each.site[:2] for each in others}
            findings = others + [e for e in findings if reported.isdisjoint(site[:2] for site in e.chain)]
        if checked.part is not None or len(self._unfinished()) > 1:
            # A shape may yet come from a caller, so a known one does not give way to a lost one.
            earlier = {each.line: each for each in document.current_hints()}
            edited = document.edit().touched
            fresh = [
                each
                for each in hints
                if each.line not in earlier
                or each.line in edited
                or (not each.is_lost and (checked.part is None or each.line in checked.part))
            ]
            replaced = edited | {each.line for each in fresh}
            hints = sorted(fresh + [each for line, each in earlier.items() if line not in replaced])
        document.good_text, document.findings, document.hints = document.text, findings, hints
