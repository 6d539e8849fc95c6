"""Programs in common styles pass `shaped check` and run; with one edit they are rejected, and are wrong."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import shaped as sh
from shaped.analysis import Project

PRELUDE = """\
import dataclasses, functools, json, math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, ParamSpec, TypedDict, TypeVar
import numpy as np
import shaped as sh
from shaped import Div, L, Mul, Tensor, bf16, boolean, f32, i64, nn
from shaped.dims import B, C, D, H, K, N, S, T, W
"""
# `<<right|||wrong>>` marks the edit.
EDIT = re.compile(r"<<(.*?)\|\|\|(.*?)>>")
_, *PARTS = re.split(r"^=== (.*)\n", Path(__file__).with_name("idioms.txt").read_text(), flags=re.MULTILINE)
IDIOMS = {
    re.sub(r"\W", "_", name): PRELUDE + text for name, text in zip(PARTS[::2], PARTS[1::2], strict=True)
}


def outcome(source):
    names = {"__name__": __name__}
    try:
        with sh.no_compile():
            exec(source, names)
    except (AssertionError, IndexError, ValueError, sh.ShapeError, sh.DTypeError) as error:
        return error
    return names["out"].shape


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idioms")
    for name, text in IDIOMS.items():
        (folder / f"{name}_right.py").write_text(EDIT.sub(r"\1", text))
        (folder / f"{name}_wrong.py").write_text(EDIT.sub(r"\2", text))
    command = [sys.executable, "-m", "shaped", "check", "--python-version=3.12", "."]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "")
    return [line for line in done.stdout.splitlines() if ": error: " in line]


@pytest.mark.parametrize("name", IDIOMS)
def test_the_right_program_passes(name, report):
    assert [line for line in report if line.startswith(f"{name}_right.py")] == []
    assert Project(texts={"a.py": EDIT.sub(r"\1", IDIOMS[name])}, record=True).check("a.py").faults == []


@pytest.mark.parametrize("name", IDIOMS)
def test_the_wrong_program_has_one_error(name, report):
    errors = [line for line in report if line.startswith(f"{name}_wrong.py")]
    assert [bool(re.search(r"\[(shape|dtype|reshape-order|misc)\]$", line)) for line in errors] == [True], (
        errors
    )


@pytest.mark.parametrize("name", IDIOMS)
def test_a_run_tells_them_apart(name):
    if name == "new_generic_syntax" and sys.version_info < (3, 12):
        pytest.skip("the syntax needs Python 3.12")
    right, wrong = (outcome(EDIT.sub(side, IDIOMS[name])) for side in (r"\1", r"\2"))
    assert isinstance(right, tuple), right
    assert wrong != right
