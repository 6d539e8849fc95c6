"""Square f32 matrix products under `jit`, in each transposition, as a share of the measured FMA peak.

python -m benchmarks.products [SIZE ...]
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from itertools import product

import shaped as sh
from benchmarks import hardware
from benchmarks.rounds import median_call, print_row

ROUNDS = 9


def share(call: Callable[[], object], flops: int) -> float:
    """The peak is measured again beside each round, because a shared machine's speed drifts."""
    call()
    return statistics.median(flops / median_call(call, 0.1) / hardware.flops_now() for _ in range(ROUNDS))


def main() -> None:
    print(hardware.description())
    print_row("Size", "A B", "A Bᵀ", "Aᵀ B", "Aᵀ Bᵀ", is_header=True)
    multiply = sh.jit(sh.matmul)
    for size in map(int, sys.argv[1:] or (256, 512, 1024, 2048)):
        operands = [(x, x.transpose()) for x in (sh.normal((size, size)), sh.normal((size, size)))]
        print_row(
            size, *[f"{share(partial(multiply, *pair), 2 * size**3):.0%}" for pair in product(*operands)]
        )


if __name__ == "__main__":
    main()
