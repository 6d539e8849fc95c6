"""f16 gradients need no loss scaling."""

import copy

import numpy as np
import pytest

import shaped as sh
from shaped import nn

modes = pytest.mark.parametrize("run", [lambda f: f, sh.jit], ids=["eager", "jit"])


def error(found, exact):
    found, exact = (each.to_dtype(sh.f64).numpy() for each in (found, exact))
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("compiled", ["nothing", "forward", "step"])
@pytest.mark.parametrize("rows", [4, 512])
def test_gradients_far_below_the_range_of_f16(rows, compiled):
    sh.seed(0)
    half = nn.Sequential(nn.Embedding(9, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 300)).to_dtype(
        sh.f16
    )
    x, labels = sh.randint(0, 9, (rows,)), sh.randint(0, 300, (rows,))

    def gradients(model):
        forward = sh.jit(model) if compiled == "forward" else model
        return (sh.cross_entropy(forward(x), labels).to_dtype(sh.f32) * 1e-9).backward()

    exact = gradients(copy.deepcopy(half).to_dtype(sh.f64))
    found = (sh.jit(gradients) if compiled == "step" else gradients)(half)
    assert max(map(error, found.values(), exact.values())) < 2e-3
    assert {found[each].dtype for each in half.parameters()} == {sh.f16}


@modes
def test_an_intermediate_gradient_may_leave_the_range_on_either_side(run):
    x = sh.tensor([2.0**-12], sh.f16)
    assert run(sh.grad(lambda x: (x * 2**-10 * 2**10 * 2**10).sum()))(x).tolist() == [2**10]
    found = run(sh.grad(lambda x: (x * 2**13 * 2**13 * 2**-13 * 2**-13).sum()))(x)
    assert (found.dtype, found.tolist()) == (sh.f16, [1])


@modes
def test_second_derivative(run):
    assert run(sh.grad(sh.grad(lambda x: x**3)))(sh.tensor(2.0, sh.f16)).item() == 12


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16])
def test_accumulating_does_not_stall(dtype):
    x = sh.ones((), dtype, requires_grad=True)
    total = one = (x * 1).backward()
    for _ in range(4095):
        total += one
    assert (total[x].dtype, total[x].item()) == (dtype, 4096)
