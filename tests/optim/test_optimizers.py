import contextlib
import dataclasses
import itertools

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import nn, optim

STEPS = 20
START = [np.random.default_rng(0).normal(size=shape) for shape in [(3, 4), (4,), ()]]


def twins():
    return [nn.Parameter(sh.tensor(each)) for each in START], [
        torch.tensor(each, requires_grad=True) for each in START
    ]


def loss_of(parameters, shift):
    return sum(((each + shift).sin() + each * each).sum() for each in parameters)


def assert_close(ours, theirs):
    for mine, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine.numpy(), wanted.detach().numpy(), rtol=1e-9, atol=1e-11)


def their_step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"lr": 0.1, "betas": (0.8, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
        ("AdamW", {}),
        ("AdamW", {"lr": 0.1, "weight_decay": 0.3}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.8, "eps": 0.01, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
    ],
)
def test_steps_as_pytorch_does(name, settings, mode):
    ours, theirs = twins()
    optimizer, their_optimizer = (
        getattr(optim, name)(ours, **settings),
        getattr(torch.optim, name)(theirs, **settings),
    )
    step = mode(lambda used, shift: optimizer.step(loss_of(ours[:used], shift).backward()))
    for count in range(STEPS):
        used = 3 if count % 3 else 2  # a parameter without a gradient keeps its value and its state
        step(used, float(count))
        their_step(their_optimizer, loss_of(theirs[:used], count))
    assert_close(ours, theirs)


def test_groups_keep_their_settings_under_a_schedule(mode):
    def build(library, schedules, parameters):
        groups = [{"params": parameters[:1]}, {"params": parameters[1:], "lr": 0.3, "weight_decay": 0}]
        optimizer = library.AdamW(groups, lr=0.1, weight_decay=0.5)
        return optimizer, schedules.StepLR(optimizer, 4, 0.5)

    ours, theirs = twins()
    optimizer, schedule = build(optim, optim, ours)
    their_optimizer, their_schedule = build(torch.optim, torch.optim.lr_scheduler, theirs)
    step = mode(lambda: optimizer.step(loss_of(ours, 1).backward()))
    for _ in range(STEPS):
        step()
        schedule.step()
        their_step(their_optimizer, loss_of(theirs, 1))
        their_schedule.step()
    assert_close(ours, theirs)


