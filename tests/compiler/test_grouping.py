"""Kernels that run slice by slice, and training steps large enough to use all of the CPU backend."""

import gc

import numpy as np
import pytest

import shaped as sh
from benchmarks import peers, workloads
from shaped.compiler.cpu.slices import Cut
from shaped.compiler.ir.instructions import Load
from shaped.compiler.ir.kernels import LoopKernel
from shaped.compiler.ir.nests import Allocation, Nest, Step
from shaped.runtime.cpu import executable
from shaped.runtime.cpu import packed as constants


@pytest.fixture(params=[2, 3])
def threads(request):
    before = sh.get_num_threads()
    sh.set_num_threads(request.param)
    yield
    sh.set_num_threads(before)


def scratch_bytes(function, *arguments):
    compiled = sh.jit(function)
    np.testing.assert_allclose(compiled(*arguments).numpy(), function(*arguments).numpy(), 1e-4, 1e-5)
    return compiled._last[0].compiled.program.layout(None).scratch_bytes


def losses(work):
    """Ours over four steps, and PyTorch's."""
    steps = peers.Shaped().prepare(work), peers.Torch().prepare(work)
    return [[step().item() for _ in range(4)] for step in steps]


def test_slices_that_are_said_to_stay_apart_do():
    random, verdicts = np.random.default_rng(0), []
    for _ in range(3000):
        strides = tuple(random.choice([-8, -1, 0, 1, 2, 3, 4, 8, 12, 24, 48], 3).tolist())
        step = Step(
            Load(),
            sh.f32,
            buffer=Allocation(sh.f32, 999),
            offset=int(random.choice([0, 1, 50])),
            strides=strides,
        )
        cut = Cut(LoopKernel(Nest((4, 2, 3), (step,))), 0)
        verdicts.append(cut.stays_apart(step, 2))
        for point in np.ndindex(4, 2, 3) if verdicts[-1] else ():
            assert (step.offset + np.dot(point, strides)) // (2 * strides[0]) % 2 == point[0] // 2
    assert 100 < sum(verdicts) < 2900


@pytest.mark.parametrize(("role", "by_columns"), [("state", 99), ("temporary", 0)])
def test_a_slice_of_columns_jumps_between_the_rows_of_a_large_lasting_buffer(role, by_columns):
    step = Step(Load(), sh.f32, buffer=Allocation(sh.f32, 100 * 60, role), strides=(60, 1))
    rows, columns = (Cut(LoopKernel(Nest((100, 60), (step,))), loop) for loop in (0, 1))
    assert (rows.jumps(1000), columns.jumps(1000), columns.jumps(24_000)) == (0, by_columns, 0)


def test_a_softmax_works_in_its_output_and_keeps_less_than_a_row(threads):
    x = sh.normal((600, 500))
    assert scratch_bytes(sh.softmax, x) < 500 * 4


@pytest.mark.parametrize("layer", [sh.nn.BatchNorm2d(8), sh.nn.GroupNorm(2, 8)], ids=["batch", "group"])
def test_a_norm_and_its_gradients_sum_over_the_image_four_times(layer):
    @sh.jit
    def step(x):
        gradients = layer(x).sin().sum().backward()
        return [gradients[each] for each in (x, layer.weight, layer.bias)]

    step(x := sh.tensor(sh.normal((3, 8, 5, 5)).numpy(), requires_grad=True))
    kernels = step._last[0].compiled.program.executable.actions
    assert sum(each.reduced > 0 and each.nest.size == x.size for each in kernels) == 4


def test_a_cross_entropy_keeps_no_matrix_of_logarithms(threads):
    x, labels = sh.normal((600, 500)), sh.arange(600) % 500
    assert scratch_bytes(sh.cross_entropy, x, labels) < x.size


