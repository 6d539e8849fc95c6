"""Each way of installing gives a package that does the main job, away from the checkout.

These download packages and need Python 3.11, 3.12 and 3.13, so a plain `pytest` leaves them out:

    pytest .ci/test_installs.py
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OLDEST = [
    f"{requirement.name}=={bound.version}"
    for requirement in map(Requirement, PROJECT["dependencies"])
    for bound in requirement.specifier
    if bound.operator == ">="
]


def run(*command, cwd, status=0):
    environment = {
        name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH")
    }
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def interpreter(version):
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    # pyenv puts a shim on the path for each version, which fails unless that version is selected.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = next(pyenv.glob(f"versions/{version}.*/bin/python"), None) or shutil.which(f"python{version}")
    assert found, f"Python {version} is neither in pyenv nor on the path"
    return found


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize(
    ("source", "version", "pins"),
    [("wheel", "3.11", OLDEST), ("sdist", "3.12", []), ("git", "3.13", [])],
    ids=["wheel-3.11-oldest-dependencies", "sdist-3.12", "git-3.13"],
)
def test_the_main_job(source, version, pins, sources, tmp_path):
    run(interpreter(version), "-m", "venv", "venv", cwd=tmp_path)
    scripts = tmp_path / "venv" / "bin"
    wanted = f"{PROJECT['name']}[demo,onnx] @ {sources[source]}"
    run(scripts / "pip", "install", "--no-compile", wanted, "pytest", *pins, cwd=tmp_path)
    for name in ("digits.py", "tour.py"):
        shutil.copy(ROOT / "examples" / name, tmp_path)

    output = run(scripts / "python", "tour.py", cwd=tmp_path)
    assert re.search(r"broken.py:\d+: error: .* 63  \[shape\]", output)
    assert float(re.search(r"held-out images: (.*)%", output)[1]) >= 96

    # Plain mypy must find both the types, through `py.typed`, and the plugin.
    (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = shaped.mypy\n")
    (tmp_path / "wrong.py").write_text("import shaped as sh\nsh.zeros((4, 6)).reshape[3, 7]()\n")
    assert "24 elements, not 21  [shape]" in run(scripts / "mypy", "wrong.py", cwd=tmp_path, status=1)
    assert "check" in run(scripts / "shaped", "--help", cwd=tmp_path)

    # Every op has an example in its docstring, so these try the whole API on this Python and this NumPy.
    shutil.copy(ROOT / "conftest.py", tmp_path)
    run(scripts / "pytest", "--doctest-modules", "--pyargs", "shaped", cwd=tmp_path)
