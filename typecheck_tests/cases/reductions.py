"""Reductions, products and losses."""

from typing import Any, assert_type

import shaped as sh
from shaped import L, Tensor, boolean, f16, f32, f64, i64
from typecheck_tests.cases._variables import B, D, K, N, T


def case_axes(x: Tensor[f32, B, T, D], axis: int, keep: bool) -> None:
    assert_type(x.sum(), Tensor[f32])
    assert_type(x.sum(1), Tensor[f32, B, D])
    assert_type(x.mean(axis=-1), Tensor[f32, B, T])
    assert_type(x.max(axis=(0, 2)), Tensor[f32, T])
    assert_type(x.min(0, True), Tensor[f32, L[1], T, D])
    assert_type(x.prod(keepdims=True), Tensor[f32, L[1], L[1], L[1]])
    assert_type(sh.var(x, axis=1, keepdims=True, correction=0), Tensor[f32, B, L[1], D])
    assert_type(x.std([0, 1]), Tensor[f32, D])
    assert_type(x.logsumexp(x.ndim - 1), Tensor[f32, B, T])
    assert_type(x.argmax(-1), Tensor[i64, B, T])
    assert_type(x.argmin(), Tensor[i64])
    assert_type((x > 0).any(1).all(0), Tensor[boolean, D])
    assert_type(x.cumsum(1), Tensor[f32, B, T, D])
    assert_type(x.mean(axis - 6), Tensor[f32, *tuple[Any, ...]])
    assert_type(x.sum(0, keep), Tensor[f32, *tuple[Any, ...]])
    x.sum(3)  # error: [shape] axis 3 is out of range for rank 3
    x.mean(-4)  # error: [shape] out of range
    x.max((1, -2))  # error: [shape] repeats an axis
    sh.zeros((0, 2)).max(0)  # error: [shape] empty
    x.sum(axis)  # raises


def case_matmul(x: Tensor[f32, B, T, D], w: Tensor[f32, D, K], v: Tensor[f32, D]) -> None:
    assert_type(x @ w, Tensor[f32, B, T, K])
    assert_type(x @ v, Tensor[f32, B, T])
    assert_type(v @ w, Tensor[f32, K])
    assert_type(v @ v, Tensor[f32])
    assert_type(x @ x.transpose(), Tensor[f32, B, T, T])
    assert_type(sh.matmul(x[:, None], x.transpose()), Tensor[f32, B, B, T, T])
    assert_type(sh.linear(x, w.transpose(), w[0]), Tensor[f32, B, T, K])
    x @ x  # error: [shape] cannot multiply (B, T, D) by (B, T, D): inner sizes D and T differ
    w @ x  # error: [shape] inner sizes K and T differ
    x @ x.permute(1, 2, 0)  # error: [shape] sizes B and T differ
    x @ v.sum()  # error: [shape] rank 1 or more
    x @ w.to_dtype(f16)  # error: [dtype] f32 and f16
    sh.linear(x, w)  # error: [shape] the last axis has size D


def case_regression(predicted: Tensor[f32, N, L[1]], target: Tensor[f32, N]) -> None:
    assert_type(sh.mse_loss(predicted.squeeze(1), target), Tensor[f32])
    assert_type(sh.l1_loss(predicted, target[:, None], reduction="none"), Tensor[f32, N, L[1]])
    assert_type(sh.huber_loss(target, target, delta=2.0), Tensor[f32])
    assert_type(sh.binary_cross_entropy_with_logits(target, target, reduction="sum"), Tensor[f32])
    sh.mse_loss(predicted, target)  # error: [shape] (N, 1) and (N,): a loss needs equal shapes
    ((predicted - target) ** 2).mean()  # error: [shape] the result would be (N, N)
    sh.kl_div(predicted, target)  # error: [shape] equal shapes
    sh.mse_loss(target, target.to_dtype(f64))  # error: [dtype] f32 and f64


def case_classification(logits: Tensor[f32, B, T, N], labels: Tensor[i64, B, T]) -> None:
    assert_type(sh.cross_entropy(logits[:, 0], labels[:, 0]), Tensor[f32])
    assert_type(sh.cross_entropy(logits.flatten(0, 1), labels.flatten()), Tensor[f32])
    assert_type(sh.cross_entropy(logits, labels, axis=-1, reduction="none"), Tensor[f32, B, T])
    sh.cross_entropy(logits, labels)  # error: [shape] pass axis=-1
    sh.cross_entropy(logits[:, 0], labels[0])  # error: [shape] the labels must have shape (B,)
    sh.cross_entropy(logits[:, 0], labels[:, 0].to_dtype(f32))  # error: [dtype] integers
