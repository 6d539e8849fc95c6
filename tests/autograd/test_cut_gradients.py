"""A gradient is right, or the call raises: no path is dropped without a word."""

import math
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import shaped as sh
from shaped import nn

modes = pytest.mark.parametrize("run", [lambda f: f, sh.jit], ids=["eager", "jit"])


@modes
@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda y: sh.tensor([y[1], -y[0]]), [2, 4]),
        (lambda y: sh.tensor([[1, y[0]], (y[0], 0.5)]), [4, 0]),
        (lambda y: sh.tensor([np.ones(2, np.float32), y, [y[1], 3]]), [2, 8]),
        (lambda y: sh.tensor([y[0], y[1].to_dtype(sh.f16)], sh.f64), [2, 4]),
        (lambda y: sh.tensor(y, sh.f64), [2, 4]),
        (lambda y: sh.tensor(deque([y, y])), [4, 8]),
    ],
)
def test_a_tensor_of_tensors_keeps_the_graph(build, expected, run):
    assert run(sh.grad(lambda y: build(y).square().sum()))(sh.tensor([1.0, 2.0])).tolist() == expected


def test_a_traced_float_is_stacked_as_a_float():
    found = sh.jit(lambda y, rate: sh.tensor([rate, y]))(sh.tensor(1.0), 0.5)
    assert (found.dtype, found.tolist()) == (sh.f32, [0.5, 1])


def test_a_tensor_of_tensors_is_checked_like_a_stack():
    x = sh.ones((2,), requires_grad=True)
    with pytest.raises(sh.ShapeError, match=r"ragged data: \(2,\) beside \(\)"):
        sh.tensor([x, x[0]])
    with pytest.raises(sh.DTypeError, match="tensor to f32 and i64"):
        sh.tensor([x[0], sh.tensor(1)])
    fresh = sh.tensor([x, x], requires_grad=True)
    assert x not in fresh.sum().backward()


@pytest.mark.parametrize(
    "function",
    [
        lambda y: math.sin(y) * y,
        lambda y: y + math.exp(y * 2) / 3,
        lambda y: y * y.item(),
        lambda y: y.clamp(max=float(y) - 1),
        lambda y: y * np.sin(y),
        lambda y: y * np.mean(y.numpy()),
        lambda y: sh.tensor(math.cos(y)),
        lambda y: sh.tensor([y, math.cos(y)]).sum(),
        lambda y: sh.tensor(y[None].tolist()).sum(),
        lambda y: sh.tensor(np.tanh(y[None])).sum(),
        lambda y: sh.full((2,), math.sqrt(y)).sum(),
        lambda y: sh.from_dlpack(np.from_dlpack(y)) * y,
        lambda y: sh.grad(lambda z: z * math.sin(y))(y),
    ],
)
def test_a_value_that_went_through_python_cannot_come_back(function):
    with pytest.raises(sh.GradientError, match=r"left the graph through .* at test_cut_gradients.py:\d+"):
        sh.grad(function)(sh.tensor(1.5))


def test_logging_inside_grad_works():
    log, config, factor = [], SimpleNamespace(rate=math.sqrt(4)), math.sqrt(9)

    def loss(y):
        part = y.square().sum()
        log.extend([part.item(), float(part), f"{part:.1f}", y.tolist()])
        return (part * config.rate + y.gelu().layer_norm(2).mean() * 0.0) * factor * math.pi / len(y)

    assert sh.grad(loss)(sh.tensor([1.0, 2.0])).tolist() == pytest.approx([6 * math.pi, 12 * math.pi])
    assert log == [5, 5, "5.0", [1, 2]]


def test_a_detached_or_unrelated_value_may_come_back():
    other = sh.tensor(3.0, requires_grad=True)
    assert sh.grad(lambda y: y * y.detach().item() * math.sqrt(other * 3))(sh.tensor(2.0)).item() == 6


@modes
@pytest.mark.parametrize("frozen", [False, True])
def test_grad_follows_a_parameter_through_its_module(frozen, run):
    layer, x = nn.Linear(2, 1, bias=False), sh.tensor([[1.0, 2.0]])
    layer.weight.assign(sh.tensor([[3.0, 4.0]]))
    if frozen:
        layer.weight.freeze()
    slope = sh.grad(lambda w: layer(x).square().sum() + w.sum())
    assert run(slope)(layer.weight).tolist() == [[23, 45]]
    assert run(sh.grad(lambda w: slope(w).sum()))(layer.weight).tolist() == [[6, 12]]
    assert layer.weight.requires_grad is not frozen


@modes
@pytest.mark.parametrize(
    "penalty",
    [
        lambda grads, w: grads[w].square().sum(),
        lambda grads, w: sum(each.abs().sum() for each in grads.values()),
        lambda grads, w: ((grads + grads) / 2).map(sh.tanh)[w].softmax()[0],
        lambda grads, w: (grads[w] * w).sum(),
        lambda grads, w: sh.optim.grad_norm(grads),
        lambda grads, w: sh.jit(lambda g: g.sum())(grads[w]),
    ],
)
def test_a_penalty_on_the_gradients_of_backward_is_refused(penalty, run):
    w = nn.Parameter(sh.tensor([1.0, 2.0]))

    def penalised():
        loss = (w**3).sum()
        return loss + penalty(loss.backward(), w)

    with pytest.raises(sh.GradientError, match=r"take it with shaped\.grad"):
        run(lambda: penalised().backward())()
    with pytest.raises(sh.GradientError, match=r"take it with shaped\.grad"):
        run(penalised)().backward()


def test_backward_inside_grad_is_refused_too():
    with pytest.raises(sh.GradientError, match=r"take it with shaped\.grad"):
        sh.grad(lambda x: (x**3).backward()[x] * x)(sh.tensor(2.0))


@modes
def test_a_penalty_on_grad_of_a_parameter_works(run):
    w = nn.Parameter(sh.tensor([1.0, 2.0]))
    step = run(lambda: sh.grad(lambda _: (w**3).sum())(w).square().sum().backward()[w])
    assert step().tolist() == [36, 288]


@modes
def test_a_gradient_serves_as_a_constant(run):
    w, x = nn.Parameter(sh.tensor([1.0, -2.0])), sh.tensor([1.0, 1.0], requires_grad=True)

    def uses():
        grads = (w * x).sum().backward()
        attack = (w * (x + grads[x].sign())).sum().backward()[w]
        return attack, (w * grads[x].detach()).sum().backward()[w], sh.grad(lambda v: (v * grads[x]).sum())(x)

    assert [each.tolist() for each in run(uses)()] == [[2, 0], [1, -2], [1, -2]]
