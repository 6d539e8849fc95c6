"""Later calls of a small op skip its Python, and then NumPy's, and must give the first call's bits."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import BuiltinFunctionType

import numpy as np
import pytest

import shaped as sh
from shaped.core import scripts
from shaped.core.op import on_kernel_change
from shaped.graph import replay
from shaped.runtime.cpu.loop_tables import building
from tests.functional.programs import PROGRAMS

# Enough to check a call, trace it, make its table, and run that.
CALLS = 6


@pytest.fixture(autouse=True)
def tables(monkeypatch):
    """Hurries each op through its stages, and lists the tables that are made."""
    made = []

    def tabulated(*arguments):
        kernel = building.tabulated(*arguments)
        made.extend([kernel] * isinstance(kernel, BuiltinFunctionType))
        return kernel

    monkeypatch.setattr(replay, "TRACED_AFTER", 1)
    monkeypatch.setattr(scripts, "TABULATED_AFTER", 1)
    monkeypatch.setattr(scripts, "tabulator", lambda: tabulated)
    return made


def repeated(op, *arguments):
    return [op(*arguments) for _ in range(CALLS)][-1]


def bits(x):
    return np.where(np.isnan(x := x.numpy()), np.nan, x).tobytes()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_replay_gives_the_bits_of_a_recorded_call(name):
    op, *shapes = PROGRAMS[name]
    random = np.random.default_rng(0)
    for _ in range(CALLS):
        arrays = [random.normal(size=shape).astype(np.float32) for shape in shapes]
        with sh.no_compile():
            recorded = op(*[sh.tensor(x, requires_grad=True) for x in arrays])
        assert op(*map(sh.tensor, arrays)).numpy().tobytes() == recorded.numpy().tobytes()


LAYOUTS = {
    "dense": lambda x: x,
    "turned": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[:, ::2, 1:],
    "reversed": lambda x: x[:, :, ::-1],
    "repeated": lambda x: x[:, :1].broadcast_like((3, 7, 20)),
}
OPS = [
    *[lambda x, axes=axes: x.sum(axes) for axes in (None, 0, 1, 2, (0, 2), (1, 2))],
    lambda x: x.max((0, 2), True) + x.prod(1, True),
    lambda x: x.cumsum(1),
    lambda x: x.log_softmax(1).erf(),
    lambda x: x.sin() * x.exp() * x.abs().log1p() * x.tanh(),
    lambda x: x.pad((1, 2, 0, 1), value=3).roll(2, 2),
]


@pytest.mark.parametrize("dtype", [sh.f32, sh.f64, sh.f16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_keeps_the_order_of_sums_and_what_is_not_finite(layout, dtype, tables):
    random = np.random.default_rng(0)
    for forget in on_kernel_change:
        forget()
    for turn in range(CALLS + 2):
        array = random.normal(size=(3, 11, 20)) * 4.0 ** random.integers(-3, 3, (3, 11, 20))
        if turn == CALLS:
            array[0, 0, 1:5] = np.inf, -np.inf, np.nan, -0.0
        x = LAYOUTS[layout](sh.tensor(array, dtype))
        for op in OPS:
            with sh.no_compile():
                wanted = op(x)
            assert bits(op(x)) == bits(wanted)
    assert tables


def test_a_table_keeps_the_signs_of_zeros_in_a_gradient():
    def gradient(weights):
        x = sh.tensor([1.0, 2.0, 3.0, 4.0, 5.0], requires_grad=True)
        return (x.cos() * sh.tensor(weights)).sum().backward()[x].numpy().tobytes()

    repeated(gradient, [1.0] * 5)
    with sh.no_compile():
        wanted = gradient([0.0] * 5)
    assert gradient([0.0] * 5) == wanted


def test_a_table_leaves_other_layouts_to_numpy(tables):
    x = sh.tensor(np.random.default_rng(0).normal(size=(13, 13)))
    repeated(sh.softmax, x)
    assert tables
    np.testing.assert_allclose(x.transpose().softmax().numpy(), x.softmax(0).numpy().T, rtol=1e-12)


def test_results_do_not_share_a_tables_memory():
    results = [sh.full((9,), float(number)).softplus() for number in range(20, 30)]
    assert [each[0].item() for each in results] == [*range(20, 30)]


def test_random_draws_go_on_with_their_stream():
    def draws():
        sh.seed(3)
        return [[sh.uniform((11,)).tolist(), sh.normal((11,)).dropout().tolist()] for _ in range(CALLS)]

    assert (first := draws()) == draws()
    assert first[-1] != first[-2]


def test_one_tensor_passed_twice_is_not_remembered_as_one():
    x = sh.ones((7,))
    assert repeated(sh.mse_loss, x, x).item() == 0
    assert sh.mse_loss(x, x * 3).item() == 4


def test_the_two_zeros_are_not_remembered_as_one():
    x = sh.ones((7,))
    repeated(sh.masked_fill, x, x > 0, 0.0)
    assert np.signbit(x.masked_fill(x > 0, -0.0).numpy()).all()


def test_a_replay_still_checks_its_data():
    x = sh.arange(5)
    repeated(sh.one_hot, sh.tensor([1]), 2), repeated(sh.index, x, sh.tensor([1]))
    assert x[sh.tensor([-1])].tolist() == [4]
    with pytest.raises(IndexError, match="cannot call one_hot: index 2 is out of range"):
        sh.tensor([2]).one_hot(2)


def test_a_shape_that_depends_on_the_data_is_not_remembered():
    x = sh.arange(9)
    assert [x[x < count].size for count in range(9)] == [*range(9)]


def test_a_replayed_op_still_has_a_gradient():
    repeated(sh.silu, sh.zeros((3,)))
    x = sh.zeros((3,), requires_grad=True)
    assert x.silu().sum().backward()[x].tolist() == [0.5] * 3
    assert repeated(lambda: sh.normal((3,), requires_grad=True)).requires_grad


def test_a_replay_sees_a_new_kernel():
    x = sh.ones((5,))
    assert repeated(sh.mse_loss, x, x).item() == 0
    undo = sh.register_kernel("square", lambda xp, x: x + 7, suits=lambda x: True)
    try:
        assert repeated(sh.mse_loss, x, x).item() == 7
    finally:
        undo()


def test_threads_do_not_see_each_others_data():
    def is_right(number):
        x, weight = sh.full((30, 30), float(number)), sh.ones((30, 30))
        return all((x.linear(weight, x[0]).numpy() == 31 * number).all() for _ in range(300))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(4)))


def test_only_a_long_run_of_small_ops_loads_llvm():
    program = """
import sys, shaped as sh
for calls in (2_000, 20_000):
    for _ in range(calls):
        sh.ones((4, 4)).softmax()
    print("llvmlite" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
