"""Speed costs no correctness."""

import itertools
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import shaped as sh
from shaped.core.device import numpy_dtype
from tests.compiler.ulps import MOST_ULPS, NAMES, errors, worst

UNARY = ("abs", "neg", "sign", "floor", "ceil", "round", "trunc", "relu")
BINARY = ("add", "sub", "mul", "floor_divide", "rem", "fmod", "maximum", "lt", "ne")


def edges(dtype):
    """The special values, and the neighbours of each place where a formula changes or a result overflows."""
    limits = np.finfo(dtype)
    places = [0, 1, 0.5**0.5, 2**0.5, 4, 6, 20, 64, 2**24, math.pi / 2, math.pi, math.log(2) / 2]
    places += [limits.max, limits.smallest_normal, limits.smallest_subnormal, math.inf, math.nan]
    places += [math.log(each) for each in (limits.max, limits.smallest_normal, limits.smallest_subnormal)]
    bits = np.array(places, dtype).view(f"i{limits.bits // 8}")[:, None] + np.arange(-8, 9, dtype=np.int8)
    near = bits.reshape(-1).view(dtype)
    return np.concatenate([near, -near])


@pytest.mark.parametrize("name", NAMES)
def test_f32_within_4_ulps(name):
    spread = np.arange(0, 1 << 32, 2039, dtype=np.uint32).view(np.float32)
    assert worst(name, [spread, edges(np.float32)])[0] <= MOST_ULPS


@pytest.mark.parametrize("disabled", ["avx512", "avx512,avx2", "avx,fma"])
def test_each_processors_forms_are_within_4_ulps(disabled):
    script = f"""import {__name__} as tests
for name in {NAMES if "fma" in disabled else ("exp", "erf")}:
    tests.test_f32_within_4_ulps(name), tests.test_f64_within_4_ulps(name)
tests.test_exp_gives_the_same_bits_in_every_lane_and_tail(17), tests.test_erf_is_exactly_one_far_out()"""
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "SHAPED_DISABLE_FEATURES": disabled}, check=True
    )


@pytest.mark.parametrize("name", NAMES)
def test_f64_within_4_ulps(name):
    numbers = np.random.default_rng(0)
    anywhere = numbers.integers(0, 2**64, 100_000, np.uint64).view(np.float64)
    ordinary = numbers.normal(size=100_000) * 10.0 ** numbers.uniform(-3, 2, 100_000)
    assert worst(name, [np.concatenate([anywhere, ordinary, edges(np.float64)])])[0] <= MOST_ULPS


@pytest.mark.parametrize("length", [1, 5, 17, 70])
def test_exp_gives_the_same_bits_in_every_lane_and_tail(length):
    x = sh.normal((64, 1)) * 20
    wanted = sh.jit(sh.exp)(x).numpy()
    found = sh.jit(sh.exp)(sh.tensor(np.repeat(x.numpy(), length, 1)[:3])).numpy()
    np.testing.assert_array_equal(found, np.repeat(wanted[:3], length, 1))


@pytest.mark.parametrize("transform", [lambda function: function, sh.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.5, 0.3])
def test_one_exponent_gives_pytorchs_powers_at_the_edges(transform, exponent):
    values = [-math.inf, -2.0, -0.0, 0.0, 7.0, math.inf]
    wanted = torch.tensor(values) ** exponent
    for given in (exponent, sh.tensor(exponent)):
        np.testing.assert_allclose(transform(sh.pow)(sh.tensor(values), given).numpy(), wanted, 1e-6)


@pytest.mark.parametrize("transform", [lambda function: function, sh.jit], ids=["eager", "jit"])
def test_a_gradient_that_is_a_root_is_pytorchs_at_the_edges(transform):
    values = [-math.inf, -2.0, 0.0, 7.0, math.inf]
    theirs = torch.tensor(values, requires_grad=True)
    found = transform(lambda x: (x**1.5).sum().backward()[x])(sh.tensor(values, requires_grad=True))
    np.testing.assert_allclose(found.numpy(), *torch.autograd.grad((theirs**1.5).sum(), theirs), 1e-6)


def test_erf_is_exactly_one_far_out():
    x = sh.tensor([4.0, 5.0, 1e30, math.inf])
    assert sh.jit(sh.erf)(x).tolist() == sh.jit(lambda x: -sh.erf(-x))(x).tolist() == [1] * 4


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fmod_is_exact_at_and_beside_whole_multiples(dtype):
    numbers, limits = np.random.default_rng(0), np.finfo(dtype)
    y = numbers.normal(size=30_000) * 2.0 ** numbers.integers(limits.minexp - 9, limits.maxexp - 64, 30_000)
    counts = np.floor(2 ** numbers.uniform(0, limits.nmant + 4, y.size)) * numbers.choice([-1, 1], y.size)
    y = y.astype(dtype)
    whole = (y * counts).astype(dtype)
    x = np.stack([whole, np.nextafter(whole, 0), np.nextafter(whole, math.inf), whole * dtype(0.77)])
    with np.errstate(invalid="ignore"):
        assert not errors(sh.jit(sh.fmod)(sh.tensor(x), sh.tensor(y)).numpy(), np.fmod(x, y)).any()


