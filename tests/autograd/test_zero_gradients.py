"""A gradient of 0 stays 0, and keeps its own derivatives."""

import math

import pytest
import torch

import shaped as sh

NAN, INF = math.nan, math.inf

cube_root = sh.register_op(
    "cube_root",
    rule=lambda x: x,
    kernel=lambda xp, x: x ** (1 / 3),
    derivative=lambda grad, out, x: grad / (out * out * 3),
    elementwise=True,
)

# A function, and a point at which its slope is not finite.
SINGULAR = {
    "expm1": (sh.expm1, 120.0),
    "exp of exp": (lambda x: x.exp().exp(), 100.0),
    "log": (sh.log, 0.0),
    "log1p": (sh.log1p, -1.0),
    "sqrt": (sh.sqrt, -1.0),
    "log of sqrt": (lambda x: x.sqrt().log(), 0.0),
    "rsqrt": (sh.rsqrt, 0.0),
    "recip": (sh.recip, 0.0),
    "sinc": (lambda x: x.sin() / x, 0.0),
    "entropy": (lambda x: x * x.log(), 0.0),
    "power": (lambda x: x**x, -0.5),
    "negative power": (lambda x: x**-2, 0.0),
    "infinite factor": (lambda x: x * INF, 0.0),
    "zero divisor": (lambda x: x / 0, 0.0),
    "remainder": (lambda x: 1 % x + sh.fmod(1, x), 0.0),
    "custom": (cube_root, 0.0),
    **{
        op.__name__: (op, NAN)
        for op in (sh.abs, sh.square, sh.cos, sh.tanh, sh.sigmoid, sh.erf, sh.gelu, sh.silu, sh.softplus)
    },
}

modes = pytest.mark.parametrize("run", [lambda f: f, sh.jit], ids=["eager", "jit"])


def derivative(function, order):
    for _ in range(order):
        function = sh.grad(lambda x, inner=function: inner(x).sum())
    return function


@modes
@pytest.mark.parametrize("name", SINGULAR)
def test_the_untaken_branch_adds_nothing_at_any_order(name, run):
    branch, point = SINGULAR[name]

    def chosen(x):
        return sh.tensor([False]).where(branch(x), x.nan_to_num() * 3)

    found = run(lambda x: [derivative(chosen, order)(x) for order in (1, 2, 3)])(sh.tensor([point]))
    assert [each.item() for each in found] == [0 if math.isnan(point) else 3, 0, 0]


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16, sh.f32, sh.f64])
@pytest.mark.parametrize("size", [2, 1 << 20])
def test_at_every_size_and_dtype(size, dtype):
    x = sh.tensor([0.0, 4.0], dtype).repeat(size // 2)
    found = sh.grad(lambda x: (x > 0).where(x.sqrt(), 0).to_dtype(sh.f32).sum())(x)
    assert (found == x / 16).all()


@modes
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.exp() - math.e) ** 2,
        lambda x: x.log() ** 2,
        lambda x: (x.sqrt() - 1) ** 3,
        lambda x: (1 / x - 1) * (x**x - 1),
    ],
)
def test_a_gradient_that_happens_to_be_zero_keeps_its_derivatives(function, run):
    theirs = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    expected = function(theirs)
    for order in (1, 2, 3):
        (expected,) = torch.autograd.grad(expected, theirs, create_graph=True)
        found = run(derivative(function, order))(sh.tensor(1.0, sh.f64))
        assert found.item() == pytest.approx(expected.item(), abs=1e-12)


@modes
def test_a_custom_op_keeps_them_too(run):
    found = run(derivative(lambda x: (cube_root(x) - 1) ** 2, 2))(sh.tensor(1.0, sh.f64))
    assert found.item() == pytest.approx(2 / 9)


@modes
def test_the_taken_branch_is_not_made_finite(run):
    found = run(derivative(sh.sqrt, 1))(sh.tensor([0.0, -1.0])).tolist()
    assert found[0] == INF and math.isnan(found[1])


@modes
@pytest.mark.parametrize("options", [{}, {"weight": sh.ones((2,))}])
def test_an_ignored_row_of_logits_may_hold_anything(options, run):
    loss = sh.grad(lambda x: sh.cross_entropy(x, sh.tensor([0, -100]), **options))
    assert run(loss)(sh.tensor([[0.0, 0.0], [NAN, INF]])).tolist() == [[-0.5, 0.5], [0, 0]]
