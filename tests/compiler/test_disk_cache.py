"""Compiled code is kept on disk, and nothing that happens to it there can change a result."""

import os
import subprocess
import sys

import pytest

import shaped as sh
from shaped.compiler.cpu import assembly
from shaped.runtime import cache

PROGRAM = """
import sys, shaped as sh
sh.seed(0)
model = sh.nn.Sequential(sh.nn.Linear(200, 200), sh.nn.GRU(200, 4))
with sh.no_grad():
    result = sh.jit(lambda x: model(x)[0].sum(0).argsort() + model(x)[0].argmax())(sh.normal((9, 30, 200)))
print(result.tolist(), "shaped.compiler.lowering.primitives" in sys.modules)
"""


def start(folder):
    environment = os.environ | {"SHAPED_CACHE_DIR": str(folder)}
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, text=True
    )


def test_a_second_process_compiles_nothing(tmp_path):
    together = [each.communicate()[0] for each in (start(tmp_path), start(tmp_path))]
    later = start(tmp_path).communicate()[0]
    assert len({each.rpartition(" ")[0] for each in (*together, later)}) == 1
    assert later.startswith("[[") and later.endswith("False\n")
    assert any(each.endswith("True\n") for each in together)


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """With the cache in `tmp_path`, a list that grows by one for each graph that is compiled."""
    sh.jit(sh.exp)(sh.ones((1,)))
    monkeypatch.setenv("SHAPED_CACHE_DIR", str(tmp_path / "cache"))
    made, original = [], assembly.assemble
    monkeypatch.setattr(assembly, "assemble", lambda *call: made.append(None) or original(*call))
    return made


def tripled(scale=3):
    return sh.jit(lambda x: x * scale)(sh.tensor([1.0, 2.0])).tolist()


def test_the_key_covers_numbers_layouts_and_the_library(compiles, monkeypatch):
    assert ([tripled(), tripled(), tripled(4)], len(compiles)) == ([[3, 6], [3, 6], [4, 8]], 2)
    x = sh.tensor([[1, 2], [3, 4]])
    assert [sh.jit(lambda x: x[0] + 1)(each).tolist() for each in (x, x.transpose())] == [[2, 3], [2, 4]]
    monkeypatch.setattr(cache, "_library", lambda: b"another release")
    assert (tripled(), len(compiles)) == ([3, 6], 5)


def test_a_user_s_kernel_is_never_taken_from_the_cache(compiles):
    for gain in (2, 5):
        op = sh.register_op(
            "gain", rule=lambda x: x, kernel=lambda xp, x, gain=gain: x * gain, elementwise=True
        )
        assert sh.jit(op)(sh.ones(())).item() == gain


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path, other: path.write_bytes(path.read_bytes()[:-9]),
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes()[:-40] + bytes(40)),
        lambda path, other: path.write_bytes(other.read_bytes()),
        lambda path, other: path.chmod(0o666),
        lambda path, other: (path.unlink(), path.symlink_to(other)),
    ],
    ids=["cut", "empty", "changed", "another's", "writable by all", "a link"],
)
def test_a_damaged_or_foreign_entry_is_made_again(spoil, compiles, tmp_path):
    tripled(4)
    (other,) = (tmp_path / "cache").iterdir()
    tripled()
    (entry,) = set((tmp_path / "cache").iterdir()) - {other}
    spoil(entry, other)
    assert ([tripled(), tripled()], len(compiles)) == ([[3, 6]] * 2, 3)
    assert entry.stat().st_mode & 0o077 == 0


def test_a_folder_that_cannot_be_written(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert ([tripled(), tripled()], len(compiles)) == ([[3, 6]] * 2, 2)


def test_a_full_disk_leaves_nothing_behind(compiles, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert (tripled(), list((tmp_path / "cache").iterdir())) == ([3, 6], [])


def test_the_oldest_entries_go_and_other_files_stay(compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3600)
    monkeypatch.setattr(cache, "MEASURED_EVERY", 1)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "notes.txt").write_bytes(bytes(9000))
    for number in range(9):
        cache.stored(str(number), lambda: bytes(1000))
    assert len(list((tmp_path / "cache").iterdir())) == 4
    assert cache.stored("8", lambda: b"new") == bytes(1000)
