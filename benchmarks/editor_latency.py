"""Times `shaped lsp` and Pyrefly's server as a model of 500 lines is edited, and follows the server's memory.

    PYTHONPATH=STUBS python -m benchmarks.editor_latency [--edits N] [--memory N] [--no-pyrefly]

`benchmarks.pyrefly_catches` says how to install STUBS. The model is several examples in one file, in a project of
20 files, and Pyrefly gets the same in PyTorch's spelling. Each edit is one of `benchmarks.mutants`. An answer is a
report of errors, and then the reply to a request for the file's hints. "New error" is the time to the first answer
that has one, over the edits in which that server finds one. "Whole file" is the time until `shaped lsp` has checked
every function. The figures are medians.
"""

import argparse
import ast
import asyncio
import json
import random
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
from lsprotocol import types
from pygls.lsp.client import LanguageClient
from pygls.protocol import LanguageServerProtocol

from benchmarks.mutants import Model, models, mutants
from benchmarks.rounds import duration, print_row

SUITES = {
    "annotated": ["bert", "gpt2", "llama", "resnet", "unet", "vit", "lstm"],
    "unannotated": ["nanogpt", "swin", "mixtral", "mamba"],
}
SERVERS = {"shaped": [sys.executable, "-m", "shaped", "lsp"], "Pyrefly": ["pyrefly", "lsp"]}
FILES = 20
EVERYTHING = types.Range(types.Position(0, 0), types.Position(10_000, 0))
CAPABILITIES = types.ClientCapabilities(
    types.WorkspaceClientCapabilities(inlay_hint=types.InlayHintWorkspaceClientCapabilities(True)),
    types.TextDocumentClientCapabilities(
        publish_diagnostics=types.PublishDiagnosticsClientCapabilities(version_support=True),
        inlay_hint=types.InlayHintClientCapabilities(),
    ),
)


def joined(parts: list[Model]) -> str:
    """The models as one program, each with a suffix on the names that it defines."""
    texts = []
    for number, part in enumerate(parts):
        names = [e.name for e in ast.parse(part.source).body if isinstance(e, ast.FunctionDef | ast.ClassDef)]
        texts.append(re.sub(rf"(?<![.\w])({'|'.join(names)})\b", rf"\g<1>_{number}", part.source))
    return "\n\n".join(texts)


def edits_of(parts: list[Model], count: int) -> list[str]:
    every = [each for part in parts for each in mutants(part)]
    return [
        joined([part._replace(source=each.source) if part is each.model else part for part in parts])
        for each in random.Random(0).sample(every, count)
    ]


class Timing(NamedTuple):
    first_answer: float
    new_error: float | None
    whole_file: float


class Protocol(LanguageServerProtocol):
    def get_result_type(self, method: str) -> type | None:
        """Replies stay as plain JSON: lsprotocol cannot read Pyrefly's list of capabilities."""
        return None


