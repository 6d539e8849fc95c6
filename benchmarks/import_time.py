"""Times importing shaped beside importing NumPy, each in new processes.

    python benchmarks/import_time.py

`import shaped` defers its work to the first name that is used, so the later rows are the ones that a program
pays. The exit status is 1 if a row takes over 100 ms more than NumPy.
"""

import os
import subprocess
import sys

ROUNDS = 15
ALLOWANCE_MS = 100
NUMPY = "import numpy"
OURS = ["import shaped", "from shaped import Tensor", "from shaped import Tensor, nn, optim"]


def milliseconds(statement: str) -> float:
    code = f"from time import perf_counter as now; start = now(); {statement}; print(now() - start)"
    # An installed package has its bytecode cached.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    return 1000 * float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def main() -> int:
    rounds = [{each: milliseconds(each) for each in [NUMPY, *OURS]} for _ in range(ROUNDS)]
    best = {each: min(times[each] for times in rounds) for each in rounds[0]}
    print(f"{f'best of {ROUNDS}':40}{'ms':>8}{'over NumPy':>12}{'ratio':>8}")
    for statement, time in best.items():
        print(f"{statement:40}{time:8.1f}{time - best[NUMPY]:+12.1f}{time / best[NUMPY]:8.2f}")
    return int(max(best.values()) > best[NUMPY] + ALLOWANCE_MS)


if __name__ == "__main__":
    sys.exit(main())
