"""Users' own modules and configurations."""

from dataclasses import dataclass
from typing import Generic, NamedTuple, assert_type

import shaped as sh
from shaped import (
    Div,
    L,
    Mul,
    Tensor,
    f32,
    f64,
    nn,
)
from typecheck_tests.cases._variables import B, D, H, K, T


@dataclass(frozen=True)
class Config(Generic[D, H]):
    width: D
    heads: H
    dropout: float = 0.0

    @property
    def head_width(self) -> int:
        return self.width // self.heads


class Sizes(NamedTuple, Generic[D]):
    width: D


class Classifier(nn.Module, Generic[H]):
    def __init__(self, hidden: H) -> None:
        self.inner = nn.Linear(64, hidden)
        self.outer = nn.Linear(hidden, 10)

    def features(self, x: Tensor[f32, B, L[64]]) -> Tensor[f32, B, H]:
        return self.inner(x).relu()

    def __call__(self, images: Tensor[f32, B, L[8], L[8]]) -> Tensor[f32, B, L[10]]:
        return self.outer(self.features(images.reshape_like((images.shape[0], 64))))


class Heads(nn.Module, Generic[D, H]):
    def __call__(self, x: Tensor[f32, B, T, D]) -> Tensor[f32, B, H, T, Div[D, H]]:
        b, t, _ = x.shape
        return self.project(x).reshape_like((b, t, self.config.heads, self.size)).transpose(1, 2)

    def __init__(self, config: Config[D, H]) -> None:
        self.config = config
        self.size = config.width // config.heads
        self.project = nn.Linear(config.width, config.heads * config.head_width)


def double(size: K) -> Mul[L[2], K]:
    return 2 * size


class Widened(Classifier[Mul[L[2], K]]):
    def __init__(self, half: K) -> None:
        super().__init__(double(half))


class Growing(nn.Module):
    def __init__(self) -> None:
        self.size = 3

    def grow(self) -> None:
        self.size += 1


class Plain(nn.Module):
    """Sizes that are plain ints, which each construction gives values to."""

    def __init__(self, width: int, depth: int) -> None:
        self.layers = [nn.Linear(width, width) for _ in range(depth)]

    def __call__(self, x: Tensor[f32, B, int]) -> Tensor[f32, B, int]:
        for layer in self.layers:
            x = layer(x).relu()
        return x


def case_a_generic_module(images: Tensor[f32, B, L[8], L[8]], size: int) -> None:
    model = Classifier(32)
    assert_type(model, Classifier[L[32]])
    assert_type(Classifier[L[32]](32), Classifier[L[32]])
    assert_type(Classifier(size), Classifier[int])
    assert_type(model(images), Tensor[f32, B, L[10]])
    assert_type(model.features(images.flatten(1)), Tensor[f32, B, L[32]])
    assert_type(model.outer, nn.Linear[L[32], L[10]])
    assert_type(Widened(4).features(images.flatten(1)), Tensor[f32, B, L[8]])
    assert_type(nn.Sequential(model, nn.Linear(10, 2))(images), Tensor[f32, B, L[2]])
    model(images[:, 1:])  # error: [shape] argument "images" of "Classifier" must be (B, 8, 8)
    model.features(images)  # error: [shape] argument "x" of "Classifier.features"
    model(images.to_dtype(f64))  # error: [dtype] must be f32, not f64


def case_configurations(x: Tensor[f32, B, T, L[12]]) -> None:
    config = Config(width=12, heads=3)
    assert_type(config, Config[L[12], L[3]])
    assert_type(sh.zeros((config.width, config.head_width)), Tensor[f32, L[12], L[4]])
    assert_type(Heads(config)(x), Tensor[f32, B, L[3], T, L[4]])
    assert_type(Heads(config).project, nn.Linear[L[12], L[12]])
    assert_type(sh.zeros((Heads(config).size,)), Tensor[f32, L[4]])
    assert_type(sh.zeros((Sizes(5).width,)), Tensor[f32, L[5]])
    Heads(Config(16, 4))(x)  # error: [shape] axis 2 is 12, not 16


def case_sizes_that_are_not_known(x: Tensor[f32, B, L[6]]) -> None:
    assert_type(sh.zeros((Growing().size,)), Tensor[f32, int])
    assert_type(Plain(6, 2)(x), Tensor[f32, B, int])
    Plain(5, 2)(x)  # error: [shape] the last axis has size 6, and the weight takes 5


def case_rebinding(x: Tensor[f32, B, L[6]]) -> Tensor[f32, B, L[2]]:
    x = nn.Linear(6, 4)(x)
    assert_type(x, Tensor[f32, B, L[4]])
    for layer in [nn.Linear(4, 4) for _ in range(3)]:
        x = x + layer(x)
    assert_type(x, Tensor[f32, B, L[4]])
    x = nn.Linear(4, 2)(x)
    return x
