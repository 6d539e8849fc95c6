"""Measures what the mypy plugin costs, in CPU time.

    python benchmarks/checker_cost.py [--rounds N] [--only WORD]

Each row is the ratio of two runs of mypy, which take turns; the least time of each counts.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MODELS = Path(__file__).parents[1] / "examples" / "models"

TORCH_LENET = """\
import torch
from torch import Tensor, nn


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.classifier = nn.Sequential(
            nn.Linear(16 * 5 * 5, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)
        )

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(images).flatten(1))
        return logits


def main() -> None:
    images, labels = torch.randn(3, 1, 28, 28), torch.randint(0, 10, (3,))
    print(f"loss {nn.functional.cross_entropy(LeNet()(images), labels):.3f}")
"""


class Run(NamedTuple):
    """A check of `sources`. Unless it is `cold`, the cache holds what they import, as it does after an edit."""

    sources: list[str]
    plugin: bool = True
    cold: bool = False


class Comparison(NamedTuple):
    """The time of `measured` over that of `base`, each less the time of `fixed`."""

    name: str
    measured: Run
    base: Run
    fixed: Run | None = None


def long_model(lines: int) -> str:
    """GPT-2's classes, again and again under other names."""
    head, _, rest = (MODELS / "gpt2.py").read_text(encoding="utf-8").partition("class Attention")
    body = "class Attention" + rest.partition("def main")[0]
    copies = range(lines // body.count("\n"))
    return head + "".join(re.sub(r"\b(Attention|Block|GPT2)\b", rf"\g<1>_{copy}", body) for copy in copies)


def long_chains(layers: int) -> str:
    """Many chains, so that they take long enough to time."""
    chain = ", ".join(f"nn.Linear({size + 1}, {size + 2})" for size in range(layers))
    calls = (
        f"assert_type(nn.Sequential({chain})(sh.ones((1,))), sh.Tensor[sh.f32, sh.L[{layers + 1}]])\n" * 80
    )
    return f"from typing import assert_type\nimport shaped as sh\nfrom shaped import nn\n{calls}"


def comparisons() -> Iterator[Comparison]:
    models = [path.read_text(encoding="utf-8") for path in sorted(MODELS.glob("*.py"))]
    unrelated = ["import numpy\nimport asyncio\n"]
    yield Comparison("models, cold: plugin / none", Run(models, cold=True), Run(models, False, True))
    yield Comparison("models, after an edit to all: plugin / none", Run(models), Run(models, False))
    yield Comparison(
        "unrelated code, cold: plugin / none", Run(unrelated, cold=True), Run(unrelated, False, True)
    )
    lenet = [(MODELS / "lenet.py").read_text(encoding="utf-8")]
    yield Comparison("LeNet, cold: shaped / PyTorch", Run(lenet, cold=True), Run([TORCH_LENET], False, True))
    # Linear growth gives a ratio of 4, and quadratic growth 16.
    yield Comparison(
        "20,000 lines / 5,000", Run([long_model(20_000)]), Run([long_model(5000)]), Run([long_model(0)])
    )
    yield Comparison(
        "200 layers / 50", Run([long_chains(200)]), Run([long_chains(50)]), Run([long_chains(0)])
    )


def seconds(run: Run, scratch: Path) -> float:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        cache = folder / "cache" if run.cold else scratch / f"cache_{run.plugin}"
        (folder / "mypy.ini").write_text("[mypy]\n" + "plugins = shaped.mypy\n" * run.plugin)
        for position, source in enumerate(run.sources):
            (folder / f"program_{position}.py").write_text(f"{source}\n# {name}\n", encoding="utf-8")
        command = [
            sys.executable,
            "-m",
            "mypy",
            "--strict",
            "--allow-redefinition",
            f"--cache-dir={cache}",
            ".",
        ]
        # An installed package has its bytecode, and a checkout may not.
        environment = {
            **os.environ,
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": str(scratch / "bytecode"),
        }
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise RuntimeError(f"mypy failed:\n{done.stdout}{done.stderr}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5, help="at least 2: the first may fill the cache")
    parser.add_argument("--only", default="", help="run the rows whose names hold this word")
    given = parser.parse_args()
    print(f"{'':46}{'seconds':>8}{'against':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, measured, base, fixed in comparisons():
            if given.only not in name:
                continue
            runs = (measured, base, fixed)
            rounds = [
                [seconds(run, Path(scratch)) if run else 0 for run in runs] for _ in range(given.rounds)
            ]
            ours, theirs, shared = map(min, zip(*rounds, strict=True))
            ratio = (ours - shared) / (theirs - shared)
            print(f"{name:46}{ours - shared:8.2f}{theirs - shared:9.2f}{ratio:7.2f}", flush=True)


if __name__ == "__main__":
    main()
