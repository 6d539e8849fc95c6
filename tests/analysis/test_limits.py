"""Whatever the source, the analysis ends, does not fail, and makes no error of what it cannot follow."""

from pathlib import Path

import pytest

from shaped.analysis import Project, Site
from shaped.analysis.display import summarise

ROOT = Path(__file__).parents[2]
HEADER = """\
from typing import NamedTuple, TypeAlias
import shaped as sh
from shaped import L, Mul, Tensor, f32, nn
from shaped.dims import D
x = sh.ones((2, 3))
"""
AWKWARD = {
    "recursive alias": 'Tree: TypeAlias = "Tensor[f32, D] | list[Tree[D]]"\ndef f(t: Tree[D]):\n    f(t)',
    "recursive dim": 'Wide: TypeAlias = "Mul[Wide, L[2]]"\ndef f(y: Tensor[f32, Wide]) -> None:\n    y + y',
    "recursive class": 'class Node(NamedTuple):\n    left: "Node | None"\n    right: "Node"\ndef f(n: Node): n',
    "endless recursion": "def f(y):\n    return f(y[None]) + f(y)\nf(x)",
    "endless loop": "y = x\nwhile True:\n    y = sh.concat([y, y])",
    "exponential calls": "\n".join(
        ["def f0(y): return y", *(f"def f{i + 1}(y): return f{i}(f{i}(y))" for i in range(40))]
    ),
    "many branches": "def f(y, flags):\n" + "    if next(flags):\n        y = sh.concat([y, x])\n" * 200,
    "many exits": "def f(y, flags):\n"
    + "    if next(flags):\n        if next(flags):\n            return y\n" * 60,
    "deep loops": "".join(f"{' ' * i}for i{i} in range(100):\n" for i in range(8)) + " " * 8 + "x = x + 1",
    "large numbers": "n = 9 ** 9 ** 9 ** 9\nsh.zeros((n, 1 << n))\n[x] * 10**12\n'a' * 10**12",
    "circular list": "a = [x]\na.append(a)\nb = [a, a]\nsh.stack(a[:1])\nimport copy\ncopy.deepcopy(b)",
    "circular modules": "m = nn.Linear(3, 3)\nm.me = m\nm.eval().to_dtype(f32)(x)",
    "long sum": "y = " + " + ".join(["x"] * 500),
    "division by zero": "n = len(x) // 0\nsh.zeros((n,))",
    "syntax error": "def (",
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_program_has_no_error(name):
    report = Project(texts={"a.py": HEADER + AWKWARD[name]}, record=True).check("a.py")
    assert (report.findings, report.faults) == ([], [])


@pytest.mark.parametrize("name", ["endless recursion", "exponential calls", "deep loops", "circular list"])
def test_the_next_statement_is_still_checked(name):
    text = f"{HEADER}{AWKWARD[name]}\nsh.eye(2) @ sh.eye(3)"
    assert [each.site.line for each in Project(texts={"a.py": text}).check("a.py").findings] == [
        text.count("\n") + 1
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/architectures/*.py")), ids=lambda path: path.stem)
def test_an_architecture_has_no_error(path):
    report = Project().check(str(path))
    assert (report.findings, report.faults) == ([], [])


def test_unsaved_text_takes_the_place_of_a_file(tmp_path):
    sizes, model = tmp_path / "sizes.py", tmp_path / "model.py"
    sizes.write_text("WIDTH = 3\n")
    model.write_text("import shaped as sh\nfrom sizes import WIDTH\n\ny = sh.ones((2, 3)) @ sh.eye(WIDTH)\n")
    product = Site(str(model), 4, 4, 4, 35)
    assert summarise(Project(record=True).check(str(model)).shapes[product]) == ("f32 (2, 3)", False)
    [finding] = Project(texts={str(sizes): "WIDTH = 4\n"}).check(str(model)).findings
    assert (finding.site, finding.related, finding.code) == (product, None, "shape")
