"""Constructors."""

import math
from typing import Any, Final, assert_type

import numpy as np

import shaped as sh
from shaped import L, Tensor, bf16, boolean, f16, f32, f64, i32, i64, u8
from typecheck_tests.cases._variables import DT, Batch, D, N

ROWS: Final = 3
COLUMNS: Final = ROWS * 2
GRID: Final = (ROWS, COLUMNS)


def case_constants() -> None:
    assert_type(sh.zeros((4, 6)), Tensor[f32, L[4], L[6]])
    assert_type(sh.zeros(()), Tensor[f32])
    assert_type(sh.zeros((0, 3)), Tensor[f32, L[0], L[3]])
    assert_type(sh.ones((2,), dtype=i32), Tensor[i32, L[2]])
    assert_type(sh.ones((2,), f64), Tensor[f64, L[2]])
    assert_type(sh.ones(shape=(2, 1)), Tensor[f32, L[2], L[1]])
    assert_type(sh.full((2, 3), 1.5), Tensor[f32, L[2], L[3]])
    assert_type(sh.full((2, 3), 7), Tensor[i64, L[2], L[3]])
    assert_type(sh.full((2,), True), Tensor[boolean, L[2]])
    assert_type(sh.eye(3), Tensor[f32, L[3], L[3]])
    assert_type(sh.eye(3, 4, dtype=u8), Tensor[u8, L[3], L[4]])
    assert_type(sh.linspace(0, 1, 11), Tensor[f32, L[11]])
    assert_type(sh.zeros((2, 3), device="cpu"), Tensor[f32, L[2], L[3]])
    sh.zeros((2, -1))  # error: [shape] at least 0, not -1
    sh.full((2,), 300, dtype=u8)  # error: [dtype] does not fit
    sh.zeros((2,), dtype=i64, requires_grad=True)  # error: [dtype] only floats have gradients


def case_named_constants() -> None:
    assert_type(sh.zeros((ROWS, COLUMNS)), Tensor[f32, L[3], L[6]])
    assert_type(sh.zeros(GRID), Tensor[f32, L[3], L[6]])
    assert_type(sh.zeros((*GRID, 1)), Tensor[f32, L[3], L[6], L[1]])
    assert_type(sh.zeros((ROWS**2, COLUMNS - 1, 7 % ROWS)), Tensor[f32, L[9], L[5], L[1]])
    assert_type(sh.zeros((2,) * 3), Tensor[f32, L[2], L[2], L[2]])
    assert_type(sh.zeros((max(ROWS, 8), math.prod(GRID))), Tensor[f32, L[8], L[18]])
    width = 5
    assert_type(sh.zeros((width, width + 1)), Tensor[f32, L[5], L[6]])


def case_a_name_that_changes_is_dynamic() -> None:
    width = 5
    width += 1
    assert_type(sh.zeros((width,)), Tensor[f32, int])
    declared: int = 5
    assert_type(sh.zeros((declared,)), Tensor[f32, int])
    height = 1
    for height in range(3):
        sh.zeros((height,))
    assert_type(sh.zeros((height,)), Tensor[f32, int])


def case_data() -> None:
    assert_type(sh.tensor(1.0), Tensor[f32])
    assert_type(sh.tensor([1, 2, 3]), Tensor[i64, L[3]])
    assert_type(sh.tensor([[1.0, -2], [3, 4], [5, 6]]), Tensor[f32, L[3], L[2]])
    assert_type(sh.tensor([True, False]), Tensor[boolean, L[2]])
    assert_type(sh.tensor(((1, 2),), dtype=f16), Tensor[f16, L[1], L[2]])
    assert_type(sh.tensor(sh.zeros((2, 3)), dtype=f64), Tensor[f64, L[2], L[3]])
    assert_type(sh.tensor(np.zeros((2, 3)), dtype=f32), Tensor[f32, *tuple[Any, ...]])
    assert_type(sh.tensor(np.zeros((2, 3))), Tensor[Any, *tuple[Any, ...]])
    sh.tensor([[1, 2], [3]])  # error: [shape] ragged
    sh.tensor([1.5], dtype=i32)  # error: [dtype] does not fit


def case_ranges(n: N, size: int, stop: float) -> None:
    assert_type(sh.arange(5), Tensor[i64, L[5]])
    assert_type(sh.arange(1, 10, 2), Tensor[i64, L[5]])
    assert_type(sh.arange(5, 0, -2), Tensor[i64, L[3]])
    assert_type(sh.arange(0, 1, 0.25), Tensor[f32, L[4]])
    assert_type(sh.arange(n), Tensor[i64, N])
    assert_type(sh.arange(0, 2 * n, 2, dtype=f32), Tensor[f32, N])
    assert_type(sh.arange(size), Tensor[i64, int])
    assert_type(sh.arange(0, stop, 0.1), Tensor[f32, int])
    sh.arange(0, 5, 0)  # error: [shape] the step is 0


def case_random(n: N) -> None:
    assert_type(sh.normal((n, 3)), Tensor[f32, N, L[3]])
    assert_type(sh.normal((2,), std=0.02, dtype=bf16), Tensor[bf16, L[2]])
    assert_type(sh.uniform((2, 2), -1, 1), Tensor[f32, L[2], L[2]])
    assert_type(sh.randint(0, 10, (n,)), Tensor[i64, N])
    assert_type(sh.permutation(n), Tensor[i64, N])
    assert_type(sh.categorical(sh.zeros((n, 9))), Tensor[i64, N])
    assert_type(sh.dropout(sh.zeros((n, 9)), 0.1), Tensor[f32, N, L[9]])
    sh.randint(3, 3, (2,))  # error: [shape] no integer from 3 up to 3


def case_like(x: Tensor[DT, *Batch, D], dtype: type[DT]) -> None:
    assert_type(x.zeros_like(), Tensor[DT, *Batch, D])
    assert_type(sh.ones_like(x), Tensor[DT, *Batch, D])
    assert_type(x.full_like(2), Tensor[DT, *Batch, D])
    assert_type(sh.zeros(x.shape, dtype=x.dtype), Tensor[DT, *Batch, D])
    assert_type(sh.zeros((3,), dtype=dtype), Tensor[DT, L[3]])
