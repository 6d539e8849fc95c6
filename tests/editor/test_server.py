"""`shaped lsp`, end to end. One server answers all the tests, each of which has a folder of its own."""

import asyncio
import re
import sys
from itertools import count

import pytest
import pytest_lsp
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from typecheck_tests.harness.checkers import run_module

pytestmark = pytest.mark.asyncio(loop_scope="module")

HEAD = "import shaped as sh\nfrom shaped import L, Tensor, f32, nn\nfrom shaped.dims import B, D, H, K, T\n"
MODEL = f"""{HEAD}from typing import Generic
class Attention(nn.Module, Generic[D]):
    def __init__(self, width: D):
        self.project = nn.Linear(width, 3 * width)

    def __call__(self, x: Tensor[f32, B, T, D]):
        wide = self.project(x)
        q, k, v = wide.chunk(3, axis=2)
        return (q @ k.transpose(1, 2)).softmax(2) @ v
"""
MODEL_HINTS = {10: "f32 (B, T, 3*D)", 11: "f32 (B, T, D), f32 (B, T, D), f32 (B, T, D)", 12: "f32 (B, T, D)"}
EVERYTHING = types.Range(types.Position(0, 0), types.Position(10_000, 0))
# No input is known to make the analysis fail, so the server under test fails for files of one name.
SERVER = """
import sys
from shaped import cli
from shaped.analysis import roots

def check_module(m, check=roots.check_module):
    return 1 / 0 if m.source.module == "fatal" else check(m)

roots.check_module = check_module
sys.exit(cli.main(["lsp"]))
"""


@pytest_lsp.fixture(
    config=ClientServerConfig([sys.executable, "-c", SERVER]), scope="module", loop_scope="module"
)
async def client(lsp_client: LanguageClient):
    lsp_client.feature(types.CLIENT_REGISTER_CAPABILITY)(lambda params: None)
    await lsp_client.initialize_session(types.InitializeParams(client_capabilities("visual-studio-code")))
    yield
    await lsp_client.shutdown_session()


def units(text):
    return len(text.encode("utf-16-le")) // 2


class Buffer:
    """A file that is open in the editor, and never saved."""

    def __init__(self, client, path, text):
        self.client, self.uri, self.text, self._versions = client, path.as_uri(), text, count(2)
        self.id = types.TextDocumentIdentifier(self.uri)
        item = types.TextDocumentItem(self.uri, "python", 1, text)
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def write(self, text):
        self.text, name = text, types.VersionedTextDocumentIdentifier(next(self._versions), self.uri)
        change = types.TextDocumentContentChangeWholeDocument(text)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(name, [change]))

    def close(self):
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(self.id))

    def offset(self, position):
        lines = re.findall(r"[^\n]*\n|[^\n]*$", self.text)
        start = lines[position.line].encode("utf-16-le")[: 2 * position.character].decode("utf-16-le")
        return len("".join(lines[: position.line]) + start)

    def within(self, span):
        return self.text[self.offset(span.start) : self.offset(span.end)]

    def place(self, marked):
        """Where the `|` is in a piece of the text."""
        *earlier, last = self.text[: self.text.index(marked.replace("|", "")) + marked.index("|")].split("\n")
        return types.Position(len(earlier), units(last))

    async def hints(self):
        self.placed = await self.client.text_document_inlay_hint_async(
            types.InlayHintParams(self.id, EVERYTHING)
        )
        return {hint.position.line + 1: hint.label for hint in self.placed}

    async def errors(self):
        await self.hints()
        return list(self.client.diagnostics.get(self.uri, ()))

    async def hover(self, marked):
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, self.place(marked)))
        return found and (
            self.within(found.range),
            found.contents.value.split("\n", 1)[1].rpartition("\n")[0],
        )

    async def fixed(self, marked):
        """The text after each quick fix that is offered at a place."""
        at = self.place(marked)
        params = types.CodeActionParams(self.id, types.Range(at, at), types.CodeActionContext([]))
        texts = []
        for action in await self.client.text_document_code_action_async(params):
            text = self.text
            for edit in sorted(action.edit.changes[self.uri], key=lambda e: -self.offset(e.range.start)):
                text = (
                    text[: self.offset(edit.range.start)]
                    + edit.new_text
                    + text[self.offset(edit.range.end) :]
                )
            texts.append(text)
        return texts


