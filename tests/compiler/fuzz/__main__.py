"""Check many random programs, and print the shortest failing part of each that fails.

python -m tests.compiler.fuzz --seed 0 --count 20000
"""

import argparse
import faulthandler
import multiprocessing
import sys
import traceback
import warnings

import torch

from tests.compiler.fuzz import judging, resizing, steps
from tests.compiler.fuzz.judging import smallest

LONGEST_SECONDS = 120


def work(following, end, failures, generate, check):
    faulthandler.enable()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", UserWarning)
    while following.value < end:
        faulthandler.dump_traceback_later(LONGEST_SECONDS, exit=True)
        program = generate(following.value)
        try:
            check(program)
        except Exception:
            failures.value += 1
            part, error = smallest(program, check)
            depth = 0 if str(error) and isinstance(error, AssertionError) else -3
            print(
                part,
                "".join(traceback.format_exception(error, limit=depth, chain=False)),
                sep="\n",
                flush=True,
            )
        following.value += 1
    faulthandler.cancel_dump_traceback_later()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--resize", action="store_true", help="run each compiled program at several sizes")
    options = parser.parse_args()
    context, end = multiprocessing.get_context("fork"), options.seed + options.count
    following, failures = context.RawValue("q", options.seed), context.RawValue("q", 0)
    kind = (resizing.generate, resizing.check) if options.resize else (steps.generate, judging.check)
    # A child does the work, so that a crash costs one program.
    while following.value < end:
        child = context.Process(target=work, args=(following, end, failures, *kind), daemon=True)
        child.start()
        child.join()
        if child.exitcode:
            print(f"# seed {following.value} ended its process with code {child.exitcode}\n", flush=True)
            following.value += 1
            failures.value += 1
    print(f"{options.count} programs, {failures.value} failed")
    return bool(failures.value)


if __name__ == "__main__":
    sys.exit(main())
