"""The sizes of a ConvNeXt. The defaults are ConvNeXt-T's."""

from dataclasses import dataclass


@dataclass
class ConvNeXtConfig:
    in_chans: int = 3
    num_classes: int = 1000
    depths: tuple[int, ...] = (3, 3, 9, 3)
    dims: tuple[int, ...] = (96, 192, 384, 768)
    patch_size: int = 4
    kernel_size: int = 7
    mlp_ratio: float = 4.0
    drop_path_rate: float = 0.0
    layer_scale: float | None = 1e-6
    use_grn: bool = False
