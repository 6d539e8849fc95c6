"""`%load_ext shaped` in a real kernel, and the tutorial's notebook."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

ROOT = Path(__file__).parents[2]
CELLS = {
    "before": "import shaped as sh\ndef join(a, b):\n    return a @ b",
    "load": "%load_ext shaped\nfrom shaped import *\nfrom shaped import nn\nfrom shaped.dims import B\nimport os",
    "data": "x = sh.ones((len(os.sep) + 3, 6))\nparts = {'x': [x]}\nRow = Tensor[f32, B, L[5]]",
    "live": "!echo shell\nif os.sep == '?':\n    x @ parts['x'][0]\nprint('ran')",
    "earlier function": "join(x, x)",
    "class": (
        "class Net(nn.Module):\n"
        "    def __init__(self, n):\n"
        "        self.body = nn.Sequential(nn.Linear(n, 8), nn.ReLU())\n"
        "    def __call__(self, x):\n"
        "        return self.body(x)\n"
        "net = Net(eval('6'))"
    ),
    "shapes": "%%shapes\ny = net(x)\n%time z = y.sum(0)\nz.shape",
    "model": "net(y)",
    "changed": "net.body = eval('nn.Linear(8, 2)')\ndef first(row: Row):\n    return row[0]",
    "right now": "net(y).shape",
    "alias": "def f(row: Row):\n    return row @ x",
    "not defined": "1 / 0\ndef join(a, b):\n    return a + b",
    "old definition": "join(x, x.transpose()).shape",
    "nested": "%%capture\nif os.sep == '?':\n    x @ x",
    "array": "import numpy as np\nrows = eval('np.ones((4, 6))')",
    "from array": "def g():\n    return sh.tensor(rows, f32) @ x",
    "syntax": "def (",
    "printed": "net",
    "unload": "%unload_ext shaped",
    "unchecked": "if os.sep == '?':\n    x @ x",
}
MISMATCH = "error: cannot multiply (4, 6) by (4, 6): inner sizes 6 and 4 differ  [shape]\n"


def execute(notebook, folder, allow_errors):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        patch.setenv("JUPYTER_DATA_DIR", str(folder))
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, timeout=120, allow_errors=allow_errors, resources=resources).execute()
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def stream(cell, name):
    return "".join(each.text for each in cell.outputs if each.get("name") == name)


def raised(cell):
    return [each.ename for each in cell.outputs if each.output_type == "error"]


def result(cell, kind="text/plain"):
    return next(each.data[kind] for each in cell.outputs if each.output_type == "execute_result")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    notebook = new_notebook(cells=list(map(new_code_cell, CELLS.values())))
    return dict(zip(CELLS, execute(notebook, tmp_path_factory.mktemp("kernel"), True), strict=True))


def test_an_error_in_live_shapes_is_reported_and_the_cell_runs(ran):
    assert stream(ran["live"], "stderr") == f"In [4]:3: {MISMATCH}"
    assert stream(ran["live"], "stdout").split() == ["shell", "ran"]


def test_earlier_definitions_are_known(ran):
    note = "In [5]:1: note: It arises at In [1]:3, which this line leads to\n"
    assert stream(ran["earlier function"], "stderr") == f"In [5]:1: {MISMATCH}{note}"
    assert raised(ran["earlier function"]) == ["ShapeError"]
    assert "cannot multiply (B, 5) by (4, 6)" in stream(ran["alias"], "stderr")


def test_a_live_model_is_known_as_it_is_now(ran):
    assert "the last axis has size 8, and the weight takes 6" in stream(ran["model"], "stderr")
    assert result(ran["right now"]) == "(4, 2)"


def test_no_other_cell_has_a_report(ran):
    reported = {name for name, cell in ran.items() if stream(cell, "stderr")}
    assert reported == {"live", "earlier function", "model", "alias", "nested", "from array"}
    assert {name for name, cell in ran.items() if raised(cell)} == {
        "earlier function",
        "model",
        "not defined",
        "syntax",
    }


def test_shapes_prints_a_cell_and_runs_it(ran):
    listing = "y = net(x)  # f32 (4, 8)\n%time z = y.sum(0)  # f32 (8,)\nz.shape\n"
    assert stream(ran["shapes"], "stdout").startswith(listing)
    assert result(ran["shapes"]) == "(8,)"


def test_a_module_shows_as_a_tree_and_as_a_table(ran):
    assert result(ran["printed"]) == "Net(\n  body: Linear(in_features=8, out_features=2)\n)"
    cells = re.findall(r"<td[^>]*>([^<]*)", result(ran["printed"], "text/html"))
    assert cells[4:] == [
        "body",
        "Linear(in_features=8, out_features=2)",
        "weight (2, 8), bias (2,)",
        "18",
        "18 parameters, 18 trainable",
    ]


def test_the_tutorial_runs_and_reports_just_its_marked_lines(tmp_path):
    notebook = nbformat.read(ROOT / "examples" / "tutorial.ipynb", as_version=4)
    for cell in execute(notebook, tmp_path, False):
        marks = [line.partition("# error: ")[2] for line in cell.source.split("\n")]
        reports = dict(re.findall(r"^In \[\d+\]:(\d+): error: (.*)", stream(cell, "stderr"), re.MULTILINE))
        assert set(map(int, reports)) == {line for line, words in enumerate(marks, start=1) if words}
        assert all(marks[int(line) - 1] in report for line, report in reports.items())
