"""Random nests of transforms, eagerly and compiled, beside JAX. SHAPED_NESTS=1000 runs more than the usual few."""

import os
import random

import numpy as np
import pytest

from tests.transforms.test_against_jax import assert_same

SIDE = 3


def expression(draw, depth):
    """A function from a library and a list of `(SIDE, SIDE)` matrices to one more."""
    first, second, flag, axis = draw.randrange(99), draw.randrange(99), draw.random() < 0.5, draw.randrange(2)

    def pair(known):
        return known[first % len(known)], known[-1 - second % min(2, len(known))]

    if not depth:
        leaf = draw.choice(
            [
                lambda m, a, b: m.tanh(a @ b),
                lambda m, a, b: m.sin(a) * b,
                lambda m, a, b: m.softmax(a + b),
                lambda m, a, b: a[::-1] * 0.5 + m.tanh(b.sum(0)),
                lambda m, a, b: m.sin(b * m.detach(a)),
                lambda m, a, b: m.tanh(b.cumsum(1) - a.max()),
                lambda m, a, b: m.sin(a[m.array(np.array([2, 0, 0]))] + b),
            ]
        )
        return lambda m, known: leaf(m, *pair(known))
    one, other = expression(draw, depth - 1), expression(draw, draw.randrange(depth))

    def sequence(m, known, a, b):
        return other(m, [*known, one(m, known)])

    def scan(m, known, a, b):
        def step(carry, row):
            made = one(m, [*known, carry, m.sin(carry + row)])
            return made, other(m, [*known, a * row, made])[0]

        last, rows = m.scan(step, a, b, reverse=flag)
        return m.tanh(last + rows)

    def cond(m, known, a, b):
        return m.cond(b[0, 0] > 0.123, lambda x: one(m, [*known, x]), lambda x: other(m, [*known, x]), a)

    def vmap(m, known, a, b):
        return m.vmap(lambda row: one(m, [*known, a * row])[0], axis, int(flag))(b)

    def grad(m, known, a, b):
        return m.tanh(m.grad(lambda x: m.sin(one(m, [*known, x])).sum())(b))

    def jvp(m, known, a, b):
        return m.tanh(m.jvp(lambda x: one(m, [*known, x]), (b,), (a,))[1])

    def recompute(m, known, a, b):
        return m.recompute(lambda x: one(m, [*known, x]))(b)

    chosen = draw.choice([sequence, scan, scan, cond, vmap, vmap, grad, grad, jvp, recompute])
    return lambda m, known: chosen(m, known, *pair(known))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHAPED_NESTS", 20))))
def test_a_random_nest(seed):
    function = expression(random.Random(seed), 3)
    arrays = np.random.default_rng(seed).normal(size=(2, SIDE, SIDE))
    assert_same(lambda m: lambda a, b: function(m, [a, b]), *arrays)
