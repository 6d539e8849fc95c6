"""A multilayer perceptron that classifies 28x28 images."""

from typing import Generic, TypeVar

import shaped as sh
from shaped import L, Tensor, f32, i64, nn

B = TypeVar("B", bound=int)
Hidden = TypeVar("Hidden", bound=int)


class MLP(nn.Module, Generic[Hidden]):
    def __init__(self, hidden: Hidden) -> None:
        self.first = nn.Linear(28 * 28, hidden)
        self.second = nn.Linear(hidden, hidden // 2)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(hidden // 2, 10)

    def __call__(self, images: Tensor[f32, B, L[28], L[28]]) -> Tensor[f32, B, L[10]]:
        wide = self.first(images.flatten(1)).relu()
        narrow = self.second(self.dropout(wide)).relu()
        return self.head(narrow)


def accuracy(logits: Tensor[f32, B, L[10]], labels: Tensor[i64, B]) -> Tensor[f32]:
    return (logits.argmax(axis=1) == labels).to_dtype(f32).mean()


def main() -> None:
    model = MLP(64)
    images, labels = sh.normal((5, 28, 28)), sh.randint(0, 10, (5,))
    logits = model(images)
    print(f"loss {sh.cross_entropy(logits, labels):.3f}, accuracy {accuracy(logits, labels):.0%}")


if __name__ == "__main__":
    main()
