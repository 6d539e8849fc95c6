"""Linear algebra, Fourier transforms, a Kalman filter and a graph attention net, beside JAX and PyTorch.

python -m benchmarks.numerics [WORKLOAD ...] [--rounds 5] [--seed 0]
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import compare, duration, print_row, speedups, spread
from benchmarks.transforms import Draws


class Job(NamedTuple):
    function: Callable[..., Any]
    data: list[np.ndarray]


class Shaped:
    def __init__(self) -> None:
        import shaped as sh

        self.array, self.compile, self.scan, self.grad = sh.tensor, sh.jit, sh.scan, sh.grad
        self.linalg, self.rfft, self.leaky_relu = sh.linalg, sh.fft.rfft, sh.leaky_relu
        self.segment_sum, self.segment_softmax = sh.segment_sum, sh.segment_softmax
        self.transpose, self.reshape = sh.transpose, sh.reshape_like

    def prepare(self, job: Job) -> Callable[[], Any]:
        compiled, data = self.compile(partial(job.function, self)), [*map(self.array, job.data)]
        return lambda: self.ready(compiled(*data))

    def ready(self, value: Any) -> Any:
        return value

    def to_numpy(self, result: Any) -> np.ndarray:
        """Magnitudes, since the signs of singular vectors are arbitrary."""
        array = np.ascontiguousarray(np.asarray(result))
        return np.abs(array.view(np.float32)).astype(np.float64)


class Jax(Shaped):
    def __init__(self) -> None:
        import jax
        import jax.numpy as jnp

        self.array, self.compile, self.scan, self.grad = jnp.array, jax.jit, jax.lax.scan, jax.grad
        self.linalg, self.rfft, self.leaky_relu = jnp.linalg, jnp.fft.rfft, jax.nn.leaky_relu
        self.segment_sum, self.ready = jax.ops.segment_sum, jax.block_until_ready
        self.transpose, self.reshape = jnp.transpose, jnp.reshape

        def segment_softmax(x: Any, segments: Any, count: int) -> Any:
            powers = jnp.exp(x - jax.ops.segment_max(jax.lax.stop_gradient(x), segments, count)[segments])
            return powers / self.segment_sum(powers, segments, count)[segments]

        self.segment_softmax = segment_softmax


class Torch(Shaped):
    def __init__(self) -> None:
        import torch

        self.array, self.compile, self.grad = torch.tensor, lambda f: f, torch.func.grad
        self.linalg, self.rfft, self.leaky_relu = torch.linalg, torch.fft.rfft, torch.nn.functional.leaky_relu
        self.transpose, self.reshape = torch.t, torch.reshape

        def scan(step: Any, carry: Any, xs: Any) -> Any:
            ys = []
            for x in xs:
                carry, y = step(carry, x)
                ys.append(y)
            return carry, torch.stack(ys)

        def segment_softmax(x: Any, segments: Any, count: int) -> Any:
            peaks = x.new_zeros(count, *x.shape[1:])
            peaks = peaks.scatter_reduce(
                0, segments[:, None].expand_as(x), x.detach(), "amax", include_self=False
            )
            powers = (x - peaks.index_select(0, segments)).exp()
            return powers / self.segment_sum(powers, segments, count).index_select(0, segments)

        self.scan, self.segment_softmax = scan, segment_softmax
        self.segment_sum = lambda x, segments, count: x.new_zeros(count, *x.shape[1:]).index_add(
            0, segments, x
        )


def definite(draws: Draws, *shape: int) -> np.ndarray:
    root = draws.noise(*shape, shape[-1])
    return root @ root.mT / shape[-1] + np.eye(shape[-1], dtype=np.float32)


def solves(count: int, size: int, draws: Draws) -> Job:
    return Job(
        lambda m, a, b: m.linalg.solve(a, b), [definite(draws, count, size), draws.noise(count, size, 1)]
    )


def factors(count: int, size: int, draws: Draws) -> Job:
    return Job(lambda m, a: m.linalg.cholesky(a), [definite(draws, count, size)])


def decomposition(name: str, draws: Draws) -> Job:
    return Job(lambda m, a: getattr(m.linalg, name)(a)[0], [definite(draws, *draws.sizes(500))])


def spectra(draws: Draws) -> Job:
    return Job(lambda m, x: m.rfft(x), [draws.noise(*draws.sizes(500), 4096)])


def kalman(draws: Draws) -> Job:
    def filtered(m: Any, readings: Any, motion: Any, sensor: Any, drift: Any, noise: Any, start: Any) -> Any:
        def step(belief: Any, reading: Any) -> Any:
            mean, covariance = motion @ belief[0], motion @ belief[1] @ m.transpose(motion) + drift
            seen = sensor @ covariance
            gain = m.transpose(m.linalg.solve(seen @ m.transpose(sensor) + noise, seen))
            mean = mean + gain @ (reading - sensor @ mean)
            return (mean, covariance - gain @ seen), mean

        return m.scan(step, (start, drift), readings)[1]

    model = [
        draws.noise(4, 4) * 0.3,
        draws.noise(2, 4),
        definite(draws, 4),
        definite(draws, 2),
        draws.noise(4),
    ]
    return Job(filtered, [draws.noise(*draws.sizes(2000), 2), *model])


def graph_attention(draws: Draws) -> Job:
    nodes, edges, features = draws.sizes(5000, 50_000, 64)

    def layer(m: Any, x: Any, weight: Any, halves: Any, source: Any, target: Any) -> Any:
        h = m.reshape(x @ weight, (nodes, *halves.shape[1:]))
        scores = (h * halves[0]).sum(-1)[source] + (h * halves[1]).sum(-1)[target]
        attention = m.segment_softmax(m.leaky_relu(scores, 0.2), target, nodes)
        return m.reshape(m.segment_sum(h[source] * attention[..., None], target, nodes), (nodes, -1))

    def gradients(m: Any, x: Any, source: Any, target: Any, *weights: Any) -> Any:
        def loss(weights: Any) -> Any:
            hidden = m.leaky_relu(layer(m, x, *weights[:2], source, target), 0.2)
            return (layer(m, hidden, *weights[2:], source, target) ** 2).mean()

        first, *others = m.grad(loss)(weights)
        return first + sum(each.sum() for each in others)

    weights = [
        draws.noise(features, 64) / 8,
        draws.noise(2, 8, 8) / 3,
        draws.noise(64, 8) / 8,
        draws.noise(2, 1, 8) / 3,
    ]
    return Job(
        gradients, [draws.noise(nodes, features), *draws.random.integers(nodes, size=(2, edges)), *weights]
    )


NAMED: dict[str, Callable[[Draws], Job]] = {
    "kalman": kalman,
    **{f"solve-{size}": partial(solves, 10_000, size) for size in range(3, 9)},
    **{f"cholesky-{size}": partial(factors, 10_000, size) for size in range(3, 9)},
    "graph-attention": graph_attention,
    "solve-large": partial(solves, 1, 1500),
    "cholesky-large": partial(factors, 1, 1500),
    **{name: partial(decomposition, name) for name in ("qr", "eigh", "svd")},
    "rfft": spectra,
}


def job(name: str, seed: int) -> Job:
    return NAMED[name](Draws(seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(NAMED)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.workloads) - NAMED.keys():
        parser.error(f"there is no workload {unknown.pop()}")
    print_row("Workload", "shaped", "JAX", "PyTorch", "Over the faster", "First call", is_header=True)
    for name in options.workloads or NAMED:
        libraries = {"shaped": Shaped, "jax": Jax, "torch": Torch}
        ours, *peers = compare(
            libraries, partial(job, name, options.seed), options.rounds, tolerance=1e-2
        ).values()
        times = [duration(each.median) for each in (ours, *peers)]
        print_row(name, *times, spread(speedups(ours, peers)), duration(ours.first_call))


if __name__ == "__main__":
    main()
