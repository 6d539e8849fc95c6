"""The sizes of a diffusion U-Net, and its noise schedule."""

from dataclasses import dataclass

TRAIN_TIMESTEPS = 1000
BETA_START = 1e-4
BETA_END = 0.02


@dataclass(frozen=True)
class UNetConfig:
    in_channels: int = 4
    block_out_channels: tuple[int, ...] = (320, 640, 1280, 1280)
    layers_per_block: int = 2
    attention_head_dim: int = 64
    cross_attention_dim: int | None = 1024
    norm_num_groups: int = 32

    @property
    def time_embed_dim(self) -> int:
        return 4 * self.block_out_channels[0]
