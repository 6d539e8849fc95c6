"""The sizes of a DenseNet. The defaults are DenseNet-121's."""

from typing import NamedTuple


class DenseNetConfig(NamedTuple):
    growth_rate: int = 32
    block_config: tuple[int, ...] = (6, 12, 24, 16)
    num_init_features: int = 64
    bn_size: int = 4
    compression: float = 0.5
    drop_rate: float = 0.0
    num_classes: int = 1000
