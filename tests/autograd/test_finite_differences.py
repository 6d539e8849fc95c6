"""First and second derivatives against central differences, along random directions."""

import numpy as np
import pytest

import shaped as sh
from tests.functional.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_two_derivatives(name):
    op, *shapes = PROGRAMS[name]
    random = np.random.default_rng(1)
    points, directions = ([sh.tensor(random.normal(size=shape)) for shape in shapes] for _ in "ab")
    weights = sh.tensor(random.normal(size=op(*points).shape))

    def along(step):
        """The sine makes the incoming gradient vary, so that a linear op's derivative is differentiated."""
        return (op(*[x + step * d for x, d in zip(points, directions, strict=True)]).sin() * weights).sum()

    zero, step = sh.tensor(0.0, sh.f64), 1e-7
    for function in (along, sh.grad(along)):
        slope = (function(zero + step) - function(zero - step)).item() / (2 * step)
        assert sh.grad(function)(zero).item() == pytest.approx(slope, rel=1e-5, abs=1e-6)
