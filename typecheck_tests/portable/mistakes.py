"""Everyday mistakes, each marked with the checkers that catch it. `plugin` is mypy with the plugin."""

from typing import TypeVar

import shaped as sh
from shaped import L, Shape, Tensor, f32, f64, nn

B = TypeVar("B", bound=int)
M = TypeVar("M", bound=int)
N = TypeVar("N", bound=int)


def features(x: Tensor[f32, B, L[8]]) -> Tensor[f32, B, L[8]]:
    return x.relu()


def wrong_argument(x: Tensor[f32, B, L[9]]) -> object:
    return features(x)  # caught by: plugin mypy pyright pyrefly ty


def wrong_result(x: Tensor[f32, M, N]) -> Tensor[f32, N, M]:
    return x.exp()  # caught by: plugin mypy pyright pyrefly ty


def wrong_inner_size(x: Tensor[f32, B, L[3]], w: Tensor[f32, L[4], L[5]]) -> object:
    return x @ w  # caught by: plugin mypy pyright pyrefly ty


def wrong_product(x: Tensor[f32, B, M], w: Tensor[f32, M, N]) -> Tensor[f32, B, M]:
    return x @ w  # caught by: plugin mypy pyright pyrefly ty


def wrong_layer_input(layer: nn.Linear[L[3], L[7]], x: Tensor[f32, B, L[4]]) -> object:
    return layer(x)  # caught by: plugin mypy pyright pyrefly ty


def wrong_layer_output(layer: nn.Linear[L[3], L[7]], x: Tensor[f32, B, L[3]]) -> Tensor[f32, B, L[8]]:
    return layer(x)  # caught by: plugin mypy pyright pyrefly ty


def wrong_reshape_target(x: Tensor[f32, L[6]]) -> Tensor[f32, L[2], L[3]]:
    return x.reshape[Shape[L[3], L[2]]]()  # caught by: plugin mypy pyright pyrefly ty


def mixed_dtypes(x: Tensor[f32, N], y: Tensor[f64, N]) -> object:
    return x + y  # caught by: plugin mypy pyright pyrefly ty


def wrong_count(x: Tensor[f32, L[6]]) -> object:
    return x.reshape[7]()  # caught by: plugin


def wrong_constructed_layer() -> object:
    return nn.Linear(3, 7)(sh.ones((2, 4)))  # caught by: plugin


def wrong_broadcast(x: Tensor[f32, N, L[1]], y: Tensor[f32, N]) -> object:
    return x - y  # caught by: plugin


def wrong_axis(x: Tensor[f32, M, N]) -> Tensor[f32, M]:
    return x.sum(0)  # caught by: plugin