class Editor:
    """A client with one open file."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.uri, self.version = folder, (folder / "model.py").as_uri(), 0
        self.client = LanguageClient("benchmark", "1", protocol_cls=Protocol)
        self.reports: asyncio.Queue[set[str]] = asyncio.Queue()
        for method in (types.WORKSPACE_INLAY_HINT_REFRESH, types.WINDOW_LOG_MESSAGE):
            self.client.feature(method)(lambda params: None)

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def report(params: types.PublishDiagnosticsParams) -> None:
            if (params.uri, params.version) == (self.uri, self.version):
                self.reports.put_nowait({each.message for each in params.diagnostics})

    async def start(self, command: list[str], text: str) -> set[str]:
        await self.client.start_io(*command, cwd=self.folder)
        folders = [types.WorkspaceFolder(self.folder.as_uri(), "project")]
        await self.client.initialize_async(types.InitializeParams(CAPABILITIES, workspace_folders=folders))
        self.client.initialized(types.InitializedParams())
        item = types.TextDocumentItem(self.uri, "python", self.version, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        errors = await self.reports.get()
        assert await self.hints(), "the server gives no hints"
        return errors

    async def stop(self) -> None:
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()

    def write(self, text: str) -> None:
        self.version, self.reports = self.version + 1, asyncio.Queue()
        name = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(name, [change]))

    async def hints(self) -> object:
        params = types.InlayHintParams(types.TextDocumentIdentifier(self.uri), EVERYTHING)
        return await self.client.text_document_inlay_hint_async(params)

    async def hover(self) -> float:
        params = types.HoverParams(types.TextDocumentIdentifier(self.uri), types.Position(0, 0))
        await self.client.text_document_hover_async(params)
        return time.perf_counter()

    async def timed(self, text: str, known: set[str]) -> Timing:
        start, answers = time.perf_counter(), []

        async def follow() -> None:
            errors = known
            while errors <= known:
                errors = await self.reports.get()
                await self.hints()
                answers.append(time.perf_counter() - start)

        self.write(text)
        following = asyncio.create_task(follow())
        whole = await self.hover() - start
        try:
            await asyncio.wait_for(following, 0.5)
        except TimeoutError:
            return Timing(answers[0], None, whole)
        return Timing(answers[0], answers[-1], whole)


def make_project(folder: Path, text: str, parts: list[Model], spell) -> None:
    files = {"model": text}
    for part in parts:
        files |= part.configs
    for other in models().values():
        if other not in parts and len(files) + len(other.configs) < FILES:
            files |= {other.name: spell(other.source), **other.configs}
    for name, source in files.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    settings = f'python-version = "3.13"\npython-interpreter-path = {json.dumps(sys.executable)}\n'
    (folder / "pyrefly.toml").write_text(settings, encoding="utf-8")


async def latency(server: str, suite: str, count: int, folder: Path) -> None:
    spell = str
    if server == "Pyrefly":
        from benchmarks.torch_spelling import in_torch as spell
    parts = [models()[name] for name in SUITES[suite]]
    text = spell(joined(parts))
    make_project(folder, text, parts, spell)
    warming = Editor(folder)
    await warming.start(SERVERS[server], text)
    await warming.stop()

    editor, start = Editor(folder), time.perf_counter()
    known = await editor.start(SERVERS[server], text)
    start_up, timings = time.perf_counter() - start, []
    for edit in map(spell, edits_of(parts, count)):
        timings.append(await editor.timed(edit, known))
        editor.write(text)
        await editor.reports.get()
    await editor.stop()
    errors = [each.new_error for each in timings if each.new_error is not None]
    print_row(
        f"{suite}, {len(joined(parts).splitlines())} lines",
        server,
        duration(start_up),
        summary([each.first_answer for each in timings]),
        summary(errors),
        duration(statistics.median(each.whole_file for each in timings)) if server == "shaped" else "",
    )


def summary(seconds: list[float]) -> str:
    if not seconds:
        return "none found"
    quick = f"{sum(each <= 0.3 for each in seconds)} of {len(seconds)} within 300 ms"
    return f"{duration(statistics.median(seconds))} (slowest {duration(max(seconds))}; {quick})"


async def memory(count: int, folder: Path) -> None:
    """Each edit is new text. One in 50 is checked in full, and the others give way to the next."""
    parts = [models()[name] for name in SUITES["annotated"]]
    make_project(folder, joined(parts), parts, str)
    editor, edits = Editor(folder), edits_of(parts, 50)
    await editor.start(SERVERS["shaped"], joined(parts))
    [process] = [each for each in psutil.Process().children() if "lsp" in each.cmdline()]
    print_row("Edits", "Resident memory", is_header=True)
    for number in range(1, count + 1):
        editor.write(f"{edits[number // 20 % len(edits)]}# edit {number}\n" if number % 2 else joined(parts))
        await editor.reports.get()
        if number % 50 == 0:
            await editor.hover()
        if number % 100 == 0:
            print_row(number, f"{process.memory_info().rss / 2**20:.0f} MB")
    await editor.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--edits", type=int, default=30)
    parser.add_argument("--memory", type=int, default=1000, help="the number of edits for the memory test")
    parser.add_argument("--no-pyrefly", action="store_true")
    options = parser.parse_args()
    if options.edits:
        columns = "Start", "First answer", "New error", "Whole file"
        print_row("Model", "Server", *columns, is_header=True)
    for suite in SUITES if options.edits else ():
        for server in list(SERVERS)[: 1 if options.no_pyrefly else None]:
            with tempfile.TemporaryDirectory() as folder:
                asyncio.run(latency(server, suite, options.edits, Path(folder)))
    if options.memory:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(memory(options.memory, Path(folder)))


if __name__ == "__main__":
    main()
