"""Runs mypy in a process of its own, and reads its report."""

import json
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
        settings = ["[mypy]", "strict = true", "allow_redefinition = true", f"mypy_path = {ROOT}"]
        (self.folder / "mypy.ini").write_text("\n".join(settings + ["plugins = shaped.mypy"] * plugin))

    def check(self, *arguments, severity="error"):
        command = [sys.executable, "-m", "mypy", "--output=json", "--show-traceback", *map(str, arguments)]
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
