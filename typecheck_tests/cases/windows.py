"""Convolution, pooling, resizing and normalisation."""

from typing import Any, assert_type

import shaped as sh
from shaped import Add, Div, L, Sub, Tensor, f32
from typecheck_tests.cases._variables import B, D, H, M, T


def case_constant_sizes(x: Tensor[f32, B, L[4], L[28], L[28]]) -> None:
    w = sh.zeros((6, 4, 5, 5))
    assert_type(sh.conv2d(x, w), Tensor[f32, B, L[6], L[24], L[24]])
    assert_type(sh.conv2d(x, w, padding="same"), Tensor[f32, B, L[6], L[28], L[28]])
    assert_type(sh.conv2d(x, w, stride=(2, 3), padding=1), Tensor[f32, B, L[6], L[13], L[9]])
    assert_type(sh.conv2d(x, w, dilation=2), Tensor[f32, B, L[6], L[20], L[20]])
    assert_type(sh.conv2d(x, w[:, :2], groups=2), Tensor[f32, B, L[6], L[24], L[24]])
    assert_type(sh.conv1d(x[:, :, 0], w[:, :, 0]), Tensor[f32, B, L[6], L[24]])
    assert_type(sh.conv_transpose2d(x, sh.zeros((4, 3, 2, 2)), stride=2), Tensor[f32, B, L[3], L[56], L[56]])
    assert_type(sh.max_pool2d(x, 2), Tensor[f32, B, L[4], L[14], L[14]])
    assert_type(sh.avg_pool2d(x, 3, ceil_mode=True), Tensor[f32, B, L[4], L[10], L[10]])
    assert_type(sh.adaptive_avg_pool2d(x, (1, 7)), Tensor[f32, B, L[4], L[1], L[7]])
    assert_type(sh.global_avg_pool2d(x), Tensor[f32, B, L[4]])
    assert_type(sh.interpolate(x, scale_factor=0.5), Tensor[f32, B, L[4], L[14], L[14]])
    sh.conv2d(x, w[:, :3])  # error: [shape]
    sh.conv2d(x, w, groups=2)  # error: [shape]
    sh.conv2d(x.permute(0, 2, 3, 1), w)  # error: [shape]
    sh.conv2d(x, w, dilation=8)  # error: [shape] does not fit
    sh.conv2d(x, w, sh.zeros((4,)))  # error: [shape] bias
    sh.max_pool2d(x, 29)  # error: [shape] does not fit


def case_symbolic_sizes(x: Tensor[f32, B, H, M, D]) -> None:
    w = sh.zeros((8, x.shape[1], 3, 3))
    assert_type(sh.conv2d(x, w, padding=1), Tensor[f32, B, L[8], M, D])
    assert_type(sh.conv2d(x, w), Tensor[f32, B, L[8], Sub[M, L[2]], Sub[D, L[2]]])
    halved = sh.conv2d(x, w, stride=2, padding=1)
    assert_type(halved, Tensor[f32, B, L[8], Div[Add[M, L[1]], L[2]], Div[Add[D, L[1]], L[2]]])
    assert_type(sh.max_pool2d(sh.max_pool2d(x, 2), 2), Tensor[f32, B, H, Div[M, L[4]], Div[D, L[4]]])
    assert_type(sh.interpolate(sh.max_pool2d(x, 2), scale_factor=2) + x, Tensor[f32, B, H, M, D])
    assert_type(sh.interpolate(halved, size=x.shape[2:], mode="bilinear"), Tensor[f32, B, L[8], M, D])
    sh.concat([x, halved], 1)  # error: [shape]


def case_a_skip_connection_on_an_odd_size(x: Tensor[f32, B, L[3], L[4], L[5]]) -> None:
    restored = sh.interpolate(sh.max_pool2d(x, 2), scale_factor=2)
    assert_type(restored, Tensor[f32, B, L[3], L[4], L[4]])
    sh.concat([restored, x], 1)  # error: [shape] 4 and 5


def case_an_unknown_rank(x: Tensor[f32, *tuple[Any, ...]]) -> None:
    assert_type(sh.max_pool1d(x, 2), Tensor[f32, *tuple[Any, ...]])


def case_normalisation(x: Tensor[f32, B, D, T], scale: Tensor[f32, T]) -> None:
    assert_type(sh.layer_norm(x, x.shape[-1], scale, scale), Tensor[f32, B, D, T])
    assert_type(sh.rms_norm(x, x.shape[1:]), Tensor[f32, B, D, T])
    assert_type(sh.group_norm(x, 4), Tensor[f32, B, D, T])
    sh.layer_norm(x, x.shape[1])  # error: [shape] its last axes must be (D,)
    sh.group_norm(x, 2, scale)  # error: [shape] weight must have shape (D,), not (T,)
