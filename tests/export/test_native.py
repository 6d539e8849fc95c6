"""Exported object files, linked into generated C programs, give our results."""

import platform
import re
import shutil
import subprocess
from typing import TypeVar

import numpy as np
import pytest
from digits import Classifier

import shaped as sh
from shaped import L, Tensor, f32, i64, nn
from tests.export.models import MODELS, SIZES

B, T = TypeVar("B", bound=int), TypeVar("T", bound=int)

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

# Each call on its input is the dims, then each array's bytes and for an input its elements.
MAIN = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"
static int64_t number(void) {{ int64_t n; if (!fread(&n, 8, 1, stdin)) exit(0); return n; }}
int main(int count, char **words) {{
    model_t *model;
    int status = model_open(words[count - 1], &model);
    while (!status) {{
        int64_t dims[{dims} + 1], bytes[{arrays}];
        void *arrays[{arrays}];
        for (int i = 0; i != {dims}; i++) dims[i] = number();
        for (int i = 0; i < {arrays}; i++) {{
            arrays[i] = malloc(bytes[i] = number());
            if (i < {inputs} && bytes[i] && !fread(arrays[i], bytes[i], 1, stdin)) return 99;
        }}
        status = model_run(model, {arguments});
        for (int i = {inputs}; i < {arrays}; i++) fwrite(arrays[i], 1, bytes[i], stdout);
        (void)dims;
    }}
    model_close(model);
    return status;
}}
"""


class Program:
    def __init__(self, folder, compiler, runner):
        self.folder, self.runner = folder, runner
        self.header = (folder / "model.h").read_text()
        parameters = re.findall(r"model_run\((.*?)\);", self.header, re.DOTALL)[0].split(",")[1:]
        self.dims = [each.split()[1] for each in parameters if "*" not in each]
        arrays, inputs = len(parameters) - len(self.dims), sum("const" in each for each in parameters)
        arguments = [*map("dims[{}]".format, range(len(self.dims))), *map("arrays[{}]".format, range(arrays))]
        source = MAIN.format(
            dims=len(self.dims), arrays=arrays, inputs=inputs, arguments=", ".join(arguments)
        )
        (folder / "main.c").write_text(source)
        flags = ["-std=c99", "-Wall", "-Werror", "main.c", "model.o", "-lm", "-o", "main"]
        subprocess.run([*compiler, *flags], cwd=folder, check=True)

    def run(self, *calls):
        """Each call is its dims, its inputs, and tensors like its outputs."""
        sent = b""
        for dims, inputs, outputs in calls:
            sent += np.array([dims[name] for name in self.dims], np.int64).tobytes()
            sent += b"".join(np.int64(x.numpy().nbytes).tobytes() + x.numpy().tobytes() for x in inputs)
            sent += np.array([x.numpy().nbytes for x in outputs], np.int64).tobytes()
        command = [*self.runner, self.folder / "main", self.folder / "model.weights"]
        return subprocess.run(command, input=sent, capture_output=True)

    def check(self, function, *calls):
        """Each call is its dims and its inputs."""
        results = [function(*inputs) for _, inputs in calls]
        results = [each if isinstance(each, tuple) else (each,) for each in results]
        done, at = self.run(*[(*call, made) for call, made in zip(calls, results, strict=True)]), 0
        assert done.returncode == 0
        for wanted in (each.numpy() for made in results for each in made):
            found = np.frombuffer(done.stdout, wanted.dtype, wanted.size, at).reshape(wanted.shape)
            tolerance = 2e-5 if wanted.itemsize > 2 else 2e-2
            found, exact = found.astype(float), wanted.astype(float)
            np.testing.assert_allclose(found, exact, 0, tolerance * np.abs(exact).max(initial=1))
            at += wanted.nbytes


@pytest.fixture
def export(tmp_path):
    def exported(function, *examples, compiler=("cc",), runner=(), **options):
        sh.export.native(function, tmp_path / "out", *examples, **options)
        return Program(tmp_path / "out", compiler, runner)

    return exported


@pytest.mark.filterwarnings("ignore:T is exported as 5, since lstm.py")
@pytest.mark.parametrize("name", ["bert", "lenet", "llama", "lstm", "unet", "vae"])
def test_example_models_at_several_sizes(name, export):
    build, inputs = MODELS[name]
    model, calls = build().eval(), []
    for b, t in SIZES:
        given = inputs(b, t)
        calls.append(({"B": b, "T": t, **dict(zip("HW", given[0].shape[2:], strict=False))}, given))
    export(model, *calls[0][1]).check(model, *calls)


def test_a_convolution_by_winograds_method_takes_images_smaller_than_its_squares(export):
    layer = nn.Conv2d(64, 64, 3, padding=1).freeze()

    def convolve(x: Tensor[f32, L[2], B, T, L[64]]):
        return layer(x.permute(0, 3, 1, 2)).relu()

    calls = [({"B": b, "T": t}, [sh.normal((2, b, t, 64))]) for b, t in ((24, 30), (3, 2), (9, 5))]
    export(convolve, *calls[0][1]).check(convolve, *calls)


def test_the_digit_classifier_is_small_and_checks_what_it_is_given(export):
    model, images = Classifier(128), sh.uniform((5, 8, 8))
    program = export(model, images[:1])
    assert "int64_t B,\n    const float images[B][8][8],\n    float output[B][10]);" in program.header
    program.check(model, ({"B": 5}, [images]))
    weights = program.folder / "model.weights"
    assert weights.stat().st_size + (program.folder / "main").stat().st_size < 100_000
    for wrong in (0, -1, 2**52, 2**63 - 1):
        assert program.run(({"B": wrong}, [images], [images])).returncode == 1
    stored = weights.read_bytes()
    for damaged in (stored[:-1], bytes(len(stored))):
        weights.write_bytes(damaged)
        assert program.run().returncode == 5
    weights.unlink()
    assert program.run().returncode == 4


class Decoder(nn.Module):
    """It has state, quantised weights, half precision, a loop and branches."""

    def __init__(self):
        self.embed, self.mix = nn.Embedding(9, 40), nn.Linear(40, 40)
        self.head = nn.Linear(40, 33).to_dtype(sh.f16)
        self.memory = nn.Buffer(sh.zeros((40,)))
        nn.quantize(self.mix, 4)

    def __call__(self, tokens: Tensor[i64, T]):
        last, states = sh.scan(lambda h, x: (self.mix(h + x).tanh(), h + x), self.memory, self.embed(tokens))
        self.memory.assign(last)
        grown = sh.while_loop(lambda x: x.sum() < 500, lambda x: x * 2 + 1, last.abs())
        chosen = sh.cond(
            tokens[0] > 3, lambda x: x.sin(), lambda x: x.to_dtype(sh.bf16).to_dtype(f32), states
        )
        return self.head(states.to_dtype(sh.f16)).softmax(), grown, chosen.to_dtype(sh.bf16).transpose()


def is_cross(name):
    needs = shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64-static")
    return pytest.mark.skipif(not needs, reason=f"needs Debian's gcc-{name}-linux-gnu and qemu-user-static")


ARM = {"cpu": "aarch64", "compiler": ("aarch64-linux-gnu-gcc", "-static"), "runner": ("qemu-aarch64-static",)}
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86")


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"cpu": "x86-64"}, marks=ON_X86), pytest.param(ARM, marks=is_cross("aarch64"))],
    ids=["native", "x86-64", "aarch64"],
)
def test_state_loops_and_other_processors(options, export):
    model = Decoder().eval()
    program = export(model, sh.arange(3), **options)
    program.check(model, *[({"T": len(each)}, [sh.tensor(each)]) for each in ([1, 2], [8], [4, 0, 3] * 9)])
    assert program.run(({"T": 1}, [sh.tensor([9])], [sh.zeros((99,))] * 3)).returncode == 2


def test_large_examples_do_not_rule_out_small_sizes(export):
    def function(x: Tensor[f32, T, L[512]]):
        return sh.scaled_dot_product_attention(x, x, x, is_causal=True), x.sum(0)

    calls = [({"T": length}, [sh.normal((length, 512))]) for length in (1, 3, 300)]
    export(function, sh.zeros((1100, 512))).check(function, *calls)


def test_a_size_that_takes_another_branch_is_refused(export):
    def function(default: Tensor[f32, T, L[2]]):
        return (default * 2 if default.shape[0] > 3 else default)[1::2]

    program, x = export(function, sh.ones((5, 2))), sh.normal((8, 2))
    assert "requires T - 4 >= 0" in program.header
    program.check(function, ({"T": 8}, [x]))
    assert program.run(({"T": 3}, [x], [x])).returncode == 1


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (lambda x: x.sort()[0], {}, sh.export.ExportError, r"argsort of f32 .* test_native\.py:\d+"),
        (
            lambda x: sh.scan(lambda h, y: ((h + y).sort()[0], h), x[0], x),
            {},
            sh.export.ExportError,
            "argsort",
        ),
        (sh.exp, {"name": "my-model"}, ValueError, "identifier in C"),
        (sh.exp, {"cpu": "z80"}, ValueError, "choose among native, x86-64"),
    ],
)
def test_a_refusal_writes_nothing(function, options, error, words, export, tmp_path):
    with pytest.raises(error, match=words):
        export(function, sh.ones((2, 2)), **options)
    assert not list(tmp_path.iterdir())
