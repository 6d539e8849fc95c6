"""What whole functions come to: which kernels there are, and that they give eager's or PyTorch's results."""

import itertools

import numpy as np
import pytest
import torch
from numpy.random import default_rng

import shaped as sh
from shaped import nn
from tests.compiler.fuzz.thresholds import everything_large


def kernels(function, *arguments):
    """The rows of `explain()`, after checking the compiled result against the eager one."""
    compiled = sh.jit(function)
    np.testing.assert_allclose(compiled(*arguments).numpy(), function(*arguments).numpy(), 2e-4, 2e-4)
    return [" ".join(row.split()) for row in compiled.explain().partition("Compiled for")[0].splitlines()[2:]]


def test_views_and_elementwise_ops_make_one_kernel():
    (row,) = kernels(
        lambda x, y: (x.transpose()[::2] * y[:, None]).tanh().sum(1), sh.normal((9, 40)), sh.normal((20,))
    )
    assert "mul tanh sum" in row


def test_a_bias_and_an_activation_end_the_product():
    (row,) = kernels(lambda x, w, b: sh.linear(x, w, b).relu(), *map(sh.normal, [(20, 30), (48, 30), (48,)]))
    assert "matmul add relu" in row


@pytest.mark.parametrize(
    ("operands", "loops"),
    [
        (lambda w: (sh.ones((20, 30)), w), "[48] over [30]"),
        (lambda w: (w[:, 0].broadcast_like((20, 30)), w), "[48] over [30]"),
        (lambda w: (w.transpose().broadcast_like((7, 48, 30)), w), "[48, 48] over [30]"),
        (lambda w: (sh.ones((20, 30)), w[:, :1].broadcast_like((30, 9))), "[] over [30]"),
    ],
)
def test_a_product_computes_repeated_results_once(operands, loops):
    rows = kernels(lambda w: sh.matmul(*operands(w)), sh.normal((30, 48)))
    assert [loops in row for row in rows if "matmul" in row] == [True]


def test_a_convolution_copies_no_patches():
    rows = kernels(sh.conv2d, sh.normal((2, 5, 12, 12)), sh.normal((16, 5, 3, 3)))
    assert [row.split("] ")[-1].split()[0] for row in rows] == ["matmul"]


def test_an_optimizer_update_ends_the_product_of_its_gradient():
    layer = nn.Linear(64, 48, bias=False)
    optimizer = sh.optim.Adam(layer.parameters())
    step = sh.jit(lambda x: optimizer.step(layer(x).square().sum().backward()))
    step(sh.normal((16, 64)))
    assert any("matmul" in row and "sqrt" in row for row in step.explain().splitlines())


def test_a_recurrent_weight_gets_its_gradient_from_one_product():
    def gradient(weight, state):
        for _ in range(12):
            state = sh.linear(state, weight).tanh()
        return state.sum().backward()[weight]

    rows = kernels(
        gradient, sh.tensor(sh.normal((32, 32)).numpy() / 6, requires_grad=True), sh.normal((5, 32))
    )
    assert sum("[32, 32] over" in row for row in rows) == 1


def test_a_join_of_joins_writes_each_part_once():
    def joined(a, b, c, d):
        return sh.concat([sh.concat([a.exp(), b.sin()], 1), sh.concat([c.cos(), d.tanh()], 1)])

    assert len(kernels(joined, *[sh.normal((3, width)) for width in (2, 5, 4, 3)])) <= 5


@pytest.mark.parametrize(
    ("grow", "times"), [(lambda x: sh.concat([x, x]), 14), (lambda x: sh.pad(x, (1, 0), value=2), 1100)]
)
def test_kernels_grow_in_step_with_a_chain_of_joins(grow, times):
    def grown(x):
        for _ in range(times):
            x = grow(x)
        return x

    assert len(kernels(grown, sh.normal((2,)))) <= 2 * times + 1


@pytest.mark.parametrize("seed", range(12))
def test_gradients_of_slices_of_slices_land_in_place(seed):
    def gradient(x):
        random, parts = default_rng(seed), [x]
        for _ in range(4):
            whole, axis = parts.pop(random.integers(len(parts))), random.integers(2)
            cuts = [(slice(None, None, -2), slice(-2, None, -2)), (slice(2), slice(3, None))][
                random.integers(2)
            ]
            parts += [whole[(slice(None),) * axis + (cut,)] for cut in cuts]
        return sum((part * (1 + at)).sin().sum() for at, part in enumerate(parts)).backward()[x]

    kernels(gradient, sh.tensor(sh.normal((13, 18)).numpy(), requires_grad=True))


@pytest.mark.parametrize("size, stride", [(1, 2), (2, 2), (3, 1), (3, 2), (4, 3), (5, 2), (5, 4)])
def test_transposed_convolutions_match_pytorch(size, stride):
    x, weight = sh.normal((2, 4, 5, 3), dtype=sh.f64), sh.normal((4, 3, size, 3), dtype=sh.f64)
    for padding, dilation in itertools.product((0, 2), (1, 2, 3)):
        options = (None, (stride, 2), (padding, 1), (stride - 1, 0), 2, (dilation, 1))
        wanted = torch.conv_transpose2d(*map(torch.from_dlpack, (x, weight)), *options).numpy()
        for function in (sh.conv_transpose2d, *[sh.jit(sh.conv_transpose2d)] * (dilation == 1 + padding)):
            np.testing.assert_allclose(function(x, weight, *options).numpy(), wanted, atol=1e-12, strict=True)


