"""Correct code, written in the ways that are hardest on a checker without the plugin."""

from typing import Generic, TypeVar, TypeVarTuple

import shaped as sh
from shaped import Div, Dyn, L, Mul, Shape, Tensor, f32, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
D = TypeVar("D", bound=int)
Batch = TypeVarTuple("Batch")
Grid = Shape[L[3], L[8]]


class Feed(nn.Module, Generic[D]):
    inner: nn.Linear[D, Mul[L[4], D]]
    outer: nn.Linear[Mul[L[4], D], D]

    def __init__(self, width: D) -> None:
        self.inner = nn.Linear(width, 4 * width)
        self.outer = nn.Linear(4 * width, width)

    def __call__(self, x: Tensor[f32, *Batch, D]) -> Tensor[f32, *Batch, D]:
        return x + self.outer(sh.relu(self.inner(x * 2)))


def nested(layer: nn.Linear[L[4], L[2]], x: Tensor[f32, B, T, L[4]]) -> Tensor[f32, B, L[2]]:
    return layer(sh.relu(x.mean(1))) + layer(nn.ReLU()(x.sum(1))).tanh() + layer(x)[:, 0]


def nested_rank_three(layer: nn.Linear[L[4], L[2]], x: Tensor[f32, B, T, L[4]]) -> Tensor[f32, B, T, L[2]]:
    return layer(sh.relu(x + 1))


def vector(layer: nn.Linear[L[4], L[2]], x: Tensor[f32, T, L[4]]) -> Tensor[f32, L[2]]:
    return layer(x[0].exp())


def products(q: Tensor[f32, B, T, D], w: Tensor[f32, D, L[2]], v: Tensor[f32, D]) -> Tensor[f32, B, T]:
    return (q @ q.transpose()).sum(2) + (q @ w).sum(2) + q @ v + (q + 1) @ (v * 2)


def batched(q: Tensor[f32, B, T, D], k: Tensor[f32, B, D, T]) -> Tensor[f32, B, T, T]:
    return q @ k


def computed(q: Tensor[f32, B, T, D]) -> Tensor[f32, B, T, T]:
    return q @ q.transpose()


def halves(x: Tensor[f32, B, D]) -> Tensor[f32, B, Div[D, L[2]]]:
    return x[:, : x.shape[1] // 2]


def rows(x: Tensor[f32, Dyn, L[8]]) -> int:
    return len(x)


def main() -> None:
    grid = sh.zeros((4, 6)).reshape[Grid]()
    print(rows(grid), halves(grid).shape, Feed[L[8]](8)(grid).shape, grid.reshape[2, 12]().shape)
    layer = nn.Linear(4, 2)
    x = sh.ones((2, 3, 4))
    print(nested(layer, x), nested_rank_three(layer, x), vector(layer, x[0]), computed(x))
    print(products(x, sh.ones((4, 2)), sh.ones((4,))), batched(x, x.transpose()))


def after_a_computed_shape(
    inner: nn.Linear, outer: nn.Linear, x: Tensor[f32, B, T, D]
) -> Tensor[f32, B, L[2]]:
    hidden = inner(nn.Dropout()(x.flatten(1))).relu()
    return outer(hidden)


def with_a_computed_vector(x: Tensor[f32, B, D]) -> Tensor[f32, B]:
    return x @ x.mean(0)
