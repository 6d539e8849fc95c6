"""A slice of the random programs, and proof that their judge and guard pages can fail."""

import os
import signal
import subprocess
import sys
from unittest.mock import patch

import pytest

import shaped as sh
from shaped.compiler.codegen.arithmetic import FUNCTIONS
from shaped.compiler.cpu import engine
from shaped.compiler.cpu.machine import Machine
from tests.compiler.fuzz import resizing
from tests.compiler.fuzz.judging import check
from tests.compiler.fuzz.programs import Builder
from tests.compiler.fuzz.steps import generate


@pytest.mark.parametrize("seed", range(120))
def test_compiled_eager_and_pytorch_agree(seed):
    check(generate(seed))


@pytest.mark.parametrize("seed", range(30))
def test_one_compiled_form_serves_many_sizes(seed):
    resizing.check(resizing.generate(seed))


@pytest.mark.parametrize("options", [["--count", "40"], ["--count", "12", "--resize"]])
def test_without_avx512(options):
    command = [sys.executable, "-m", "tests.compiler.fuzz", "--seed", "1000", *options]
    done = subprocess.run(
        command, env={**os.environ, "SHAPED_DISABLE_FEATURES": "avx512"}, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()


def test_a_wrong_digit_is_noticed():
    b = Builder(0)
    x = b.step(f"{b.input((7, 11), sh.f32)}.tanh().sum(0)", rounds=True)
    tanh = FUNCTIONS["tanh"]
    with (
        patch.dict(FUNCTIONS, tanh=lambda x: tanh(x) * 1.0002),
        patch.object(engine, "_compiled", {}),
        pytest.raises(AssertionError, match="against eager"),
    ):
        check(b.program.giving([x]))


@pytest.mark.parametrize(("after", "offset"), [(True, 12), (False, -1)])
def test_one_byte_outside_a_buffer_is_a_crash(after, offset):
    script = (
        "import ctypes; from tests.compiler.fuzz.guard_pages import Fences;"
        f"memory = Fences({after}).bytes(12); print(memory.sum(), flush=True);"
        f"ctypes.string_at(memory.ctypes.data + {offset}, 1)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.stdout, done.returncode) == (b"3060\n", -signal.SIGSEGV)


@pytest.mark.parametrize(
    ("machine", "instruction"),
    [
        (Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), "fmla"),
        (Machine("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma,+f16c"), "vfmadd"),
    ],
    ids=["aarch64", "avx2"],
)
def test_code_is_generated_for_other_processors(machine, instruction):
    script = f"from tests.compiler.fuzz.targets import *; print(assembly({machine!r}, range(25)))"
    assert instruction in subprocess.check_output([sys.executable, "-c", script], text=True)
