"""A vision transformer (Dosovitskiy et al., 2020) for 32x32 images, sized by constants."""

from typing import Final, TypeVar

import shaped as sh
from shaped import L, Tensor, f32, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)

PATCH: Final = 8
PATCHES: Final = (32 // PATCH) ** 2
WIDTH: Final = 48
HEADS: Final = 4


class Attention(nn.Module):
    def __init__(self) -> None:
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)

    def __call__(self, x: Tensor[f32, B, T, L[48]]) -> Tensor[f32, B, T, L[48]]:
        q, k, v = self.project(x).rearrange("b t (part h k) -> part b h t k", part=3, h=HEADS).unbind(0)
        return self.output(sh.scaled_dot_product_attention(q, k, v).rearrange("b h t k -> b t (h k)"))


class Block(nn.Module):
    def __init__(self) -> None:
        self.layers = nn.Sequential(
            nn.Residual(nn.LayerNorm(WIDTH), Attention()),
            nn.Residual(
                nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
            ),
        )

    def __call__(self, x: Tensor[f32, B, T, L[48]]) -> Tensor[f32, B, T, L[48]]:
        return self.layers(x)


class ViT(nn.Module):
    def __init__(self, depth: int) -> None:
        self.embed = nn.Conv2d(3, WIDTH, PATCH, stride=PATCH)
        self.summary_token = nn.Parameter(sh.zeros((1, 1, WIDTH)))
        self.positions = nn.Parameter(sh.normal((PATCHES + 1, WIDTH), std=0.02))
        self.blocks = nn.Sequential(*[Block() for _ in range(depth)])
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 10))

    def __call__(self, images: Tensor[f32, B, L[3], L[32], L[32]]) -> Tensor[f32, B, L[10]]:
        patches = self.embed(images).flatten(2).transpose(1, 2)
        first = self.summary_token.broadcast_like((images.shape[0], 1, WIDTH))
        tokens = sh.concat([first, patches], axis=1) + self.positions
        return self.head(self.blocks(tokens)[:, 0])


def main() -> None:
    images, labels = sh.normal((5, 3, 32, 32)), sh.randint(0, 10, (5,))
    print(f"loss {sh.cross_entropy(ViT(depth=2)(images), labels):.3f}")


if __name__ == "__main__":
    main()
