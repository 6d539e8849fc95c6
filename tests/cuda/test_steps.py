"""Whole training steps: graphs, faults, and state on both sides of the bus."""

import numpy as np
import pytest

import shaped as sh
from benchmarks import workloads
from benchmarks.peers import Shaped
from shaped import nn, optim
from tests.cuda.comparing import assert_same, whole_numbers

WORKLOADS = {
    "mlp": lambda: workloads.mlp(64, 96, 80, 10),
    "cnn": lambda: workloads.cnn(8, 12, 3, 16, 8),
    "gpt": lambda: workloads.gpt(4, 32, 64, 2, 1, 40),
}


class Training:
    def __init__(self, device, mode=sh.jit):
        sh.seed(0)
        self.device = device
        self.model = nn.Sequential(nn.Linear(96, 80), nn.ReLU(), nn.Dropout(0.2), nn.Linear(80, 10)).to(
            device
        )
        self.optimizer = optim.Adam(self.model.parameters(), 0.01)
        self.step = mode(self._step)

    def _step(self, x, labels, scale):
        loss = sh.cross_entropy(self.model(x) * scale, labels)
        self.optimizer.step(loss.backward())
        return loss

    def __call__(self, turn, classes=10):
        labels = sh.arange(64, device=self.device) % classes
        return self.step(whole_numbers((64, 96), seed=turn).to(self.device), labels, 1 + turn / 8)

    def state(self):
        tensors = [*self.model.state_dict().values(), *self.optimizer.state_dict().values()]
        return [
            each.numpy().tobytes()
            for each in (*tensors, sh.functional.generator.default_generator.get_state())
        ]


@pytest.mark.parametrize("name", WORKLOADS)
def test_losses_are_those_of_the_cpu(name):
    steps = (
        Shaped(compiled=False).prepare(WORKLOADS[name]()),
        Shaped(device="cuda").prepare(WORKLOADS[name]()),
    )
    expected, found = ([step().item() for _ in range(4)] for step in steps)
    assert found == pytest.approx(expected, rel=1e-4)


def test_a_step_sees_new_batches_floats_rates_and_weights(mode):
    def losses(training):
        kept = []
        for turn in range(8):
            training.optimizer.lr = 0.01 / (1 + turn)
            if turn == 4:
                for parameter in training.model.parameters():
                    parameter.assign(parameter * 0.5)
            kept.append(training(turn))
        return [each.item() for each in kept]

    assert losses(Training("cuda", mode)) == pytest.approx(losses(Training("cpu", lambda x: x)), rel=1e-4)


def test_calls_that_do_not_wait_each_get_their_own_arguments():
    @sh.jit
    def slow(x, scale):
        for _ in range(6):
            x = (x @ x).tanh()
        return x.sum() * 0 + scale

    x = sh.ones((256, 256), device="cuda")
    assert [each.item() for each in [slow(x, turn + 0.5) for turn in range(20)]] == [*np.arange(20) + 0.5]


def test_a_step_is_one_graph_and_one_copy_each_way(events):
    training = Training("cuda")
    batch = whole_numbers((64, 96)).to("cuda"), sh.tensor(np.arange(64) % 10, device="cuda")
    for _ in range(2):
        training.step(*batch, 1.0)
    events.clear()
    for turn in range(3):
        training.optimizer.lr = 0.1 / (1 + turn)
        training.step(*batch, 1.0)
    assert events == {"send": 3, "graph": 3, "fetch": 3}


@pytest.mark.parametrize("earlier", [0, 3])
def test_a_fault_changes_nothing(earlier):
    training = Training("cuda")
    for turn in range(earlier):
        training(turn)
    before = training.state()
    with pytest.raises(IndexError, match="index 10 is out of range for size 10"):
        training(5, classes=11)
    assert training.state() == before
    assert np.isfinite(training(6).item())
    assert training.state() != before


def test_a_fault_stops_a_product_from_replacing_a_buffer():
    held = nn.Buffer(sh.ones((70, 70), device="cuda"))

    @sh.jit
    def update(x, index):
        picked = x[index]
        held.assign(x @ x)
        return picked

    with pytest.raises(IndexError, match="out of range"):
        update(whole_numbers((70, 70)).to("cuda"), sh.tensor([2**40], device="cuda"))
    assert (held == 1).all().item()


def test_eager_faults_are_those_of_the_cpu():
    x = sh.tensor([1, 0], device="cuda")
    with pytest.raises(ZeroDivisionError, match="cannot divide integers by zero"):
        x // x
    with pytest.raises(ValueError, match="negative power"):
        x**-x


@pytest.mark.parametrize("view", [lambda x: x.detach(), lambda x: x.detach()[1:], lambda x: x.detach()[::-1]])
def test_an_update_in_place_spares_earlier_views(view):
    count = nn.Buffer(sh.zeros((3,), device="cuda"))
    advance = sh.jit(lambda: count.assign(count + 1))
    advance()
    earlier = view(count)
    advance()
    assert (earlier.max().item(), count.tolist()) == (1, [2, 2, 2])


def test_a_program_may_move_tensors_both_ways():
    @sh.jit
    def program(on_host):
        x = on_host.to("cuda")
        for _ in range(4):
            x = x.softmax(0) * on_host.cumsum(1).to("cuda")
        return x.to("cpu"), x.sort()[0]

    for seed in range(3):
        given = whole_numbers((6, 8), seed=seed)[::-1, 1::2].transpose()
        expected = given
        for _ in range(4):
            expected = expected.softmax(0) * given.cumsum(1)
        back, ordered = program(given)
        assert (back.device.name, ordered.device.name) == ("cpu", "cuda")
        np.testing.assert_allclose(back.numpy(), expected.numpy(), 1e-4, 1e-6)
        np.testing.assert_allclose(ordered.numpy(), np.sort(expected.numpy()), 1e-4, 1e-6)


def test_a_users_kernel_gets_device_arrays_and_none_after_a_fault():
    seen = []
    doubled = sh.register_op("doubled", rule=lambda x: x, kernel=lambda xp, x: seen.append(xp) or x + x)
    program = sh.jit(lambda x, index: doubled(x[index] + 1) * 3)
    x = sh.tensor([1.0, 2.0], device="cuda")
    assert program(x, sh.tensor([1], device="cuda")).tolist() == [18]
    with pytest.raises(IndexError):
        program(x, sh.tensor([2], device="cuda"))
    assert seen == [x.device.xp]


def test_programs_that_share_an_arena_may_take_turns():
    def repeated(x):
        for _ in range(4):
            x = x.softmax(0).softmax(1)
        return x

    compiled = sh.jit(repeated)
    for side in (8, 8, 8, 600, 8, 600, 8, 8):
        assert_same(repeated, whole_numbers((side, side)), mode=lambda _: compiled, tolerance=1e-5)


def test_the_gradient_of_a_compiled_call():
    def gradient(x):
        x = sh.tensor(x, requires_grad=True)
        return sh.jit(lambda x: (x @ x).softmax(1).square().sum())(x * 0.1).backward()[x]

    assert_same(gradient, whole_numbers((70, 70)), mode=lambda x: x, tolerance=1e-4)


def test_profiling_changes_nothing():
    training = Training("cuda")
    training(0)
    before = training.state()
    assert "matmul" in training.step.profile()
    assert training.state() == before
