"""`shaped lsp`: the Language Server Protocol, over standard input and output."""

import gc
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

from shaped import __version__
from shaped.analysis import Finding, Site
from shaped.editor import annotating, fixes, hints
from shaped.editor.text import Difference, before, encoded, lines_of
from shaped.editor.workspace import Document, Progress, Workspace
from shaped.mypy.settings import FILE_NAMES

_LONGEST_HINT = 48
_STACK_BYTES = 2**27
_OBJECTS_PER_COLLECTION = 100_000


class Server(LanguageServer):
    def __init__(self) -> None:
        # In applying a partial change, pygls would count a form feed as a line break.
        super().__init__("shaped", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.files = Workspace(self._publish, self._log)
        self.uris: dict[str, str] = {}
        # The hints that the editor was last given for each file.
        self.shown: dict[str, list[hints.Hint]] = {}

    def offers(self, *names: str) -> bool:
        """Whether the client has this capability."""
        capability: object = self.client_capabilities
        for name in names:
            capability = getattr(capability, name, None)
        return bool(capability)

    def position(self, lines: list[str], line: int, column: int) -> types.Position:
        start = before(lines[line - 1], column) if line <= len(lines) else ""
        return types.Position(line - 1, self.workspace.position_codec.client_num_units(start))

    def range(self, lines: list[str], site: Site) -> types.Range:
        return types.Range(self.position(lines, *site[1:3]), self.position(lines, *site[3:]))

    def diagnostic(self, finding: Finding, lines: list[str], read: Mapping[str, str]) -> types.Diagnostic:
        related: list[types.DiagnosticRelatedInformation] = []
        for site in finding.chain[:0:-1] if finding.related else ():
            there = lines if site.path == finding.site.path else lines_of(read.get(site.path, ""))
            uri = self.uris.get(site.path) or Path(site.path).absolute().as_uri()
            location = types.Location(uri, self.range(there, site))
            message = "It is reached through this call" if related else "It arises here"
            related.append(types.DiagnosticRelatedInformation(location, message))
        return types.Diagnostic(
            self.range(lines, finding.site),
            finding.message,
            types.DiagnosticSeverity.Error if finding.code else types.DiagnosticSeverity.Information,
            code=finding.code,
            source="shaped",
            related_information=related or None,
        )

    def _publish(self, document: Document) -> None:
        uri, lines = self.uris[document.path], lines_of(document.text)
        read = document.checked.read if document.checked else {}
        found = [self.diagnostic(each, lines, read) for each in document.current_findings()]
        version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, version))
        is_stale = document.path in self.shown and self.shown[document.path] != document.current_hints()
        if is_stale and self.offers("workspace", "inlay_hint", "refresh_support"):
            del self.shown[document.path]
            self.workspace_inlay_hint_refresh(None)

    def _log(self, message: str) -> None:
        self.window_log_message(types.LogMessageParams(types.MessageType.Error, message))


server = Server()


def _path(uri: str) -> str:
    return str(Path(path)) if (path := uris.to_fs_path(uri)) else uri