@pytest.fixture
def edit(client, tmp_path):
    opened = []

    def open_buffer(text, name="model.py"):
        opened.append(Buffer(client, tmp_path / name, text))
        return opened[-1]

    yield open_buffer
    for each in opened:
        each.close()


async def test_errors_and_hints_follow_unsaved_text(edit):
    buffer = edit(MODEL)
    assert (await buffer.hints(), await buffer.errors()) == (MODEL_HINTS, [])
    buffer.write(MODEL.replace("k.transpose(1, 2)", "k"))
    [error] = await buffer.errors()
    assert (buffer.within(error.range), error.code, error.source) == ("q @ k", "shape", "shaped")
    assert "(B, T, D) by (B, T, D)" in error.message
    buffer.write(MODEL.replace("3 * width", "6 * width"))
    assert (await buffer.hints())[10] == "f32 (B, T, 6*D)"
    assert await buffer.errors() == []


async def test_a_burst_of_edits_ends_with_the_last(edit):
    buffer = edit(MODEL)
    for factor in range(1, 40):
        buffer.write(MODEL.replace("3 * width", f"{3 * factor} * width"))
        await asyncio.sleep(0.002)
    assert (await buffer.hints())[10] == "f32 (B, T, 117*D)"


async def test_the_first_report_of_an_edit_has_its_error_and_keeps_the_others(edit, client):
    text = MODEL + "\ndef other():\n    return sh.eye(2) @ sh.eye(3)\n"
    buffer = edit(text)
    await buffer.hints()
    buffer.write(text.replace("        return (q @ k.transpose(1, 2))", "\n        return (q @ k)"))
    first = await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    assert {buffer.within(each.range) for each in first.diagnostics} == {"q @ k", "sh.eye(2) @ sh.eye(3)"}


async def test_a_syntax_error_keeps_the_hints_on_their_lines(edit):
    buffer = edit(MODEL)
    await buffer.hints()
    buffer.write("# new\n" + MODEL.replace("self.project(x)", "self.project(x) + ("))
    assert await buffer.hints() == {line + 1: hint for line, hint in MODEL_HINTS.items()}
    assert buffer.placed[0].position == buffer.place("(x) + (|")
    assert await buffer.hover("|wide.chunk") == ("wide", "f32 (B, T, 3*D)")
    buffer.write("# all gone\n")
    assert await buffer.hints() == {}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_ranges_count_as_the_editor_does(edit, newline):
    text = "import shaped as sh\n# \x0c \u2028\né = '😀𝑥'; größe = sh.eye(2); größe @ sh.eye(3)\n"  # noqa: RUF001
    buffer = edit(text.replace("\n", newline))
    [error] = await buffer.errors()
    assert buffer.within(error.range) == "größe @ sh.eye(3)"
    assert [each.position for each in buffer.placed] == [buffer.place("sh.eye(2)|")]
    assert await buffer.hover("größ|e @") == ("größe", "f32 (2, 2)")


async def test_edits_in_another_file_count_saved_or_not(edit, client, tmp_path):
    blocks = "import shaped as sh\n\ndef project(x):\n    y = x @ sh.ones((3, 5))\n    return y\n"
    (tmp_path / "blocks.py").write_text(blocks)
    train = edit("import shaped as sh\nfrom blocks import project\nout = project(sh.ones((2, 3)))\n")
    assert await train.hints() == {3: "f32 (2, 5)"}

    other = edit(blocks, "blocks.py")
    assert await other.hints() == {4: "f32 (2, 5)", 5: "f32 (2, 5)"}
    other.write(blocks.replace("(3, 5)", "(4, 5)"))
    [error] = await train.errors()
    [link] = error.related_information
    assert (link.location.uri, other.within(link.location.range)) == (other.uri, "x @ sh.ones((4, 5))")
    other.write(other.text + "def (")
    assert len(await train.errors()) == 1

    other.close()
    assert await train.errors() == []
    (tmp_path / "blocks.py").write_text(blocks.replace("5", "7"))
    event = types.FileEvent(other.uri, types.FileChangeType.Changed)
    client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
    assert await train.hints() == {3: "f32 (2, 7)"}


