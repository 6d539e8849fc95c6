"""Train a convolutional network on Fashion-MNIST (Debian's package dataset-fashion-mnist).

python examples/fashion_cnn.py
mpiexec -n 2 python examples/fashion_cnn.py
"""

import argparse
import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
from loss_curve import plot_losses

import shaped as sh
from shaped import L, Shape, Tensor, f32, i64, nn, optim, u8

B = TypeVar("B", bound=int)
Images: TypeAlias = Tensor[u8, B, L[28], L[28]]


class Network(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(
            nn.Conv2d(1, 32, 3, padding=1),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(32, 64, 3, padding=1),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.25), nn.Linear(128, 10)
        )

    def __call__(self, images: Images[B]) -> Tensor[f32, B, L[10]]:
        standardized = (images.to_dtype(f32) - 73) / 90
        return self.head(self.features(standardized[:, None]))


def read(path: Path, row: tuple[int, ...]) -> Tensor[u8, int]:
    """The bytes of an IDX file, gzipped or not, whose rows have the given shape."""
    path = path if path.exists() else path.with_suffix(".gz")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix else path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    start = 8 + 4 * len(row)
    count, spare = divmod(max(0, len(content) - start), math.prod(row))
    if spare or content[:start] != struct.pack(f">4B{1 + len(row)}I", 0, 0, 8, 1 + len(row), count, *row):
        raise ValueError(f"cannot read {path}: it is not an IDX file with rows of {row}, or is cut short")
    return sh.tensor(np.frombuffer(content, np.uint8, offset=start), u8).checked[Shape[int]]()


def load(folder: Path, part: str) -> tuple[Images[int], Tensor[i64, int]]:
    """The images and labels of the part "train" or "t10k"."""
    images = read(folder / f"{part}-images-idx3-ubyte", (28, 28)).reshape[Shape[int, L[28], L[28]]]()
    return images, read(folder / f"{part}-labels-idx1-ubyte", ()).to_dtype(i64)


@sh.jit
def count_right(model: Network, images: Images[B], labels: Tensor[i64, B]) -> Tensor[i64]:
    return (model(images).argmax(axis=1) == labels).sum()


def accuracy(model: Network, images: Images[B], labels: Tensor[i64, B]) -> float:
    batches = sh.data.batches(images, labels, batch_size=250, shuffle=False, shard=False)
    right = sum(int(count_right(model.eval(), batch, answers)) for batch, answers in batches)
    return right / len(labels)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a convolutional network on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=100, help="rows for each rank")
    parser.add_argument("--rows", type=int, default=60_000, help="train on only this many images")
    parser.add_argument("--checkpoint", type=Path, default=Path("fashion_cnn.safetensors"))
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    parser.add_argument("--plot", type=Path, default=Path("fashion_cnn_loss.png"))
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is missing: install dataset-fashion-mnist, or pass --data")
    if min(options.epochs, options.batch_size, options.rows) < 1:
        parser.error("--epochs, --batch-size and --rows must be at least 1")

    sh.distributed.init()
    sh.seed(0)
    try:
        images, labels = load(options.data, "train")
        test_images, test_labels = load(options.data, "t10k")
    except ValueError as error:
        parser.error(str(error))
    rows: int = options.rows
    batches = sh.data.batches(images[:rows], labels[:rows], batch_size=options.batch_size, progress=True)
    model = Network()
    optimizer = optim.AdamW(model.parameters(), lr=3e-3)
    schedule = optim.CosineAnnealingLR(optimizer, T_max=options.epochs * len(batches))
    run = {"model": model, "optimizer": optimizer, "schedule": schedule, "batches": batches}
    done = sh.io.load_checkpoint(options.checkpoint, run) if options.resume else 0

    @sh.jit
    def step(images: Images[B], labels: Tensor[i64, B]) -> Tensor[f32]:
        loss = sh.cross_entropy(model(images), labels)
        optimizer.step(loss.backward())
        schedule.step()
        return loss

    losses: list[float] = []
    while batches.epoch < options.epochs:
        model.train()
        losses += [float(step(batch, answers)) for batch, answers in batches]
        sh.io.save_checkpoint(options.checkpoint, run, step=done + len(losses))
        if sh.distributed.rank() == 0:
            print(f"epoch {batches.epoch}: test accuracy {accuracy(model, test_images, test_labels):.2%}")
    if sh.distributed.rank() == 0 and losses:
        plot_losses(losses, "Fashion-MNIST", options.plot, done)


if __name__ == "__main__":
    main()