@server.feature(types.INITIALIZED)
def _initialized(ls: Server, params: types.InitializedParams) -> None:
    _find_roots(ls, params)
    if ls.offers("workspace", "did_change_watched_files", "dynamic_registration"):
        watchers = [types.FileSystemWatcher(f"**/{name}") for name in ("*.py", *FILE_NAMES)]
        options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
        watch = types.Registration("sources", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
        ls.client_register_capability(types.RegistrationParams([watch]))


@server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)
def _find_roots(ls: Server, params: object) -> None:
    ls.files.roots = [_path(each) for each in (*ls.workspace.folders, ls.workspace.root_uri) if each]


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _written(ls: Server, params: types.DidOpenTextDocumentParams | types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    ls.uris[_path(uri)] = uri
    ls.shown.pop(_path(uri), None)
    ls.files.write(_path(uri), ls.workspace.get_text_document(uri).source.removeprefix("\ufeff"))


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    ls.files.close(_path(uri))
    ls.uris.pop(_path(uri), None)
    ls.shown.pop(_path(uri), None)
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


@server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
def _changed_on_disk(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    for change in params.changes:
        if _path(change.uri) not in ls.files.documents:
            ls.files.changed(_path(change.uri))


@server.feature(types.TEXT_DOCUMENT_INLAY_HINT)
async def _inlay_hints(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    # An editor that cannot be told to ask again must get the final hints.
    asks_again = ls.offers("workspace", "inlay_hint", "refresh_support")
    progress = Progress.PARTLY_CHECKED if asks_again else Progress.SETTLED
    document = await ls.files.reached(_path(params.text_document.uri), progress)
    if document is None:
        return []
    lines = lines_of(document.text)
    ls.shown[document.path] = document.current_hints()
    return [
        types.InlayHint(
            ls.position(lines, hint.line, hint.column),
            label := _shortened(hint.text),
            types.InlayHintKind.Type,
            tooltip=None if label == hint.text else hint.text,
            padding_left=True,
        )
        for hint in ls.shown[document.path]
        if params.range.start.line < hint.line <= params.range.end.line + 1
    ]


def _shortened(text: str) -> str:
    """As many of the alternatives as fit, and always the first."""
    while len(text) > _LONGEST_HINT and " or " in (kept := text.removesuffix(" or ...")):
        text = f"{kept.rpartition(' or ')[0]} or ..."
    return text


@server.feature(types.TEXT_DOCUMENT_HOVER)
async def _hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    document = await ls.files.reached(_path(params.text_document.uri), Progress.CHECKED)
    if document is None or document.checked is None:
        return None
    checked, lines = document.checked, lines_of(document.text)
    edit = Difference(checked.source.text, document.text)
    place = ls.workspace.position_codec.position_from_client_units(lines, params.position)
    line = next((old for old, new in edit.kept.items() if new == place.line + 1), 0)
    column = len(encoded(lines[place.line][: place.character]))
    found = hints.hover(checked, ls.files.shapes(checked), line, column)
    if found is None:
        return None
    site = edit.moved(found[0])
    content = types.MarkupContent(types.MarkupKind.Markdown, f"```python\n{found[1]}\n```")
    return types.Hover(content, ls.range(lines, site) if site else None)


@server.feature(
    types.TEXT_DOCUMENT_CODE_ACTION,
    types.CodeActionOptions([types.CodeActionKind.QuickFix]),
)
async def _code_actions(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    uri = params.text_document.uri
    document = await ls.files.reached(_path(uri), Progress.CHECKED)
    if document is None or document.checked is None or document.checked.source.text != document.text:
        return []
    checked, lines = document.checked, lines_of(document.text)
    first, last = params.range.start.line + 1, params.range.end.line + 1
    offered: list[tuple[fixes.Fix, list[types.Diagnostic] | None]] = [
        (fix, [ls.diagnostic(finding, lines, checked.read)])
        for finding in checked.findings
        if any(
            site.path == document.path and site.line <= last and first <= site.end_line
            for site in (finding.site, finding.chain[-1])
        )
        for fix in fixes.fixes_for(finding, checked.source, checked.shapes)
    ]
    if annotation := annotating.return_annotation(checked.source, checked.shapes, first):
        offered.append((annotation, None))
    return [
        types.CodeAction(
            fix.title,
            types.CodeActionKind.QuickFix,
            diagnostics,
            edit=types.WorkspaceEdit(
                {uri: [types.TextEdit(ls.range(lines, at), new) for at, new in fix.edits]}
            ),
        )
        for fix, diagnostics in offered
    ]


def serve() -> None:
    # The analysis recurses deeply, on a thread of its own, and must not keep the next edit waiting.
    threading.stack_size(_STACK_BYTES)
    sys.setswitchinterval(0.001)
    # A check makes many objects that die with it. Collecting need not stop for those, nor visit the loaded modules.
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION, 2, 2)
    try:
        server.start_io()
    finally:
        server.files.interrupt()
