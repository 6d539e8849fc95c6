"""Train a classifier of handwritten digits, on scikit-learn's 1,797 images of 8x8 pixels.

python examples/digits.py
"""

from typing import Generic, TypeVar

from sklearn.datasets import load_digits
from tqdm import trange

import shaped as sh
from shaped import L, Shape, Tensor, f32, i64, nn, optim

B = TypeVar("B", bound=int)
H = TypeVar("H", bound=int)

EPOCHS = 60
HELD_OUT = 360


class Classifier(nn.Module, Generic[H]):
    def __init__(self, hidden: H) -> None:
        self.inner = nn.Linear(64, hidden)
        self.outer = nn.Linear(hidden, 10)

    def __call__(self, images: Tensor[f32, B, L[8], L[8]]) -> Tensor[f32, B, L[10]]:
        pixels = images.reshape_like((images.shape[0], 64))
        return self.outer(self.inner(pixels).relu())


def load() -> tuple[Tensor[f32, int, L[8], L[8]], Tensor[i64, int]]:
    """The images, with pixels from 0 to 1, and their labels, in a random order."""
    pixels, digits = load_digits(return_X_y=True)
    images = sh.tensor(pixels / 16, f32).reshape[Shape[int, L[8], L[8]]]()
    labels = sh.tensor(digits, i64).checked[Shape[int]]()
    order = sh.permutation(len(labels))
    return images[order], labels[order]


def train(seed: int = 0) -> float:
    """The share of the held-out images that a newly trained model gets right."""
    sh.seed(seed)
    images, labels = load()
    model = Classifier(128)
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    @sh.jit
    def step(images: Tensor[f32, B, L[8], L[8]], labels: Tensor[i64, B]) -> Tensor[f32]:
        loss = sh.cross_entropy(model(images), labels, label_smoothing=0.1)
        optimizer.step(loss.backward())
        return loss

    batches = sh.data.batches(images[HELD_OUT:], labels[HELD_OUT:], batch_size=32, drop_last=True)
    progress = trange(EPOCHS, desc="training", unit="epoch")
    for _ in progress:
        losses = [step(batch, answers) for batch, answers in batches]
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)

    guesses = model(images[:HELD_OUT]).argmax(axis=1)
    return float((guesses == labels[:HELD_OUT]).to_dtype(f32).mean())


if __name__ == "__main__":
    print(f"accuracy on {HELD_OUT} held-out images: {train():.1%}")