async def test_hover(edit):
    buffer = edit(MODEL)
    expected = {
        "(q |@ k": ("q @ k.transpose(1, 2)", "f32 (B, T, T)"),
        "k.trans|pose": ("k.transpose(1, 2)", "f32 (B, D, T)"),
        "|wide = ": ("wide", "f32 (B, T, 3*D)"),
        "q, |k, v": ("k", "f32 (B, T, D)"),
        "self, |x:": ("x: Tensor[f32, B, T, D]", "f32 (B, T, D)"),
        "softmax(|2)": None,
        "|import shaped": None,
    }
    assert {marked: await buffer.hover(marked) for marked in expected} == expected
    for marked in ("self.pro|ject(x)", "self.pro|ject = "):
        name, text = await buffer.hover(marked)
        assert name == "self.project"
        assert text.splitlines()[:2] == ["Linear(in_features=D, out_features=3*D)", "  weight: f32 (3*D, D)"]


HEADS = "x: Tensor[f32, B, H, T, K]", "b, h, t, k = x.shape"
COLUMN = "x: Tensor[f32, B, L[1]], y: Tensor[f32, B]", "pass"


@pytest.mark.parametrize(
    ("start", "wrong", "fixes"),
    [
        (COLUMN, "x - y", ["x.squeeze(1) - y", "x - y[:, None]"]),
        (COLUMN, "-y * 2 < x + 1", ["-y * 2 < (x + 1).squeeze(1)", "(-y * 2)[:, None] < x + 1"]),
        (COLUMN, "sh.mse_loss(x, y)", ["sh.mse_loss(x.squeeze(1), y)", "sh.mse_loss(x, y[:, None])"]),
        (("x: Tensor[f32, B, T]", "pass"), "x / x.sum(1)", ["x / x.sum(1)[:, None]"]),
        (("x: Tensor[f32, B, L[1], D], y: Tensor[f32, T, D]", "pass"), "x + y", ["x + y[None]"]),
        (HEADS, "x.reshape_like((b, t, h * k))", ["x.permute(0, 2, 1, 3).reshape_like((b, t, h * k))"]),
        (HEADS, "x.reshape[b, t, h, k]()", ["x.permute(0, 2, 1, 3)"]),
        (
            ("x: Tensor[f32, B, T, sh.Mul[H, K]], h: H, k: K", "b, t, _ = x.shape"),
            "sh.reshape_like(x, (b, h, t, k))",
            ["sh.reshape_like(x, (b, t, h, k)).permute(0, 2, 1, 3)"],
        ),
        (COLUMN, "x @ x", []),
        (("x: Tensor[f32, B, T, H, K], y: Tensor[f32, T, K]", "pass"), "x * y", []),
    ],
)
async def test_each_quick_fix_ends_the_error(edit, start, wrong, fixes):
    program = f"{HEAD}def f({start[0]}):\n    {start[1]}\n    z = {{}}\n"
    buffer = edit(program.format(wrong))
    assert len(await buffer.errors()) == 1
    fixed = await buffer.fixed("z = |")
    assert fixed == [program.format(each) for each in fixes]
    for text in fixed:
        buffer.write(text)
        assert await buffer.errors() == []


@pytest.mark.parametrize(
    ("signature", "body", "annotated"),
    [
        ("(x: Tensor[f32, B, T])", "return sh.concat([x, x], 1)", " -> Tensor[f32, B, sh.Mul[L[2], T]]"),
        ("(x: Tensor[f32, B], s=')')", "return x, x.sum()", " -> tuple[Tensor[f32, B], Tensor[f32]]"),
        ("(x: Tensor[f32, B], flag)", "if flag: return x", None),
        ("(x)", "return sh.relu(x)", None),
    ],
)
async def test_the_inferred_result_can_be_written(edit, signature, body, annotated):
    program = f"{HEAD}def f{signature}{{}}:\n    {body}\n"
    buffer = edit(program.format(""))
    assert await buffer.fixed("def |f") == [program.format(annotated)] * bool(annotated)
    buffer.write(program.format(annotated or ""))
    assert (await buffer.errors(), await buffer.fixed("def |f")) == ([], [])


