"""Arithmetic, comparisons, broadcasting and dtypes."""

import math
from typing import assert_type

import shaped as sh
from shaped import L, Tensor, boolean, f32, f64, i32, i64, nn, u8
from typecheck_tests.cases._variables import DT, IT, B, D, H, N, T


def case_operators(x: Tensor[f32, B, T], counts: Tensor[i32, B, T]) -> None:
    assert_type(x + x - x * x / x, Tensor[f32, B, T])
    assert_type(x // 2 % 3, Tensor[f32, B, T])
    assert_type(x**2, Tensor[f32, B, T])
    assert_type(2**x, Tensor[f32, B, T])
    assert_type(1 - x, Tensor[f32, B, T])
    assert_type(0.5 / (x + 1), Tensor[f32, B, T])
    assert_type(-abs(+x), Tensor[f32, B, T])
    assert_type(x * x.shape[1] ** -0.5, Tensor[f32, B, T])
    assert_type(x / math.sqrt(x.shape[1]), Tensor[f32, B, T])
    assert_type(x.shape[0] * x, Tensor[f32, B, T])
    assert_type(~counts & 3 | counts ^ 1, Tensor[i32, B, T])
    assert_type(sh.add(1, x).sub(x).mul(2).div(3), Tensor[f32, B, T])
    assert_type(x.fmod(2).rem(2).powf(0.5).powi(2).add_scalar(1), Tensor[f32, B, T])
    assert_type(sh.maximum(x, 0).minimum(x), Tensor[f32, B, T])
    x + x.transpose()  # error: [shape] cannot add (B, T) and (T, B)
    x.transpose().sub(x)  # error: [shape] cannot subtract (B, T) from (T, B)
    sh.mul(x, sh.ones((3,)))  # error: [shape] sizes T and 3 differ


def case_augmented(x: Tensor[f32, B, T], row: Tensor[f32, T], column: Tensor[f32, B]) -> None:
    x += row
    x *= 2
    assert_type(x, Tensor[f32, B, T])
    x -= column  # error: [shape] cannot subtract (B,) from (B, T)


def case_broadcasting(x: Tensor[f32, B, T, D], column: Tensor[f32, N, L[1]], row: Tensor[f32, N]) -> None:
    assert_type(x + x[0, 0], Tensor[f32, B, T, D])
    assert_type(x[0] + x, Tensor[f32, B, T, D])
    assert_type(x * x.sum(), Tensor[f32, B, T, D])
    assert_type(x - x.mean(axis=1, keepdims=True), Tensor[f32, B, T, D])
    assert_type(column - row[None], Tensor[f32, N, N])
    assert_type(column - row[:, None], Tensor[f32, N, L[1]])
    assert_type(column.squeeze(1) - row, Tensor[f32, N])
    column - row  # error: [shape] cannot subtract (N,) from (N, 1): the result would be (N, N); add an axis
    row * column  # error: [shape] the result would be (N, N)
    x - x.mean(axis=-1)  # error: [shape] sizes D and T differ


def case_comparisons(x: Tensor[f64, B, T], row: Tensor[f64, T]) -> None:
    assert_type(x > row, Tensor[boolean, B, T])
    assert_type(x <= 0, Tensor[boolean, B, T])
    assert_type(x > 0.5, Tensor[boolean, B, T])
    assert_type(x == x, Tensor[boolean, B, T])
    assert_type(x != 1, Tensor[boolean, B, T])
    assert_type(row == x, Tensor[boolean, B, T])
    assert_type(sh.ge(row, x), Tensor[boolean, B, T])
    assert_type(x.try_lt(row), Tensor[boolean, B, T] | sh.ShapeError)
    assert_type(sh.zeros((2,), dtype=u8) < 300, Tensor[boolean, L[2]])
    assert_type((x > 0) & (row < 1), Tensor[boolean, B, T])
    _ = x < x.transpose()  # error: [shape] cannot apply lt to (B, T) and (T, B)
    _ = x == x.transpose()  # error: [shape] cannot apply eq
    x.ne(row.to_dtype(f32))  # error: [dtype] f64 and f32


def case_dtypes(x: Tensor[f32, N], labels: Tensor[i64, N], mask: Tensor[boolean, N]) -> None:
    assert_type(x + labels.to_dtype(f32), Tensor[f32, N])
    assert_type(labels * 2, Tensor[i64, N])
    assert_type(mask.sum(), Tensor[i64])
    assert_type(x.isnan() | x.isinf() | ~x.isfinite(), Tensor[boolean, N])
    assert_type(x.exp().log().sqrt().tanh().sigmoid().relu().gelu().silu().detach(), Tensor[f32, N])
    x + labels  # error: [dtype] cannot apply add to f32 and i64: dtypes never promote
    x * mask  # error: [dtype] f32 and boolean
    labels * 1.5  # error: [dtype] the scalar does not fit
    1.5 * labels  # error: [dtype] the scalar does not fit
    labels.to_dtype(u8) + 300  # error: [dtype] u8 and 300
    labels / 2  # error: [dtype] use //
    labels.exp()  # error: [dtype] it needs floats
    labels.mean()  # error: [dtype] it needs floats
    mask + mask  # error: [dtype] it needs numbers
    _ = ~x  # error: [dtype] integers or booleans


def case_dtype_variables(x: Tensor[DT, N], counts: Tensor[IT, N], single: Tensor[f32, N]) -> None:
    assert_type(x.exp() * 0.5 + x, Tensor[DT, N])
    assert_type(x.to_dtype(f32).softmax(0).to_dtype(x.dtype), Tensor[DT, N])
    assert_type(x > 0, Tensor[boolean, N])
    assert_type(x.argmax(), Tensor[i64])
    assert_type(counts // 2 + counts, Tensor[IT, N])
    assert_type(x[counts], Tensor[DT, N])
    x + single  # error: [dtype] DT and f32
    x + counts  # error: [dtype] DT and IT
    counts.sqrt()  # error: [dtype] cannot apply sqrt to IT


def case_selection(
    scores: Tensor[f32, B, H, T, T], mask: Tensor[boolean, T, T], keep: Tensor[boolean, B, T]
) -> None:
    assert_type(scores.masked_fill(~mask, -math.inf), Tensor[f32, B, H, T, T])
    assert_type(scores.masked_fill(keep[:, None, None], float("-inf")), Tensor[f32, B, H, T, T])
    assert_type(sh.where(mask, scores, 0.0), Tensor[f32, B, H, T, T])
    assert_type(sh.where(mask, 1.0, 0.0), Tensor[f32, T, T])
    assert_type(scores.clamp(-1, 1), Tensor[f32, B, H, T, T])
    assert_type(scores.softmax(-1).log_softmax(axis=1), Tensor[f32, B, H, T, T])
    scores.masked_fill(keep, 0)  # error: [shape] the mask (B, T) does not broadcast to (B, H, T, T)
    scores.masked_fill(scores, 0)  # error: [dtype] booleans
    sh.where(keep, scores, 0.0)  # error: [shape] differ
    scores.softmax(4)  # error: [shape] out of range


def case_parameters(x: Tensor[f32, B, L[3]]) -> None:
    bias = nn.Parameter(sh.zeros((3,)))
    assert_type(bias, nn.Parameter[f32, L[3]])
    assert_type(x + bias, Tensor[f32, B, L[3]])
    assert_type(bias * x, Tensor[f32, B, L[3]])
    assert_type(bias.exp(), Tensor[f32, L[3]])
    assert_type(bias.shape, tuple[L[3]])
    assert_type((x * bias).sum().backward()[bias], Tensor[f32, L[3]])
    bias.assign(bias + 1)
    bias + x.transpose()  # error: [shape] sizes 3 and B differ
    bias.assign(sh.zeros((4,)))  # error: [shape] must be (3,), not (4,)
    x.backward()  # error: [shape] (B, 3)


def case_a_product_of_scalars(x: Tensor[f32]) -> None:
    x @ x  # error: [shape] matmul needs rank 1 or more
