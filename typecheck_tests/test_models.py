"""The models pass `mypy --strict` with no escapes, and run true to their annotations."""

import inspect
import re
import types

import pytest

import shaped as sh
from typecheck_tests.harness.checkers import ROOT

MODELS = sorted((ROOT / "examples" / "models").glob("*.py"))


def test_mypy_accepts_them(mypy):
    assert len(MODELS) >= 10
    assert mypy.check(*MODELS) == []


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_model_runs_true_to_its_annotations(path, capsys):
    source = path.read_text(encoding="utf-8")
    assert not re.search(r"\bAny\b|\bcast\(|type: *ignore", source)
    model = types.ModuleType(__name__)
    exec(compile(source, path, "exec"), vars(model))
    for name, member in list(vars(model).items()):
        if (inspect.isclass(member) or inspect.isfunction(member)) and member.__module__ == __name__:
            setattr(model, name, sh.typechecked(member))
    with sh.no_compile():
        model.main()
    assert "nan" not in capsys.readouterr().out
