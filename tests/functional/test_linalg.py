"""Each way to a factorisation gives PyTorch's values, and finds the same faulty matrix."""

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import linalg, nn, optim

CALLS = {
    "solve": lambda m, a: m.linalg.solve(a, a[..., :2] * a[..., :2]),
    "solve_triangular": lambda m, a: m.linalg.solve_triangular(a, a * a, upper=False),
    "cholesky": lambda m, a: m.linalg.cholesky(a),
    "inv": lambda m, a: m.linalg.inv(a),
}


def definite(*shape):
    root = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    return root @ root.mT / shape[-1] + np.eye(shape[-1])


@pytest.mark.parametrize("size", [9, 40])
@pytest.mark.parametrize("name", [*CALLS, "qr", "eigh", "svd"])
def test_large_matrices(name, size):
    call, a = CALLS.get(name, lambda m, a: getattr(m.linalg, name)(a)[0].abs()), definite(2, size)
    slope = sh.grad(lambda a: call(sh, a).sin().sum())(sh.tensor(a))
    theirs = torch.func.grad(lambda a: call(torch, a).sin().sum())(torch.tensor(a))
    np.testing.assert_allclose(
        call(sh, sh.tensor(a)).numpy(), call(torch, torch.tensor(a)).numpy(), atol=1e-9
    )
    np.testing.assert_allclose(slope.numpy(), theirs.numpy(), atol=1e-7)


def test_generated_code_pivots():
    a = np.random.default_rng(0).normal(size=(700, 4, 4))
    a[:, 0, 0], a[0] = 0, np.eye(4)[::-1]
    np.testing.assert_allclose(
        linalg.solve(sh.tensor(a), sh.tensor(a[..., 2])).numpy(), [[0, 0, 1, 0]] * 700, atol=1e-9
    )
    np.testing.assert_allclose(linalg.det(sh.tensor(a)).numpy(), np.linalg.det(a), atol=1e-9)


@pytest.mark.parametrize(("size", "mode"), [(2, lambda f: f), (2, sh.jit), (40, sh.jit), (2, sh.vmap)])
@pytest.mark.parametrize("name", CALLS)
def test_a_faulty_matrix_is_named(name, size, mode):
    a = definite(2, 3, size)
    a[1, 2, -1] = a[1, 2, :, -1] = 0
    with pytest.raises(
        linalg.LinAlgError, match=f"{name}: the matrix at index 1, 2 is (singular|not positive)"
    ):
        mode(lambda a: CALLS[name](sh, a))(sh.tensor(a))


@pytest.mark.parametrize("size", [2, 12])
def test_a_fault_changes_no_state(size):
    weight, count = nn.Parameter(sh.eye(size)), nn.Buffer(sh.zeros(()))
    optimizer = optim.SGD([weight], lr=0.01)

    @sh.jit
    def step(shift):
        count.assign(count + 1)
        optimizer.step(linalg.cholesky(weight + sh.eye(size) * shift).sum().backward())

    step(sh.tensor(0.0))
    step(sh.tensor(0.0))
    before = weight.tolist()
    with pytest.raises(linalg.LinAlgError, match="not positive definite"):
        step(sh.tensor(-5.0))
    assert (weight.tolist(), count.item()) == (before, 2)


@pytest.mark.parametrize("op", [linalg.svd, linalg.eigh])
def test_a_matrix_that_is_not_finite_is_refused(op):
    with pytest.raises(linalg.LinAlgError, match="at index 1 is not finite"):
        op(sh.stack([sh.eye(2), sh.eye(2) / 0]))


@pytest.mark.parametrize("size", [3, 4])
def test_a_singular_matrix_has_a_determinant_with_a_gradient(size):
    a = sh.tensor([0.0, *[2.0] * (size - 1)]).diag()
    assert sh.grad(linalg.det)(a).diagonal().tolist() == [2 ** (size - 1), *[0] * (size - 1)]
    assert [each.item() for each in linalg.slogdet(a)] == [0, -np.inf]


def test_gradients_are_finite_at_zero_and_at_equal_eigenvalues():
    for f in (
        sh.norm,
        linalg.norm,
        lambda x: x.norm(3),
        lambda x: x.norm(0.5),
        lambda x: sh.cdist(x, x).sum(),
    ):
        assert sh.grad(f)(sh.zeros((2, 2))).tolist() == [[0, 0], [0, 0]]
    for f in (lambda a: linalg.eigh(a).eigenvalues.sum(), lambda a: linalg.svd(a).S.sum()):
        assert sh.grad(f)(sh.eye(2)).tolist() == [[1, 0], [0, 1]]


def test_a_norm_does_not_overflow_or_vanish():
    for scale in (1e30, 1e-30):
        assert sh.tensor([3 * scale, 4 * scale]).norm().item() == pytest.approx(5 * scale, rel=1e-6, abs=0)


def test_the_pseudo_inverse_at_a_lower_rank():
    def total(m, a):
        return m.linalg.pinv(a @ a[:3].transpose(0, 1)).sin().sum()

    a = np.random.default_rng(0).normal(size=(5, 2))
    theirs = torch.func.grad(lambda a: total(torch, a))(torch.tensor(a))
    np.testing.assert_allclose(sh.grad(lambda a: total(sh, a))(sh.tensor(a)).numpy(), theirs.numpy())


def test_least_squares_reports_the_residuals_and_the_rank():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 3))
    for got, wanted in zip(linalg.lstsq(sh.tensor(a), sh.tensor(b)), np.linalg.lstsq(a, b), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted)