@pytest.mark.parametrize("queries, keys", [(256, 256), (301, 200), (270, 333)])
def test_causal_attention_in_bands_matches_pytorch(queries, keys):
    arrays = [sh.normal((2, count, 8), dtype=sh.f64).numpy() for count in (queries, keys, keys)]
    ours, theirs = ([make(each, requires_grad=True) for each in arrays] for make in (sh.tensor, torch.tensor))
    found = sh.scaled_dot_product_attention(*ours, is_causal=True)
    wanted = torch.nn.functional.scaled_dot_product_attention(*theirs, is_causal=True)
    np.testing.assert_allclose(found.numpy(), wanted.detach().numpy(), atol=1e-12)
    gradients = found.sin().sum().backward()
    for x, gradient in zip(ours, torch.autograd.grad(wanted.sin().sum(), theirs), strict=True):
        np.testing.assert_allclose(gradients[x].numpy(), gradient.numpy(), atol=1e-11)


@pytest.mark.parametrize("dtype", [sh.f32, sh.f64, sh.bf16, sh.i8, sh.boolean])
@pytest.mark.parametrize("shape", [(16, 32), (3, 17, 2, 45), (130, 67)])
def test_transposed_copies_are_exact(dtype, shape):
    x = (sh.normal(shape) * 9).round().to_dtype(dtype)
    found = sh.jit(lambda x: x.transpose(-1, len(shape) // 2 - 1).reshape_like((-1,)))(x)
    assert found.tolist() == np.swapaxes(x.numpy(), -1, len(shape) // 2 - 1).ravel().tolist()


@pytest.mark.parametrize("axis", range(3))
def test_running_sums_are_generated(axis):
    x = sh.normal((700, 3, 37))
    compiled = sh.jit(lambda x: x.flip(0).cumsum(axis))
    np.testing.assert_allclose(compiled(x).numpy(), x.numpy()[::-1].cumsum(axis, float), 1e-6, 1e-5)
    assert "not compiled" not in compiled.explain()


@pytest.mark.parametrize("dtype", [sh.bf16, sh.f16])
@pytest.mark.parametrize("rows, depth, columns", [(20, 8, 48), (37, 67, 21), (9, 5001, 17)])
def test_half_precision_products_round_only_their_result(dtype, rows, depth, columns):
    """Small whole numbers add up exactly in f32, in any order."""
    x, y = (sh.randint(-9, 10, shape) for shape in ((rows, depth), (depth, columns)))
    wanted = sh.tensor(x.numpy() @ y.numpy()).to_dtype(dtype).tolist()
    x, y = x.to_dtype(dtype), y.to_dtype(dtype)
    across = [sh.tensor(each.transpose().tolist(), dtype).transpose() for each in (x, y)]
    assert sh.jit(sh.matmul)(x, y).tolist() == sh.jit(sh.matmul)(*across).tolist() == wanted


@pytest.mark.parametrize("activation", ["relu", "tanh", "sqrt"])
@pytest.mark.parametrize("side", [7, 8, 9])
def test_a_gradient_through_a_pool_that_drops_an_edge(activation, side):
    values = default_rng(side).random((2, 19, side, side), np.float32)
    values[..., -1, -1] = 0  # The slope of the root is infinite here.
    ours = sh.jit(sh.grad(lambda x: getattr(x, activation)().max_pool2d(3, 2).square().sum()))(
        sh.tensor(values)
    )
    x = torch.tensor(values, requires_grad=True)
    torch.max_pool2d(getattr(x, activation)(), 3, 2).square().sum().backward()
    np.testing.assert_allclose(ours.numpy(), x.grad.nan_to_num(0).numpy(), 1e-5)


def test_an_eager_kernels_large_result_is_an_output_and_an_operand_and_stays_as_it_is():
    @sh.jit
    def spectra(x):
        found = sh.fft.rfft(x + 1)
        return found, found.square().sum(-1), sh.fft.rfft(x)[::2]

    given = [default_rng(rows).random((rows, 512), np.float32) for rows in (40, 40, 50, 60)]
    for x, results in zip(given, [spectra(sh.tensor(x)) for x in given], strict=True):
        shifted, plain = (torch.view_as_real(torch.fft.rfft(torch.tensor(x) + each)) for each in (1, 0))
        for found, wanted in zip(results, (shifted, shifted.square().sum(-1), plain[::2]), strict=True):
            np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-4, 1e-3)


def test_code_for_another_thread_count_may_lay_its_result_out_otherwise():
    x, weight = sh.normal((1, 65, 20, 16)), sh.normal((8, 65, 3, 2))
    wanted = torch.conv2d(torch.from_dlpack(x), torch.from_dlpack(weight), padding=1).numpy()
    convolve, before = sh.jit(lambda x, weight: sh.conv2d(x, weight, padding=1)), sh.get_num_threads()
    np.testing.assert_allclose(convolve(x, weight).numpy(), wanted, atol=2e-4)
    sh.set_num_threads(before + 1)
    try:
        with everything_large():
            np.testing.assert_allclose(convolve(x, weight).numpy(), wanted, atol=2e-4)
    finally:
        sh.set_num_threads(before)
