"""An LSTM (Hochreiter and Schmidhuber, 1997), written out, in a tagger that reads in both directions."""

from typing import Generic, TypeVar

import shaped as sh
from shaped import Tensor, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
D = TypeVar("D", bound=int)
H = TypeVar("H", bound=int)
Tags = TypeVar("Tags", bound=int)


class LSTM(nn.Module, Generic[D, H]):
    def __init__(self, inputs: D, hidden: H) -> None:
        self.hidden = hidden
        self.gates = nn.Linear(inputs + hidden, 4 * hidden)

    def step(
        self, x: Tensor[f32, B, D], hidden: Tensor[f32, B, H], cell: Tensor[f32, B, H]
    ) -> tuple[Tensor[f32, B, H], Tensor[f32, B, H]]:
        admit, forget, candidate, emit = self.gates(sh.concat([x, hidden], axis=1)).chunk(4, axis=1)
        kept = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        return emit.sigmoid() * kept.tanh(), kept

    def __call__(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, T, H]:
        b, t, _ = x.shape
        hidden = cell = sh.zeros((b, self.hidden))
        outputs = []
        for position in range(t):
            hidden, cell = self.step(x[:, position], hidden, cell)
            outputs.append(hidden)
        return sh.stack(outputs, axis=1)


class Tagger(nn.Module, Generic[D, H, Tags]):
    def __init__(self, vocabulary: int, width: D, hidden: H, tags: Tags) -> None:
        self.embed = nn.Embedding(vocabulary, width)
        self.forwards, self.backwards = LSTM(width, hidden), LSTM(width, hidden)
        self.head = nn.Linear(2 * hidden, tags)

    def __call__(self, ids: Tensor[i64, B, T]) -> Tensor[f32, B, T, Tags]:
        words = self.embed(ids)
        return self.head(sh.concat([self.forwards(words), self.backwards(words.flip(1)).flip(1)], axis=2))


def main() -> None:
    model = Tagger(vocabulary=30, width=11, hidden=8, tags=5)
    ids, tags = sh.randint(0, 30, (3, 6)), sh.randint(0, 5, (3, 6))
    print(f"loss {sh.cross_entropy(model(ids), tags, axis=2):.3f}")


if __name__ == "__main__":
    main()
