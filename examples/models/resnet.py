"""A residual network (He et al., 2015) for images of any size, in its three-stage CIFAR form."""

from typing import Generic, TypeVar

import shaped as sh
from shaped import Add, Div, L, Mul, Tensor, f32, nn

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
Classes = TypeVar("Classes", bound=int)


class Block(nn.Module, Generic[C]):
    def __init__(self, channels: C) -> None:
        self.branch = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def __call__(self, x: Tensor[f32, B, C, H, W]) -> Tensor[f32, B, C, H, W]:
        return (x + self.branch(x)).relu()


class Reduction(nn.Module, Generic[C]):
    """A block that doubles the channels and halves the image, rounding up."""

    def __init__(self, channels: C) -> None:
        wider = 2 * channels
        self.branch = nn.Sequential(
            nn.Conv2d(channels, wider, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(wider),
            nn.ReLU(),
            nn.Conv2d(wider, wider, 3, padding=1, bias=False),
            nn.BatchNorm2d(wider),
        )
        self.shortcut = nn.Sequential(
            nn.Conv2d(channels, wider, 1, stride=2, bias=False), nn.BatchNorm2d(wider)
        )

    def __call__(
        self, x: Tensor[f32, B, C, H, W]
    ) -> Tensor[f32, B, Mul[L[2], C], Div[Add[H, L[1]], L[2]], Div[Add[W, L[1]], L[2]]]:
        return (self.shortcut(x) + self.branch(x)).relu()


class ResNet(nn.Module, Generic[C, Classes]):
    def __init__(self, channels: C, classes: Classes, depth: int) -> None:
        self.stem = nn.Sequential(
            nn.Conv2d(3, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()
        )
        self.stages = nn.Sequential(
            nn.Sequential(*[Block(channels) for _ in range(depth)]),
            Reduction(channels),
            nn.Sequential(*[Block(2 * channels) for _ in range(depth - 1)]),
            Reduction(2 * channels),
            nn.Sequential(*[Block(4 * channels) for _ in range(depth - 1)]),
        )
        self.head = nn.Linear(4 * channels, classes)

    def __call__(self, images: Tensor[f32, B, L[3], H, W]) -> Tensor[f32, B, Classes]:
        return self.head(self.stages(self.stem(images)).mean(axis=(2, 3)))


def main() -> None:
    model = ResNet(channels=4, classes=10, depth=2)
    images, labels = sh.normal((2, 3, 18, 21)), sh.randint(0, 10, (2,))
    print(f"loss {sh.cross_entropy(model(images), labels):.3f}")


if __name__ == "__main__":
    main()
