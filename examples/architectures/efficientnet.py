"""EfficientNet (Tan and Le, 2019): inverted residuals with squeeze and excitation, in the style of torchvision."""

import math
from collections.abc import Callable
from functools import partial

from efficientnet_config import HEAD_CHANNELS, STEM_CHANNELS, EfficientNetConfig

import shaped as sh
from shaped import Tensor, nn


def round_channels(channels: float, divisor: int = 8) -> int:
    """The nearest multiple of `divisor` that loses no more than a tenth."""
    rounded = max(divisor, round(channels / divisor) * divisor)
    return rounded + divisor if rounded < 0.9 * channels else rounded


class ConvNormAct(nn.Sequential):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 3,
        stride: int = 1,
        groups: int = 1,
        norm_layer: Callable[..., nn.Module] = nn.BatchNorm2d,
        act_layer: Callable[..., nn.Module] | None = nn.SiLU,
    ) -> None:
        padding = (kernel_size - 1) // 2
        conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False)
        layers = [conv, norm_layer(out_channels)]
        if act_layer is not None:
            layers.append(act_layer())
        super().__init__(*layers)
        self.out_channels = out_channels


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int, squeezed: int) -> None:
        self.reduce = nn.Linear(channels, squeezed)
        self.expand = nn.Linear(squeezed, channels)

    def __call__(self, x: Tensor) -> Tensor:
        b, c, _, _ = x.shape
        gate = self.expand(self.reduce(x.mean(axis=(2, 3))).silu()).sigmoid()
        return x * gate.reshape_like((b, c, 1, 1))


class MBConv(nn.Module):
    def __init__(
        self,
        inp: int,
        oup: int,
        kernel: int,
        stride: int,
        expand: int,
        se_ratio: float,
        conv: Callable[..., nn.Module],
    ) -> None:
        self.use_residual = stride == 1 and inp == oup
        hidden = round_channels(inp * expand)
        layers: list[nn.Module] = []
        if hidden != inp:
            layers.append(conv(inp, hidden, kernel_size=1))
        layers += [
            conv(hidden, hidden, kernel_size=kernel, stride=stride, groups=hidden),
            SqueezeExcite(hidden, max(1, int(inp * se_ratio))),
            conv(hidden, oup, kernel_size=1, act_layer=None),
        ]
        self.block = nn.Sequential(*layers)

    def __call__(self, x: Tensor) -> Tensor:
        result = self.block(x)
        if self.use_residual:
            result += x
        return result


class EfficientNet(nn.Module):
    def __init__(self, config: EfficientNetConfig) -> None:
        conv = partial(ConvNormAct, norm_layer=partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01))
        self.stem = conv(3, round_channels(STEM_CHANNELS * config.width_mult), stride=2)
        inp = self.stem.out_channels
        blocks = []
        for expand, kernel, stride, channels, repeats in config.stages:
            oup = round_channels(channels * config.width_mult)
            for i in range(math.ceil(repeats * config.depth_mult)):
                blocks.append(
                    MBConv(inp, oup, kernel, stride if i == 0 else 1, expand, config.se_ratio, conv)
                )
                inp = oup
        self.blocks = nn.Sequential(*blocks)
        features = round_channels(HEAD_CHANNELS * config.width_mult)
        self.head = conv(inp, features, kernel_size=1)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(features, config.num_classes))

    def __call__(self, x: Tensor) -> Tensor:
        x = self.head(self.blocks(self.stem(x)))
        return self.classifier(self.pool(x).flatten(1))


def main() -> None:
    stages = [(1, 3, 1, 32, 1), (3, 5, 2, 64, 2), (2, 3, 2, 160, 1)]
    model = EfficientNet(EfficientNetConfig(stages, width_mult=0.25, num_classes=11))
    images, labels = sh.normal((5, 3, 18, 26)), sh.randint(0, 11, (5,))
    print(f"loss {sh.cross_entropy(model(images), labels).item():.3f}")


if __name__ == "__main__":
    main()
