"""What pyright's own server shows, with no help from ours."""

import sys

import pytest
import pytest_lsp
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient

PROGRAM = """\
import shaped as sh
from shaped import L, Tensor, f32, nn

grid = sh.zeros((2, 3))
ids = sh.randint(0, 9, (len(grid), 300))

def rows(x: Tensor[f32, int, L[3]]) -> int:
    return len(x)

rows(grid)
stages = [nn.Sequential(nn.Linear(3, 4), nn.ReLU())]
stages.append(nn.Sequential(nn.LayerNorm(4)))
wrong: Tensor[f32, int, int] = ids

from typing import TypeVar
from shaped.dims import Batch, In, Out
DT = TypeVar("DT", bound=sh.DType)

class Doubled(nn.Linear[In, Out]):
    def __call__(self, x: Tensor[DT, *Batch, In]) -> Tensor[DT, *Batch, Out]:
        return 2 * super().__call__(x)
"""


@pytest_lsp.fixture(config=ClientServerConfig([sys.executable, "-m", "pyright.langserver", "--stdio"]))
async def client(lsp_client: LanguageClient):
    lsp_client.set_configuration({"pythonPath": sys.executable}, section="python")
    capabilities = types.ClientCapabilities(types.WorkspaceClientCapabilities(configuration=True))
    await lsp_client.initialize_session(types.InitializeParams(capabilities))
    yield
    await lsp_client.shutdown_session()


@pytest.mark.asyncio
async def test_constructors_show_their_shapes_and_only_the_wrong_line_is_rejected(client, tmp_path):
    uri = (tmp_path / "model.py").as_uri()
    item = types.TextDocumentItem(uri, "python", 1, PROGRAM)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    await client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    assert [each.range.start.line for each in client.diagnostics[uri]] == [12]
    shown = [
        await client.text_document_hover_async(
            types.HoverParams(types.TextDocumentIdentifier(uri), types.Position(line, 1))
        )
        for line in (3, 4)
    ]
    assert [each.contents.value for each in shown] == [
        "(variable) grid: Created[f32, tuple[Literal[2], Literal[3]]]",
        "(variable) ids: Created[i64, tuple[int, Literal[300]]]",
    ]
