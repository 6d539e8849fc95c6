"""Each op under `vmap` gives what a Python loop does, and its `jvp` agrees with finite differences."""

import zlib

import numpy as np
import pytest

import shaped as sh
from tests.functional.programs import PROGRAMS

# Under `vmap`, each example has a dropout mask of its own.
REPEATABLE = [name for name in PROGRAMS if name != "dropout"]


def operands(name, *leading):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    return [sh.tensor(random.normal(size=(*leading, *shape))) for shape in PROGRAMS[name][1:]]


def close(got, wanted, tolerance=1e-9):
    np.testing.assert_allclose(got.numpy(), wanted.numpy(), tolerance, tolerance, strict=True)


@pytest.mark.parametrize("name", REPEATABLE)
def test_vmap(name):
    op, batched = PROGRAMS[name][0], operands(name, 3)
    everything = [(0,) * len(batched)]
    alone = [tuple([0 if at == one else None for at in range(len(batched))]) for one in range(len(batched))]
    for axes in dict.fromkeys(everything + alone):
        given = tuple([x[0] if axis is None else x for x, axis in zip(batched, axes, strict=True)])

        def looped(given, axes=axes):
            rows = [
                [x if axis is None else x[at] for x, axis in zip(given, axes, strict=True)] for at in range(3)
            ]
            return sh.stack([op(*row) for row in rows])

        def mapped(given, axes=axes):
            return sh.vmap(op, axes)(*given)

        close(mapped(given), looped(given))
        slopes = [sh.grad(lambda given, f=f: f(given).sin().sum())(given) for f in (mapped, looped)]
        for got, wanted in zip(*slopes, strict=True):
            close(got, wanted)


@pytest.mark.parametrize("name", REPEATABLE)
def test_per_example_gradients(name):
    op, batched = PROGRAMS[name][0], tuple(operands(name, 2))
    slope = sh.grad(lambda given: op(*given).sin().sum())
    wanted = [slope(tuple([x[at] for x in batched])) for at in range(2)]
    for got, rows in zip(sh.vmap(slope)(batched), zip(*wanted, strict=True), strict=True):
        close(got, sh.stack(rows))


@pytest.mark.parametrize("name", PROGRAMS)
def test_jvp(name):
    op, (primals, tangents) = PROGRAMS[name][0], zip(*operands(name, 2), strict=True)
    ahead, behind = (
        op(*[x + v * step for x, v in zip(primals, tangents, strict=True)]) for step in (1e-6, -1e-6)
    )
    close(sh.jvp(op, primals, tangents)[1], (ahead - behind) / 2e-6, 1e-5)
