"""Swin Transformer (Liu et al., 2021): attention inside shifted windows, in the style of timm."""

from swin_config import SwinConfig

import shaped as sh
from shaped import Tensor, nn


def window_partition(x: Tensor, size: int) -> Tensor:
    """(B, H, W, C) to (B * windows, size * size, C)."""
    B, H, W, C = x.shape
    x = x.reshape_like((B, H // size, size, W // size, size, C))
    return x.permute(0, 1, 3, 2, 4, 5).reshape_like((-1, size * size, C))


def window_reverse(windows: Tensor, size: int, H: int, W: int) -> Tensor:
    C = windows.shape[-1]
    x = windows.reshape_like((-1, H // size, W // size, size, size, C))
    return x.permute(0, 1, 3, 2, 4, 5).reshape_like((-1, H, W, C))


def relative_position_index(size: int):
    cells = sh.arange(size * size)
    coords = sh.stack([cells // size, cells % size])
    offsets = (coords[:, :, None] - coords[:, None, :]).permute(1, 2, 0) + (size - 1)
    return offsets[:, :, 0] * (2 * size - 1) + offsets[:, :, 1]


def shifted_window_mask(H: int, W: int, size: int, shift: int) -> Tensor:
    """Keeps apart the cells that share a window only because the image was rolled."""
    regions = sh.zeros((1, H, W, 1))
    bands = (slice(0, -size), slice(-size, -shift), slice(-shift, None))
    for i, rows in enumerate(bands):
        for j, columns in enumerate(bands):
            regions = regions.index_put((slice(None), rows, columns), 3 * i + j)
    labels = window_partition(regions, size).squeeze(-1)
    apart = labels.unsqueeze(1) - labels.unsqueeze(2)
    return apart.masked_fill(apart != 0, -100.0)


class WindowAttention(nn.Module):
    def __init__(self, dim: int, num_heads: int, window_size: int):
        self.num_heads = num_heads
        self.window_area = window_size * window_size
        self.scale = (dim // num_heads) ** -0.5
        self.bias_table = nn.Parameter(sh.normal(((2 * window_size - 1) ** 2, num_heads), std=0.02))
        self.bias_index = nn.Buffer(relative_position_index(window_size), persistent=False)
        self.qkv = nn.Linear(dim, dim * 3)
        self.proj = nn.Linear(dim, dim)

    def position_bias(self) -> Tensor:
        bias = self.bias_table[self.bias_index.flatten()]
        return bias.reshape_like((self.window_area, self.window_area, -1)).permute(2, 0, 1).unsqueeze(0)

    def __call__(self, x, mask: Tensor | None = None):
        B, N, C = x.shape
        q, k, v = self.qkv(x).reshape_like((B, N, 3, self.num_heads, -1)).permute(2, 0, 3, 1, 4).unbind(0)
        attn = (q * self.scale) @ k.transpose(-2, -1) + self.position_bias()
        if mask is not None:
            windows = mask.shape[0]
            attn = attn.reshape_like((-1, windows, self.num_heads, N, N)) + mask.unsqueeze(1).unsqueeze(0)
            attn = attn.reshape_like((-1, self.num_heads, N, N))
        x = attn.softmax(axis=-1) @ v
        return self.proj(x.transpose(1, 2).reshape_like((B, N, C)))


class SwinBlock(nn.Module):
    def __init__(self, dim: int, resolution, num_heads: int, window_size: int, shift: int, mlp_ratio: float):
        if min(resolution) <= window_size:
            window_size, shift = min(resolution), 0
        self.window_size = window_size
        self.shift = shift
        self.norm1 = nn.LayerNorm(dim)
        self.attn = WindowAttention(dim, num_heads, window_size)
        self.norm2 = nn.LayerNorm(dim)
        hidden = int(dim * mlp_ratio)
        self.mlp = nn.Sequential(nn.Linear(dim, hidden), nn.GELU(), nn.Linear(hidden, dim))
        H, W = resolution
        self.mask = shifted_window_mask(H, W, window_size, shift) if shift else None

    def __call__(self, x):
        _, H, W, _ = x.shape
        y = self.norm1(x)
        if self.shift:
            y = y.roll((-self.shift, -self.shift), axis=(1, 2))
        windows = self.attn(window_partition(y, self.window_size), mask=self.mask)
        y = window_reverse(windows, self.window_size, H, W)
        if self.shift:
            y = y.roll((self.shift, self.shift), axis=(1, 2))
        x = x + y
        return x + self.mlp(self.norm2(x))


class PatchMerging(nn.Module):
    def __init__(self, dim: int, out_dim: int | None = None):
        self.out_dim = out_dim or 2 * dim
        self.norm = nn.LayerNorm(4 * dim)
        self.reduction = nn.Linear(4 * dim, self.out_dim, bias=False)

    def __call__(self, x):
        corners = [x[:, 0::2, 0::2], x[:, 1::2, 0::2], x[:, 0::2, 1::2], x[:, 1::2, 1::2]]
        return self.reduction(self.norm(sh.concat(corners, axis=-1)))


class SwinTransformer(nn.Module):
    def __init__(self, config: SwinConfig):
        patch, window = config.patch_size, config.window_size
        self.patch_embed = nn.Conv2d(config.in_chans, config.embed_dim, patch, stride=patch)
        self.patch_norm = nn.LayerNorm(config.embed_dim)
        grid = (config.img_size[0] // patch, config.img_size[1] // patch)
        self.stages = []
        for i, depth in enumerate(config.depths):
            dim = int(config.embed_dim * 2**i)
            resolution = (grid[0] // 2**i, grid[1] // 2**i)
            downsample = PatchMerging(dim // 2) if i > 0 else nn.Identity()
            shifts = [0 if j % 2 == 0 else window // 2 for j in range(depth)]
            blocks = [
                SwinBlock(dim, resolution, config.num_heads[i], window, s, config.mlp_ratio) for s in shifts
            ]
            self.stages.append(nn.Sequential(downsample, *blocks))
        self.num_features = int(config.embed_dim * 2 ** (len(config.depths) - 1))
        self.norm = nn.LayerNorm(self.num_features)
        self.head = nn.Linear(self.num_features, config.num_classes)

    def __call__(self, x):
        x = self.patch_norm(self.patch_embed(x).permute(0, 2, 3, 1))
        for stage in self.stages:
            x = stage(x)
        return self.head(self.norm(x).mean(axis=(1, 2)))


def main():
    config = SwinConfig(
        img_size=(32, 48),
        patch_size=2,
        num_classes=11,
        embed_dim=14,
        depths=(2, 1),
        num_heads=(2, 4),
        window_size=4,
    )
    images, labels = sh.normal((5, 3, 32, 48)), sh.randint(0, 11, (5,))
    print(f"loss {sh.cross_entropy(SwinTransformer(config)(images), labels).item():.3f}")


if __name__ == "__main__":
    main()