@pytest.mark.parametrize(
    "finish",
    [
        lambda y, total: y.flip(1) / total,
        lambda y, total: y / total + y.flip(1),
        lambda y, total: (y / total).to_dtype(sh.f64),
        lambda y, total: (z := y / total) + (z * y).sum(1, keepdims=True),
        lambda y, total: sh.concat([y / total, y * total], 1),
    ],
)
def test_a_value_that_is_still_needed_is_not_overwritten(threads, finish):
    x = sh.normal((600, 500))
    assert scratch_bytes(lambda x: finish(y := x.exp(), y.sum(1, keepdims=True)), x) < x.size * 4


@pytest.mark.parametrize("heads", [24, 1])
def test_attention_keeps_no_whole_matrix_of_scores(threads, heads):
    time = 96 if heads > 1 else 1152
    parts = [sh.normal((heads, time, 16)) for _ in range(3)]
    assert scratch_bytes(sh.scaled_dot_product_attention, *parts) < heads * time * time * 4 / 2


def test_threads_pack_nothing_for_each_other_in_a_product_that_fits_the_cache(threads):
    product = sh.jit(sh.matmul)
    a, b = sh.normal((200, 180)), sh.normal((180, 190))
    np.testing.assert_allclose(product(a, b).numpy(), a.numpy() @ b.numpy(), atol=1e-4)
    assert not any(stage.packs for stage in product._last[0].compiled.program.executable.schedule.parts)


def test_kernels_that_mix_rows_are_not_cut_by_rows(threads):
    x = sh.normal((384, 384))
    assert scratch_bytes(lambda x: (y := x.softmax()).transpose().softmax() + y.flip(0), x) >= x.size * 4


@pytest.mark.parametrize(
    "work",
    [
        workloads.mlp(96, 300, 130, 7),
        workloads.cnn(12, 18, 3, 16, 20),
        workloads.separable(6, 33, 3, 16, 24),
        workloads.gpt(6, 48, 32, 2, 1, 50),
        workloads.lstm(14, 9, 10, 64),
        workloads.lookup(24, 6, 3000, 33),
    ],
    ids=["mlp", "cnn", "separable", "gpt", "lstm", "lookup"],
)
def test_training_steps_match_pytorch(threads, work):
    np.testing.assert_allclose(*losses(work), rtol=2e-4)


def test_steps_that_are_bound_by_memory_match_pytorch(threads):
    # Three rows are soon learned, and a loss near 0 is only as exact as the 1 that it is the logarithm of.
    np.testing.assert_allclose(*losses(workloads.mlp(3, 1001, 1030, 7)), rtol=2e-4, atol=2e-7)


def test_packed_weights_are_shared_follow_training_and_go_with_their_array():
    layer = sh.nn.Linear(200, 128)
    optimizer = sh.optim.SGD(layer.parameters(), lr=0.1)
    train = sh.jit(lambda x: optimizer.step(layer(x).square().mean().backward()))
    infer, before = sh.jit(sh.no_grad()(lambda x: layer(x))), set(constants._copies)
    for _ in range(3):
        for batch in (48, 96, 144):
            x = sh.normal((batch, 200))
            found = infer(x).numpy()
            wanted = x.numpy() @ np.transpose(layer.weight.tolist()) + layer.bias.tolist()
            np.testing.assert_allclose(found, wanted, atol=1e-4)
        gc.collect()
        assert [len(constants._copies[key]) for key in constants._copies.keys() - before] == [1]
        train(x)


def test_a_large_weight_is_packed_once_for_all_forms_and_functions():
    layer = sh.nn.Linear(384, 576, bias=False).freeze()
    weight = layer.weight.numpy().copy()

    def both_passes(x):
        return layer(x).square().sum().backward()[x]

    forward, backward, gradient = sh.jit(layer), sh.jit(lambda y: y @ layer.weight), sh.jit(both_passes)
    for rows in (77, 5, 1, 2000):
        x, y = sh.normal((rows, 384), requires_grad=True), sh.normal((rows, 576))
        for function in (forward, sh.jit(layer)):
            np.testing.assert_allclose(function(x.detach()).numpy(), x.numpy() @ weight.T, atol=1e-4)
        np.testing.assert_allclose(backward(y).numpy(), y.numpy() @ weight, atol=1e-4)
        np.testing.assert_allclose(gradient(x).numpy(), 2 * x.numpy() @ weight.T @ weight, atol=1e-4)
        assert [*constants.kept_layouts(layer.weight._array).values()] == [weight.nbytes]
    del forward, backward, gradient, function
    gc.collect()
    assert not constants.kept_layouts(layer.weight._array)


