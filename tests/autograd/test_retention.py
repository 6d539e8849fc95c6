"""What is kept from step to step holds no graph of an earlier one."""

import weakref

import pytest

import shaped as sh
from shaped import nn, optim
from shaped.autograd.retention import SPARED_CALLS


def alive(references):
    return sum(each() is not None for each in references)


def batch(seen):
    x = sh.normal((4, 3))
    seen.append(weakref.ref(x))
    return x


@pytest.mark.parametrize("compiled", ["nothing", "forward", "gradients"])
@pytest.mark.parametrize("updates", [True, False])
def test_running_totals_keep_no_old_batches(updates, compiled):
    model = nn.Linear(3, 2)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    forward = sh.jit(model) if compiled == "forward" else model

    def gradients(x):
        out = forward(x)
        part = out.square().mean()
        loss = part + out.mean()
        return loss, part, loss.backward()

    step = sh.jit(gradients) if compiled == "gradients" else gradients
    total, parts, seen = 0, [], []
    for _ in range(20):
        loss, part, grads = step(batch(seen))
        if updates:
            optimizer.step(grads)
        total += loss
        parts.append(part)
    assert alive(seen) == (1 if updates else 1 + SPARED_CALLS)


def test_a_running_mean_of_gradients_keeps_none_of_them():
    w, mean, seen = nn.Parameter(sh.ones((3,))), 0, []
    for _ in range(5):
        gradient = w.square().sum().backward()[w]
        seen.append(weakref.ref(gradient))
        mean = mean * 0.5 + gradient
    assert alive(seen) == 1 and not mean.requires_grad


def test_two_optimizers_share_one_forward_pass():
    first, second = nn.Parameter(sh.tensor(2.0)), nn.Parameter(sh.tensor(3.0))
    shared = first * second
    losses = shared * 2, shared * 5
    optim.SGD([first], lr=1).step(losses[0].backward())
    assert losses[1].backward()[second].item() == 10


def test_updating_a_critic_spares_the_graph_of_what_it_judges():
    maker, critic = nn.Parameter(sh.tensor(2.0)), nn.Parameter(sh.tensor(3.0))
    made, optimizer = maker.square(), optim.SGD([critic], lr=0.25)
    optimizer.step((made * critic).backward())
    optimizer.step(critic.square().backward())
    assert (made * critic).backward()[maker].item() == 4


@pytest.mark.parametrize("retain", [False, True])
def test_a_graph_of_an_earlier_step_raises_unless_it_was_retained(retain):
    w = nn.Parameter(sh.tensor(3.0))
    old = w.square()
    old.backward(retain_graph=retain)
    w.assign(sh.tensor(5.0))
    w.square().backward()
    if retain:
        assert old.backward()[w].item() == 6
        return
    for again in (old.backward, lambda: sh.grad(lambda _: old * 2)(w)):
        with pytest.raises(sh.GradientError, match="retain_graph=True"):
            again()
    assert old.item() == 9 and sh.grad(lambda x: x * old)(sh.tensor(1.0)).item() == 9


def test_the_values_of_value_and_grad_keep_no_old_batches():
    model, total, seen = nn.Linear(3, 1), 0, []
    for _ in range(20):
        value, slope = sh.value_and_grad(lambda _, x: model(x).square().mean())(model.weight, batch(seen))
        model.weight.assign(model.weight - slope * 0.1)
        total += value
    assert alive(seen) == 1


def test_any_number_of_derivatives_go_into_one_loss():
    w = nn.Parameter(sh.tensor(3.0))
    slopes = [sh.grad(lambda x: (x * w).square())(sh.tensor(1.0)) for _ in range(20)]
    assert sum(slopes).backward()[w].item() == 240
