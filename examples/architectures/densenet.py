"""DenseNet (Huang et al., 2017): each layer reads all the layers before it, in the style of torchvision."""

from densenet_config import DenseNetConfig

import shaped as sh
from shaped import Tensor, nn


class DenseLayer(nn.Module):
    def __init__(self, in_channels: int, growth_rate: int, bn_size: int, drop_rate: float) -> None:
        self.norm1 = nn.BatchNorm2d(in_channels)
        self.conv1 = nn.Conv2d(in_channels, bn_size * growth_rate, kernel_size=1, bias=False)
        self.norm2 = nn.BatchNorm2d(bn_size * growth_rate)
        self.conv2 = nn.Conv2d(bn_size * growth_rate, growth_rate, kernel_size=3, padding=1, bias=False)
        self.drop_rate = drop_rate

    def __call__(self, inputs: Tensor | list[Tensor]) -> Tensor:
        earlier = [inputs] if isinstance(inputs, Tensor) else inputs
        bottleneck = self.conv1(self.norm1(sh.concat(earlier, 1)).relu())
        new_features = self.conv2(self.norm2(bottleneck).relu())
        if self.drop_rate > 0:
            new_features = sh.dropout(new_features, p=self.drop_rate, training=self.training)
        return new_features


class DenseBlock(nn.Module):
    def __init__(self, num_layers: int, in_channels: int, config: DenseNetConfig) -> None:
        self.layers = {}
        for i in range(num_layers):
            self.layers[f"denselayer{i + 1}"] = DenseLayer(
                in_channels + i * config.growth_rate,
                growth_rate=config.growth_rate,
                bn_size=config.bn_size,
                drop_rate=config.drop_rate,
            )

    def __call__(self, x: Tensor) -> Tensor:
        features = [x]
        for layer in self.layers.values():
            features.append(layer(features))
        return sh.concat(features, 1)


class Transition(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(
            nn.BatchNorm2d(in_channels),
            nn.ReLU(),
            nn.Conv2d(in_channels, out_channels, kernel_size=1, bias=False),
            nn.AvgPool2d(kernel_size=2, stride=2),
        )


class DenseNet(nn.Module):
    def __init__(self, config: DenseNetConfig) -> None:
        channels = config.num_init_features
        layers: list[nn.Module] = [
            nn.Conv2d(3, channels, kernel_size=7, stride=2, padding=3, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.MaxPool2d(kernel_size=3, stride=2, padding=1),
        ]
        for i, num_layers in enumerate(config.block_config):
            layers.append(DenseBlock(num_layers, channels, config))
            channels += num_layers * config.growth_rate
            if i != len(config.block_config) - 1:
                narrower = int(channels * config.compression)
                layers.append(Transition(channels, narrower))
                channels = narrower
        layers.append(nn.BatchNorm2d(channels))
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Linear(channels, config.num_classes)

        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                _, fan_in, height, width = module.weight.shape
                module.weight.assign(
                    sh.normal(module.weight.shape, std=(2 / (fan_in * height * width)) ** 0.5)
                )

    def __call__(self, x: Tensor) -> Tensor:
        out = self.features(x).relu()
        out = sh.adaptive_avg_pool2d(out, (1, 1))
        return self.classifier(sh.flatten(out, 1))


def main() -> None:
    config = DenseNetConfig(
        growth_rate=7, block_config=(2, 3), num_init_features=9, bn_size=2, num_classes=13
    )
    images, labels = sh.normal((5, 3, 32, 48)), sh.randint(0, 13, (5,))
    print(f"loss {sh.cross_entropy(DenseNet(config)(images), labels).item():.3f}")


if __name__ == "__main__":
    main()
