"""The main job on other systems, processors and Pythons. Windows and aarch64 are emulated.

They need Linux on x86-64, micromamba, and Debian's wine, wine64, qemu-user-static and binutils-mingw-w64-x86-64:

    pytest .ci/test_platforms.py
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]


def run(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def environment(folder, platform, *packages):
    run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "--platform", platform, *packages)


def install(folder, version, *platforms):
    options = [
        "--python-version",
        version,
        "--only-binary=:all:",
        *[f"--platform={each}" for each in platforms],
    ]
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "--target",
        folder,
        *options,
        *DEPENDENCIES,
        "colorama",
    )


def assert_main_job(*python, cache, **variables):
    output = run(*python, ROOT / ".ci" / "main_job.py", SHAPED_CACHE_DIR=cache, **variables)
    assert output.split() == ["readme", "train", "resume", "machine", "half_precision", "random_programs"]


def test_windows_under_wine(tmp_path):
    root = tmp_path / "python"
    environment(root, "win-64", "python=3.11")
    install(root / "Lib" / "site-packages", "3.11", "win_amd64")
    # Rust's standard library, and so safetensors and mypy, takes random bytes from a library that Wine 8 lacks.
    exports = tmp_path / "exports.def"
    exports.write_text("LIBRARY bcryptprimitives.dll\nEXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
    run("x86_64-w64-mingw32-ld", "--dll", "-e", "0", "-o", root / "bcryptprimitives.dll", exports)
    wine = {"WINEPREFIX": tmp_path / "wine", "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "ucrtbase=n,b"}
    assert_main_job(
        "wine", root / "python.exe", cache=f"Z:{tmp_path}/cache", PYTHONPATH=f"Z:{ROOT}/src", **wine
    )


def test_aarch64_under_qemu(tmp_path):
    root = tmp_path / "python"
    environment(root, "linux-aarch64", "python=3.11", "libstdcxx", "sysroot_linux-aarch64=2.28")
    install(tmp_path / "site", "3.11", "manylinux_2_28_aarch64", "manylinux2014_aarch64")
    qemu = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", root / "aarch64-conda-linux-gnu" / "sysroot"]
    paths = {"PYTHONPATH": f"{ROOT}/src:{tmp_path}/site", "LD_LIBRARY_PATH": root / "lib"}
    assert_main_job(*qemu, root / "bin" / "python3.11", cache=tmp_path / "cache", **paths)


def test_x86_code_without_avx_fma_or_f16c(tmp_path):
    assert_main_job(
        sys.executable, cache=tmp_path, PYTHONPATH=ROOT / "src", SHAPED_DISABLE_FEATURES="avx,fma,f16c"
    )


@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14", "3.15"])
def test_another_python(version, tmp_path):
    """Guards read each version's own bytecode and frames, so their tests run too."""
    environment(tmp_path / "python", "linux-64", f"python={version}", "pip")
    python = tmp_path / "python" / "bin" / "python"
    run(python, "-m", "pip", "install", "-q", "--no-compile", *DEPENDENCIES, "pytest")
    assert_main_job(python, cache=tmp_path / "cache", PYTHONPATH=ROOT / "src")
    files = [ROOT / "tests" / each for each in ("compiler/test_guards.py", "compiler/test_staleness.py")]
    run(
        python,
        "-m",
        "pytest",
        "-q",
        "-k",
        "not torch and not shuffle and not scipy",
        *files,
        PYTHONPATH=ROOT / "src",
    )