@pytest.mark.parametrize("divide", [sh.div, sh.rem, sh.fmod])
@pytest.mark.parametrize("compare", [sh.eq, sh.le, sh.ge])
def test_zero_over_zero_is_nan_when_the_compiler_can_see_the_zeros(divide, compare):
    def function(x):
        zeros = (x > x).to_dtype(sh.f32)
        quotient = divide(zeros, zeros)
        return sh.where(compare(quotient, 0), 0.0, quotient)

    assert sh.jit(function)(sh.normal((8,))).isnan().all()


@pytest.mark.parametrize("transform", [lambda function: function, sh.jit], ids=["eager", "jit"])
def test_zero_times_infinity_is_nan_in_products_of_any_shape(transform):
    for (m, k, n), (first, second) in itertools.product(
        itertools.product((1, 5), repeat=3), itertools.permutations((0.0, math.inf))
    ):
        operands = sh.tensor(np.full((m, k), first)), sh.tensor(np.full((k, n), second))
        assert transform(sh.matmul)(*operands).isnan().all()


def test_a_subnormal_times_infinity_is_infinite_in_a_bf16_product():
    tiny, infinite = (sh.tensor(np.full((32, 32), each), sh.bf16) for each in (-1e-40, math.inf))
    assert (sh.jit(sh.matmul)(tiny, infinite) == -math.inf).all()
    assert (sh.jit(sh.matmul)(infinite, tiny) == -math.inf).all()


def test_the_measure_of_error():
    exact = np.array([1.0, 1.0, 1e-45, 0.0, 1e39, math.nan])
    got = np.array([1 + 2**-23, math.nan, 0.0, -0.0, math.inf, math.nan], np.float32)
    assert errors(got, exact).round(1).tolist() == [1, math.inf, 0.7, math.inf, 0, 0]


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16, sh.f32, sh.f64, sh.i8, sh.i64, sh.u8, sh.u64], ids=str)
def test_arithmetic_and_conversion_of_extreme_values(dtype):
    if dtype.kind == "float":
        values = [0.0, 1e-320, 1e-44, 6e-8, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 127.5, 255.9, 65519, 65520, 2.0**31]
        values += [2.0**32, 2.0**63, 2.0**64, 1 + 2.0**-11 + 2.0**-40, 3e38, 1e308, math.inf, math.nan]
        values += [-each for each in values]
    else:
        low, high = np.iinfo(numpy_dtype(dtype)).min, np.iinfo(numpy_dtype(dtype)).max
        values = [each for each in (low, low + 1, -3, -1, 0, 1, 2, 7, high // 2 + 1, high) if each >= low]
    x, y = (sh.tensor(list(each), dtype) for each in zip(*itertools.product(values, repeat=2), strict=True))
    y = y if dtype.kind == "float" else sh.where(y == 0, 1, y)

    def results(x, y):
        found = {name: getattr(x, name)(y) for name in BINARY}
        found |= {name: getattr(x, name)() for name in UNARY}
        targets = (sh.f16, sh.bf16, sh.f32, sh.f64, sh.i8, sh.i32, sh.i64, sh.u8, sh.u32, sh.u64, sh.boolean)
        return found | {str(target): x.to_dtype(target) for target in targets}

    compiled = sh.jit(results)(x, y)
    for name, wanted in results(x, y).items():
        np.testing.assert_array_equal(compiled[name].tolist(), wanted.tolist(), name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_of_special_values(dtype):
    values = [0.0, 1e-40, 0.3, 0.5, 1, 2, 3, 7.7, 1e10, 3e38, math.inf, math.nan]
    x, y = np.array(list(itertools.product([*values, *[-each for each in values]], repeat=2)), dtype).T
    with np.errstate(all="ignore"):
        exact = x.astype(np.float64) ** y
    assert errors(sh.jit(sh.pow)(sh.tensor(x), sh.tensor(y)).numpy(), exact).max() <= MOST_ULPS


@pytest.fixture(scope="module")
def many():
    return sh.tensor(np.random.default_rng(0).random(10**8, np.float32))


@pytest.mark.parametrize(("shape", "axis"), [((10**8,), 0), ((10**7, 10), 0), ((4, 25 * 10**6), 1)])
def test_a_long_sum_is_as_accurate_as_pytorchs(many, shape, axis):
    x = many.reshape_like(shape)
    exact = x.numpy().sum(axis, np.float64)
    theirs = errors(np.atleast_1d(torch.from_dlpack(x).sum(axis).numpy()), np.atleast_1d(exact)).max()
    ours = errors(np.atleast_1d(sh.jit(sh.sum)(x, axis).numpy()), np.atleast_1d(exact)).max()
    assert ours <= max(theirs, 1)


TRAINING = """
import hashlib, shaped as sh
from shaped import nn
sh.seed(0); sh.set_num_threads(3)
model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(3136, 10)
)
optimizer = sh.optim.Adam(model.parameters())
@sh.jit
def step():
    loss = sh.cross_entropy(model(sh.normal((48, 3, 16, 16))), sh.randint(0, 10, (48,)))
    optimizer.step(loss.backward())
for _ in range(20):
    step()
print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.state_dict().values())).hexdigest())
"""


def test_two_runs_agree_bit_for_bit(monkeypatch):
    digests = set()
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        digests.add(subprocess.check_output([sys.executable, "-c", TRAINING]))
    assert len(digests) == 1
