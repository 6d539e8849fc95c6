"""The product's main job, with no test library: check, train, save and load, and some random programs.

`test_platforms.py` runs it on each platform. It prints one line for each step that passed.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import shaped as sh
from shaped import nn, optim
from shaped.cli import main
from shaped.core import system

ROOT = Path(__file__).parents[1]


def readme(folder):
    source = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[1]
    (folder / "readme.py").write_text(source, encoding="utf-8")
    exec(source, {"__name__": "readme"})
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(["check", "--cache-dir", os.devnull, "readme.py"])
    assert status == 1 and "cannot subtract (B,) from (B, 1)" in output.getvalue(), output.getvalue()


def build():
    sh.seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(288, 64), nn.Tanh(), nn.Linear(64, 4)
    )
    return {"model": model, "optimizer": optim.Adam(model.parameters(), lr=0.01)}


def losses(run, transform, count):
    @transform
    def step(x, labels):
        loss = sh.cross_entropy(run["model"](x), labels)
        run["optimizer"].step(loss.backward())
        return loss

    random = np.random.default_rng(0)
    x, labels = sh.tensor(random.normal(size=(256, 1, 8, 8)), sh.f32), sh.tensor(random.integers(4, size=256))
    return [step(x, labels).item() for _ in range(count)]


def train(folder):
    with sh.no_compile():
        wanted = losses(build(), lambda step: step, 8)
    np.testing.assert_allclose(losses(build(), sh.jit, 8), wanted, 1e-3)
    assert wanted[-1] < wanted[0]


def resume(folder):
    first, second = build(), build()
    losses(first, sh.jit, 2)
    sh.io.save_checkpoint(folder / "run", first)
    sh.io.load_checkpoint(folder / "run", second)
    assert losses(second, sh.jit, 2) == losses(first, sh.jit, 2)


def machine(folder):
    assert 1 << 17 <= system.cache_bytes() <= 1 << 26 and 1 << 28 <= system.memory_bytes() <= 1 << 46


def half_precision(folder):
    assert round(sh.ones((300, 300), sh.f16).softmax().to_dtype(sh.f32).sum().item()) == 300


def random_programs(folder):
    from tests.compiler.fuzz.judging import check
    from tests.compiler.fuzz.steps import generate

    for seed in range(40):
        check(generate(seed), against_torch=False)


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT))
    sh.set_num_threads(2)
    for job in (readme, train, resume, machine, half_precision, random_programs):
        with tempfile.TemporaryDirectory() as scratch:
            job(Path(scratch))
        print(job.__name__, flush=True)
