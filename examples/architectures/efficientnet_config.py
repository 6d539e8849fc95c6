"""The stages of EfficientNet-B0, and the two factors that scale it to the other sizes."""

from dataclasses import dataclass, field

STEM_CHANNELS = 32
HEAD_CHANNELS = 1280

# Expansion, kernel size, stride, output channels, blocks.
B0_STAGES = [
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]


@dataclass
class EfficientNetConfig:
    stages: list[tuple[int, int, int, int, int]] = field(default_factory=B0_STAGES.copy)
    width_mult: float = 1.0
    depth_mult: float = 1.0
    se_ratio: float = 0.25
    dropout: float = 0.2
    num_classes: int = 1000
