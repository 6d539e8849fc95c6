"""Each use of the package loads only what it needs."""

import subprocess
import sys

import pytest

HEAVY = {"llvmlite", "mpi4py", "mypy", "numpy", "torch"}
EAGER_GRADIENT = """
import shaped as sh
from shaped import data, distributed, io, nn, optim
nn.Linear(2, 2)(sh.ones((1, 2))).sum().backward()
"""


@pytest.mark.parametrize(
    ("code", "loaded"),
    [
        ("import shaped", set()),
        ("from shaped import *", {"numpy"}),
        (EAGER_GRADIENT, {"numpy"}),
        ("import shaped.mypy", {"mypy"}),
        ("import shaped as sh; sh.jit(sh.exp)(sh.ones((4,)))", {"llvmlite", "numpy"}),
    ],
    ids=["package", "api", "eager gradient", "plugin", "jit"],
)
def test_what_is_loaded(code, loaded, tmp_path):
    command = [sys.executable, "-c", f"{code}\nimport sys\nprint(*sys.modules)"]
    modules = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert HEAVY.intersection(modules) == loaded
