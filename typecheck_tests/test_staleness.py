"""After each of a series of random edits, a cached run and the daemon report what a cold run does.

`SHAPED_SEED=7 pytest typecheck_tests/test_staleness.py` tries other edits.
"""

import os
import random
import re
import shutil
import time
from pathlib import Path

import shaped
from typecheck_tests.harness.checkers import run_module

# `<<a|b>>` is one of several texts. Only bodies and values change, which mypy's own caches overlook.
FILES = {
    "settings.py": """\
WIDTH = <<6|10>>

def classes() -> int:
    return <<3|4>>

def log(a: int<<|, b: int = 0>>) -> None: ...
""",
    "layer.py": """\
import settings
import shaped as sh
from shaped import L, Tensor, f32, nn

class Wide(nn.Module):
    def __init__(self, width: int, rms: bool = False) -> None:
        self.norm = nn.LayerNorm(width)
        if rms:
            self.norm = nn.RMSNorm(width)
        self.layers = nn.Sequential(nn.Linear(width, <<2|3>> * width), nn.Linear(2 * width, settings.classes()))

    def __call__(self, x: Tensor) -> Tensor:
        settings.log(1)
        return self.layers(self.norm(x<<|.transpose()>>))

def logits() -> Tensor[f32, L[3]]:
    return sh.zeros((settings.classes(),))<<|  # type: ignore[shape]>>
""",
    "factory.py": """\
import settings
from layer import Wide

def build() -> Wide:
    return Wide(settings.WIDTH<<| + 4>>)
""",
    "user.py": """\
from typing import reveal_type
import shaped as sh
from factory import build

out = build()(sh.ones((5, <<6|10>>)))
reveal_type(out)
out + sh.ones((3,))
""",
}
CHOICE = re.compile(r"<<(.*?)\|(.*?)>>")
EDITS = 8


def save(path, text):
    # mypy takes a file of the same size, saved within the same second, for unchanged.
    later = max(path.stat().st_mtime + 1, time.time()) if path.exists() else time.time()
    path.write_text(text)
    os.utime(path, (later, later))


def test_cached_runs_and_the_daemon_agree_with_cold_runs(tmp_path):
    rng = random.Random(os.environ.get("SHAPED_SEED", "0"))
    library, project = tmp_path / "site" / "shaped", tmp_path / "project"
    shutil.copytree(Path(shaped.__file__).parent, library, ignore=shutil.ignore_patterns("__pycache__"))
    project.mkdir()
    (project / "mypy.ini").write_text("[mypy]\nplugins = shaped.mypy\nstrict = true\n")
    chosen = {(name, found.start()): 1 for name, text in FILES.items() for found in CHOICE.finditer(text)}

    def write(name):
        save(project / name, CHOICE.sub(lambda found: found[chosen[name, found.start()]], FILES[name]))

    def report(*command):
        done = run_module(project, *command, ".", PYTHONPATH=str(library.parent))
        assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
        return sorted(line for line in done.stdout.splitlines() if re.match(r"\w+\.py:", line))

    def agreed():
        # Only the library comes from the cold run's cache.
        for name in FILES:
            for cached in project.glob(f"cold/*/{name.removesuffix('.py')}.*"):
                cached.unlink()
        cold = report("mypy", "--cache-dir=cold", "--no-sqlite-cache")
        assert report("mypy") == cold
        assert report("mypy.dmypy", "run", "--timeout=600", "--") == cold
        return cold

    for name in FILES:
        write(name)
    (project / "unused.py").write_text("")
    try:
        reports = [agreed()]
        assert [line.endswith('Literal[5], Literal[3]]"') for line in reports[0]] == [True]
        for name, start in rng.sample(list(chosen), EDITS):
            chosen[name, start] = 3 - chosen[name, start]
            write(name)
            reports.append(agreed())
        assert len(set(map(tuple, reports))) > EDITS / 2

        (project / "unused.py").unlink()
        assert agreed() == reports[-1]

        save(project / "user.py", "import shaped as sh\nsh.eye(2) @ sh.eye(3)\n")
        rule = library / "functional" / "products.py"
        save(rule, rule.read_text().replace("inner sizes", "upgraded sizes"))
        shutil.rmtree(project / "cold")
        assert any("upgraded sizes" in line for line in agreed())
    finally:
        run_module(project, "mypy.dmypy", "stop")
