"""Check digits.py, see mypy reject a copy with one size wrong, then train the original.

python examples/tour.py
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

DIGITS = Path(__file__).resolve().with_name("digits.py")
RIGHT, WRONG = "nn.Linear(64, hidden)", "nn.Linear(63, hidden)"
# scikit-learn has no types of its own.
CHECK = ("-m", "shaped", "check", "--strict", "--ignore-missing-imports")


def run(title: str, folder: str, *arguments: str, expected_status: int = 0) -> None:
    print(f"\n== {title}\n$ python {shlex.join(arguments)}", flush=True)
    status = subprocess.call([sys.executable, *arguments], cwd=folder)
    if status != expected_status:
        sys.exit(f"the command ended with status {status}, not {expected_status}")


def main() -> None:
    source = DIGITS.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "digits.py").write_text(source, encoding="utf-8")
        Path(folder, "broken.py").write_text(source.replace(RIGHT, WRONG), encoding="utf-8")
        run("1. mypy accepts examples/digits.py", folder, *CHECK, "digits.py")
        run(f"2. mypy rejects a copy that has {WRONG}", folder, *CHECK, "broken.py", expected_status=1)
        run("3. The original trains, as native code", folder, "digits.py")


if __name__ == "__main__":
    main()
