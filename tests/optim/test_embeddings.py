"""A large table's gradient is kept as the rows that were looked up, and every result is that of a dense one."""

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import nn, optim

WORDS, WIDTH = 4100, 9
OPTIMIZERS = {
    "sgd": ("SGD", {"lr": 0.1}),
    "momentum": ("SGD", {"lr": 0.1, "momentum": 0.9}),
    "decay": ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    "adam": ("Adam", {"lr": 0.1}),
}
LOSSES = {
    "once": lambda table, ids: table[ids].sin().sum(),
    "twice": lambda table, ids: (table[ids] * table[ids // 2]).sum(),
    "tied": lambda table, ids: (table[ids] @ table.transpose(0, 1)).tanh().mean() + table[ids].sum(),
}


def start():
    return np.random.default_rng(0).normal(size=(WORDS, WIDTH))


def batches():
    """Of several sizes, with rows that repeat, and rows that are used once and then no more."""
    random = np.random.default_rng(1)
    return [random.choice(random.integers(0, WORDS, 7), (3, length)) for length in (5, 5, 8, 11)]


@pytest.mark.parametrize(
    ("rule", "use", "clips"),
    [
        *[(rule, "once", False) for rule in OPTIMIZERS],
        ("sgd", "twice", False),
        ("adam", "tied", False),
        ("sgd", "once", True),
    ],
)
def test_steps_are_those_of_a_dense_gradient(rule, use, clips, mode):
    name, options = OPTIMIZERS[rule]
    ours, theirs = nn.Parameter(sh.tensor(start())), torch.tensor(start(), requires_grad=True)
    optimizer, oracle = (
        getattr(optim, name)([ours], **options),
        getattr(torch.optim, name)([theirs], **options),
    )

    @mode
    def step(ids):
        gradients = LOSSES[use](ours, ids).backward()
        optimizer.step(optim.clip_grad_norm(gradients, 1.0) if clips else gradients)

    for ids in batches():
        step(sh.tensor(ids))
        oracle.zero_grad()
        LOSSES[use](theirs, torch.tensor(ids)).backward()
        if clips:
            torch.nn.utils.clip_grad_norm_([theirs], 1.0)
        oracle.step()
        np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), atol=1e-7)


@pytest.mark.parametrize("dtype", [sh.f32, sh.f16, sh.bf16])
def test_the_gradient_reads_as_a_dense_one(dtype, mode):
    table, ids = nn.Parameter(sh.tensor(start(), dtype)), batches()[0]
    gradients = mode(lambda ids: ids.embedding(table, int(batches()[0][0, 0])).sum().backward())(
        sh.tensor(ids)
    )
    counts = np.bincount(ids[ids != ids[0, 0]], minlength=WORDS)
    assert table in gradients and len(gradients) == 1
    assert (gradients + gradients)[table].tolist() == np.outer(2 * counts, np.ones(WIDTH)).tolist()
    assert gradients[table].dtype is dtype


def test_small_steps_on_half_precision_rows_add_up(mode):
    table = nn.Parameter(sh.ones((WORDS, WIDTH), sh.bf16))
    optimizer = optim.SGD([table], lr=2**-12)
    step = mode(lambda ids: optimizer.step(table[ids].sum().backward()))
    for _ in range(32):
        step(sh.tensor([5, 5]))
    assert table[4:7, 0].tolist() == [1, 1 - 2**-6, 1]


@pytest.mark.parametrize(("kind", "clips"), [(optim.Adam, False), (optim.AdamW, True), (optim.SGD, False)])
def test_a_compiled_step_has_no_temporary_as_large_as_the_table(kind, clips):
    table = nn.Parameter(sh.ones((50_000, 32)))
    optimizer = kind([table])

    @sh.jit
    def step(ids):
        gradients = LOSSES["twice"](table, ids).backward()
        optimizer.step(optim.clip_grad_norm(gradients, 1.0) if clips else gradients)

    step(sh.arange(20))
    size, unit = step.explain().split(" of shared temporaries")[0].split()[-2:]
    assert unit == "KiB", size
