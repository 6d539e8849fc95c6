"""Square f32 matrix products under `jit`, in each transposition, as a share of the measured FMA peak.

python -m benchmarks.products [SIZE ...]
"""

import sys
from functools import partial
from itertools import product

import shaped as sh
from benchmarks import hardware
from benchmarks.rounds import median_call, print_row


def main() -> None:
    print(hardware.description())
    print_row("Size", "A B", "A Bᵀ", "Aᵀ B", "Aᵀ Bᵀ", is_header=True)
    multiply = sh.jit(sh.matmul)
    for size in map(int, sys.argv[1:] or (256, 512, 1024, 2048)):
        operands = [(x, x.transpose()) for x in (sh.normal((size, size)), sh.normal((size, size)))]
        seconds = [median_call(partial(multiply, *pair), 0.5) for pair in product(*operands)]
        print_row(size, *[f"{2 * size**3 / each / hardware.peak_flops():.0%}" for each in seconds])


if __name__ == "__main__":
    main()
