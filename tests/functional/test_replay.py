"""Later calls of a small composite skip its Python, and must give the first call's bits."""

import numpy as np
import pytest

import shaped as sh
from tests.functional.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replay_gives_the_bits_of_a_recorded_call(name):
    op, *shapes = PROGRAMS[name]
    random = np.random.default_rng(0)
    for _ in range(3):
        arrays = [random.normal(size=shape).astype(np.float32) for shape in shapes]
        recorded = op(*[sh.tensor(x, requires_grad=True) for x in arrays])
        assert op(*map(sh.tensor, arrays)).numpy().tobytes() == recorded.numpy().tobytes()


def test_one_tensor_passed_twice_is_not_remembered_as_one():
    x = sh.ones((7,))
    assert [sh.mse_loss(x, other).item() for other in (x, x, x, x * 3)] == [0, 0, 0, 4]


def test_a_replay_still_checks_its_data():
    for _ in range(3):
        sh.tensor([1]).one_hot(2)
    with pytest.raises(IndexError):
        sh.tensor([2]).one_hot(2)


def test_a_replay_sees_a_new_kernel():
    x = sh.ones((5,))
    assert [sh.mse_loss(x, x).item() for _ in range(3)] == [0] * 3
    undo = sh.register_kernel("square", lambda xp, x: x + 7, suits=lambda x: True)
    try:
        assert sh.mse_loss(x, x).item() == 7
    finally:
        undo()
