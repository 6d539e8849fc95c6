"""Densities, entropies and divergences agree with PyTorch's, and draws with their own moments."""

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import distributions
from shaped.distributions import Bernoulli, Categorical, MultivariateNormal, Normal, Uniform

CASES = {
    "Normal": lambda m, x: {"loc": x, "scale": x[0].exp()},
    "Uniform": lambda m, x: {"low": -x.abs() - 1, "high": x[0].abs()},
    "Bernoulli": lambda m, x: {"logits": x},
    "Bernoulli/probs": lambda m, x: {"probs": x.sigmoid()},
    "Categorical": lambda m, x: {"logits": x},
    "Categorical/probs": lambda m, x: {"probs": x.exp()},
    "MultivariateNormal": lambda m, x: {"loc": x[:2], "covariance_matrix": x.transpose(0, 1) @ x},
    "MultivariateNormal/factors": lambda m, x: {
        "loc": x[0],
        "scale_tril": m.stack([x[:3], x[1:]]).exp().tril(),
    },
}
X = np.random.default_rng(0).normal(size=(4, 3))


def made(m, name, x):
    return getattr(m.distributions, name.partition("/")[0])(**CASES[name](m, x))


@pytest.mark.parametrize("name", CASES)
def test_against_pytorch(name):
    value = made(sh, name, sh.tensor(X)).sample((5,), generator=sh.Generator(0)).numpy()

    def results(m, x):
        p, q = made(m, name, x), made(m, name, x * 1.5)
        return [p.log_prob(m.tensor(value)), p.entropy(), m.distributions.kl_divergence(p, q)]

    def total(m, x):
        return sum(each.sin().sum() for each in results(m, x))

    theirs = torch.tensor(X, requires_grad=True)
    wanted = [*results(torch, theirs), *torch.autograd.grad(total(torch, theirs), theirs)]
    found = sh.jit(lambda x: [*results(sh, x), sh.grad(lambda x: total(sh, x))(x)])(sh.tensor(X))
    for got, each in zip(found, wanted, strict=True):
        np.testing.assert_allclose(got.numpy(), each.detach().numpy(), 1e-8, 1e-10, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_the_mean_surprise_of_draws_is_the_entropy(name):
    p = made(sh, name, sh.tensor(X))
    with sh.no_compile():
        surprise = -p.log_prob(p.sample((20_000,), generator=sh.Generator(0))).mean(0)
    np.testing.assert_allclose(surprise.numpy(), p.entropy().numpy(), atol=0.04)


def test_only_rsample_has_a_gradient():
    loc = sh.zeros((2,), requires_grad=True)
    for p in (Normal(loc, 1.0), Uniform(loc, loc + 1), MultivariateNormal(loc, sh.eye(2))):
        assert not p.sample().requires_grad
        assert p.rsample((3,)).sum().backward()[loc].tolist() == pytest.approx([3, 3])


def test_impossible_outcomes_give_no_nan():
    logits = sh.tensor([0.0, -np.inf, 0.0])
    assert Categorical(logits=logits).entropy().item() == pytest.approx(np.log(2))
    assert sh.grad(lambda x: Categorical(logits=x).entropy())(logits).isfinite().all()
    assert sh.grad(lambda x: Categorical(x).entropy())(logits.exp()).isfinite().all()
    assert Bernoulli(sh.tensor([0.0, 1.0])).log_prob(sh.tensor([0.0, 0.0])).tolist() == [0, -np.inf]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Normal(sh.zeros((4, 1)), 1.0).log_prob(sh.zeros((4,))), sh.ShapeError, r"would be \(4, 4\)"),
        (
            lambda: Bernoulli(logits=sh.zeros((4,))).log_prob(sh.zeros((4, 1))),
            sh.ShapeError,
            r"would be \(4, 4\)",
        ),
        (lambda: Categorical(sh.ones((4, 3))).log_prob(sh.zeros((4, 1), sh.i64)), sh.ShapeError, "would be"),
        (
            lambda: MultivariateNormal(sh.zeros((3,)), sh.eye(3)).log_prob(sh.zeros((4, 1))),
            sh.ShapeError,
            "1 elements",
        ),
        (lambda: Normal(0.0, sh.tensor([1.0, -1.0])), ValueError, "scale at index 1 is not positive"),
        (lambda: Categorical(sh.ones((3,))).log_prob(-1), IndexError, "not a class"),
        (lambda: Normal(sh.arange(2), 1), sh.DTypeError, "distribution of i64"),
        (lambda: Bernoulli(), TypeError, "exactly one of probs and logits"),
        (lambda: distributions.kl_divergence(Normal(0, 1), Uniform(0, 1)), TypeError, "Normal and Uniform"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
