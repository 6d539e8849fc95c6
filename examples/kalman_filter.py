"""Track a moving point from noisy positions, and learn the sensor's noise by gradient descent through the filter.

python examples/kalman_filter.py
"""

import math

import shaped as sh
from shaped import L, Tensor, f32, linalg
from shaped.dims import T

State = Tensor[f32, L[4]]  # Position, then velocity.
Covariance = Tensor[f32, L[4], L[4]]
Position = Tensor[f32, L[2]]

MOTION = sh.tensor([[1, 0, 0.1, 0], [0, 1, 0, 0.1], [0, 0, 0.99, 0], [0, 0, 0, 0.99]])
SENSOR = sh.eye(2, 4)
DRIFT = sh.tensor([0.01, 0.01, 0.1, 0.1])
NOISE = 0.5


def track(readings: Tensor[f32, T, L[2]], noise: Tensor[f32]) -> tuple[Tensor[f32, T, L[4]], Tensor[f32]]:
    """The estimate after each reading, and the readings' mean negative log-likelihood."""

    def step(
        belief: tuple[State, Covariance], reading: Position
    ) -> tuple[tuple[State, Covariance], tuple[State, Tensor[f32]]]:
        mean = MOTION @ belief[0]
        covariance = MOTION @ belief[1] @ MOTION.transpose() + DRIFT.square().diag()
        surprise = reading - SENSOR @ mean
        spread = SENSOR @ covariance @ SENSOR.transpose() + sh.eye(2) * noise.square()
        gain = linalg.solve(spread, SENSOR @ covariance).transpose()
        cost = (surprise @ linalg.solve(spread, surprise) + linalg.slogdet(spread).logabsdet) / 2
        mean = mean + gain @ surprise
        return (mean, covariance - gain @ SENSOR @ covariance), (mean, cost)

    _, (estimates, costs) = sh.scan(step, (sh.zeros((4,)), sh.eye(4)), readings)
    return estimates, costs.mean() + math.log(math.tau)


def main() -> None:
    sh.seed(0)

    def move(state: State, push: State) -> tuple[State, State]:
        state = MOTION @ state + push * DRIFT
        return state, state

    _, states = sh.scan(move, sh.zeros((4,)), sh.normal((1000, 4)))
    readings = states[:, :2] + sh.normal((1000, 2), std=NOISE)

    def cost(log_noise: Tensor[f32]) -> Tensor[f32]:
        return track(readings, log_noise.exp())[1]

    slope, log_noise = sh.jit(sh.grad(cost)), sh.tensor(1.0)
    for _ in range(30):
        log_noise = log_noise - 0.2 * slope(log_noise)
    estimates, _ = sh.jit(track)(readings, log_noise.exp())
    print(f"noise: {log_noise.exp():.2f} (truly {NOISE})")
    print(f"error of the readings: {sh.rmse_loss(readings, states[:, :2]):.2f}")
    print(f"error of the estimates: {sh.rmse_loss(estimates[:, :2], states[:, :2]):.2f}")


if __name__ == "__main__":
    main()
