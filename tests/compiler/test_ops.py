"""Each op gives eager's values and gradients when compiled."""

import numpy as np
import pytest

import shaped as sh
from tests.functional.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name):
    function, *shapes = PROGRAMS[name]
    random = np.random.default_rng(0)
    inputs = [sh.tensor(random.normal(size=shape), sh.f32, requires_grad=True) for shape in shapes]

    def both(*xs):
        out = function(*xs)
        gradients = out.sin().sum().backward()
        return [out, *[gradients[x] for x in xs]]

    for got, wanted in zip(sh.jit(both)(*inputs), both(*inputs), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-4, 1e-4, strict=True)
