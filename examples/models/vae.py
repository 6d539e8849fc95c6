"""A convolutional variational autoencoder (Kingma and Welling, 2013) for 28x28 images."""

from typing import Generic, TypeVar

import shaped as sh
from shaped import L, Tensor, f32, nn

B = TypeVar("B", bound=int)
Z = TypeVar("Z", bound=int)


class VAE(nn.Module, Generic[Z]):
    def __init__(self, latent: Z) -> None:
        self.encoder = nn.Sequential(
            nn.Conv2d(1, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * 7 * 7, 2 * latent),
        )
        self.expand = nn.Linear(latent, 16 * 7 * 7)
        self.decoder = nn.Sequential(
            nn.ConvTranspose2d(16, 8, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(8, 1, 4, stride=2, padding=1),
        )

    def encode(
        self, images: Tensor[f32, B, L[1], L[28], L[28]]
    ) -> tuple[Tensor[f32, B, Z], Tensor[f32, B, Z]]:
        mean, log_variance = self.encoder(images).chunk(2, axis=1)
        return mean, log_variance

    def decode(self, codes: Tensor[f32, B, Z]) -> Tensor[f32, B, L[1], L[28], L[28]]:
        return self.decoder(self.expand(codes).relu().reshape_like((-1, 16, 7, 7)))

    def __call__(self, images: Tensor[f32, B, L[1], L[28], L[28]]) -> Tensor[f32, B]:
        """The negative evidence lower bound of each image."""
        mean, log_variance = self.encode(images)
        codes = mean + sh.normal(mean.shape) * (0.5 * log_variance).exp()
        errors = sh.binary_cross_entropy_with_logits(self.decode(codes), images, reduction="none")
        divergence = 0.5 * (mean.square() + log_variance.exp() - log_variance - 1.0).sum(axis=1)
        return errors.sum(axis=(1, 2, 3)) + divergence


def main() -> None:
    print(f"loss {VAE(latent=6)(sh.uniform((3, 1, 28, 28))).mean():.3f}")


if __name__ == "__main__":
    main()