SCHEDULES = {
    "linear": lambda on, each: on.LinearLR(each, 0.1, 0.8, 7),
    "cosine": lambda on, each: on.CosineAnnealingLR(each, 12, eta_min=0.01),
    "step": lambda on, each: on.StepLR(each, 3),
    "exponential": lambda on, each: on.ExponentialLR(each, 0.9),
    "sequential": lambda on, each: on.SequentialLR(
        each, [on.LinearLR(each), on.CosineAnnealingLR(each, 9), on.StepLR(each, 2)], [5, 14]
    ),
    "restarted cosine": lambda on, each: on.CosineAnnealingLR(each, 3),
    "lambda": lambda on, each: on.LambdaLR(each, lambda count: min(1, 4 / (count + 1))),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedules_give_the_rates_of_pytorch(name, mode):
    ours, theirs = twins()
    optimizer, their_optimizer = optim.SGD(ours, lr=0.5), torch.optim.SGD(theirs, lr=0.5)
    schedule, their_schedule = (
        SCHEDULES[name](optim, optimizer),
        SCHEDULES[name](torch.optim.lr_scheduler, their_optimizer),
    )
    step = schedule.step if name == "lambda" else mode(lambda: schedule.step())
    for _ in range(STEPS):
        assert optimizer.lr == pytest.approx(their_optimizer.param_groups[0]["lr"], rel=1e-9)
        step()
        their_optimizer.step()
        their_schedule.step()


@pytest.mark.parametrize(
    "names", [*itertools.permutations(["linear", "cosine", "step", "sequential"], 2), ["lambda"]]
)
def test_schedules_combine_and_keep_a_rate_set_by_hand_as_in_pytorch(names, mode):
    def rates(library, schedules, parameters, mode):
        groups = [{"params": parameters[:1], "lr": 0.2}, {"params": parameters[1:]}]
        optimizer = library.SGD(groups, lr=0.5)
        built = [SCHEDULES[name](schedules, optimizer) for name in names]
        step = mode(lambda: [each.step() for each in built])
        optimizer.step(*[sh.Gradients()] * (library is optim))
        for count in range(STEPS):
            yield [group["lr"] for group in optimizer.param_groups]
            step()
            if count in (2, 8):
                optimizer.param_groups[count == 2]["lr"] /= 3

    ours, theirs = twins()
    found = rates(optim, optim, ours, (lambda step: step) if "lambda" in names else mode)
    wanted = rates(torch.optim, torch.optim.lr_scheduler, theirs, lambda step: step)
    np.testing.assert_allclose(list(found), list(wanted), rtol=1e-9, atol=1e-15)


def test_the_rate_and_settings_of_a_group_can_be_set(mode):
    first, second = nn.Parameter(sh.tensor(0.0)), nn.Parameter(sh.tensor(0.0))
    optimizer = optim.SGD([{"params": [first]}, {"params": [second]}], lr=1.0)
    step = mode(lambda: optimizer.step((first + second).backward()))
    for target, name, value, wanted in [
        (optimizer.param_groups[1], "lr", 0.5, (-1, -0.5)),
        (optimizer, "lr", 0.0, (-1, -0.5)),
        (optimizer, "lr", 2.0, (-3, -1.5)),
        (optimizer.param_groups[0], "lr", 1.0, (-4, -2.5)),
        (optimizer.param_groups[0], "weight_decay", 1.0, (-1, -3.5)),
        (optimizer, "weight_decay", 2.0, (0, 2.5)),
    ]:
        setattr(target, name, value)
        step()
        assert (first.item(), second.item()) == wanted
    with pytest.raises(AttributeError, match="learning_rate"):
        optimizer.param_groups[0].learning_rate = 1.0
    with pytest.raises(KeyError, match="it has lr, momentum"):
        optimizer.param_groups[0]["betas"] = (0.5, 0.5)


def test_the_gradients_of_another_model_are_refused(mode):
    model, other = nn.PReLU(), nn.PReLU()
    optimizer = optim.SGD(model.parameters())
    step = mode(lambda strict: optimizer.step(other(-sh.ones((1,))).sum().backward(), strict=strict))
    with pytest.raises(sh.GradientError, match="another model"):
        step(True)
    step(False)
    model.freeze()
    step(True)
    assert model.weight.item() == 0.25


@pytest.mark.parametrize(
    ("name", "limit"), [("clip_grad_norm", 0.5), ("clip_grad_norm", 99.0), ("clip_grad_value", 0.5)]
)
def test_clips_accumulated_gradients_as_pytorch_does(name, limit, mode):
    ours, theirs = twins()

    @mode
    def clipped(limit):
        gradients = getattr(optim, name)(loss_of(ours, 0).backward() + loss_of(ours[:2], 1).backward(), limit)
        return [gradients[each] for each in ours]

    loss_of(theirs, 0).backward()
    loss_of(theirs[:2], 1).backward()
    getattr(torch.nn.utils, f"{name}_")(theirs, limit)
    assert_close(clipped(limit), [each.grad for each in theirs])


def test_the_norm_of_half_precision_gradients_does_not_overflow():
    weight = nn.Parameter(sh.zeros((4,), sh.f16))
    gradients = (weight * 60000).sum().backward()
    assert optim.grad_norm(gradients).item() == 120000
    assert optim.clip_grad_norm(gradients, 0.5)[weight].tolist() == [0.25] * 4


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16])
@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam])
def test_updates_too_small_for_half_precision_add_up(kind, dtype, mode):
    weight = nn.Parameter(sh.ones((), dtype))
    optimizer = kind([weight], lr=2**-13)
    step = mode(lambda: optimizer.step((weight * 1).backward()))
    for _ in range(256):
        step()
    assert (weight.dtype, weight.item()) == (dtype, 1 - 2**-5)
    weight.assign(sh.full((), 4, dtype))
    step()
    assert weight.item() == 4


