"""`shaped check` and `shaped shapes` on notebooks, and `shaped check` on a project."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from shaped.cli import main
from shaped.editor.cells import as_python
from shaped.mypy.targets import plan
from typecheck_tests.harness.checkers import run_module

WRONG = "import shaped as sh\nsh.eye(2) @ sh.eye(3)\n"
UNTYPED = "def f(x): ...\n"
ERROR = "error: cannot multiply (2, 2) by (3, 3): inner sizes 2 and 3 differ  [shape]"


def write(path, *cells):
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Title"), *map(new_code_cell, cells)]), path)


def make(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%matplotlib inline\n!pip install x \\\n  y\nx = 1", "pass\npass\n\nx = 1"),
        ("x = (7\n% 2)\ns = '''\n!kept\n'''", "x = (7\n% 2)\ns = '''\n!kept\n'''"),
        ("\n%%time\nx = 1", "\n\nx = 1"),
        ("%%bash\nls -l 'x", "\n"),
        ("x = %time f()\nsh.ones?\n??sh", "x = f()\npass\npass"),
        ("!echo it's (\nx = 1\n!echo )", "pass\nx = 1\npass"),
        ("if x:\n    t = %timeit -o f()", "if x:\n    t = get_ipython()"),
        ("pip install torch", "pass"),
        ("  x = 1\n  await y", "x = 1\nawait y"),
    ],
)
def test_magics_and_shell_lines_go_and_other_lines_stay(cell, python):
    assert as_python(cell) == python


def test_errors_name_the_cell_and_line(tmp_path, capsys):
    make({"blocks.py": "def twice(x):\n    return x @ x\n"}, tmp_path)
    write(
        "work.ipynb",
        "%load_ext shaped\nimport shaped as sh\nfrom blocks import twice",
        "!ls\ndef join(a, b):\n    return a @ b",
        "%%time\nx = sh.eye(2)\njoin(x, sh.eye(3))\nx @ sh.eye(3)  # type: ignore[shape]",
        "twice(sh.ones((2, 3)))",
    )
    assert main(["check", "work.ipynb"]) == 1
    assert capsys.readouterr().out.splitlines() == [
        f"work.ipynb:cell 4:3: {ERROR}",
        "work.ipynb:cell 4:3: note: It arises at work.ipynb:cell 3:3, which this line leads to",
        "work.ipynb:cell 5:1: error: cannot multiply (2, 3) by (2, 3): inner sizes 3 and 2 differ  [shape]",
        "work.ipynb:cell 5:1: note: It arises at blocks.py:2, which this line leads to",
        "Found 2 errors in 1 notebook",
    ]


def test_shapes_lists_the_cells_as_they_were_written(capsys):
    write("work.ipynb", "import shaped as sh\n!ls", "", "%time é = sh.eye(2)\ny = é[0]\n")
    assert main(["shapes", "work.ipynb"]) == 0
    assert capsys.readouterr().out == (
        "# cell 2\nimport shaped as sh\n!ls\n\n# cell 3\n\n\n"
        "# cell 4\n%time é = sh.eye(2)  # f32 (2, 2)\ny = é[0]  # f32 (2,)\n"
    )


def test_a_syntax_error_leaves_the_other_cells_checked(capsys):
    write("work.ipynb", "x = 1\ndef (", WRONG)
    assert main(["check", "work.ipynb"]) == 2
    first, second, _ = capsys.readouterr().out.splitlines()
    assert first.startswith("work.ipynb:cell 2:2: error:")
    assert second == f"work.ipynb:cell 3:2: {ERROR}"


@pytest.mark.parametrize("content", [None, b"", b"\xff", b"[]", b'{"cells": [3]}', b'{"worksheets": []}'])
def test_a_notebook_that_cannot_be_read_is_named(tmp_path, capsys, content):
    if content is not None:
        (tmp_path / "bad.ipynb").write_bytes(content)
    assert main(["check", "bad.ipynb"]) == 2
    assert capsys.readouterr().out.startswith("bad.ipynb: error: cannot read it")


def test_no_arguments_check_the_project_with_its_settings(tmp_path):
    settings = '[tool.mypy]\ndisallow_untyped_defs = true\nexclude = ["^old/"]\n'
    skipped = {"old/a.py": UNTYPED, "env/pyvenv.cfg": "", "env/b.py": UNTYPED, "build/c.py": UNTYPED}
    checked = {"train.py": UNTYPED, "other/train.py": UNTYPED}
    make({"pyproject.toml": settings, ".gitignore": "build/\n", **skipped, **checked}, tmp_path)
    write("work.ipynb", WRONG)
    done = run_module(tmp_path, "shaped", "check", "--no-error-summary")
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.splitlines() == [
        "train.py:1: error: Function is missing a type annotation  [no-untyped-def]",
        "other/train.py:1: error: Function is missing a type annotation  [no-untyped-def]",
        f"work.ipynb:cell 2:2: {ERROR}",
    ]


@pytest.mark.parametrize(
    ("arguments", "runs", "notebooks"),
    [([], [[]], []), (["a.ipynb"], [], ["a.ipynb"]), (["a.ipynb", "b.py"], [["b.py"]], ["a.ipynb"])],
)
def test_the_files_of_the_configuration_are_the_default(tmp_path, arguments, runs, notebooks):
    make({"mypy.ini": "[mypy]\nfiles = a.py\n", "a.py": "", "b.py": "", "a.ipynb": ""}, tmp_path)
    found = plan(arguments)
    assert (found.runs, list(map(str, found.notebooks))) == (runs, notebooks)
