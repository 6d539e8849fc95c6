"""`shaped check` and `shaped shapes`, and the agreement of warm runs and the daemon with cold ones."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import shaped

SCRIPT = """\
import shaped as sh

def main():
    x = sh.zeros((4, 6))
    x = x.transpose()
    x.reshape[5, 5]()
"""
LISTING = """\
from typing import TypeVar, TypeVarTuple
import shaped as sh

B = TypeVar("B", bound=int)
S = TypeVarTuple("S")
name = "é"
grid = sh.zeros(
    (4, 6)
)  # f32 (4, 6)
grid += 1  # f32 (4, 6)

def f(x: sh.Tensor[sh.f32, B, sh.L[6]], y: sh.Tensor[sh.i64, *S], axis: int) -> object:
    left, right = x.chunk(2, axis=1)  # f32 (B, 3), f32 (B, 3)
    unknown = x.sum(axis)  # f32 ?
    flags = y[..., None] > 0  # boolean (*S, 1)
    return x.flatten()  # f32 (6*B,)
"""
LAYER = """\
from typing import Final, Generic, TypeVar
import shaped as sh
from shaped import Div, L, Mul, Tensor, f32, nn

B = TypeVar("B", bound=int)
D = TypeVar("D", bound=int)
WIDTH: Final = 6

class Wide(nn.Module, Generic[D]):
    def __init__(self, width: D) -> None:
        self.half = width // 2
        self.layers = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU())
        self.bias = nn.Parameter(sh.zeros((3 * width,)))

    def __call__(self, x: Tensor[f32, B, D]) -> Tensor[f32, B, Mul[L[2], D]]:
        return self.layers(x)
"""
USER = """\
import shaped as sh
from layer import WIDTH, Wide

wide = Wide(WIDTH)
reveal_type(wide.layers(sh.ones((5, 6))))
reveal_type(sh.zeros((wide.half, WIDTH)) @ wide.bias[:WIDTH])
wide(sh.ones((5, 6))) + wide.bias
"""


def run(folder, *command, **environment):
    arguments = [sys.executable, "-m", *command]
    settings = {**os.environ, "PYTHONUTF8": "1", **environment}
    settings.pop("MYPY_CACHE_DIR", None)
    return subprocess.run(
        arguments, cwd=folder, env=settings, capture_output=True, encoding="utf-8", timeout=600
    )


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A folder with no configuration."""
    return tmp_path_factory.mktemp("bare")


def test_check_needs_no_configuration(bare):
    (bare / "script.py").write_text(SCRIPT)
    done = run(bare, "shaped", "check", "script.py")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [
        "script.py:6: error: cannot reshape (6, 4) to (5, 5): 24 elements, not 25  [shape]",
        "Found 1 error in 1 file (checked 1 source file)",
    ]
    (bare / "script.py").write_text(SCRIPT.replace("5, 5", "3, 8"))
    done = run(bare, "shaped", "check", "--no-error-summary", "script.py")
    assert (done.returncode, done.stdout) == (0, "")


def test_shapes_lists_a_file_cold_and_warm(bare):
    plain = "".join(line.partition("  # ")[0] + "\n" for line in LISTING.splitlines())
    (bare / "listed.py").write_text(plain, encoding="utf-8")
    for _ in range(2):
        done = run(bare, "shaped", "shapes", "listed.py")
        assert (done.returncode, done.stdout, done.stderr) == (0, LISTING, "")


def test_shapes_lists_a_file_with_errors(bare):
    (bare / "faulty.py").write_text(SCRIPT)
    done = run(bare, "shaped", "shapes", "faulty.py")
    assert done.returncode == 1
    assert "x = x.transpose()  # f32 (6, 4)" in done.stdout
    assert "24 elements, not 25" in done.stderr


@pytest.mark.parametrize("command", ["check", "shapes"])
@pytest.mark.parametrize("content", [None, b"def (", b"\xff\xfe = 1"], ids=["missing", "syntax", "encoding"])
def test_a_file_that_cannot_be_read_is_named(tmp_path, command, content):
    if content is not None:
        (tmp_path / "bad.py").write_bytes(content)
    done = run(tmp_path, "shaped", command, "bad.py")
    assert done.returncode == 2
    assert "bad.py" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_warm_runs_and_the_daemon_agree_with_cold_runs(tmp_path):
    library = tmp_path / "site" / "shaped"
    shutil.copytree(Path(shaped.__file__).parent, library, ignore=shutil.ignore_patterns("__pycache__"))
    project = tmp_path / "project"
    project.mkdir()
    (project / "mypy.ini").write_text("[mypy]\nplugins = shaped.mypy\nstrict = true\n")
    (project / "layer.py").write_text(LAYER)
    (project / "user.py").write_text(USER)
    path = os.pathsep.join([str(library.parent), *filter(None, [os.environ.get("PYTHONPATH")])])

    def report(*command):
        done = run(project, *command, "user.py", "layer.py", PYTHONPATH=path)
        assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
        return sorted(line for line in done.stdout.splitlines() if line.startswith(("user.py", "layer.py")))

    def cold():
        """Copies that mypy has never seen. Only the library comes from its cache."""
        for name in ("user", "layer"):
            for cached in project.glob(f"cold/*/{name}.*"):
                cached.unlink()
        return report("mypy", "--cache-dir=cold", "--no-sqlite-cache")

    edits = [
        (project / "user.py", "wide = ", "# Only this file changes.\nwide = "),
        (project / "layer.py", "Final = 6", "Final = 10"),
        (project / "layer.py", "(3 * width,)", "(2 * width + 0,)"),
        (project / "layer.py", "2 * width)", "self.half)"),
        (library / "shapes" / "rules" / "products.py", "and the weight takes", "and this upgrade takes"),
    ]
    try:
        reports = [report("mypy")]
        assert report("mypy.dmypy", "run", "--timeout=600", "--") == reports[0]
        for file, old, new in edits:
            assert old in file.read_text()
            # mypy takes a file of the same size, saved within the same second, for unchanged.
            later = max(file.stat().st_mtime + 1, time.time())
            file.write_text(file.read_text().replace(old, new))
            os.utime(file, (later, later))
            if file.is_relative_to(library):
                shutil.rmtree(project / "cold")
            reports.append(cold())
            assert reports[-1] != reports[-2], new
            assert report("mypy") == reports[-1], new
            assert report("mypy.dmypy", "run", "--timeout=600", "--") == reports[-1], new
    finally:
        run(project, "mypy.dmypy", "stop")
