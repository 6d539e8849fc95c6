"""Transforms give on the GPU what they give on the CPU."""

import numpy as np
import pytest

import shaped as sh


def recurrent(w, xs):
    return sh.scan(lambda h, x: (sh.tanh(h @ w + x), h), xs[0], xs)[1].sum()


def halved(w, xs):
    return sh.while_loop(lambda x: x.abs().max() > 0.1, lambda x: x / 2, xs @ w)


FUNCTIONS = {
    "scan": sh.grad(recurrent),
    "vmap": lambda w, xs: sh.vmap(sh.grad(lambda w, x: (x @ w).softmax()[0]), (None, 0))(w, xs),
    "dropout": lambda w, xs: sh.seed(0) or sh.vmap(sh.dropout)(xs),
    "hessian": sh.hessian(lambda w, xs: (xs @ w).sin().sum()),
    "cond": sh.grad(lambda w, xs: sh.cond(xs.sum() > 0, sh.sin, sh.cos, xs @ w).sum()),
    "while_loop": halved,
    "length": lambda w, xs: sh.scan(lambda h, _: (sh.tanh(h @ w), None), xs, length=3)[0],
    "counter": lambda w, xs: sh.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] @ w), (0, xs))[1],
    "recompute": sh.grad(lambda w, xs: sh.recompute(lambda x: (x @ w).tanh())(xs).sum()),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_transform(name, mode):
    given = sh.normal((3, 3), generator=sh.Generator(0)), sh.normal((4, 3), generator=sh.Generator(1))
    got = mode(FUNCTIONS[name])(*[each.to("cuda") for each in given])
    assert got.device.name == "cuda"
    np.testing.assert_allclose(got.numpy(), FUNCTIONS[name](*given).numpy(), 1e-4, 1e-5)
