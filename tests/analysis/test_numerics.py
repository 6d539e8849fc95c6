"""For linear algebra, transforms, distributions and NumPy, the checker says what a run does, at each of many shapes."""

import itertools
import re

import pytest

import shaped as sh
from shaped.analysis import Project
from shaped.analysis.probing import parts
from shaped.analysis.values import StaticTensor
from shaped.shapes.solving import UNKNOWN_RANK

HEAD = """\
import numpy as np
import shaped as sh
from shaped import Tensor, f32, fft, linalg
from shaped.distributions import *
def definite(x): return x @ x.transpose() + sh.eye(x.shape[-2])
def described(p): return p.sample((6,)), p.entropy(), p.log_prob(p.sample()), kl_divergence(p, p)
"""
SHAPES = [(3,), (3, 3), (5, 3), (3, 5), (5, 2), (4, 3, 3), (4, 5, 2)]
EXPRESSIONS = """\
linalg.det(a); linalg.slogdet(a); linalg.inv(a); linalg.pinv(a); linalg.eigh(a); linalg.cholesky(definite(a))
linalg.qr(a); linalg.qr(a, mode="complete"); linalg.svd(a); linalg.svd(a, full_matrices=False)
linalg.norm(a); linalg.norm(a, "fro", (-2, -1), True); linalg.norm(a, 1, -1); linalg.diag(a, 1)
linalg.diagonal(a, 1); linalg.trace(a); linalg.solve(a, b); linalg.lstsq(a, b); linalg.cholesky_solve(b, a)
linalg.solve_triangular(a, b, upper=True); linalg.cdist(a, b); linalg.cross(a, b); linalg.outer(a, b)
fft.fft(a); fft.ifft(a, 8, 0); fft.rfft(a); fft.rfft(a, 7, 0); fft.irfft(a); fft.irfft(a, 9); fft.fft2(a)
fft.ifft2(a, (2, 6)); fft.rfft2(a); fft.irfft2(a); fft.irfft2(fft.rfft2(a), a.shape[-2:]); fft.stft(a, 2, 1)
fft.stft(a, 4, 2, center=False); fft.stft(a, 3, 1, window=b)
described(Normal(a, 1.0)); described(Uniform(0.0, a)); described(Bernoulli(a)); described(Categorical(logits=a))
described(MultivariateNormal(a, definite(b))); Normal(a, b).variance; Uniform(-a, b).mean; Bernoulli(logits=a).logits
Normal(a, 1.0).log_prob(b); Uniform(0.0, a).log_prob(b); Categorical(a).log_prob(b.to_dtype(sh.i64))
MultivariateNormal(a, sh.eye(a.shape[-1])).log_prob(b); kl_divergence(Categorical(a), Categorical(b))
"""
# `n` and `k` are the arrays of `a` and `b`.
ARRAYS = """\
n.T * 2; n.astype("int64") / 2; n.astype(np.int32) + 1; n.mean(0, keepdims=True); n[None].argmax(-1); -n.flatten()
n[None].transpose(); np.expand_dims(n, 0).squeeze(0); np.zeros_like(n); np.ones(n.shape); n[np.arange(2)]; np.sqrt(n)
n[np.random.randint(0, 2, (6, 7))]; np.array([n, n]); np.array([[1.0, 2.0]]); np.asarray(n, dtype=float); np.eye(3)
np.zeros(np.prod(n.shape), bool); np.random.permutation(n); np.random.choice(9, 4); np.stack([n, n], -1); n + k; n @ k.T
np.concatenate([n, k]); n * np.float64(2); n * np.sqrt(2.0); n + np.ones(1); np.full((2, 3), 1); np.linspace(0, 1, 5)
"""


def listed(text):
    return re.split(r"; |\n", text.strip())


def calls(expression):
    """The source of each call, with its shapes."""
    is_binary = re.search(r"\b[bk]\b", expression)
    for a, b in itertools.product(SHAPES, SHAPES if is_binary else SHAPES[:1]):
        yield f"a, b = sh.uniform({a}, 0.1, 0.9), sh.uniform({b}, 0.1, 0.9)\n", a, b


def run(source):
    names = {}
    try:
        with sh.no_compile():
            exec(source, names)
    except (sh.ShapeError, ValueError, IndexError):
        return None
    return [each for each in parts(names["out"]) if isinstance(each, sh.Tensor)]


def checked(source):
    """The tensors of the last line, or None if there is an error."""
    report = Project(texts={"a.py": source}, record=True).check("a.py")
    assert report.faults == []
    last = [site for site in report.shapes if site.line == source.count("\n")]
    if report.findings:
        return None
    [(_, value)] = report.shapes[min(last, key=lambda site: site.column)]
    return [each for each in parts(value) if isinstance(each, StaticTensor)]


def agrees(static, tensor):
    shape = static.shape
    if UNKNOWN_RANK in shape:
        at = shape.index(UNKNOWN_RANK)
        shape = (*shape[:at], *[None] * (tensor.ndim - len(shape) + 1), *shape[at + 1 :])
    fits = len(shape) == tensor.ndim and all(
        x == y for x, y in zip(shape, tensor.shape, strict=True) if isinstance(x, int)
    )
    return fits and (static.dtype is tensor.dtype or not isinstance(static.dtype, type))


@pytest.mark.parametrize("expression", listed(EXPRESSIONS))
def test_the_verdict_is_that_of_a_run(expression):
    sh.seed(0)
    ran = 0
    for start, a, b in calls(expression):
        source = f"{HEAD}{start}out = {expression}\n"
        tensors, found = run(source), checked(source)
        described = [each and [(x.dtype, x.shape) for x in each] for each in (found, tensors)]
        assert described[0] == described[1], start
        if tensors:
            ran += 1
            # With sizes or ranks hidden there is no false error, and what is still known is true.
            plain = [f"Tensor[f32, {', '.join(['int'] * len(each))}]" for each in (a, b)]
            for first, second in (plain, ("Tensor", "Tensor")):
                found = checked(f"{HEAD}def f(a: {first}, b: {second}):\n    out = {expression}\n")
                assert found is not None and all(map(agrees, found, tensors)), (start, first)
    assert ran


@pytest.mark.parametrize("expression", listed(ARRAYS))
def test_an_array_has_the_shape_and_dtype_of_a_run(expression):
    for start, _, _ in calls(expression):
        source = f"{HEAD}{start}n, k = a.numpy(), b.numpy()\nout = sh.tensor({expression})\n"
        if (tensors := run(source)) and tensors[0].ndim:
            [found] = checked(source)
            assert agrees(found, tensors[0]), start
            assert found.shape == tensors[0].shape or "float64" in expression, start
