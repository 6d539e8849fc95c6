"""Each op keeps a narrow dtype, forwards and backwards, and stays near its f64 result."""

import numpy as np
import pytest

import shaped as sh
from tests.functional.programs import PROGRAMS


def value_and_gradients(op, inputs):
    out = op(*inputs)
    grads = (out * sh.linspace(-1, 1, out.size, dtype=out.dtype).reshape_like(out.shape)).sum().backward()
    return [out, *(grads[x] for x in inputs)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_narrow_floats(name):
    op, *shapes = PROGRAMS[name]
    random = np.random.default_rng(2)
    # Multiples of 1/32, which every float dtype holds exactly.
    points = [np.round(random.normal(size=shape) * 16) / 16 + 1 / 32 for shape in shapes]
    exact = value_and_gradients(op, [sh.tensor(x, requires_grad=True) for x in points])
    for dtype, tolerance in ((sh.f32, 1e-5), (sh.f16, 0.01), (sh.bf16, 0.08)):
        found = value_and_gradients(op, [sh.tensor(x, dtype, requires_grad=True) for x in points])
        for got, wanted in zip(found, exact, strict=True):
            assert (got.dtype, got.numpy().dtype.name) == (dtype, dtype.numpy_name)
            scale = max(1, wanted.abs().max().item())
            np.testing.assert_allclose(got.numpy().astype(float), wanted.numpy(), atol=tolerance * scale)


def test_statistics_survive_a_large_mean(run):
    x = sh.tensor([1e6 - 1, 1e6 + 1] * 8)
    variance, normed = run(lambda x: (x.var(correction=0), x.layer_norm(16, eps=0)), x)
    assert (variance.item(), normed.tolist()) == (1, [-1, 1] * 8)


@pytest.mark.parametrize(
    "function",
    [
        sh.std,
        lambda x: sh.rmse_loss(x, x.detach()),
        lambda x: x.normalize(axis=0, eps=1.0).sum() * 0,
        lambda x: (x**2).sum(),
    ],
)
def test_the_gradient_of_a_zero_length_is_zero(run, function):
    assert run(sh.grad(function), sh.zeros((2,))).tolist() == [0, 0]
