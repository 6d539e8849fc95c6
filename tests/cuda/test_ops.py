"""Each op and its gradient gives on the GPU, eagerly and compiled, what it gives on the CPU."""

import numpy as np
import pytest

import shaped as sh
from tests.functional import programs

# These call LAPACK, pocketfft or another of NumPy's or SciPy's routines.
ON_HOST = {"digamma", "running", "segments", "fft", "stft"}
ON_HOST |= {"solve", "cholesky", "determinants", "qr", "eigh", "svd", "lstsq"}


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_values_and_gradients(name, mode, monkeypatch, standin):
    function, *shapes = programs.PROGRAMS[name]
    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in shapes]

    def both(*xs):
        out = function(*xs)
        gradients = out.tanh().sum().backward()
        return [out, *[gradients[x] for x in xs]]

    expected = both(*[sh.tensor(x, sh.f32, requires_grad=True) for x in arrays])
    for constant in ("LABELS", "INDEX"):
        monkeypatch.setattr(programs, constant, getattr(programs, constant).to("cuda"))
    downloads = standin and standin.events["download"]
    found = mode(both)(*[sh.tensor(x, sh.f32, requires_grad=True, device="cuda") for x in arrays])
    assert name in ON_HOST or downloads == (standin and standin.events["download"])
    for got, wanted in zip(found, expected, strict=True):
        assert got.device.name == "cuda"
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-4, 1e-4, strict=True)
