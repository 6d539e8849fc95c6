"""What PyTorch's samples leave out: extreme arguments, and the ops that it lacks."""

import numpy as np
import pytest
import scipy.special
import torch

import shaped as sh
from shaped import fft, linalg
from tests.compiler.ulps import errors

EXACT = {
    **{name: getattr(np, name) for name in ("tan", "sinh", "cosh", "log2", "log10")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
SPECIAL = [0.0, 1.0, 2.0, 89.0, 710.0, 1e-40, 3e38, np.inf, np.nan]


def arguments(dtype):
    random = np.random.default_rng(0)
    x = np.concatenate(
        [SPECIAL, 10 ** random.uniform(-30, 30, 500), random.uniform(0, 12, 500), random.random(500)]
    )
    return np.concatenate([x, -x]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_compiled_functions_are_within_eight_ulps(name, dtype):
    x = arguments(dtype)
    with np.errstate(all="ignore"):
        exact = EXACT[name](x.astype(np.float64))
    assert errors(sh.jit(getattr(sh, name))(sh.tensor(x)).numpy(), exact).max() <= 8


@pytest.mark.parametrize(("op", "exact"), [(sh.lgamma, torch.lgamma), (sh.digamma, torch.digamma)])
@pytest.mark.parametrize("mode", [sh.jit, lambda f: f], ids=["jit", "eager"])
def test_gamma_functions(op, exact, mode):
    x = arguments(np.float64)
    np.testing.assert_allclose(mode(op)(sh.tensor(x)).numpy(), exact(torch.tensor(x)).numpy(), 1e-11, 1e-13)


def test_compiled_atan2_and_logaddexp_at_zeros_and_infinities():
    x, y = np.meshgrid(*[[0.0, -0.0, 1.0, -3.0, np.inf, -np.inf, np.nan]] * 2)
    for op, exact in ((sh.atan2, np.arctan2), (sh.logaddexp, np.logaddexp)):
        with np.errstate(all="ignore"):
            assert errors(sh.jit(op)(sh.tensor(x), sh.tensor(y)).numpy(), exact(x, y)).max() <= 4


def test_compiled_logarithms_of_powers_are_whole():
    for op, base in ((sh.log2, 2.0), (sh.log10, 10.0)):
        assert sh.jit(op)(sh.tensor(base ** np.arange(-20, 21))).tolist() == [*range(-20, 21)]


def test_bitcast():
    x = np.array([1.5, -0.0, np.inf], np.float32)
    assert (
        sh.jit(lambda x: x.bitcast(sh.i32) >> 16)(sh.tensor(x)).tolist() == (x.view(np.int32) >> 16).tolist()
    )
    assert sh.tensor(x, sh.bf16).bitcast(sh.u16).tolist() == (x.view(np.uint32) >> 16).tolist()
    with pytest.raises(sh.DTypeError, match="number of bits"):
        sh.tensor(x).bitcast(sh.i64)


@pytest.mark.parametrize("rows", [7, 300])
def test_segments(rows):
    random = np.random.default_rng(0)
    x, segments = random.normal(size=(rows, 2)) * 500, np.arange(rows) % 3 * 2
    given = (sh.tensor(x), sh.tensor(segments), 5)
    for op, reduce, empty in (
        (sh.segment_sum, np.sum, 0),
        (sh.segment_mean, np.mean, 0),
        (sh.segment_max, np.max, -np.inf),
    ):
        wanted = [[empty] * 2 if at % 2 else reduce(x[segments == at], 0) for at in range(5)]
        np.testing.assert_allclose(op(*given).numpy(), wanted)
    np.testing.assert_allclose(sh.segment_softmax(*given).numpy()[::3], scipy.special.softmax(x[::3], 0))
    with pytest.raises(IndexError, match="segment_sum: index 4 is out of range for size 4"):
        sh.segment_sum(*given[:2], 4)


def test_sets_and_ranks_with_nan():
    x = np.array([3.0, np.nan, -1.0, 40.0, 99.0])
    candidates = np.append(np.arange(41.0), [np.nan] * 50)
    assert sh.tensor(x).isin(sh.tensor(candidates)).tolist() == np.isin(x, candidates).tolist()
    assert sh.tensor(x).median().isnan() and sh.tensor(x).quantile(0.1).isnan()
    assert sh.tensor([1.0, 2.0, np.inf]).quantile(0.5).item() == 2


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"size": (4, 13)},
        {"scale_factor": 0.37},
        {"scale_factor": 1.05},
        {"size": (1, 9), "align_corners": True},
    ],
)
def test_resizing(mode, antialias, options):
    x = np.random.default_rng(0).normal(size=(1, 2, 11, 9))
    wanted = torch.nn.functional.interpolate(torch.tensor(x), mode=mode, antialias=antialias, **options)
    np.testing.assert_allclose(
        sh.tensor(x).interpolate(mode=mode, antialias=antialias, **options).numpy(), wanted, atol=1e-12
    )


@pytest.mark.parametrize(
    ("ours", "theirs"), [(sh.bf16, torch.bfloat16), (sh.f16, torch.half), (sh.f64, torch.double)]
)
def test_finfo(ours, theirs):
    for name in ("bits", "eps", "min", "max", "tiny"):
        assert getattr(sh.finfo(ours), name) == getattr(torch.finfo(theirs), name)


def gram(x):
    return x @ x.transpose() + sh.eye(x.shape[-2], dtype=x.dtype)


VARYING = {
    "batch of systems": lambda x: linalg.solve(gram(x.unflatten(1, (2, 3))), x[:, :2]),
    "one system": lambda x: linalg.cholesky(gram(x)).diagonal(),
    "fft": lambda x: fft.rfft(x, axis=0),
    "segments": lambda x: x.segment_softmax(sh.arange(x.shape[0]) % 3, x.shape[0]),
}


@pytest.mark.parametrize("name", VARYING)
def test_a_varying_size_is_not_compiled_for_each_value(name):
    jitted = sh.jit(VARYING[name])
    for rows in (37, 50, 41, 60):
        x = sh.normal((rows, 6), dtype=sh.f64, generator=sh.Generator(rows))
        with sh.no_compile():
            assert sh.allclose(jitted(x), VARYING[name](x))
    assert len(jitted.explain().partition("Compiled for:")[2].strip().splitlines()) == 2
