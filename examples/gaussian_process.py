"""Gaussian process regression: fit a kernel by its marginal likelihood, and plot the posterior.

python examples/gaussian_process.py [PLOT]
"""

import sys

from matplotlib.figure import Figure

import shaped as sh
from shaped import L, Tensor, f64, linalg, nn, optim
from shaped.dims import M, N
from shaped.distributions import MultivariateNormal


class GaussianProcess(nn.Module):
    def __init__(self) -> None:
        self.log_length = nn.Parameter(sh.zeros((), f64))
        self.log_height = nn.Parameter(sh.zeros((), f64))
        self.log_noise = nn.Parameter(sh.zeros((), f64))

    def kernel(self, a: Tensor[f64, N, L[1]], b: Tensor[f64, M, L[1]]) -> Tensor[f64, N, M]:
        return (2 * self.log_height - (sh.cdist(a, b) / self.log_length.exp()).square() / 2).exp()

    def observed(self, x: Tensor[f64, N, L[1]]) -> Tensor[f64, N, N]:
        return self.kernel(x, x) + sh.eye(x.shape[0], dtype=f64) * (2 * self.log_noise).exp()

    def loss(self, x: Tensor[f64, N, L[1]], y: Tensor[f64, N]) -> Tensor[f64]:
        return -MultivariateNormal(y.zeros_like(), self.observed(x)).log_prob(y)

    def predict(
        self, x: Tensor[f64, N, L[1]], y: Tensor[f64, N], at: Tensor[f64, M, L[1]]
    ) -> tuple[Tensor[f64, M], Tensor[f64, M]]:
        """The posterior's mean and standard deviation."""
        factor, across = linalg.cholesky(self.observed(x)), self.kernel(x, at)
        explained = linalg.solve_triangular(factor, across, upper=False).square().sum(0)
        return linalg.cholesky_solve(y, factor) @ across, ((2 * self.log_height).exp() - explained).sqrt()


def main(path: str) -> None:
    sh.seed(0)
    x = sh.uniform((60, 1), -3, 3, dtype=f64)
    y = (2 * x[:, 0]).sin() + sh.normal((60,), std=0.1, dtype=f64)
    model = GaussianProcess()
    optimizer = optim.Adam(model.parameters(), lr=0.1)

    @sh.jit
    def step() -> None:
        optimizer.step(model.loss(x, y).backward())

    for _ in range(150):
        step()
    at = sh.linspace(-4, 4, 200, dtype=f64)
    with sh.no_grad():
        mean, spread = model.predict(x, y, at[:, None])
        print(f"noise: {model.log_noise.exp():.2f} (truly 0.1)")
        print(f"error among the data: {sh.rmse_loss(mean[25:175], (2 * at[25:175]).sin()):.2f}")

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(title="Gaussian process regression", xlabel="x", ylabel="y")
    low, high = mean - 2 * spread, mean + 2 * spread
    axes.fill_between(at.numpy(), low.numpy(), high.numpy(), color="lightsteelblue", label="two deviations")
    axes.plot(at.numpy(), mean.numpy(), color="navy", label="mean")
    axes.plot(x.numpy(), y.numpy(), "k.", label="data")
    axes.legend()
    figure.savefig(path)
    print(f"plot: {path}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "gaussian_process.png")
