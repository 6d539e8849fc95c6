"""Kernels large enough for teams, several blocks, split reductions and cuBLAS."""

import numpy as np
import pytest

import shaped as sh
from tests.cuda.comparing import assert_same, whole_numbers

REDUCTIONS = [
    ((3,), 0),
    ((100_003,), 0),
    ((37, 129), 1),
    ((37, 129), 0),
    ((5, 4099), 1),
    ((20_011, 3), 0),
    ((700, 2), 1),
    ((9, 33, 70), (0, 2)),
    ((9, 33, 70), 1),
]


@pytest.mark.parametrize(("shape", "axis"), REDUCTIONS, ids=str)
def test_reductions(shape, axis):
    def program(x, noise):
        return x.sum(axis) * 2, noise.max(axis), x.to_dtype(sh.i8).sum(axis), (noise > 3).any(axis)

    assert_same(program, whole_numbers(shape), sh.tensor(np.random.default_rng(0).normal(size=shape)))


def test_a_nan_in_any_place_reaches_the_maximum():
    assert_same(lambda x: x.max(1), sh.where(sh.eye(300) > 0, float("nan"), 1.0))


def test_a_long_sum_of_a_strided_view_is_accurate():
    x = sh.full((300_000, 2), 0.1, device="cuda") + 0
    assert sh.jit(lambda x: x[:, 0].sum())(x).item() == pytest.approx(30_000, rel=1e-6)


@pytest.mark.parametrize("width", [1, 70])
def test_scatters_keep_the_order_of_their_writes(width):
    def program(table, index, rows):
        spread = index[:, None].broadcast_like(rows.shape)
        return table.index_put(index, rows), table.scatter_add(0, spread, rows)

    index = sh.tensor(np.random.default_rng(0).integers(0, 45, 500))
    assert_same(program, whole_numbers((45, width)), index, whole_numbers((500, width)))


LEFT, RIGHT = (70, 65), (65, 66)
# A program, its arguments' shapes, and how many kernels it needs besides its one call of cuBLAS.
PRODUCTS = {
    "plain": (sh.matmul, LEFT, RIGHT, 0),
    "left transposed": (lambda a, b: a.transpose() @ b, LEFT[::-1], RIGHT, 0),
    "right transposed": (lambda a, b: a @ b.transpose(), LEFT, RIGHT[::-1], 0),
    "both transposed": (lambda a, b: (b.transpose() @ a.transpose()).transpose(), LEFT, RIGHT, 0),
    "sliced": (lambda a, b: a[3:, 2:67] @ b[::2], (75, 70), (130, 66), 0),
    "reversed": (lambda a, b: a[::-1] @ b[:, ::2], LEFT, (65, 132), 2),
    "broadcast": (lambda a, b: a.broadcast_like(LEFT) @ b, (70, 1), RIGHT, 1),
    "fused ending": (lambda a, b: (a @ b + b[0]).relu(), LEFT, RIGHT, 1),
    "batched": (sh.matmul, (2, 3, 40, 33), (2, 3, 33, 35), 0),
    "shared weight": (sh.matmul, (6, 40, 33), (33, 35), 0),
    "heads": (lambda a, b: sh.einsum("bthk,bshk->bhts", a, b), (2, 40, 3, 33), (2, 35, 3, 33), 2),
    "convolution": (lambda x, w: x.conv2d(w, stride=2), (4, 8, 31, 30), (9, 8, 3, 2), 1),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("dtype", [sh.f32, sh.f64], ids=str)
def test_products(name, dtype, standin):
    function, left, right, kernels = PRODUCTS[name]
    before = standin and standin.events.copy()
    assert_same(function, whole_numbers(left, dtype), whole_numbers(right, dtype, seed=1))
    if standin:
        launched = standin.events - before
        assert (launched["gemm"], launched["kernel"]) == (1, kernels)


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16, sh.i32], ids=str)
def test_products_of_other_dtypes(dtype, mode):
    assert_same(sh.matmul, whole_numbers(LEFT, dtype), whole_numbers(RIGHT, dtype), mode=mode)


def test_a_product_with_a_vector():
    assert_same(lambda a, v: (a @ v, v @ a), whole_numbers((600, 600)), whole_numbers((600,)))


def test_a_product_with_equal_rows():
    assert_same(lambda v, b: v.broadcast_like(LEFT) @ b, whole_numbers((65,)), whole_numbers(RIGHT))


def test_products_keep_all_the_bits_of_f32(mode):
    """TF32 would round these elements to 1."""
    x = sh.full((256, 256), 1 + 2**-20, device="cuda") + 0
    assert (mode(sh.matmul)(x, sh.eye(256, device="cuda")) == x).all().item()
