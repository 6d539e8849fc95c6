"""BERT (Devlin et al., 2018) with both of its training heads. Its width is `H * K`, for `H` heads."""

import math
from typing import Generic, TypeVar

import shaped as sh
from shaped import L, Mul, Tensor, boolean, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
H = TypeVar("H", bound=int)
K = TypeVar("K", bound=int)
V = TypeVar("V", bound=int)


class SelfAttention(nn.Module, Generic[H, K]):
    def __init__(self, heads: H, head_width: K) -> None:
        self.split = (heads, head_width)
        width = heads * head_width
        self.query, self.key, self.value = (
            nn.Linear(width, width),
            nn.Linear(width, width),
            nn.Linear(width, width),
        )
        self.output = nn.Linear(width, width)

    def __call__(
        self, x: Tensor[f32, B, T, Mul[H, K]], padding: Tensor[boolean, B, T]
    ) -> Tensor[f32, B, T, Mul[H, K]]:
        queries = self.query(x).unflatten(2, self.split)
        keys = self.key(x).unflatten(2, self.split)
        values = self.value(x).unflatten(2, self.split)
        scores = sh.einsum("bthk,bshk->bhts", queries, keys) / math.sqrt(keys.shape[3])
        weights = scores.masked_fill(padding[:, None, None, :], -math.inf).softmax(3)
        return self.output(sh.einsum("bhts,bshk->bthk", weights, values).flatten(2))


class Layer(nn.Module, Generic[H, K]):
    def __init__(self, heads: H, head_width: K) -> None:
        width = heads * head_width
        self.attention, self.attention_norm = SelfAttention(heads, head_width), nn.LayerNorm(width)
        self.feed = nn.Residual(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.feed_norm = nn.LayerNorm(width)

    def __call__(
        self, x: Tensor[f32, B, T, Mul[H, K]], padding: Tensor[boolean, B, T]
    ) -> Tensor[f32, B, T, Mul[H, K]]:
        return self.feed_norm(self.feed(self.attention_norm(x + self.attention(x, padding))))


class BERT(nn.Module, Generic[V, H, K]):
    def __init__(self, vocabulary: V, heads: H, head_width: K, layers: int) -> None:
        width = heads * head_width
        self.words = nn.Embedding(vocabulary, width)
        self.segments = nn.Embedding(2, width)
        self.positions = nn.Parameter(sh.normal((512, width), std=0.02))
        self.norm = nn.LayerNorm(width)
        self.layers = [Layer(heads, head_width) for _ in range(layers)]
        self.masked_word = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width), nn.Linear(width, vocabulary)
        )
        self.next_sentence = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def __call__(
        self, ids: Tensor[i64, B, T], segments: Tensor[i64, B, T]
    ) -> tuple[Tensor[f32, B, T, V], Tensor[f32, B, L[2]]]:
        x = self.norm(self.words(ids) + self.segments(segments) + self.positions[: ids.shape[1]])
        for layer in self.layers:
            x = layer(x, ids == 0)
        return self.masked_word(x), self.next_sentence(x[:, 0])


def main() -> None:
    model = BERT(vocabulary=40, heads=4, head_width=6, layers=2)
    ids = sh.randint(0, 40, (3, 7))
    words, sentences = model(ids, sh.randint(0, 2, (3, 7)))
    loss = sh.cross_entropy(words, ids, axis=2) + sh.cross_entropy(sentences, sh.randint(0, 2, (3,)))
    print(f"loss {loss:.3f}")


if __name__ == "__main__":
    main()
