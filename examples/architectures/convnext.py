"""ConvNeXt (Liu et al., 2022) with the response normalisation of its second version, in the style of timm."""

from convnext_config import ConvNeXtConfig

import shaped as sh
from shaped import Tensor, nn


class LayerNorm2d(nn.LayerNorm):
    """A layer norm over the channels of (B, C, H, W)."""

    def __call__(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        x = super().__call__(x)
        return x.permute(0, 3, 1, 2)


class DropPath(nn.Module):
    def __init__(self, drop_prob: float = 0.0):
        self.drop_prob = drop_prob

    def __call__(self, x):
        if self.drop_prob == 0.0 or not self.training:
            return x
        shape = (x.shape[0],) + (1,) * (x.ndim - 1)
        kept = (sh.uniform(shape) >= self.drop_prob).to_dtype(x.dtype)
        return x * kept / (1 - self.drop_prob)


class GlobalResponseNorm(nn.Module):
    def __init__(self, dim, eps=1e-6):
        self.eps = eps
        self.weight = nn.Parameter(sh.zeros((dim,)))
        self.bias = nn.Parameter(sh.zeros((dim,)))

    def __call__(self, x):
        energy = x.square().sum(axis=(1, 2), keepdims=True).sqrt()
        share = energy / (energy.mean(axis=-1, keepdims=True) + self.eps)
        return x + self.weight * (x * share) + self.bias


class Mlp(nn.Module):
    def __init__(self, in_features, hidden_features=None, out_features=None, use_grn=False):
        out_features = out_features or in_features
        hidden_features = hidden_features or in_features
        self.fc1 = nn.Linear(in_features, hidden_features)
        self.act = nn.GELU()
        self.grn = GlobalResponseNorm(hidden_features) if use_grn else nn.Identity()
        self.fc2 = nn.Linear(hidden_features, out_features)

    def __call__(self, x):
        return self.fc2(self.grn(self.act(self.fc1(x))))


class Block(nn.Module):
    def __init__(self, dim: int, config: ConvNeXtConfig, drop_path: float = 0.0):
        self.conv_dw = nn.Conv2d(dim, dim, config.kernel_size, padding=config.kernel_size // 2, groups=dim)
        self.norm = nn.LayerNorm(dim, eps=1e-6)
        self.mlp = Mlp(dim, int(config.mlp_ratio * dim), use_grn=config.use_grn)
        self.gamma = nn.Parameter(config.layer_scale * sh.ones((dim,))) if config.layer_scale else None
        self.drop_path = DropPath(drop_path) if drop_path > 0.0 else nn.Identity()

    def __call__(self, x: Tensor) -> Tensor:
        shortcut = x
        x = self.conv_dw(x).permute(0, 2, 3, 1)
        x = self.mlp(self.norm(x)).permute(0, 3, 1, 2)
        if self.gamma is not None:
            x = x * self.gamma.reshape_like((1, -1, 1, 1))
        return shortcut + self.drop_path(x)


class ConvNeXt(nn.Module):
    def __init__(self, config: ConvNeXtConfig):
        dims = config.dims
        stem = nn.Conv2d(config.in_chans, dims[0], config.patch_size, stride=config.patch_size)
        self.downsample_layers = [nn.Sequential(stem, LayerNorm2d(dims[0]))]
        for i in range(len(dims) - 1):
            halve = nn.Conv2d(dims[i], dims[i + 1], 2, stride=2)
            self.downsample_layers.append(nn.Sequential(LayerNorm2d(dims[i]), halve))

        rates = sh.linspace(0, config.drop_path_rate, sum(config.depths)).tolist()
        self.stages = []
        done = 0
        for dim, depth in zip(dims, config.depths, strict=True):
            self.stages.append(nn.Sequential(*[Block(dim, config, rates[done + j]) for j in range(depth)]))
            done += depth
        self.norm = nn.LayerNorm(dims[-1], eps=1e-6)
        self.head = nn.Linear(dims[-1], config.num_classes)

    def forward_features(self, x: Tensor) -> Tensor:
        for i in range(len(self.stages)):
            x = self.downsample_layers[i](x)
            x = self.stages[i](x)
        return x

    def __call__(self, x: Tensor) -> Tensor:
        x = self.forward_features(x)
        return self.head(self.norm(x.mean(axis=(-2, -1))))


def main():
    config = ConvNeXtConfig(
        num_classes=11, depths=(1, 2, 1), dims=(7, 10, 18), drop_path_rate=0.1, use_grn=True
    )
    images, labels = sh.normal((5, 3, 32, 48)), sh.randint(0, 11, (5,))
    print(f"loss {sh.cross_entropy(ConvNeXt(config)(images), labels).item():.3f}")


if __name__ == "__main__":
    main()
