"""Times what `shaped.typechecked` adds to a call, beside jaxtyping with beartype on NumPy arrays.

    python benchmarks/typechecked_cost.py

The functions do no work. A ratio is our added CPU time over theirs.
"""

import time
import timeit
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, TypeVar, TypeVarTuple

import numpy as np
from beartype import beartype
from jaxtyping import Float32, jaxtyped

import shaped as sh
from shaped import L, Mul, Tensor, f32

B = TypeVar("B", bound=int)
D = TypeVar("D", bound=int)
K = TypeVar("K", bound=int)
Batch = TypeVarTuple("Batch")

# For each parameter and then the result: our dims, their dims, and the shape for a batch of n.
CASES: dict[str, list[tuple[Any, str, Callable[[int], tuple[int, ...]]]]] = {
    "one tensor": [((B, D), "b d", lambda n: (n, 8))] * 2,
    "matmul": [
        ((B, D), "b d", lambda n: (n, 8)),
        ((D, K), "d k", lambda n: (8, 2)),
        ((B, K), "b k", lambda n: (n, 2)),
    ],
    "arithmetic": [
        ((*Batch, D), "*batch d", lambda n: (n, 3, 8)),
        ((*Batch, Mul[L[2], D]), "*batch 2*d", lambda n: (n, 3, 16)),
    ],
}


def returning(annotations: Sequence[object]) -> Callable[..., object]:
    def f(x, y=None, *, result):
        return result

    f.__annotations__ = {**dict(zip("xy", annotations[:-1], strict=False)), "return": annotations[-1]}
    return f


def seconds(function: Callable[..., object], calls: Sequence[Sequence[object]]) -> float:
    stream = cycle(calls)

    def call() -> None:
        *arguments, result = next(stream)
        function(*arguments, result=result)

    return min(timeit.repeat(call, timer=time.process_time, number=2048, repeat=4)) / 2048


def main() -> None:
    print(f"{'case':12}{'shapes':>8}{'shaped':>10}{'jaxtyping':>12}{'ratio':>8}")
    for name, entries in CASES.items():
        ours = returning([Tensor[(f32, *dims)] for dims, _, _ in entries])
        theirs = returning([Float32[np.ndarray, dims] for _, dims, _ in entries])
        # With more shapes than are remembered, every call is solved afresh.
        for batches in (1, 1024, 5000):
            arrays = [[np.zeros(shape(n + 1), np.float32) for *_, shape in entries] for n in range(batches)]
            tensors = [[sh.tensor(array) for array in call] for call in arrays]
            added = seconds(sh.typechecked(ours), tensors) - seconds(ours, tensors)
            peer = seconds(jaxtyped(typechecker=beartype)(theirs), arrays) - seconds(theirs, arrays)
            print(f"{name:12}{batches:8}{added * 1e6:7.1f} µs{peer * 1e6:9.1f} µs{added / peer:8.2f}")


if __name__ == "__main__":
    main()
