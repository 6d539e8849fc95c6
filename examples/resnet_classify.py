"""Classify images with ResNet-18, from its published ImageNet weights.

python examples/resnet_classify.py photo.jpg another.png
"""

import argparse
import json
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

import shaped as sh
from shaped import Add, Div, L, Mul, Shape, Tensor, f32, i64, nn

B = TypeVar("B", bound=int)
C = TypeVar("C", bound=int)
H = TypeVar("H", bound=int)
W = TypeVar("W", bound=int)
Pixels: TypeAlias = Tensor[f32, L[3], L[224], L[224]]

MODEL = "timm/resnet18.a1_in1k"
# The weights come without the names of ImageNet's classes, which this model's configuration lists.
CLASS_NAMES = "microsoft/resnet-50"


class Block(nn.Module, Generic[C]):
    def __init__(self, channels: C) -> None:
        self.conv1 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)

    def __call__(self, x: Tensor[f32, B, C, H, W]) -> Tensor[f32, B, C, H, W]:
        return (x + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class Halving(nn.Module, Generic[C]):
    """A block that doubles the channels and halves the height and the width, rounding up."""

    def __init__(self, channels: C) -> None:
        wider = 2 * channels
        self.conv1 = nn.Conv2d(channels, wider, 3, stride=2, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(wider)
        self.conv2 = nn.Conv2d(wider, wider, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(wider)
        self.downsample = nn.Sequential(
            nn.Conv2d(channels, wider, 1, stride=2, bias=False), nn.BatchNorm2d(wider)
        )

    def __call__(
        self, x: Tensor[f32, B, C, H, W]
    ) -> Tensor[f32, B, Mul[L[2], C], Div[Add[H, L[1]], L[2]], Div[Add[W, L[1]], L[2]]]:
        return (self.downsample(x) + self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))).relu()


class ResNet18(nn.Module):
    """The attributes have the weights' names."""

    def __init__(self) -> None:
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64), Block(64))
        self.layer2 = nn.Sequential(Halving(64), Block(128))
        self.layer3 = nn.Sequential(Halving(128), Block(256))
        self.layer4 = nn.Sequential(Halving(256), Block(512))
        self.fc = nn.Linear(512, 1000)

    def __call__(self, images: Tensor[f32, B, L[3], H, W]) -> Tensor[f32, B, L[1000]]:
        stem = self.bn1(self.conv1(images)).relu().max_pool2d(3, stride=2, padding=1)
        features = self.layer4(self.layer3(self.layer2(self.layer1(stem))))
        return self.fc(features.global_avg_pool2d())


def load(name: str = MODEL) -> ResNet18:
    """The model with the weights of `name`, ready to classify."""
    model = ResNet18()
    model.load_state_dict(sh.io.load_safetensors(hf_hub_download(name, "model.safetensors")))
    return model.freeze().eval()


def load_class_names() -> list[str]:
    names = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]
    return [names[str(number)] for number in range(1000)]


def prepare(image: Image.Image) -> Pixels:
    """The middle 95% of the image, upright, at the size and scale that the weights were trained on."""
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit greys, not scale them
        image = image.point(lambda grey: grey / 256)
    upright = ImageOps.exif_transpose(image).convert("RGB")
    square = ImageOps.fit(upright, (224, 224), Image.Resampling.BICUBIC, bleed=0.025)
    pixels = sh.tensor(np.asarray(square), f32).checked[Shape[L[224], L[224], L[3]]]() / 255
    return ((pixels - sh.tensor([0.485, 0.456, 0.406])) / sh.tensor([0.229, 0.224, 0.225])).permute(2, 0, 1)


@sh.jit
def likeliest(model: ResNet18, pixels: Pixels) -> tuple[Tensor[f32, L[5]], Tensor[i64, L[5]]]:
    """The chances of the five likeliest classes, and their numbers."""
    return model(pixels[None])[0].softmax().topk(5)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify images with ResNet-18.")
    parser.add_argument("images", type=Path, nargs="*", help="by default, scikit-learn's photo of a pagoda")
    paths: list[Path] = parser.parse_args().images
    photos = [] if paths else [("china.jpg", prepare(Image.fromarray(load_sample_image("china.jpg"))))]
    for path in paths:
        try:
            with Image.open(path) as image:
                photos.append((str(path), prepare(image)))
        except (OSError, Image.DecompressionBombError) as error:
            parser.error(f"cannot read {path}: {error}")
    model, names = load(), load_class_names()
    for title, pixels in photos:
        chances, classes = likeliest(model, pixels)
        print(title)
        for chance, number in zip(chances.tolist(), classes.tolist(), strict=True):
            print(f"{chance:6.1%}  {names[number]}")


if __name__ == "__main__":
    main()
