"""GPT-2 (Radford et al., 2019). Its heads have the width `D // H`."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import shaped as sh
from shaped import Div, Tensor, boolean, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
V = TypeVar("V", bound=int)


@dataclass(frozen=True)
class Config(Generic[V, D, H]):
    vocabulary: V
    width: D
    heads: H
    layers: int
    context: int


class Attention(nn.Module, Generic[D, H]):
    def __init__(self, width: D, heads: H) -> None:
        self.heads = heads
        self.head_width = width // heads
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def split_heads(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, H, T, Div[D, H]]:
        b, t, _ = x.shape
        return x.reshape_like((b, t, self.heads, self.head_width)).transpose(1, 2)

    def __call__(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, T, D]:
        b, t, d = x.shape
        q, k, v = self.project(x).chunk(3, axis=2)
        scores = self.split_heads(q) @ self.split_heads(k).transpose(2, 3) * self.head_width**-0.5
        future = sh.ones((t, t), dtype=boolean).triu(1)
        mixed = scores.masked_fill(future, -math.inf).softmax(3) @ self.split_heads(v)
        return self.output(mixed.transpose(1, 2).reshape_like((b, t, d)))


class Block(nn.Module, Generic[D, H]):
    def __init__(self, width: D, heads: H) -> None:
        self.attend = nn.Residual(nn.LayerNorm(width), Attention(width, heads))
        self.feed = nn.Residual(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def __call__(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, T, D]:
        return self.feed(self.attend(x))


class GPT2(nn.Module, Generic[V, D, H]):
    def __init__(self, config: Config[V, D, H]) -> None:
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.Sequential(*[Block(config.width, config.heads) for _ in range(config.layers)])
        self.norm = nn.LayerNorm(config.width)

    def __call__(self, ids: Tensor[i64, B, T]) -> Tensor[f32, B, T, V]:
        x = self.tokens(ids) + self.positions(sh.arange(ids.shape[1]))
        return self.norm(self.blocks(x)) @ self.tokens.weight.transpose(0, 1)

    def loss(self, ids: Tensor[i64, B, T]) -> Tensor[f32]:
        return sh.cross_entropy(self(ids[:, :-1]), ids[:, 1:], axis=2)


def main() -> None:
    model = GPT2(Config(vocabulary=50, width=24, heads=4, layers=2, context=16))
    print(f"loss {model.loss(sh.randint(0, 50, (3, 8))):.3f}")


if __name__ == "__main__":
    main()
