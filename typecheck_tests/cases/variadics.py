"""Batch prefixes."""

from typing import Any, assert_type

import shaped as sh
from shaped import Div, L, Mul, Tensor, f32, f64, i32
from typecheck_tests.cases._variables import DT, B, Batch, D, H, K, T


def normalize(x: Tensor[DT, *Batch, D]) -> Tensor[DT, *Batch, D]:
    return x / (x.square().sum(-1, keepdims=True) + 1e-6).sqrt()


def distance(x: Tensor[f32, *Batch, D], y: Tensor[f32, *Batch, D]) -> Tensor[f32, *Batch]:
    return (x - y).square().sum(-1)


def case_inside(x: Tensor[f32, *Batch, T, D], w: Tensor[f32, D, K], h: H) -> None:
    *batch, t, d = x.shape
    assert_type(x @ w + w[0], Tensor[f32, *Batch, T, K])
    assert_type(x @ x.transpose(), Tensor[f32, *Batch, T, T])
    assert_type(x.mean(-2), Tensor[f32, *Batch, D])
    assert_type(x.sum(), Tensor[f32])
    assert_type(x[..., 0], Tensor[f32, *Batch, T])
    assert_type(x[None], Tensor[f32, L[1], *Batch, T, D])
    assert_type(x.flatten(-2), Tensor[f32, *Batch, Mul[T, D]])
    assert_type(x.unflatten(-1, (h, -1)).transpose(-3, -2), Tensor[f32, *Batch, H, T, Div[D, H]])
    assert_type(x.reshape_like((*batch, t * d)), Tensor[f32, *Batch, Mul[D, T]])
    assert_type(x.reshape_like((*x.shape[:-1], 2, -1)), Tensor[f32, *Batch, T, L[2], Div[D, L[2]]])
    assert_type(x.reshape_like((-1, d)).sum(0), Tensor[f32, D])
    assert_type(x.sum(0), Tensor[f32, *tuple[Any, ...]])
    assert_type(normalize(x), Tensor[f32, *Batch, T, D])
    assert_type(distance(x, x), Tensor[f32, *Batch, T])
    x @ w.transpose()  # error: [shape] cannot multiply (*Batch, T, D) by (K, D)
    x + w[0]  # error: [shape] sizes D and K differ
    x.reshape_like((*batch, d, t))  # static error: [reshape-order] scramble
    distance(x, x.transpose())  # error: [shape] argument "y" of "distance"


def case_outside(x: Tensor[f32, B, T, D]) -> None:
    assert_type(normalize(x), Tensor[f32, B, T, D])
    assert_type(normalize(sh.ones((3,), dtype=f64)), Tensor[f64, L[3]])
    assert_type(distance(x[0], x[1]), Tensor[f32, T])
    assert_type(distance(x[0, 0], x[1, 0]), Tensor[f32])
    normalize(x.sum())  # error: [shape] it needs at least 1 ax
    normalize(x.to_dtype(i32))  # error: [dtype] must be one of f16, bf16, f32, f64, not i32
    distance(x, x[0])  # static error: [shape] the ranks differ
