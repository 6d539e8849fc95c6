"""Subscripts, gathers and scatters."""

from typing import assert_type

import shaped as sh
from shaped import Div, L, Sub, Tensor, f32, i32, i64
from typecheck_tests.cases._variables import B, D, M, N, T


def case_constants() -> None:
    x = sh.zeros((4, 6, 8))
    assert_type(x[0], Tensor[f32, L[6], L[8]])
    assert_type(x[-1, 2, 3], Tensor[f32])
    assert_type(x[:, 1:4], Tensor[f32, L[4], L[3], L[8]])
    assert_type(x[..., ::3], Tensor[f32, L[4], L[6], L[3]])
    assert_type(x[::-1, :100, -3:], Tensor[f32, L[4], L[6], L[3]])
    assert_type(x[3:1], Tensor[f32, L[0], L[6], L[8]])
    assert_type(x[None, ..., None, 0], Tensor[f32, L[1], L[4], L[6], L[1]])
    assert_type(x[[0, 2]], Tensor[f32, L[2], L[6], L[8]])
    assert_type(x[()], Tensor[f32, L[4], L[6], L[8]])
    x[4]  # error: [shape] index 4 is out of range for size 4
    x[:, -7]  # error: [shape] out of range
    x[0, 0, 0, 0]  # error: [shape] on 4 axes: it has 3
    x[..., 0, ...]  # error: [shape] more than one
    x[::0]  # error: [shape] step of 0


def case_symbols(x: Tensor[f32, B, T, D], table: Tensor[f32, M, D], size: int) -> None:
    _, t, d = x.shape
    assert_type(x[:, -1], Tensor[f32, B, D])
    assert_type(x[:, -1:], Tensor[f32, B, L[1], D])
    assert_type(x[:, 1:], Tensor[f32, B, Sub[T, L[1]], D])
    assert_type(x[:, 1:] - x[:, :-1], Tensor[f32, B, Sub[T, L[1]], D])
    assert_type(x[..., : d // 2], Tensor[f32, B, T, Div[D, L[2]]])
    assert_type(x + table[:t], Tensor[f32, B, T, D])
    assert_type(table[size : size + 1].sum(0), Tensor[f32, D])
    assert_type(table[size], Tensor[f32, D])
    assert_type(table[:size], Tensor[f32, int, D])
    assert_type((x[..., ::2] * x[..., 1::2]).sum(-1), Tensor[f32, B, T])
    assert_type((x[..., : d // 2] * x[..., d // 2 :]).sum(-1), Tensor[f32, B, T])
    x + x[:, 1:]  # error: [shape] sizes T and T - 1 differ
    x + table  # error: [shape] sizes T and M differ
    x[:, t]  # error: [shape] index T is out of range for size T


def case_tensors(x: Tensor[f32, B, T, D], ids: Tensor[i64, B, T], rows: Tensor[i32, N]) -> None:
    assert_type(x[rows], Tensor[f32, N, T, D])
    assert_type(x[:, rows], Tensor[f32, B, N, D])
    assert_type(x[rows, rows], Tensor[f32, N, D])
    assert_type(x[rows, :, rows], Tensor[f32, N, T])
    assert_type(x[0][ids], Tensor[f32, B, T, D])
    assert_type(x[ids == 0], Tensor[f32, int, D])
    assert_type(x.nonzero(), Tensor[i64, int, L[3]])
    assert_type(x.select(1, 0), Tensor[f32, B, D])
    assert_type(x.gather(-1, ids[..., None]), Tensor[f32, B, T, L[1]])
    assert_type(x.scatter_add(2, ids[..., None], x[..., :1]), Tensor[f32, B, T, D])
    assert_type(x.index_put((0, 1), 5.0), Tensor[f32, B, T, D])
    assert_type(ids.one_hot(9), Tensor[i64, B, T, L[9]])
    assert_type(sh.embedding(ids, x[0]), Tensor[f32, B, T, D])
    x[ids.transpose() == 0]  # error: [shape] with a mask of (T, B)
    x[x]  # error: [dtype] integers or booleans
    x.gather(-1, ids)  # error: [shape] the index needs the rank
    x.gather(0, ids[..., None])  # error: [shape] sizes D and 1 differ
    sh.embedding(x, x[0])  # error: [dtype] integers


def case_reading(x: Tensor[f32, B, T], ids: Tensor[i64, B]) -> None:
    assert_type(x.sum().item(), float)
    assert_type(ids[0].item(), int)
    assert_type((ids == 0).all().item(), bool)
    assert_type(next(iter(ids)).ndim, int)
    assert_type([row for row in x], list[Tensor[f32, T]])
    first, _ = x
    assert_type(first, Tensor[f32, T])
    x.sum(1).item()  # error: [shape] it has B elements, not 1


def case_a_slice_that_shrinks_as_its_axis_grows(x: Tensor[f32, T]) -> None:
    assert_type(x[-3:2], Tensor[f32, int])
