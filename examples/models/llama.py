"""A LLaMA block (Touvron et al., 2023): rotary embeddings, grouped-query attention and a SwiGLU.

Each of `G` key and value heads serves `R` query heads, all of width `K`.
"""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar, TypeVarTuple

import shaped as sh
from shaped import Div, L, Tensor, boolean, f32, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
D = TypeVar("D", bound=int)
G = TypeVar("G", bound=int)
R = TypeVar("R", bound=int)
K = TypeVar("K", bound=int)
Batch = TypeVarTuple("Batch")


@dataclass(frozen=True)
class Config(Generic[D, G, R, K]):
    width: D
    groups: G
    queries_per_group: R
    head_width: K


def angles(length: T, width: K) -> Tensor[f32, T, Div[K, L[2]]]:
    frequencies = 10_000.0 ** (-2 * sh.arange(width // 2, dtype=f32) / width)
    return sh.arange(length, dtype=f32)[:, None] * frequencies[None, :]


def rotate(x: Tensor[f32, *Batch, T, K]) -> Tensor[f32, *Batch, T, K]:
    """Turn each pair of features by an angle that grows with the position."""
    turn = angles(x.shape[-2], x.shape[-1])
    real, imaginary = x.chunk(2, axis=-1)
    cos, sin = turn.cos(), turn.sin()
    return sh.concat([real * cos - imaginary * sin, real * sin + imaginary * cos], axis=-1)


class Attention(nn.Module, Generic[D, G, R, K]):
    def __init__(self, config: Config[D, G, R, K]) -> None:
        self.config = config
        shared = config.groups * config.head_width
        self.query = nn.Linear(config.width, config.queries_per_group * shared, bias=False)
        self.key = nn.Linear(config.width, shared, bias=False)
        self.value = nn.Linear(config.width, shared, bias=False)
        self.output = nn.Linear(config.queries_per_group * shared, config.width, bias=False)

    def __call__(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, T, D]:
        b, t, _ = x.shape
        g, r, k = self.config.groups, self.config.queries_per_group, self.config.head_width
        queries = rotate(self.query(x).reshape_like((b, t, g * r, k)).transpose(1, 2))
        keys = rotate(self.key(x).reshape_like((b, t, g, k)).transpose(1, 2))
        values = self.value(x).reshape_like((b, t, g, k)).transpose(1, 2)
        scores = queries @ keys.repeat_interleave(r, axis=1).transpose(2, 3) / math.sqrt(k)
        weights = sh.where(sh.ones((t, t), dtype=boolean).tril(), scores, -math.inf).softmax(3)
        mixed = weights @ values.repeat_interleave(r, axis=1)
        return self.output(mixed.transpose(1, 2).flatten(2))


class SwiGLU(nn.Module, Generic[D]):
    def __init__(self, width: D) -> None:
        hidden = 8 * width // 3
        self.gate = nn.Linear(width, hidden, bias=False)
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def __call__(self, x: Tensor[f32, *Batch, D]) -> Tensor[f32, *Batch, D]:
        return self.down(self.gate(x).silu() * self.up(x))


class Block(nn.Module, Generic[D, G, R, K]):
    def __init__(self, config: Config[D, G, R, K]) -> None:
        self.attention_norm, self.attention = nn.RMSNorm(config.width), Attention(config)
        self.feed_norm, self.feed = nn.RMSNorm(config.width), SwiGLU(config.width)

    def __call__(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, T, D]:
        attended = x + self.attention(self.attention_norm(x))
        return attended + self.feed(self.feed_norm(attended))


def main() -> None:
    block = Block(Config(width=20, groups=2, queries_per_group=3, head_width=8))
    print(block(sh.normal((5, 7, 20))).shape)


if __name__ == "__main__":
    main()