def test_copies_of_narrow_weights_for_a_backward_pass_are_not_made_in_the_forward_pass():
    layers = [sh.nn.Linear(256, 256, bias=False).to_dtype(sh.bf16).freeze() for _ in range(40)]
    model, x = sh.nn.Sequential(*layers), sh.normal((16, 256), dtype=sh.bf16, requires_grad=True)
    gradient = sh.jit(lambda x: model(x).sum().backward()[x])
    gradient(x)
    assert gradient._last[0].compiled.program.layout(None).scratch_bytes < 40 * 256 * 256 * 2 / 2


def test_a_large_arena_is_kept_for_a_program_that_runs_again(monkeypatch):
    monkeypatch.setattr(executable, "LARGEST_KEPT_ARENA", 1000)
    monkeypatch.setattr(executable, "_idle_arenas", idle := [])
    function, x = sh.jit(lambda x: (x @ x).transpose() @ x), sh.normal((64, 64))
    for kept in (0, 1, 1):
        np.testing.assert_allclose(function(x).numpy(), (x.numpy() @ x.numpy()).T @ x.numpy(), atol=1e-3)
        assert len(idle) == kept
    del function
    gc.collect()
    assert not idle


def stages(compiled):
    return compiled._last[0].compiled.program.executable.schedule.parts


def test_each_thread_sums_a_weight_gradient_over_its_own_rows(threads):
    gradient = sh.jit(lambda x, y: x.tanh().transpose() @ y.tanh())
    x, y = sh.normal((1200, 48)), sh.normal((1200, 80))
    np.testing.assert_allclose(gradient(x, y).numpy(), np.tanh(x.numpy()).T @ np.tanh(y.numpy()), atol=2e-4)
    ((parts, _, _, rows),) = {
        x.nest.extents for stage in stages(gradient) for x in stage.kernels if x.product
    }
    assert (parts, parts * rows) == (sh.get_num_threads(), 1200)


@pytest.mark.parametrize("batch", [1, 8])
def test_threads_read_the_rows_of_a_weight_that_they_update(threads, batch):
    step = peers.Shaped().prepare(workloads.mlp(batch, 240, 1500))
    step()
    forward = next(x for stage in stages(step.func) for x in stage.kernels if x.product)
    (weight,) = [x for x in forward.nest.steps if x.buffer and x.buffer.role == "state"]
    assert weight.strides[0] == 240 // sh.get_num_threads() * 1500


def test_products_fetch_each_part_of_the_inputs_and_outputs_once_before_its_use(threads):
    layer = sh.jit(lambda x, weight: (x @ weight).softmax())
    layer(sh.normal((768, 96)), sh.normal((96, 64)))
    (stage,) = [each for each in stages(layer) if len(each.kernels) > 1]
    (call,) = [each for each in stage.calls if getattr(each.routine, "prefetches_runs", False)]
    words, fetched = call.addresses[call.routine.accesses : -3], {}
    for start, tiles, pace in zip(words[::3], words[1::3], words[2::3], strict=True):
        length = tiles.offset * call.routine.turns * pace.offset
        fetched[start.buffer.role] = start.offset / start.per_task, round(length / start.per_task)
    # The output of this task, and the input of the next.
    assert fetched == {"output": (0, 1), "input": (1, 1)}
    assert sum(tiles.offset for tiles in words[1::3]) <= call.routine.tiles
