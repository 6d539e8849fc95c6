"""Sets up a virtual environment, then runs the demonstration or the tests in it. Needs only Python.

python3 tasks.py demo
python3 tasks.py test [PYTEST OPTIONS]
"""

import argparse
import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
OLDEST_PYTHON = (3, 11)


def run(python, *arguments, cwd=ROOT):
    """Show a command of the environment's Python and run it. Its failure ends the script."""
    print(f"\n$ python {shlex.join(arguments)}", flush=True)
    path = f"{python.parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    status = subprocess.call([python, *arguments], cwd=cwd, env={**os.environ, "PATH": path})
    if status:
        sys.exit(status)


def install(folder, extras):
    """The Python of the environment in `folder`, which is made if need be, with the project in it."""
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not any(python.parent.glob("pip*")):
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    print(f"Installing into {folder}. The first time takes a few minutes.", flush=True)
    run(python, "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]")
    # pip compiles an installed package, but not an editable one, and the tests start hundreds of processes.
    run(python, "-m", "compileall", "-q", "src")
    return python


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("task", choices=["demo", "test"])
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="the environment (default: .venv)")
    options, for_pytest = parser.parse_known_args()
    if sys.version_info < OLDEST_PYTHON:
        parser.error(f"shaped needs Python 3.11 or newer, and this is {sys.version.split()[0]}")
    if options.task == "demo":
        if for_pytest:
            parser.error(f"unrecognized arguments: {shlex.join(for_pytest)}")
        run(install(options.venv.resolve(), "demo"), "examples/tour.py")
    else:
        # A file's tests share their mypy runs and compiled code, so each file stays on one worker.
        python = install(options.venv.resolve(), "test")
        run(python, "-m", "pytest", "--numprocesses=2", "--dist=loadfile", *for_pytest)


if __name__ == "__main__":
    main()
