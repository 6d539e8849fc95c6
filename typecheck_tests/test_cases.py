"""mypy's verdict on each line of `cases/` is the marked one, and running the line bears it out."""

import pytest

import shaped as sh
from typecheck_tests.harness import programs
from typecheck_tests.harness.conformance import Mismatch

CASES = list(programs.cases())
RAISED = {"shape": (sh.ShapeError, Mismatch), "dtype": (sh.DTypeError, Mismatch), None: sh.ShapeError}


@pytest.fixture(scope="module")
def report(mypy):
    return mypy.check(*programs.files())


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.file}:{case.first_line}")
def test_case(case, report):
    messages = [message for message in report if case.covers(message)]
    raised = programs.run(case.file, case.program)[case.first_line]
    if case.code is None:
        assert messages == []
    else:
        assert [message.code for message in messages] == [case.code], messages
        assert case.words in messages[0].text
    if case.kind in ("error", "raises"):
        assert isinstance(raised, RAISED.get(case.code, Exception))
    elif raised is not None:
        raise raised


def test_no_other_line_is_rejected(report):
    assert [message for message in report if not any(case.covers(message) for case in CASES)] == []


def test_every_other_statement_runs():
    marked = {(case.file, case.first_line) for case in CASES}
    failures = [
        (file, line, error)
        for file, program in {(case.file, case.program) for case in CASES}
        for line, error in programs.run(file, program).items()
        if error is not None and (file, line) not in marked
    ]
    assert failures == []
