"""Runs a type checker in a process of its own, and reads its report."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Message(NamedTuple):
    file: str
    line: int
    code: str
    text: str


class Mypy:
    def __init__(self, folder, *, plugin=True):
        self.folder = Path(folder)
        settings = [
            "[mypy]",
            "strict = true",
            "allow_redefinition = true",
            f"mypy_path = {ROOT}, {ROOT / 'stubs'}",
        ]
        settings += ["plugins = shaped.mypy"] * plugin
        # The examples' dependencies mention these, which take longer to check than all the rest.
        settings += [
            "[mypy-torch.*,transformers.*,jax.*]",
            "follow_imports = skip",
            "follow_imports_for_stubs = true",
        ]
        (self.folder / "mypy.ini").write_text("\n".join(settings))

    def check(self, *arguments, severity="error"):
        command = [
            sys.executable,
            "-m",
            "mypy",
            "--output=json",
            "--show-traceback",
            "--cache-dir=cache",
            *map(str, arguments),
        ]
        run = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=600, check=False
        )
        if run.returncode not in (0, 1) or run.stderr:
            raise RuntimeError(f"mypy failed:\n{run.stdout}{run.stderr}")
        found = [json.loads(line) for line in run.stdout.splitlines() if line]
        return [
            Message(Path(each["file"]).name, each["line"], each["code"], each["message"])
            for each in found
            if severity in (None, each["severity"])
        ]


def _run(folder, *command):
    """What a checker prints. It runs outside the project, so that it reads no configuration."""
    arguments = [sys.executable, "-m", *map(str, command)]
    run = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=600, check=False)
    if run.returncode not in (0, 1) or not run.stdout:
        raise RuntimeError(
            f"{command[0]} failed; is the extra `checkers` installed?\n{run.stdout}{run.stderr}"
        )
    return json.loads(run.stdout)


def plain_mypy(folder, files):
    return Mypy(folder, plugin=False).check(*files)


def pyright(folder, files):
    report = _run(folder, "pyright", "--outputjson", "--pythonpath", sys.executable, *files)
    return [
        Message(
            Path(each["file"]).name, each["range"]["start"]["line"] + 1, each.get("rule"), each["message"]
        )
        for each in report["generalDiagnostics"]
        if each["severity"] == "error"
    ]


def pyrefly(folder, files):
    (Path(folder) / "pyrefly.toml").write_text(f'search-path = [".", "{ROOT.as_posix()}/stubs"]\n')
    options = ["--output-format", "json", "--python-interpreter-path", sys.executable]
    return [
        Message(Path(each["path"]).name, each["line"], each["name"], each["description"])
        for each in _run(folder, "pyrefly", "check", *options, *files)["errors"]
    ]


def ty(folder, files):
    return [
        Message(
            Path(where["path"]).name,
            where["positions"]["begin"]["line"],
            each["check_name"],
            each["description"],
        )
        for each in _run(
            folder, "ty", "check", "--output-format", "gitlab", "--python", sys.executable, *files
        )
        for where in [each["location"]]
    ]


def run_module(folder, *command, **environment):
    arguments = [sys.executable, "-m", *command]
    settings = {**os.environ, "PYTHONUTF8": "1", **environment}
    settings.pop("MYPY_CACHE_DIR", None)
    return subprocess.run(
        arguments, cwd=folder, env=settings, capture_output=True, encoding="utf-8", timeout=600
    )
