"""Without the plugin, correct programs have no errors, and what `TypeVarTuple` can express is still caught."""

import re
import shutil

import pytest

from typecheck_tests.harness import checkers
from typecheck_tests.harness.checkers import ROOT

PORTABLE = ROOT / "typecheck_tests" / "portable"
PROGRAMS = [
    *(ROOT / "examples").glob("*.py"),
    *(ROOT / "examples" / "models").glob("*.py"),
    *PORTABLE.glob("*.py"),
]
CHECKERS = {
    "plugin": lambda folder, files: checkers.Mypy(folder).check(*files),
    "mypy": checkers.plain_mypy,
    "pyright": checkers.pyright,
    "pyrefly": checkers.pyrefly,
    "ty": checkers.ty,
}
MARKS = {
    number: line.partition("# caught by:")[2].split()
    for number, line in enumerate((PORTABLE / "mistakes.py").read_text().splitlines(), start=1)
    if "# caught by:" in line
}


@pytest.fixture(scope="module", params=CHECKERS)
def verdict(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    for program in PROGRAMS:
        shutil.copy(program, folder)
    return request.param, CHECKERS[request.param](folder, [program.name for program in PROGRAMS])


def test_correct_programs_have_no_errors(verdict):
    _, messages = verdict
    assert [message for message in messages if message.file != "mistakes.py"] == []


def test_the_marked_mistakes_are_caught(verdict):
    name, messages = verdict
    caught = {message.line for message in messages if message.file == "mistakes.py"}
    assert caught == {line for line, names in MARKS.items() if name in names}


def test_the_manual_tables_what_each_catches():
    manual = (ROOT / "docs" / "editors.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\|[^|]+\|((?: (?:yes|no) \|){5})$", manual, re.MULTILINE)
    tabled = [
        [name for name, cell in zip(CHECKERS, row.split("|"), strict=False) if "yes" in cell] for row in rows
    ]
    assert tabled == list(MARKS.values())
