"""Every dtype, and the values on which array libraries disagree."""

import math

import numpy as np
import pytest

import shaped as sh
from shaped import dtypes
from shaped.compiler.cuda import cublas
from tests.cuda.comparing import assert_same, whole_numbers

SPECIAL = [0.0, -0.0, 0.1, 1.0, -2.5, 3.0, 1e10, -1e30, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_moving_and_comparing(dtype, mode):
    def program(x, index):
        flat = x.transpose()[::-1].reshape_like((-1,))
        joined = sh.concat([x, x[:, ::2]], 1).pad((1, 0))
        written = x.index_put(index, x[:3].flip(1))
        return flat, joined, written, x[index], x == x[0], x < x[1], x.max(0), x.argmax(1), x.argsort(0)

    assert_same(program, whole_numbers((4, 6), dtype), sh.tensor([2, 0, 2]), mode=mode)


@pytest.mark.parametrize("dtype", dtypes.NUMBERS, ids=str)
def test_arithmetic(dtype, mode):
    def program(x, index):
        y = sh.where(x[0] == 0, 2, x[0])
        parts = (x + y) * y - x, x // y, x % y, x.fmod(y), x.sum(0), x.cumsum(1), x @ x.transpose()
        return *parts, x.scatter_add(0, index, x[:2])

    assert_same(program, whole_numbers((4, 6), dtype), sh.ones((2, 6), sh.i64), mode=mode)


@pytest.mark.parametrize("source", [sh.bf16, sh.f32, sh.f64, sh.i64, sh.u8], ids=str)
def test_casts(source, mode):
    x = sh.tensor(SPECIAL, sh.f64).to_dtype(source)
    assert_same(lambda x: [x.to_dtype(dtype) for dtype in dtypes.ALL], x, mode=mode)


@pytest.mark.parametrize("dtype", [sh.f32, sh.f64], ids=str)
def test_what_the_cpu_takes_from_libm(dtype, mode):
    def program(x, y):
        return x // y, x % y, x.fmod(y), x**y, x.sin(), x.cos(), x.argmax(0), x.argmin(0)

    values = sh.tensor(SPECIAL, dtype)
    assert_same(
        program, values[:, None], values[None], mode=mode, tolerance=1e-6 if dtype is sh.f32 else 1e-14
    )


def test_wide_integers_stay_exact(mode):
    x, y = sh.tensor([2**62 + 1, -(2**63), 3]), sh.tensor([7, -1, 39])
    assert_same(lambda x, y: (x.fmod(y), x % y, x // y, x ** y.abs()), x, y, mode=mode)


def test_a_zero_keeps_its_sign():
    assert np.signbit(sh.tensor(-0.0, device="cuda").numpy())


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16], ids=str)
def test_halves_accumulate_in_f32(dtype, mode):
    assert_same(lambda x: (x.sum(), x.mean(), x @ x), sh.ones((4096,), dtype), mode=mode)


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16], ids=str)
@pytest.mark.parametrize("sides", [(64, 4096, 48), (33, 4099, 7)])
def test_products_of_halves_go_to_cublas_as_halves_and_sum_in_f32(dtype, sides, mode, monkeypatch):
    seen, multiply = [], cublas.Handle.multiply

    def noting(handle, gemm, addresses):
        seen.append([each.buffer.dtype for each in (gemm.left, gemm.right, gemm.result)])
        multiply(handle, gemm, addresses)

    monkeypatch.setattr(cublas.Handle, "multiply", noting)
    rows, depth, columns = sides
    x, y = (whole_numbers(shape, dtype).abs() % 3 for shape in ((rows, depth + 1), (columns, depth)))
    assert_same(lambda x, y: x[:, 1:] @ y.transpose(), x, y, mode=mode)
    assert seen == [[dtype, dtype, sh.f32]]


def test_random_draws_are_those_of_the_cpu(mode):
    def draws(like):
        where = {"device": like.device}
        coins = sh.uniform((50,), **where), sh.randint(0, 9, (50,), **where), sh.permutation(20, **where)
        return *coins, sh.normal((50,), **where), like.dropout()

    sh.seed(3)
    expected = [draws(sh.ones((50,))) for _ in range(3)]
    sh.seed(3)
    draw = mode(draws)
    for wanted in expected:
        for got, each in zip(draw(sh.ones((50,), device="cuda")), wanted, strict=True):
            np.testing.assert_allclose(got.numpy(), each.numpy(), 1e-5, 1e-5)


def test_empty_tensors(mode):
    assert_same(lambda x: (x + 1, x.sum(0), x.transpose() @ x, x.cumsum(0)), sh.ones((0, 3)), mode=mode)


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16], ids=str)
def test_halves_scatter_in_f32(dtype, mode):
    inputs = sh.zeros((2,), dtype), sh.zeros((4096,), sh.i64), sh.ones((4096,), dtype)
    assert_same(lambda x, index, values: x.scatter_add(0, index, values), *inputs, mode=mode)
