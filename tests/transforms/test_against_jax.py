"""Programs of loops and branches, under every stack of transforms, eagerly and compiled, beside JAX."""

import itertools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shaped as sh

OURS = SimpleNamespace(
    **{
        name: getattr(sh, name) for name in ("grad", "vmap", "jvp", "scan", "cond", "while_loop", "recompute")
    },
    **{name: getattr(sh, name) for name in ("tanh", "sin", "softmax", "jacobian", "hessian")},
    array=sh.tensor,
    detach=lambda x: x.detach(),
)
THEIRS = SimpleNamespace(
    **{name: getattr(jax, name) for name in ("grad", "vmap", "jvp", "jacobian", "hessian")},
    **{name: getattr(jax.lax, name) for name in ("scan", "cond", "while_loop")},
    recompute=jax.checkpoint,
    tanh=jnp.tanh,
    sin=jnp.sin,
    softmax=jax.nn.softmax,
    array=jnp.asarray,
    detach=jax.lax.stop_gradient,
)
RANDOM = np.random.default_rng(0)
W, XS = RANDOM.normal(size=(3, 3)) * 0.5, RANDOM.normal(size=(5, 3))


def recurrent(m, w, xs):
    def step(h, x):
        h = m.tanh(h @ w + x @ w * 0.5)
        return h, h * x

    last, ys = m.scan(step, xs[0], xs)
    return last.sum() + m.sin(ys).sum()


def backwards_with_trees(m, w, xs):
    def step(carry, x):
        h, count = carry["h"], carry["count"]
        return {"count": count + 1, "h": m.softmax(w @ h + x["a"])}, (h * x["b"], count)

    init = {"h": w[0], "count": m.array(np.int64(0))}
    last, (ys, _) = m.scan(step, init, {"a": xs, "b": xs * xs}, reverse=True)
    return last["h"][0] + m.sin(ys[1:]).sum()


def nested_loops(m, w, xs):
    def outer(h, x):
        h, _ = m.scan(lambda h, row: (m.tanh(h * row + x), None), h, w)
        return h, h.sum()

    return m.sin(m.scan(outer, xs[1], xs)[1]).sum()


def without_sequences(m, w, xs):
    return m.scan(lambda h, _: (h + 0.1 * m.tanh(h @ w), None), xs, None, length=4)[0].sum()


def branches_in_a_loop(m, w, xs):
    def step(h, x):
        return m.cond(x.sum() > 0, lambda h: m.tanh(w @ h), lambda h: h * x + m.detach(h), h), None

    return m.sin(m.scan(step, xs[2], xs)[0]).sum()


def loop_in_a_branch(m, w, xs):
    return m.cond(w[0, 0] > 0, lambda: recurrent(m, w, xs), lambda: m.sin(xs @ w).sum())


def recomputed(m, w, xs):
    block = m.recompute(lambda h: m.tanh(h @ w) * h)
    return block(block(xs)).sum()


def gradient_in_a_loop(m, w, xs):
    def step(h, x):
        return h - 0.1 * m.grad(lambda h: m.sin(w @ h + x).sum())(h), None

    return m.scan(step, xs[0], xs)[0].sum()


PROGRAMS = [
    *(recurrent, backwards_with_trees, nested_loops, without_sequences),
    *(branches_in_a_loop, loop_in_a_branch, recomputed, gradient_in_a_loop),
]


# Each makes another function from `(w, xs)` to a number.
def by_grad(m, f):
    def slopes(w, xs):
        first, second = m.grad(lambda both: f(*both))((w, xs))
        return m.sin(first).sum() + m.sin(second).sum()

    return slopes


def by_jvp(m, f):
    return lambda w, xs: m.jvp(f, (w, xs), (m.sin(w), xs * xs))[1]


def over_weights(m, f):
    scales = m.array(np.array([1.0, -0.5])[:, None, None])
    return lambda w, xs: m.sin(m.vmap(f, (0, None))(scales * w[None], xs)).sum()


def over_data(m, f):
    scales = m.array(np.array([1.0, -0.5])[None, :, None])
    return lambda w, xs: m.sin(m.vmap(f, (None, 1))(w, xs[:, None] * scales)).sum()


TRANSFORMS = [by_grad, by_jvp, over_weights, over_data]
PAIRS = list(itertools.product(TRANSFORMS, repeat=2))
# Every program under each transform, and every pair of transforms on one program or another.
CASES = [(program, each) for program in PROGRAMS for each in [(), *[(x,) for x in TRANSFORMS]]]
CASES += [(PROGRAMS[(at + turn) % len(PROGRAMS)], pair) for at, pair in enumerate(PAIRS) for turn in (0, 3)]


def stacked(m, program, transforms):
    function = lambda w, xs: program(m, w, xs)  # noqa: E731
    for transform in transforms:
        function = transform(m, function)
    return function


def expected(function, *arrays):
    with jax.enable_x64():
        return jax.tree.map(np.asarray, function(THEIRS)(*map(jnp.asarray, arrays)))


def assert_same(function, *arrays):
    wanted = expected(function, *arrays)
    for ours in (function(OURS), sh.jit(function(OURS))):
        got = ours(*map(sh.tensor, arrays))
        pairs = zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True)
        for x, y in pairs:
            np.testing.assert_allclose(x.numpy(), y, 1e-8, 1e-10, strict=True)


@pytest.mark.parametrize(
    ("program", "transforms"), CASES, ids=["-".join(x.__name__ for x in (one, *rest)) for one, rest in CASES]
)
def test_stacks_of_transforms(program, transforms):
    assert_same(lambda m: stacked(m, program, transforms), W, XS)


def newton(m, a):
    return m.while_loop(
        lambda x: abs(x[0] * x[0] - a) > 1e-9, lambda x: ((x[0] + a / x[0]) / 2, x[1] + 1), (a, a * 0)
    )


@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (lambda m: lambda a: newton(m, a), [np.array(7.0)]),
        (lambda m: lambda a: newton(m, a), [np.array(1.0)]),
        (lambda m: m.vmap(lambda a: newton(m, a)), [np.array([1.0, 2.0, 1e6])]),
        (
            lambda m: m.vmap(
                lambda x: m.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * x), (0, x))[1]
            ),
            [XS],
        ),
        (lambda m: m.jacobian(lambda x: m.tanh(x @ x)), [W]),
        (lambda m: m.jacobian(lambda x, xs: m.tanh(xs * x)), [W[0], XS]),
        (lambda m: lambda a, b: m.jacobian(lambda x: (x[0] * x[1][0], x[1].sum()))((a, b)), [W, XS]),
        (lambda m: m.hessian(lambda w, xs: recurrent(m, w, xs)), [W, XS]),
        (lambda m: m.vmap(m.vmap(lambda x, y: x * y, (0, None)), (None, 1), 2), [XS, W]),
        (lambda m: m.vmap(lambda table, i: table[i], (None, 0)), [XS, np.array([[0, 4], [2, 2]])]),
        (
            lambda m: m.vmap(m.grad(lambda x, i: m.sin(x[i]).sum()), (None, 0)),
            [XS, np.array([[0, 4], [2, 2]])],
        ),
        (lambda m: lambda xs: m.scan(lambda c, x: (c + x, c), xs.sum(0), xs[:0]), [XS]),
        (lambda m: lambda xs: m.scan(lambda c, x: ((c[1], c[0] + x), c[0]), (xs[0], xs[1]), xs), [XS]),
    ],
)
def test_other_programs(function, arrays):
    assert_same(function, *arrays)
