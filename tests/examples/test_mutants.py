"""The benchmarks of the checker's catches count what they claim to."""

import ast

import pytest

from benchmarks import mutants
from benchmarks.mutation import judge

SOURCE = """\
import shaped as sh
from sizes import ROWS
x = sh.ones(
    (ROWS, 3),
).transpose()
y = x @ sh.ones((2,))
"""
MODEL = mutants.Model("product", False, SOURCE, {"sizes": "ROWS = 2"})


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(mutants, "OUTCOMES", tmp_path / "outcomes")


def test_mutants_are_sorted_by_what_they_raise():
    faulty = {each.change for each in mutants.sample(MODEL, 99, seed=0)}
    assert faulty == {
        "sh.ones((ROWS, 3)).transpose() -> (sh.ones((ROWS, 3)))",
        "ROWS -> ROWS + 1",
        "ROWS -> 3, 3 -> ROWS",
        "x -> (sh.ones((2,))), sh.ones((2,)) -> (x)",
        "2 -> 1",
        "2 -> 3",
    }
    assert {each.change for each in mutants.sample(MODEL, 99, seed=0, faulty=False)} == {"3 -> 2", "3 -> 4"}


def test_a_mutant_keeps_its_line_numbers():
    assert {ast.parse(each.source).body[-1].lineno for each in mutants.mutants(MODEL)} == {6}


def test_a_false_error_is_no_catch(tmp_path):
    def checker(folder):
        errors = {path.stem: {3: "3: always"} for path in folder.glob("*.py")}
        errors["product_line6_1"][6] = "6: new"
        return errors | {"sizes": {}}

    copies = [mutants.Mutant(MODEL, 6, "", SOURCE)] * 2
    false_errors, new_errors = judge(checker, [MODEL], copies, tmp_path)
    assert false_errors == {"product": ["product.py:3: always"]}
    assert new_errors == [[], ["product_line6_1.py:6: new"]]
