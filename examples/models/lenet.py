"""LeNet-5 (LeCun et al., 1998), with ReLU and max pooling."""

from typing import TypeVar

import shaped as sh
from shaped import L, Tensor, f32, nn

B = TypeVar("B", bound=int)


class LeNet(nn.Module):
    def __init__(self) -> None:
        self.features = nn.Sequential(
            nn.Conv2d(1, 6, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.classifier = nn.Sequential(
            nn.Linear(16 * 5 * 5, 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Linear(84, 10),
        )

    def __call__(self, images: Tensor[f32, B, L[1], L[28], L[28]]) -> Tensor[f32, B, L[10]]:
        return self.classifier(self.features(images).flatten(1))


def main() -> None:
    images, labels = sh.normal((3, 1, 28, 28)), sh.randint(0, 10, (3,))
    print(f"loss {sh.cross_entropy(LeNet()(images), labels):.3f}")


if __name__ == "__main__":
    main()