async def test_a_wrong_annotation_is_replaced_and_its_names_imported(edit):
    program = "from shaped import Tensor, f32, ones\n{}\ndef f() -> Tensor[f32{}]:\n    return ones((2,))\n"
    buffer = edit(program.format("", ""))
    assert await buffer.fixed("return |ones") == [program.format("from shaped import L\n", ", L[2]")]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("mypy.ini", "[mypy]\nmypy_path = vendor\n", [5, 6, 7]),
        ("mypy.ini", "[mypy]\nmypy_path = vendor\n[mypy-blocks]\nfollow_imports = skip\n", [5, 6]),
        ("setup.cfg", "[mypy]\ndisable_error_code = dtype\n", [5]),
        ("pyproject.toml", '[[tool.mypy.overrides]]\nmodule = "model"\nignore_errors = true\n', []),
        (
            ".mypy.ini",
            "[mypy]\ndisable_error_code = shape, dtype\n[mypy-model]\nenable_error_code = dtype",
            [6],
        ),
    ],
)
async def test_it_reads_the_configuration_of_mypy(edit, client, tmp_path, name, settings, expected):
    folder = tmp_path / "project"
    for each in (folder, tmp_path / "vendor"):
        each.mkdir()
    (tmp_path / "vendor" / "blocks.py").write_text("import shaped as sh\nweight = sh.ones((4, 5))\n")
    text = f"{HEAD}from blocks import weight\nsh.ones((2,)) + sh.ones((3,))\nsh.ones((2,)) + sh.arange(2)\n"
    (folder / "model.py").write_text(text := f"{text}sh.ones((2, 3)) @ weight\n")
    buffer = edit(text, "project/model.py")
    assert len(await buffer.errors()) == 2

    (tmp_path / name).write_text(settings)
    event = types.FileEvent((tmp_path / name).as_uri(), types.FileChangeType.Created)
    client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
    assert [each.range.start.line + 1 for each in await buffer.errors()] == expected
    if name == ".mypy.ini":  # A run of mypy takes seconds.
        printed = run_module(tmp_path, "shaped", "check", "project/model.py").stdout
        assert (
            list(map(int, re.findall(r"model.py:(\d+): error: .*\[(?:shape|dtype)\]", printed))) == expected
        )


@pytest.mark.parametrize(
    "settings", [b"[mypy", b"\xff", b"[mypy]\n[mypy-model]\ndisable_error_code = nonsense"]
)
async def test_a_faulty_configuration_is_passed_over(edit, tmp_path, settings):
    (tmp_path / "mypy.ini").write_bytes(settings)
    assert len(await edit(f"{HEAD}sh.ones((2,)) + sh.ones((3,))\n").errors()) == 1


async def test_its_answers_are_those_of_the_commands(edit, tmp_path):
    text = f"""{MODEL}
def join(a, b):
    return a @ b

def main():
    y = Attention(8)(sh.ones((2, 3, 8)))
    join(y, y)
    y + sh.arange(8)
    y.reshape[5, 5]()  # type: ignore[shape]
    y.reshape[5, 6]()  # type: ignore[dtype]
"""
    (tmp_path / "model.py").write_text(text)
    done = run_module(tmp_path, "shaped", "shapes", "model.py")
    buffer = edit(text)
    errors = [f"{e.range.start.line + 1}: error: {e.message}  [{e.code}]" for e in await buffer.errors()]
    assert len(errors) == 3
    assert errors == re.findall(r"^model.py:(\d+: error: .*)", done.stderr, re.MULTILINE)
    rows = enumerate(zip(text.splitlines(), done.stdout.splitlines(), strict=True), start=1)
    listed = {line: new[len(old) + 4 :].partition("  <-")[0] for line, (old, new) in rows if new != old}
    assert await buffer.hints() == {line: shape for line, shape in listed.items() if shape != "? ?"}


@pytest.mark.parametrize(
    "text",
    [
        "x = " + "(" * 5000,
        "x = 1" + "+1" * 100_000,
        "x = sh.eye(2)" + ".exp()" * 4000,
        "x = '\0'",
        "x = '\ud800'",
    ],
    ids=["brackets", "sum", "chain", "null", "surrogate"],
)
async def test_strange_text_leaves_the_server_running(edit, text):
    await edit(f"{HEAD}{text}\n", "strange.py").hints()
    assert await edit(MODEL).hints() == MODEL_HINTS


async def test_a_fault_in_one_file_is_logged(edit, client):
    assert await edit(MODEL, "fatal.py").hints() == {}
    assert "ZeroDivisionError" in client.log_messages[-1].message
    assert await edit(MODEL).hints() == MODEL_HINTS
