import numpy as np
import pytest

import shaped as sh


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.0, sh.f32),
        ([1, 2.0], sh.f32),
        (1, sh.i64),
        ([True], sh.boolean),
        ([], sh.f32),
        (np.ones(2), sh.f64),
        (np.float64(1), sh.f64),
        (np.ones(2, ">i2"), sh.i16),
        ([sh.ones((2,), sh.u8)] * 2, sh.u8),
    ],
)
def test_the_dtype_of_data(data, dtype):
    assert sh.tensor(data).dtype is dtype


@pytest.mark.parametrize(
    "bounds",
    [(5,), (0,), (2, 9, 3), (9, 2, -3), (2, 9, -1), (-(2**62), 2**62, 2**61), (0.5, 2, 0.25), (0, 1, 0.1)],
)
def test_arange(run, bounds):
    found = run(lambda: sh.arange(*bounds)).numpy()
    np.testing.assert_array_equal(found, np.arange(*bounds).astype(found.dtype))


def test_arange_is_exact_at_the_top_of_u64():
    assert sh.arange(2**64 - 1, 2**64 - 3, -1, dtype=sh.u64).tolist() == [2**64 - 1, 2**64 - 2]


@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_linspace(run, steps):
    found = run(lambda: sh.linspace(0.1, -0.7, steps, dtype=sh.f64))
    assert found.tolist() == pytest.approx(np.linspace(0.1, -0.7, steps).tolist(), abs=1e-15)
    assert steps < 2 or found.tolist()[:: steps - 1] == [0.1, -0.7]


def test_eye_and_full(run):
    eye, full = run(lambda value: (sh.eye(2, 3, dtype=sh.u8), sh.full((2,), value)), 2.5)
    assert (eye.tolist(), full.tolist()) == ([[1, 0, 0], [0, 1, 0]], [2.5, 2.5])


def test_equal_constructors_give_distinct_leaves():
    a, b = sh.zeros((), requires_grad=True), sh.zeros((), requires_grad=True)
    grads = (a + 2 * b).backward()
    assert (grads[a].item(), grads[b].item(), sh.zeros(()).requires_grad) == (1, 2, False)