def test_a_gradient_too_small_for_f16_moves_a_weight(mode):
    weight = nn.Parameter(sh.ones((), sh.f16))
    optimizer = optim.Adam([weight], lr=0.25, eps=1e-15)
    mode(lambda: optimizer.step(optim.clip_grad_norm((weight * 1e-4 * 1e-5).backward(), 1.0)))()
    assert weight.item() == 0.75


def test_the_update_is_the_same_without_the_compiler():
    def trained(context):
        parameters = twins()[0]
        optimizer = optim.AdamW(parameters, betas=[0.8, 0.9])
        with context():
            for count in range(3):
                optimizer.step(loss_of(parameters, count).backward())
        return np.concatenate([each.numpy().ravel() for each in parameters])

    np.testing.assert_allclose(trained(sh.no_compile), trained(contextlib.nullcontext), rtol=1e-12)


def test_an_eager_step_sees_new_settings():
    weight = nn.Parameter(sh.tensor(8.0))
    optimizer = optim.SGD([weight], lr=0.5)
    optimizer.step((weight * 2).backward())
    (group,) = optimizer.param_groups
    group.settings, optimizer.lr = dataclasses.replace(group.settings, weight_decay=2, momentum=0.5), 0.25
    optimizer.step((weight * 2).backward())
    assert weight.item() == 3


def test_follows_a_model_to_another_dtype():
    model = nn.Linear(2, 2)
    optimizer = optim.Adam(model.parameters())
    for dtype in (sh.f32, sh.f64, sh.bf16):
        optimizer.step(model.to_dtype(dtype)(sh.ones((2,), dtype)).sum().backward())
    state = optimizer.state_dict()
    assert (state["state.weight.exp_avg"].dtype, state["state.weight.step"].item()) == (sh.f32, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda each: optim.SGD(nn.Linear(2, 2)), TypeError, r"model.parameters\(\)"),
        (lambda each: optim.SGD([]), ValueError, "empty"),
        (lambda each: optim.SGD([sh.ones(())]), TypeError, "only an nn.Parameter"),
        (lambda each: optim.SGD(each + each), ValueError, "twice"),
        (lambda each: optim.SGD(each, lr=float("nan")), ValueError, "lr=nan"),
        (lambda each: optim.SGD(each, lr="1e-3"), ValueError, "lr='1e-3'"),
        (lambda each: optim.SGD(each, nesterov=True), ValueError, "without momentum"),
        (lambda each: optim.Adam(each, betas=(0.9, 1)), ValueError, "below 1"),
        (lambda each: optim.Adam(each, betas=0.9), ValueError, "two numbers"),
        (lambda each: optim.Adam([{"params": each, "momentum": 1}]), ValueError, "may have lr, betas"),
        (lambda each: optim.SGD(each).step(sh.ones(())), TypeError, r"loss.backward\(\)"),
        (lambda each: optim.clip_grad_norm(each, 1), TypeError, r"loss.backward\(\)"),
        (lambda each: optim.clip_grad_value(sh.Gradients(), -1), ValueError, "at least 0"),
        (lambda each: optim.StepLR(optim.SGD(each), 0), ValueError, "step_size must be at least 1"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(twins()[0])


def test_ctrl_c_among_the_writes_of_a_step_leaves_all_of_them_made(monkeypatch):
    def state_after(interrupted_write):
        parameters, writes, assign = twins()[0], itertools.count(), nn.Buffer._assign
        optimizer = optim.Adam(parameters)

        def interruptible(cell, value):
            if next(writes) == interrupted_write:
                raise KeyboardInterrupt
            assign(cell, value)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr(nn.Buffer, "_assign", interruptible)
            optimizer.step(loss_of(parameters, 0).backward())
        return [each.tolist() for each in (*parameters, *optimizer.state_dict().values())]

    assert state_after(4) == state_after(None)
