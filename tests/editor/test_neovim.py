"""The server in a real editor, set up as the manual says."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODEL = """\
import shaped as sh
größe = sh.ones((4, 1))
é = "😀"; errors = größe - sh.ones((4,))
"""
# Reads the hints and errors that Neovim shows, applies the first quick fix, and reads them again.
SCRIPT = """
local function shown(errors, hints)
  assert(vim.wait(60000, function()
    return #vim.diagnostic.get(0) == errors and #vim.lsp.inlay_hint.get({ bufnr = 0 }) == hints
  end), "the server's answers did not come")
  local found = { errors = {}, hints = {} }
  for _, each in ipairs(vim.diagnostic.get(0)) do
    table.insert(found.errors, vim.api.nvim_buf_get_text(0, each.lnum, each.col, each.end_lnum, each.end_col, {})[1])
  end
  for _, each in ipairs(vim.lsp.inlay_hint.get({ bufnr = 0 })) do
    table.insert(found.hints, each.inlay_hint.label)
  end
  return found
end

vim.cmd.edit("model.py")
local before = shown(1, 1)
vim.api.nvim_win_set_cursor(0, { 3, 0 })
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find("squeeze") end })
assert(vim.wait(60000, function()
  local last = vim.lsp.inlay_hint.get({ bufnr = 0 })[2]
  return last and last.inlay_hint.label == "f32 (4,)"
end), "the hint did not change")
io.stdout:write(vim.json.encode({ before, shown(0, 2), vim.api.nvim_get_current_line() }))
"""


def neovim_version():
    if not shutil.which("nvim"):
        return ()
    banner = subprocess.run(["nvim", "--version"], capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.findall(r"\d+", banner)[:2]))


def test_neovim_shows_hints_and_errors_and_applies_a_fix(tmp_path):
    if neovim_version() < (0, 11):
        pytest.skip("needs Neovim 0.11 or newer")
    (tmp_path / "model.py").write_text(MODEL, encoding="utf-8")
    (tmp_path / "script.lua").write_text(SCRIPT, encoding="utf-8")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        ["nvim", "--headless", "-n", "-i", "NONE", "-u", ROOT / "editors" / "neovim.lua", "-l", "script.lua"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "XDG_STATE_HOME": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    before, after, line = json.loads(done.stdout)
    assert (before["errors"], before["hints"]) == (["größe - sh.ones((4,))"], ["f32 (4, 1)"])
    assert line == 'é = "😀"; errors = größe.squeeze(1) - sh.ones((4,))'
    assert after == {"errors": [], "hints": ["f32 (4, 1)", "f32 (4,)"]}


@pytest.mark.parametrize("name", ["neovim.lua", "helix.toml", "emacs.el"])
def test_the_manual_quotes_each_set_up(name):
    manual = (ROOT / "docs" / "editors.md").read_text(encoding="utf-8")
    assert (ROOT / "editors" / name).read_text(encoding="utf-8") in manual
