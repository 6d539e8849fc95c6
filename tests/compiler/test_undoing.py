"""Caches that are written in place ahead of a check, against the same function run eagerly."""

import numpy as np
import pytest

import shaped as sh
from shaped import nn

ROWS, WIDTH = 256, 8


class Caches(nn.Module):
    def __init__(self):
        values = np.random.default_rng(0).normal(size=(2, ROWS, WIDTH)).astype(np.float32)
        self.keys, self.values = nn.Buffer(sh.tensor(values[0])), nn.Buffer(sh.tensor(values[1]))
        self.position = nn.Buffer(sh.tensor([0, 1]))


def checked(result, label):
    """An index that is in range only if `label` is, and that is known only once `result` is."""
    return result[:, label + (result.sum() > 1e30).to_dtype(sh.i64)]


def attend(state, x, rows, label):
    state.keys.assign(state.keys.index_put(rows, x))
    state.values.assign(state.values.index_put(rows, x * 2))
    return checked((x @ state.keys.transpose()).softmax() @ state.values, label)


def read_old_and_new(state, x, rows, label):
    old = state.keys.detach()
    state.keys.assign(old.index_put(rows, x))
    first = checked(x @ state.keys.transpose(), label)
    second = checked((x * first.sum()) @ old.transpose(), label)
    return (x * second.sum()) @ state.keys.transpose()


def accumulate(state, x, rows, label):
    state.keys.assign(state.keys.index_add(0, rows, x))
    return checked(x @ state.keys.transpose(), label)


def move_the_position(state, x, rows, label):
    state.keys.assign(state.keys.index_put(state.position, x))
    state.position.assign(state.position + 2)
    return checked(x @ state.keys.transpose(), label)


def write_one_from_the_other(state, x, rows, label):
    old = state.keys.detach()
    state.keys.assign(old.index_put(rows, x))
    state.values.assign(state.values.index_put(rows, old[:2] + state.keys[2:4]))
    return checked(x @ state.keys.transpose() + x @ state.values.transpose(), label)


def keep_the_old_value(state, x, rows, label):
    state.values.assign(state.keys.detach())
    state.keys.assign(state.keys.index_put(rows, x))
    return checked(x @ state.keys.transpose(), label), state.keys.detach()


STEPS = [
    attend,
    read_old_and_new,
    accumulate,
    move_the_position,
    write_one_from_the_other,
    keep_the_old_value,
]


@pytest.mark.parametrize("step", STEPS)
def test_results_and_state_are_eager_code_s_and_a_failed_check_changes_nothing(step):
    compiled, states, rng = sh.jit(step), (Caches(), Caches()), np.random.default_rng(1)
    for turn, rows in enumerate(([0, 1], [3, 3], [2, 0], [255, 1], [1, 2])):
        arguments = sh.tensor(rng.normal(size=(2, WIDTH)).astype(np.float32)), sh.tensor(rows)
        if turn % 2:
            with pytest.raises(IndexError):
                compiled(states[0], *arguments, sh.tensor([ROWS]))
        else:
            got, expected = (
                f(x, *arguments, sh.tensor([1])) for f, x in zip((compiled, step), states, strict=True)
            )
            for pair in zip(got, expected, strict=True):
                np.testing.assert_allclose(*map(np.asarray, pair), rtol=1e-4, atol=1e-4)
        for name, expected in states[1].state_dict().items():
            np.testing.assert_allclose(states[0].state_dict()[name].numpy(), expected.numpy(), rtol=1e-6)


def test_a_cache_is_not_copied():
    compiled = sh.jit(attend)
    compiled(Caches(), sh.ones((2, WIDTH)), sh.tensor([0, 1]), sh.tensor([1]))
    kernels = compiled.explain()
    assert "scatter" in kernels and " copy " not in kernels
