"""Training steps that need `scan`, `vmap` or higher derivatives, beside JAX and `torch.func`.

python -m benchmarks.transforms [WORKLOAD ...] [--rounds 5] [--seed 0]
"""

import argparse
import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rounds import compare, duration, print_row, speedups, spread

RATE = 1e-3


class Shaped:
    def __init__(self) -> None:
        import shaped as sh

        self.array, self.compile, self.scan = sh.tensor, sh.jit, sh.scan
        self.grad, self.value_and_grad, self.vmap = sh.grad, sh.value_and_grad, sh.vmap
        self.tanh, self.sigmoid, self.relu, self.sin, self.log_softmax = (
            sh.tanh,
            sh.sigmoid,
            sh.relu,
            sh.sin,
            sh.log_softmax,
        )
        self.conv = lambda x, kernel: sh.conv2d(x, kernel, None, 2)

    def prepare(self, work: "Job") -> Callable[[], Any]:
        state, data = [[*map(self.array, work.weights)]], [*map(self.array, work.data)]

        def update(weights: Any, *batch: Any) -> Any:
            value, gradients = work.gradients(self, weights, *batch)
            return value, [w - RATE * g for w, g in zip(weights, gradients, strict=True)]

        compiled = self.compile(update)

        def step() -> Any:
            value, state[0] = compiled(state[0], *data)
            return self.ready(value)

        return step

    def ready(self, value: Any) -> Any:
        return value

    def to_numpy(self, result: Any) -> np.ndarray:
        return np.asarray(result, np.float64)


class Jax(Shaped):
    def __init__(self) -> None:
        import jax
        import jax.numpy as jnp

        self.array, self.compile, self.scan = jnp.array, partial(jax.jit, donate_argnums=0), jax.lax.scan
        self.grad, self.value_and_grad, self.vmap = jax.grad, jax.value_and_grad, jax.vmap
        self.tanh, self.sigmoid, self.relu, self.sin = jnp.tanh, jax.nn.sigmoid, jax.nn.relu, jnp.sin
        self.log_softmax, self.ready = jax.nn.log_softmax, jax.block_until_ready
        self.conv = lambda x, kernel: jax.lax.conv(x, kernel, (2, 2), "VALID")


class Torch(Shaped):
    def __init__(self) -> None:
        import torch

        self.array, self.compile, self.grad, self.vmap = (
            torch.tensor,
            lambda f: f,
            torch.func.grad,
            torch.func.vmap,
        )
        self.value_and_grad = lambda f: lambda *args: torch.func.grad_and_value(f)(*args)[::-1]
        self.tanh, self.sigmoid, self.relu, self.sin = torch.tanh, torch.sigmoid, torch.relu, torch.sin
        self.log_softmax = partial(torch.log_softmax, dim=-1)
        self.conv = partial(torch.nn.functional.conv2d, stride=2)


class Job(NamedTuple):
    """`gradients(library, weights, *data)` gives a number to compare, and what to subtract from each weight."""

    weights: list[np.ndarray]
    data: list[np.ndarray]
    gradients: Callable[..., Any]


class Draws:
    """Sizes within a quarter of a usual one, so that none is fitted, and arrays."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def sizes(self, *usual: int) -> list[int]:
        return [int(self.random.integers(math.ceil(n * 0.75), n * 1.25 + 1)) for n in usual]

    def noise(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32)

    def dense(self, *widths: int, leading: tuple[int, ...] = ()) -> list[np.ndarray]:
        """Weights and biases in turn."""
        pairs = itertools.pairwise(widths)
        return [
            x
            for a, b in pairs
            for x in (self.noise(*leading, a, b) * (0.7 * a**-0.5), self.noise(*leading, b) * 0.1)
        ]

    def classes(self, rows: int) -> np.ndarray:
        return np.eye(10, dtype=np.float32)[self.random.integers(10, size=rows)]


def mlp(weights: Any, x: Any, activation: Callable[[Any], Any]) -> Any:
    for at in range(0, len(weights) - 2, 2):
        x = activation(x @ weights[at] + weights[at + 1])
    return x @ weights[-2] + weights[-1]


def trained(loss: Callable[..., Any]) -> Callable[..., Any]:
    return lambda m, weights, *data: m.value_and_grad(partial(loss, m))(weights, *data)


def rnn(seed: int, steps: int = 2000) -> Job:
    draws = Draws(seed)
    batch, inputs, width = draws.sizes(16, 16, 64)

    def loss(m: Any, weights: Any, xs: Any, start: Any) -> Any:
        def step(h: Any, x: Any) -> Any:
            h = m.tanh(x @ weights[0] + weights[1] + h @ weights[2])
            return h, h

        return (m.scan(step, start, xs)[1] ** 2).mean()

    weights = [*draws.dense(inputs, width), draws.dense(width, width)[0]]
    return Job(weights, [draws.noise(steps, batch, inputs), draws.noise(batch, width)], trained(loss))


def gru(seed: int, steps: int = 2000) -> Job:
    draws = Draws(seed)
    batch, inputs, width = draws.sizes(16, 16, 64)

    def loss(m: Any, weights: Any, xs: Any, start: Any) -> Any:
        def step(h: Any, x: Any) -> Any:
            both = (x @ weights[0] + weights[1], h @ weights[2] + weights[3])
            new, old = ([each[:, at * width : (at + 1) * width] for at in range(3)] for each in both)
            reset, keep = m.sigmoid(new[0] + old[0]), m.sigmoid(new[1] + old[1])
            h = (1 - keep) * m.tanh(new[2] + reset * old[2]) + keep * h
            return h, h

        return (m.scan(step, start, xs)[1] ** 2).mean()

    weights = [*draws.dense(inputs, 3 * width), *draws.dense(width, 3 * width)]
    return Job(weights, [draws.noise(steps, batch, inputs), draws.noise(batch, width)], trained(loss))


def ode(seed: int, steps: int = 2000) -> Job:
    """Runge-Kutta steps of a field that is an MLP."""
    draws = Draws(seed)
    batch, state, width = draws.sizes(16, 4, 32)

    def loss(m: Any, weights: Any, targets: Any, start: Any) -> Any:
        field, dt = partial(mlp, weights, activation=m.tanh), 1 / steps

        def step(y: Any, target: Any) -> Any:
            a = field(y)
            b = field(y + dt / 2 * a)
            c = field(y + dt / 2 * b)
            y = y + dt / 6 * (a + 2 * b + 2 * c + field(y + dt * c))
            return y, ((y - target) ** 2).mean()

        return m.scan(step, start, targets)[1].mean()

    return Job(
        draws.dense(state, width, width, state),
        [draws.noise(steps, batch, state), draws.noise(batch, state)],
        trained(loss),
    )


def clipped(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Each example's gradient is scaled by its own norm, as in private training."""

    def gradients(m: Any, weights: Any, xs: Any, labels: Any) -> Any:
        def of_one(x: Any, label: Any) -> Any:
            own = m.grad(lambda weights: -(m.log_softmax(forward(m, weights, x)) * label).sum())(weights)
            norm = (sum((each**2).sum() for each in own) + 1) ** 0.5
            return norm, [each / norm for each in own]

        norms, parts = m.vmap(of_one)(xs, labels)
        return norms.mean(), [each.mean(0) for each in parts]

    return gradients


