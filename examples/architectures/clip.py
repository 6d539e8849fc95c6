"""CLIP (Radford et al., 2021): images and texts embedded in one space, in the style of OpenCLIP."""

import math

from clip_config import CLIPConfig, TextConfig, VisionConfig

import shaped as sh
from shaped import Tensor, nn


class QuickGELU(nn.Module):
    def __call__(self, x: Tensor):
        return x * sh.sigmoid(1.702 * x)


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp_ratio: float = 4.0):
        self.ln_1 = nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, heads)
        self.ln_2 = nn.LayerNorm(width)
        mlp_width = int(width * mlp_ratio)
        self.mlp = nn.Sequential(nn.Linear(width, mlp_width), QuickGELU(), nn.Linear(mlp_width, width))

    def __call__(self, x: Tensor, attn_mask: Tensor | None = None):
        y = self.ln_1(x)
        x = x + self.attn(y, y, y, need_weights=False, attn_mask=attn_mask)[0]
        return x + self.mlp(self.ln_2(x))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, heads: int):
        self.blocks = [Block(width, heads) for _ in range(layers)]

    def __call__(self, x: Tensor, attn_mask: Tensor | None = None):
        x = x.permute(1, 0, 2)  # The attention layers take the sequence first.
        for block in self.blocks:
            x = block(x, attn_mask=attn_mask)
        return x.permute(1, 0, 2)


class VisionTower(nn.Module):
    def __init__(self, cfg: VisionConfig, output_dim: int):
        self.conv = nn.Conv2d(3, cfg.width, kernel_size=cfg.patch_size, stride=cfg.patch_size, bias=False)
        scale = cfg.width**-0.5
        grid = cfg.image_size // cfg.patch_size
        self.class_token = nn.Parameter(scale * sh.normal((cfg.width,)))
        self.positions = nn.Parameter(scale * sh.normal((grid**2 + 1, cfg.width)))
        self.ln_pre = nn.LayerNorm(cfg.width)
        self.transformer = Transformer(cfg.width, cfg.layers, cfg.width // cfg.head_width)
        self.ln_post = nn.LayerNorm(cfg.width)
        self.proj = nn.Parameter(scale * sh.normal((cfg.width, output_dim)))

    def __call__(self, x: Tensor):
        x = self.conv(x)
        x = x.reshape_like((x.shape[0], x.shape[1], -1)).permute(0, 2, 1)
        token = self.class_token.reshape_like((1, 1, -1)).repeat(x.shape[0], 1, 1)
        x = sh.concat([token, x], axis=1) + self.positions
        x = self.transformer(self.ln_pre(x))
        return self.ln_post(x[:, 0, :]) @ self.proj


class TextTower(nn.Module):
    def __init__(self, cfg: TextConfig, output_dim: int):
        self.token_embedding = nn.Embedding(cfg.vocab_size, cfg.width)
        self.positions = nn.Parameter(sh.normal((cfg.context_length, cfg.width), std=0.01))
        self.transformer = Transformer(cfg.width, cfg.layers, cfg.heads)
        self.ln_final = nn.LayerNorm(cfg.width)
        self.proj = nn.Parameter(sh.normal((cfg.width, output_dim), std=cfg.width**-0.5))
        causal = sh.full((cfg.context_length, cfg.context_length), float("-inf")).triu(1)
        self.attn_mask = nn.Buffer(causal, persistent=False)

    def __call__(self, text):
        length = text.shape[1]
        x = self.token_embedding(text) + self.positions[:length]
        x = self.ln_final(self.transformer(x, self.attn_mask[:length, :length]))
        # The token that ends a text has the greatest id.
        return x[sh.arange(x.shape[0]), text.argmax(axis=-1)] @ self.proj


class CLIP(nn.Module):
    def __init__(self, config: CLIPConfig):
        self.visual = VisionTower(config.vision, config.embed_dim)
        self.text = TextTower(config.text, config.embed_dim)
        self.logit_scale = nn.Parameter(sh.tensor(math.log(1 / 0.07)))

    def __call__(self, image, text):
        image_features = sh.normalize(self.visual(image), axis=-1)
        text_features = sh.normalize(self.text(text), axis=-1)
        return self.logit_scale.exp() * image_features @ text_features.transpose()


def contrastive_loss(logits: Tensor) -> Tensor:
    labels = sh.arange(len(logits))
    return (sh.cross_entropy(logits, labels) + sh.cross_entropy(logits.transpose(), labels)) / 2


def main():
    vision = VisionConfig(image_size=16, patch_size=4, width=18, head_width=9, layers=2)
    text = TextConfig(context_length=13, vocab_size=29, width=28, heads=4, layers=1)
    model = CLIP(CLIPConfig(embed_dim=10, vision=vision, text=text))
    images, captions, prompts = (
        sh.normal((5, 3, 16, 16)),
        sh.randint(0, 29, (5, 11)),
        sh.randint(0, 29, (6, 8)),
    )
    print(f"loss {contrastive_loss(model(images, captions)).item():.3f}")
    print(f"best prompts {model(images, prompts).argmax(axis=1).tolist()}")


if __name__ == "__main__":
    main()
