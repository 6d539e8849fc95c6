"""U-Net (Ronneberger et al., 2015), with padded convolutions. Its images' sides must be multiples of 4."""

from typing import Generic, TypeVar

import shaped as sh
from shaped import Div, L, Mul, Tensor, f32, nn

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
In = TypeVar("In", bound=int)
Out = TypeVar("Out", bound=int)
Classes = TypeVar("Classes", bound=int)


class DoubleConv(nn.Module, Generic[In, Out]):
    def __init__(self, inputs: In, outputs: Out) -> None:
        self.layers = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
            nn.Conv2d(outputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )

    def __call__(self, x: Tensor[f32, B, In, H, W]) -> Tensor[f32, B, Out, H, W]:
        return self.layers(x)


class Down(nn.Module, Generic[C]):
    def __init__(self, channels: C) -> None:
        self.layers = nn.Sequential(nn.MaxPool2d(2), DoubleConv(channels, 2 * channels))

    def __call__(
        self, x: Tensor[f32, B, C, H, W]
    ) -> Tensor[f32, B, Mul[L[2], C], Div[H, L[2]], Div[W, L[2]]]:
        return self.layers(x)


class Up(nn.Module, Generic[C]):
    def __init__(self, channels: C) -> None:
        self.enlarge = nn.ConvTranspose2d(2 * channels, channels, 2, stride=2)
        self.merge = DoubleConv(2 * channels, channels)

    def __call__(
        self, x: Tensor[f32, B, Mul[L[2], C], Div[H, L[2]], Div[W, L[2]]], skip: Tensor[f32, B, C, H, W]
    ) -> Tensor[f32, B, C, H, W]:
        return self.merge(sh.concat([skip, self.enlarge(x)], axis=1))


class UNet(nn.Module, Generic[C, Classes]):
    def __init__(self, channels: C, classes: Classes) -> None:
        self.enter = nn.Sequential(DoubleConv(3, channels))
        self.down1, self.down2 = Down(channels), Down(2 * channels)
        self.up2, self.up1 = Up(2 * channels), Up(channels)
        self.head = nn.Conv2d(channels, classes, 1)

    def __call__(self, images: Tensor[f32, B, L[3], H, W]) -> Tensor[f32, B, Classes, H, W]:
        full = self.enter(images)
        half = self.down1(full)
        quarter = self.down2(half)
        return self.head(self.up1(self.up2(quarter, half), full))


def main() -> None:
    model = UNet(channels=4, classes=5)
    images, labels = sh.normal((2, 3, 12, 20)), sh.randint(0, 5, (2, 12, 20))
    print(f"loss {sh.cross_entropy(model(images), labels):.3f}")


if __name__ == "__main__":
    main()