def per_example_mlp(seed: int) -> Job:
    draws = Draws(seed)
    batch, *widths = draws.sizes(64, 256, 128, 64)
    data = [draws.noise(batch, widths[0]), draws.classes(batch)]
    return Job(draws.dense(*widths, 10), data, clipped(lambda m, weights, x: mlp(weights, x, m.relu)))


def per_example_cnn(seed: int) -> Job:
    draws = Draws(seed)
    batch, side, first, second = draws.sizes(64, 28, 16, 32)
    flat = second * (((side - 1) // 2 - 1) // 2) ** 2

    def forward(m: Any, weights: Any, x: Any) -> Any:
        x = m.relu(m.conv(m.relu(m.conv(x[None], weights[0])), weights[1]))
        return mlp(weights[2:], x.flatten(), m.relu)

    kernels = [draws.noise(first, 1, 3, 3) / 3, draws.noise(second, first, 3, 3) / (3 * first**0.5)]
    return Job(
        [*kernels, *draws.dense(flat, 10)],
        [draws.noise(batch, 1, side, side), draws.classes(batch)],
        clipped(forward),
    )


def ensemble(seed: int) -> Job:
    draws = Draws(seed)
    batch, *widths = draws.sizes(64, 32, 64, 64)

    def loss(m: Any, weights: Any, x: Any, labels: Any) -> Any:
        return m.vmap(lambda own: -(m.log_softmax(mlp(own, x, m.relu)) * labels).mean())(weights).sum()

    return Job(
        draws.dense(*widths, 10, leading=(16,)),
        [draws.noise(batch, widths[0]), draws.classes(batch)],
        trained(loss),
    )


def pinn(seed: int) -> Job:
    """A net that learns to solve Poisson's equation on a line."""
    draws = Draws(seed)
    points, width = draws.sizes(512, 32)

    def loss(m: Any, weights: Any, xs: Any) -> Any:
        curvature = m.grad(m.grad(lambda x: mlp(weights, x[None], m.tanh)[0]))
        return ((m.vmap(curvature)(xs) + m.sin(xs)) ** 2).mean()

    return Job(draws.dense(1, width, width, width, 1), [draws.noise(points)], trained(loss))


LOOPS = {"rnn": rnn, "gru": gru, "ode": ode}
NAMED = LOOPS | {
    "per-example mlp": per_example_mlp,
    "per-example cnn": per_example_cnn,
    "ensemble": ensemble,
    "pinn": pinn,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(NAMED)}; all by default")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.workloads) - NAMED.keys():
        parser.error(f"there is no workload {unknown.pop()}")
    print_row(
        "Workload", "shaped", "JAX", "torch.func", "Over the faster", "First call", "JAX's", is_header=True
    )
    for name in options.workloads or NAMED:
        libraries = {"shaped": Shaped, "jax": Jax} | ({} if name in LOOPS else {"torch": Torch})
        ours, *peers = compare(libraries, partial(NAMED[name], options.seed), options.rounds).values()
        times = [duration(each.median) for each in (ours, *peers)] + [""] * (name in LOOPS)
        print_row(
            name,
            *times,
            spread(speedups(ours, peers)),
            duration(ours.first_call),
            duration(peers[0].first_call),
        )


if __name__ == "__main__":
    main()
