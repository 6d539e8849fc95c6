"""`shaped check` and `shaped shapes`."""

import os

import pytest

from typecheck_tests.harness.checkers import run_module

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
    unknown = x.sum(axis)  # f32 ?  <- shape lost
    flags = y[..., None] > 0  # boolean (*S, 1)
    return x.flatten()  # f32 (6*B,)
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A folder with no configuration."""
    return tmp_path_factory.mktemp("bare")


def test_check_needs_no_configuration(bare):
    (bare / "script.py").write_text(SCRIPT)
    done = run_module(bare, "shaped", "check", "script.py")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [
        "script.py:6: error: cannot reshape (6, 4) to (5, 5): 24 elements, not 25  [shape]",
        "Found 1 error in 1 file (checked 1 source file)",
    ]
    (bare / "script.py").write_text(SCRIPT.replace("5, 5", "3, 8"))
    done = run_module(bare, "shaped", "check", "--no-error-summary", "script.py")
    assert (done.returncode, done.stdout) == (0, "")


def test_shapes_lists_a_file_cold_and_warm(bare):
    plain = "".join(line.partition("  # ")[0] + "\n" for line in LISTING.splitlines())
    (bare / "listed.py").write_text(plain, encoding="utf-8")
    for _ in range(2):
        done = run_module(bare, "shaped", "shapes", "listed.py")
        assert (done.returncode, done.stdout, done.stderr) == (0, LISTING, "")


def test_shapes_lists_a_file_with_errors(bare):
    (bare / "faulty.py").write_text(SCRIPT)
    done = run_module(bare, "shaped", "shapes", "faulty.py")
    assert done.returncode == 1
    assert "x = x.transpose()  # f32 (6, 4)" in done.stdout
    assert "24 elements, not 25" in done.stderr


@pytest.mark.parametrize("command", ["check", "shapes"])
@pytest.mark.parametrize("content", [None, b"def (", b"\xff\xfe = 1"], ids=["missing", "syntax", "encoding"])
def test_a_file_that_cannot_be_read_is_named(tmp_path, command, content):
    if content is not None:
        (tmp_path / "bad.py").write_bytes(content)
    done = run_module(tmp_path, "shaped", command, "bad.py")
    assert done.returncode == 2
    assert "bad.py" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_coverage_lists_what_is_left_to_the_run(bare):
    source = """\
import shaped as sh

def scores(x: sh.Tensor, axis: int) -> None:
    known = sh.ones((2, 3)) @ sh.ones((3, 4))
    x.sum(axis) + known
"""
    (bare / "covered.py").write_text(source)
    done = run_module(bare, "shaped", "check", "--coverage", "--no-error-summary", "covered.py")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "covered.py:5: note: left to be checked at run time",
        "Proved 3 of 5 tensor operations (60%)",
    ]


def test_a_lost_shape_under_an_annotation_can_be_an_error(bare):
    source = """\
from shaped import L, Shape, Tensor, f32
from shaped.dims import B, Batch

def take(x: Tensor[f32, *Batch, L[4]]) -> None: ...

def load(x: Tensor, w: Tensor[f32, L[3], L[4]]) -> Tensor[f32, B, L[4]]:
    take(x @ w)
    take(x.checked[Shape[int, L[4]]]())
    take(x)
    return x @ w
"""
    (bare / "trusting.py").write_text(source)
    command = ("shaped", "check", "--no-error-summary", "trusting.py")
    assert run_module(bare, *command).stdout == ""
    (bare / "trusting.py").write_text(f"{source}# mypy: enable-error-code=unproved\n")
    advice = "use checked[...]() to check it as it runs  [unproved]"
    assert run_module(bare, *command).stdout.splitlines() == [
        'trusting.py:9: error: cannot prove that argument "x" of "take" has shape (*Batch, 4): '
        f"all that is known is ?; {advice}",
        "trusting.py:10: error: cannot prove that the result has shape (B, 4): "
        f"all that is known is (..., 4); {advice}",
    ]


def test_a_requirement_points_at_both_lines(bare):
    (bare / "blocks.py").write_text("import shaped as sh\n\ndef join(a, b):\n    return a @ b\n")
    (bare / "caller.py").write_text(
        "import shaped as sh\nfrom blocks import join\njoin(sh.eye(2), sh.eye(3))\n"
    )
    done = run_module(bare, "shaped", "check", "--no-error-summary", "--show-column-numbers", "caller.py")
    assert done.stdout.splitlines() == [
        "caller.py:3:1: error: cannot multiply (2, 2) by (3, 3): inner sizes 2 and 3 differ  [shape]",
        "caller.py:3:1: note: It arises at blocks.py:4, which this line leads to",
    ]


def test_parallel_workers_report_the_same(bare):
    (bare / "script.py").write_text(SCRIPT)
    (bare / "plugin.ini").write_text("[mypy]\nplugins = shaped.mypy\n")
    done = run_module(
        bare, "mypy", "--config-file=plugin.ini", "--num-workers=2", "--cache-dir=workers", "script.py"
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert "script.py:6: error: cannot reshape (6, 4) to (5, 5)" in done.stdout


def test_a_fault_in_an_installed_package_is_reported_where_it_is_called(bare):
    package = bare / "site" / "zoo"
    package.mkdir(parents=True)
    (package / "py.typed").touch()
    (package / "__init__.py").write_text(
        "import shaped as sh\ndef make() -> sh.Tensor:\n    return sh.eye(2) @ sh.eye(3)\n"
    )
    (bare / "visitor.py").write_text("import zoo\nzoo.make()\n")
    path = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    done = run_module(bare, "shaped", "check", "visitor.py", PYTHONPATH=path)
    assert done.stdout.startswith("visitor.py:2: error: cannot multiply (2, 2) by (3, 3)")


def test_generics_that_have_nothing_to_do_with_shapes_keep_their_meaning(bare):
    (bare / "plain.py").write_text(
        "from typing import TypeVar\nN = TypeVar('N', bound=int)\ndef same(n: N) -> N:\n    return n\n"
    )
    (bare / "mixed.py").write_text(
        "import shaped\nfrom plain import same\nflag: bool = same(True)\nsame('a')\n"
    )
    done = run_module(bare, "shaped", "check", "--no-error-summary", "mixed.py")
    assert [line.split(":")[1] for line in done.stdout.splitlines()] == ["4"]


def test_a_malformed_annotation_is_named(bare):
    source = "from shaped import L, Mul, Tensor, f32\na: Tensor[L[3]]\nb: Tensor[f32, Mul[L[3]]]\n"
    (bare / "malformed.py").write_text(source)
    first, second = run_module(
        bare, "shaped", "check", "--no-error-summary", "malformed.py"
    ).stdout.splitlines()
    assert first.startswith("malformed.py:2: error: the dtype comes first")
    assert second.startswith("malformed.py:3: error: Mul takes two dims")
