"""Stages that share a barrier."""

import numpy as np
import pytest

import shaped as sh
from benchmarks import workloads
from benchmarks.peers import Shaped
from shaped.compiler.cpu import schedule


@pytest.fixture
def threads():
    before = sh.get_num_threads()
    yield sh.set_num_threads
    sh.set_num_threads(before)


@pytest.mark.parametrize("count", [2, 16, 64])
def test_a_training_step_has_fewer_barriers_and_the_same_bits(count, threads, monkeypatch):
    threads(count)
    overlapped, barriers = schedule.overlapped, []

    def losses(arrange):
        def counted(parts, threads):
            arranged = arrange(parts, threads)
            barriers.append(sum(each.tasks > 1 for each in arranged))
            return arranged

        monkeypatch.setattr(schedule, "overlapped", counted)
        step = Shaped().prepare(workloads.gpt(8, 32, 64, 2, 1, 40))
        return [step().item() for _ in range(4)]

    assert losses(overlapped) == losses(lambda parts, threads: parts)
    assert barriers[0] <= barriers[-1] * 0.9


def test_a_write_does_not_pass_a_check(threads):
    threads(16)
    total = sh.nn.Buffer(sh.zeros((200, 300)))

    @sh.jit
    def step(x, index):
        wide = (x * 2).exp()
        picked = x[index]
        total.assign(total + x)
        return wide, picked

    x = sh.ones((200, 300))
    step(x, sh.tensor([3]))
    with pytest.raises(IndexError):
        step(x, sh.tensor([200]))
    np.testing.assert_array_equal(total.numpy(), 1)
