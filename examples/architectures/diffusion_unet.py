"""A U-Net that predicts noise (Ho et al., 2020) and attends to a text, in the style of diffusers."""

import math

from diffusion_unet_config import BETA_END, BETA_START, TRAIN_TIMESTEPS, UNetConfig

import shaped as sh
from shaped import Tensor, nn


def timestep_embedding(timesteps: Tensor, dim: int, max_period: int = 10000) -> Tensor:
    half = dim // 2
    freqs = sh.exp(-math.log(max_period) * sh.arange(half, dtype=sh.f32) / half)
    angles = timesteps[:, None].to_dtype(sh.f32) * freqs[None]
    emb = sh.concat([angles.cos(), angles.sin()], axis=-1)
    if dim % 2 == 1:
        emb = sh.pad(emb, (0, 1))
    return emb


class ResnetBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, config: UNetConfig):
        self.norm1 = nn.GroupNorm(config.norm_num_groups, in_channels)
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, padding=1)
        self.time_proj = nn.Linear(config.time_embed_dim, 2 * out_channels)
        self.norm2 = nn.GroupNorm(config.norm_num_groups, out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1)
        self.shortcut = None
        if in_channels != out_channels:
            self.shortcut = nn.Conv2d(in_channels, out_channels, 1)

    def __call__(self, x: Tensor, temb: Tensor) -> Tensor:
        h = self.conv1(self.norm1(x).silu())
        scale, shift = sh.chunk(self.time_proj(temb.silu())[:, :, None, None], 2, axis=1)
        h = self.conv2((self.norm2(h) * (1 + scale) + shift).silu())
        if self.shortcut is not None:
            x = self.shortcut(x)
        return x + h


class SpatialAttention(nn.Module):
    def __init__(self, channels: int, config: UNetConfig):
        self.heads = channels // config.attention_head_dim
        self.norm = nn.GroupNorm(config.norm_num_groups, channels)
        self.to_q = nn.Linear(channels, channels, bias=False)
        self.to_kv = nn.Linear(config.cross_attention_dim or channels, 2 * channels, bias=False)
        self.to_out = nn.Linear(channels, channels)

    def __call__(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        batch, channels, height, width = x.shape
        tokens = self.norm(x).reshape_like((batch, channels, height * width)).transpose(1, 2)
        if context is None:
            context = tokens
        k, v = self.to_kv(context).chunk(2, axis=-1)
        q, k, v = (t.rearrange("b n (h d) -> b h n d", h=self.heads) for t in (self.to_q(tokens), k, v))
        out = self.to_out(sh.scaled_dot_product_attention(q, k, v).rearrange("b h n d -> b n (h d)"))
        return x + out.transpose(-1, -2).reshape_like((batch, channels, height, width))


class UNet(nn.Module):
    def __init__(self, config: UNetConfig):
        self.config = config
        widths, time_dim = config.block_out_channels, config.time_embed_dim
        self.time_mlp = nn.Sequential(
            nn.Linear(widths[0], time_dim), nn.SiLU(), nn.Linear(time_dim, time_dim)
        )
        self.conv_in = nn.Conv2d(config.in_channels, widths[0], 3, padding=1)

        channels = widths[0]
        skip_channels = [channels]
        self.down_blocks = []
        for level, width in enumerate(widths):
            resnets = []
            for _ in range(config.layers_per_block):
                resnets.append(ResnetBlock(channels, width, config))
                channels = width
                skip_channels.append(channels)
            downsampler = None
            if level < len(widths) - 1:
                downsampler = nn.Conv2d(channels, channels, 3, stride=2, padding=1)
                skip_channels.append(channels)
            self.down_blocks.append((resnets, downsampler))

        self.mid_resnet = ResnetBlock(channels, channels, config)
        self.mid_attention = SpatialAttention(channels, config)

        self.up_blocks = []
        for level, width in reversed(list(enumerate(widths))):
            resnets = []
            for _ in range(config.layers_per_block + 1):
                resnets.append(ResnetBlock(channels + skip_channels.pop(), width, config))
                channels = width
            upsampler = nn.Conv2d(channels, channels, 3, padding=1) if level > 0 else None
            self.up_blocks.append((resnets, upsampler))

        self.norm_out = nn.GroupNorm(config.norm_num_groups, channels)
        self.conv_out = nn.Conv2d(channels, config.in_channels, 3, padding=1)

    def __call__(self, sample: Tensor, timesteps: Tensor, context: Tensor | None = None) -> Tensor:
        temb = self.time_mlp(timestep_embedding(timesteps, self.config.block_out_channels[0]))
        sample = self.conv_in(sample)
        skips = [sample]
        for resnets, downsampler in self.down_blocks:
            for resnet in resnets:
                sample = resnet(sample, temb)
                skips.append(sample)
            if downsampler is not None:
                sample = downsampler(sample)
                skips.append(sample)
        sample = self.mid_attention(self.mid_resnet(sample, temb), context)
        for resnets, upsampler in self.up_blocks:
            for resnet in resnets:
                sample = resnet(sh.concat([sample, skips.pop()], axis=1), temb)
            if upsampler is not None:
                sample = upsampler(sh.interpolate(sample, scale_factor=2.0, mode="nearest"))
        return self.conv_out(self.norm_out(sample).silu())


def add_noise(samples: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
    betas = sh.linspace(BETA_START, BETA_END, TRAIN_TIMESTEPS)
    signal = (1 - betas).log().cumsum(0).exp()[timesteps]
    while signal.ndim < samples.ndim:
        signal = signal.unsqueeze(-1)
    return signal.sqrt() * samples + (1 - signal).sqrt() * noise


def main():
    config = UNetConfig(
        block_out_channels=(6, 18),
        layers_per_block=1,
        attention_head_dim=9,
        cross_attention_dim=13,
        norm_num_groups=3,
    )
    latents, text = sh.normal((5, 4, 8, 14)), sh.normal((5, 11, 13))
    noise = sh.normal(latents.shape)
    timesteps = sh.randint(0, TRAIN_TIMESTEPS, (latents.shape[0],))
    predicted = UNet(config)(add_noise(latents, noise, timesteps), timesteps, text)
    print(f"loss {sh.mse_loss(predicted, noise).item():.3f}")


if __name__ == "__main__":
    main()
