"""Every dtype, exact comparisons, and the accuracy of erf."""

import math
import operator

import numpy as np
import pytest

import shaped as sh
from shaped import dtypes

COMPARISONS = [operator.eq, operator.ne, operator.gt, operator.ge, operator.lt, operator.le]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.pow]


@pytest.mark.parametrize("dtype", dtypes.NUMBERS)
def test_arithmetic_agrees_with_python_in_every_dtype(run, dtype):
    values = [5, 3] if dtype.kind == "unsigned" else [-5, 3]
    found = run(
        lambda x, y: [op(x, other) for op in ARITHMETIC for other in (2, y)],
        sh.tensor(values, dtype),
        sh.tensor(2, dtype),
    )
    assert [x.tolist() for x in found] == [
        [op(value, 2) for value in values] for op in ARITHMETIC for _ in "ab"
    ]
    assert {(x.dtype, x.numpy().dtype.name) for x in found} == {(dtype, dtype.numpy_name)}


@pytest.mark.parametrize("dtype", dtypes.BITS)
def test_integers_compare_exactly_with_any_number(dtype):
    least, greatest = dtypes.integer_range(dtype)
    values = [least, 0, 1, greatest - 1, greatest]
    x = sh.tensor(values, dtype)
    edges = [least - 1, least, greatest, greatest + 1, float(greatest), float(least), 10**400]
    for number in [*edges, -0.5, 0.5, 1.0, True, math.inf, -math.inf, math.nan]:
        for op in COMPARISONS:
            assert op(x, number).tolist() == [op(value, number) for value in values], (op, number)
            assert getattr(sh, op.__name__)(number, x).tolist() == [op(number, value) for value in values]


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_a_number_is_rounded_to_a_float_dtype_first(run, dtype):
    assert run(operator.eq, sh.tensor([1.2, 1.3], dtype), 1.2).tolist() == [True, False]


@pytest.mark.parametrize("source", dtypes.ALL)
def test_every_conversion(run, source):
    found = run(lambda x: [x.to_dtype(target) for target in dtypes.ALL], sh.tensor([0, 1], source))
    assert [(x.numpy().dtype.name, x.tolist()) for x in found] == [
        (each.numpy_name, [0, 1]) for each in dtypes.ALL
    ]


@pytest.mark.parametrize("target", dtypes.INTEGERS)
def test_floats_saturate_as_integers(run, target):
    least, greatest = dtypes.integer_range(target)
    x = sh.tensor([-1e30, -math.inf, math.nan, 2.9, 1e30, float(greatest + 1)])
    assert run(lambda x: x.to_dtype(target), x).tolist() == [least, least, 0, 2, greatest, greatest]


@pytest.mark.parametrize("dtype", [sh.f32, sh.f64])
def test_erf_in_ulps(run, dtype):
    x = sh.tensor(np.concatenate([np.linspace(-7, 7, 20001), np.geomspace(1e-30, 2, 5000)]), dtype)
    exact = np.array([math.erf(value) for value in x.tolist()])
    ulp = np.spacing(np.abs(exact).astype(dtype.numpy_name))
    assert (np.abs(run(sh.erf, x).numpy() - exact) / ulp).max() <= 2


def test_erf_of_special_values(run):
    found = run(sh.erf, sh.tensor([-0.0, math.inf, -math.inf, math.nan]))
    assert repr(found.tolist()) == "[-0.0, 1.0, -1.0, nan]"


def test_numpy_scalars_are_numbers():
    x = sh.ones((np.int64(2), 3))
    assert [type(size) for size in x.reshape_like((np.int32(3), -1)).sum(np.int64(0)).shape + x.shape] == [
        int
    ] * 3
    assert (np.float64(2) * x[np.int64(1), np.int8(1) :]).tolist() == [2, 2]
    assert (np.float32(2) > x).all() and x.softmax(np.int64(0))[0, 0] == 0.5


def test_try_forms_return_only_shape_errors():
    assert isinstance(sh.ones((2,)).try_lt(sh.ones((3,))), sh.ShapeError)
    with pytest.raises(sh.DTypeError):
        sh.ones((2,)).try_lt(sh.ones((2,), sh.f64))


def test_apply_binaryf_broadcasts_and_has_no_gradient(run):
    x = sh.tensor([[3.0], [0.0]], requires_grad=True)
    found = run(lambda a, b: a.apply_binaryf(b, math.hypot) + 1, x.detach(), sh.tensor([[4.0, 0.0]]))
    assert found.tolist() == [[6, 4], [5, 1]]
    with pytest.raises(sh.GradientError, match="cannot differentiate apply_binaryf"):
        x.apply_binaryf(1, max).sum().backward()
