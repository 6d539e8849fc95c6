"""Times each family of ops beside PyTorch: small and large, eager and compiled.

    python benchmarks/op_families.py [--threads N] [--backward] [--small] [--only WORD ...]

Each library runs in a process of its own, because two spinning thread pools stall each other.
A ratio is our time over that of eager PyTorch: below 1 is faster. The `numpy` column is eager code under
`no_compile`, which is how a small op runs until it has been called some hundreds of times and LLVM is loaded.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

ROUND_SECONDS = 0.01
ROUNDS, TURNS = 3, 3
WARM_UP_CALLS = 300


class Case(NamedTuple):
    """An op in both spellings. `theirs` also gets `torch`, and `inputs` names entries of `arrays`."""

    family: str
    name: str
    inputs: str
    ours: Callable[..., Any]
    theirs: Callable[..., Any] | None = None


def arrays(large: bool) -> dict[str, Any]:
    random = np.random.default_rng(0)
    n, images, heads = (1024, (16, 32, 56, 56), (8, 8, 256, 64)) if large else (4, (1, 2, 4, 4), (1, 2, 4, 4))
    shapes = {
        "x": (n, n),
        "y": (n, n),
        "row": (n,),
        "image": images,
        "kernel": (images[1], images[1], 3, 3),
        "heads": heads,
    }
    made: dict[str, Any] = {
        name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()
    }
    return made | {
        "positive": np.abs(made["x"]) + 0.5,
        "mask": made["y"] > 0,
        "labels": random.integers(0, n, n),
        "index": random.integers(0, n, (n, n)),
        "half": made["x"].astype(np.float16),
        "definite": made["x"] @ made["x"].T / n + np.eye(n, dtype=np.float32),
    }


def method(family: str, name: str, inputs: str, *arguments: Any) -> Case:
    return Case(family, name, inputs, lambda x, *more: getattr(x, name)(*more, *arguments))


def functional(family: str, name: str, inputs: str, *arguments: Any, **options: Any) -> Case:
    return Case(
        family,
        name,
        inputs,
        lambda x, *more: getattr(x, name)(*more, *arguments, **options),
        lambda torch, *given: getattr(torch.nn.functional, name)(*given, *arguments, **options),
    )


def namespaced(sh: Any, family: str, name: str, inputs: str, part: int | None = None) -> Case:
    """A function of `linalg` or `fft`. Of several results, `part` counts."""

    def call(library: Any, *given: Any) -> Any:
        result = getattr(getattr(library, family), name)(*given)
        return result if part is None else result[part]

    return Case(family, name, inputs, partial(call, sh), call)


def segmented(name: str, reduction: str) -> Case:
    def theirs(torch: Any, x: Any, ids: Any) -> Any:
        spread = ids[:, None].expand(x.shape)
        return torch.zeros_like(x).scatter_reduce(0, spread, x, reduction, include_self=False)

    return Case("segments", name, "x labels", lambda x, ids: getattr(x, name)(ids, x.shape[0]), theirs)


def cases(sh: Any) -> Iterator[Case]:
    yield Case("arithmetic", "x + y", "x y", lambda x, y: x + y)
    yield Case("arithmetic", "x * 2.0", "x", lambda x: x * 2.0)
    yield Case("arithmetic", "x / row", "x row", lambda x, row: x / row)
    yield Case("arithmetic", "x ** 2", "x", lambda x: x**2)
    yield Case("arithmetic", "x ** y", "positive y", lambda x, y: x**y)
    yield Case("arithmetic", "x % y", "x positive", lambda x, y: x % y)
    yield Case("arithmetic", "x > y", "x y", lambda x, y: x > y)
    yield Case("arithmetic", "f16 add", "half", lambda x: x + x)
    yield Case(
        "arithmetic",
        "where",
        "mask x y",
        lambda *given: sh.where(*given),
        lambda torch, *given: torch.where(*given),
    )
    yield Case("arithmetic", "to i64", "x", lambda x: x.to_dtype(sh.i64), lambda torch, x: x.long())
    yield method("arithmetic", "masked_fill", "x mask", 0.0)
    yield method("arithmetic", "clamp", "x", -1.0, 1.0)
    yield method("arithmetic", "maximum", "x y")
    for name in (
        "abs",
        "sign",
        "round",
        "exp",
        "expm1",
        "log",
        "log1p",
        "sqrt",
        "rsqrt",
        "sin",
        "tanh",
        "erf",
        "sigmoid",
        "nan_to_num",
    ):
        yield method("unary", name, "positive")
    for name in ("relu", "leaky_relu", "gelu", "silu", "softplus"):
        yield functional("activation", name, "x")
    yield functional("activation", "softmax", "x", -1)
    yield functional("activation", "log_softmax", "x", -1)
    for name in ("sum", "mean", "max"):
        yield method("reduction", name, "x")
    for axis in (0, 1):
        for name in ("sum", "var", "argmax", "logsumexp", "cumsum"):
            yield method("reduction", name, "x", axis)._replace(name=f"{name} axis {axis}")
    yield method("reduction", "any", "mask", 1)
    yield Case("sorting", "sort", "x", lambda x: x.sort()[0])
    yield Case("sorting", "topk", "x", lambda x: x.topk(3)[0])
    yield Case("layout", "reshape", "x", lambda x: x.reshape_like((-1,)), lambda torch, x: x.reshape(-1))
    yield method("layout", "permute", "x", 1, 0)
    yield Case("layout", "transposed copy", "x", lambda x: x.transpose(0, 1).flatten())
    yield Case("layout", "concat", "x y", lambda *xs: sh.concat(xs, 1), lambda torch, *xs: torch.cat(xs, 1))
    yield Case("layout", "stack", "x y", lambda *xs: sh.stack(xs), lambda torch, *xs: torch.stack(xs))
    yield functional("layout", "pad", "image", (1, 1, 1, 1))
    yield method("layout", "roll", "x", 1, 1)
    yield method("layout", "repeat", "x", 2, 1)
    yield method("layout", "tril", "x")
    yield Case("indexing", "slice", "x", lambda x: x[1:, ::2])
    yield Case("indexing", "rows", "x labels", lambda x, labels: x[labels])
    yield Case("indexing", "gather", "x index", lambda x, index: x.gather(1, index))
    yield Case("indexing", "scatter_add", "x index y", lambda x, index, y: x.scatter_add(1, index, y))
    yield functional("indexing", "embedding", "labels x")
    yield functional("indexing", "one_hot", "labels", 1024)
    yield Case("product", "matmul", "x y", lambda x, y: x @ y)
    yield functional("product", "linear", "x y row")
    yield Case(
        "product",
        "einsum",
        "heads",
        lambda x: sh.einsum("bhtk,bhsk->bhts", x, x),
        lambda torch, x: torch.einsum("bhtk,bhsk->bhts", x, x),
    )
    yield functional("product", "scaled_dot_product_attention", "heads heads heads", is_causal=True)._replace(
        name="attention"
    )
    yield functional("spatial", "conv2d", "image kernel", padding=1)
    yield functional("spatial", "conv_transpose2d", "image kernel", stride=2)
    yield functional("spatial", "max_pool2d", "image", 2)
    yield functional("spatial", "avg_pool2d", "image", 3, 2, 1)
    yield functional("spatial", "adaptive_avg_pool2d", "image", 3)
    for mode in ("nearest", "bilinear"):
        yield functional("spatial", "interpolate", "image", scale_factor=2, mode=mode)._replace(name=mode)
    yield Case(
        "norm",
        "layer_norm",
        "x row",
        lambda x, row: x.layer_norm(row.shape, row, row),
        lambda torch, x, row: torch.layer_norm(x, row.shape, row, row),
    )
    yield functional("norm", "group_norm", "image", 2)
    yield functional("norm", "batch_norm", "image", None, None, training=True)
    yield functional("loss", "cross_entropy", "x labels")
    yield functional("loss", "mse_loss", "x y")
    yield functional("loss", "binary_cross_entropy_with_logits", "x positive")._replace(
        name="binary cross-entropy"
    )
    yield Case(
        "random", "uniform", "y", lambda y: sh.uniform(y.shape) + y, lambda torch, y: torch.rand(y.shape) + y
    )
    yield Case(
        "random", "normal", "y", lambda y: sh.normal(y.shape) + y, lambda torch, y: torch.randn(y.shape) + y
    )
    yield functional("random", "dropout", "x", 0.1)
    for name in ("log2", "lgamma", "digamma", "asinh", "atan", "cosh"):
        yield method("special", name, "positive")
    for name in ("logaddexp", "atan2"):
        yield method("special", name, "x y")
    yield Case("segments", "index_add", "x labels y", lambda x, ids, y: x.index_add(0, ids, y))
    for name, reduction in (("segment_sum", "sum"), ("segment_mean", "mean"), ("segment_max", "amax")):
        yield segmented(name, reduction)
    yield namespaced(sh, "linalg", "solve", "definite y")
    for name in ("inv", "det", "cholesky"):
        yield namespaced(sh, "linalg", name, "definite")
    for name, part in (("slogdet", 1), ("qr", 1), ("eigh", 0), ("svd", 1)):
        yield namespaced(sh, "linalg", name, "definite", part)


def seconds(function: Callable[..., Any], inputs: list[Any]) -> float:
    """The time of one call, in the best of several rounds."""
    function(*inputs)
    warm = time.perf_counter() + 3 * ROUND_SECONDS
    for _ in range(WARM_UP_CALLS):
        if time.perf_counter() < warm:
            function(*inputs)
    best, count = float("inf"), 1
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for _ in range(count):
            function(*inputs)
        best = min(best, (time.perf_counter() - start) / count)
        count = max(1, int(ROUND_SECONDS / best))
    return best


def time_shaped(
    chosen: Callable[[Case], bool], sizes: list[dict[str, Any]], threads: int, backward: bool
) -> Iterator[list[float]]:
    import shaped as sh

    sh.set_num_threads(threads)
    for case in filter(chosen, cases(sh)):

        def with_gradients(*inputs: Any, case: Case = case) -> Any:
            out = case.ours(*inputs)
            return (out * out).sum().backward().values() if out.requires_grad else out

        function = with_gradients if backward else case.ours
        given = [[data[name] for name in case.inputs.split()] for data in sizes]
        tensors = [
            [sh.tensor(a, requires_grad=backward and a.dtype.kind == "f") for a in each] for each in given
        ]
        times = []
        for inputs in tensors:
            compiled = seconds(sh.jit(function), inputs)
            with sh.no_compile():
                plain = seconds(function, inputs)
            times += [plain, seconds(function, inputs), compiled]
        yield times


def time_torch(
    chosen: Callable[[Case], bool], sizes: list[dict[str, Any]], threads: int, backward: bool
) -> Iterator[list[float]]:
    import torch

    torch.set_num_threads(threads)
    for case in filter(chosen, cases(None)):
        forward = partial(case.theirs, torch) if case.theirs else case.ours

        def with_gradients(*inputs: Any, forward: Callable[..., Any] = forward) -> Any:
            out = forward(*inputs)
            leaves = [x for x in inputs if x.requires_grad]
            return torch.autograd.grad((out * out).sum(), leaves) if out.requires_grad else out

        given = [[data[name] for name in case.inputs.split()] for data in sizes]
        tensors = [
            [torch.tensor(a, requires_grad=backward and a.dtype.kind == "f") for a in each] for each in given
        ]
        yield [seconds(with_gradients if backward else forward, inputs) for inputs in tensors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--backward", action="store_true", help="also take the gradient of sum(out * out)")
    parser.add_argument("--small", action="store_true", help="leave out the large tensors")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="families or ops to time")
    parser.add_argument("--worker", choices=["shaped", "torch"], help=argparse.SUPPRESS)
    options = parser.parse_args()

    def chosen(case: Case) -> bool:
        return not options.only or not {case.family, case.name, *case.name.split()}.isdisjoint(options.only)

    sizes = ["small"] if options.small else ["small", "large"]
    if options.worker:
        data = [arrays(each == "large") for each in sizes]
        timer = time_shaped if options.worker == "shaped" else time_torch
        print(json.dumps(list(timer(chosen, data, options.threads, options.backward))))
        return
    environment = os.environ | dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(options.threads)
    )
    # The libraries take turns, and each case counts with its best time, because a machine's speed drifts.
    runs = [
        json.loads(subprocess.check_output([sys.executable, *sys.argv, "--worker", worker], env=environment))
        for worker in ("shaped", "torch") * TURNS
    ]
    ours, theirs = np.min(runs[::2], 0), np.min(runs[1::2], 0)
    print(" " * 34 + "".join(f"{each:^35}" for each in sizes))
    print(" " * 34 + f"{'torch us':>11}{'numpy':>8}{'eager':>8}{'jit':>8}" * len(sizes))
    for case, times, baselines in zip(filter(chosen, cases(None)), ours, theirs, strict=True):
        cells = (
            f"{base * 1e6:11.1f}" + "".join(f"{each / base:8.2f}" for each in ways)
            for base, ways in zip(baselines, times.reshape(-1, 3), strict=True)
        )
        print(f"{case.family:12}{case.name:22}" + "".join(cells))


if __name__ == "__main__":
    main()
