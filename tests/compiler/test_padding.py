"""Convolutions that skip their padding."""

import numpy as np
import pytest
import torch

import shaped as sh
from tests.compiler.fuzz.thresholds import everything_large


@pytest.fixture(autouse=True)
def direct_method(monkeypatch):
    monkeypatch.setattr("shaped.compiler.cpu.winograd.planning.FEWEST_CHANNELS", {})


def skips(compiled):
    """Whether a product of the last call has positions to skip by."""
    stages = compiled._last[0].compiled.program.executable.schedule.parts
    steps = [step for stage in stages for kernel in stage.kernels for step in kernel.nest.steps]
    return any(step.clip for step in steps)


def drawn(random):
    rank = int(random.integers(1, 3))

    def each_axis(low, high):
        return tuple(random.integers(low, high, rank).tolist())

    kernel, dilation = each_axis(2, 4), each_axis(1, 3)
    space = [size * gap + more for size, gap, more in zip(kernel, dilation, each_axis(-1, 3), strict=True)]
    x = random.standard_normal((int(random.choice([1, 4, 6])), int(random.integers(4, 12)), *space))
    weight = random.standard_normal((int(random.integers(8, 40)), x.shape[1], *kernel))
    options = {"stride": each_axis(1, 3), "padding": each_axis(1, 5), "dilation": dilation}
    return f"conv{rank}d", x, weight, options


@pytest.mark.parametrize("is_constant", [True, False])
def test_any_geometry_matches_pytorch(is_constant):
    random, skipped = np.random.default_rng(0), 0
    for _ in range(16):
        name, x, weight, options = drawn(random)
        kept = sh.tensor(weight)

        def layer(x, given, name=name, kept=kept, options=options):
            return getattr(sh, name)(x.tanh(), kept if is_constant else given, **options)

        compiled = sh.jit(layer)
        with everything_large():
            found = compiled(sh.tensor(x), sh.tensor(weight)).numpy()
        wanted = getattr(torch, name)(torch.tensor(x).tanh(), torch.tensor(weight), **options)
        np.testing.assert_allclose(found, wanted, atol=1e-10)
        skipped += skips(compiled)
    assert skipped >= 5


@pytest.mark.parametrize("channels", [32, 480], ids=["whole", "in parts"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_padding_times_a_weight_that_is_not_finite_is_nan(channels, is_constant):
    layer, x = sh.nn.Conv2d(channels, 32, 3, padding=1), sh.ones((16, channels, 4, 4))
    compiled = sh.jit(
        sh.no_grad()(lambda x, given: layer(x) if is_constant else sh.conv2d(x, given, padding=1))
    )
    for special in (0, np.inf, np.nan, 0):
        weight = np.ones((32, channels, 3, 3), np.float32)
        weight[5, 7, 0, 0] = special
        layer.load_state_dict({"weight": sh.tensor(weight), "bias": sh.zeros((32,))})
        padded = np.pad(x.numpy(), [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
        wanted = np.einsum("nchwij,ocij->nohw", windows, weight)
        np.testing.assert_array_equal(compiled(x, sh.tensor(weight)).numpy(), wanted)
        assert skips(compiled)


def test_weights_are_checked_again_after_their_update():
    layer, x = sh.nn.Conv2d(32, 32, 3, padding=1, bias=False), sh.ones((16, 32, 4, 4))
    optimizer = sh.optim.SGD(layer.parameters(), lr=1.0)

    @sh.jit
    def step(x, scale):
        before = layer(x)
        optimizer.step((layer.weight[:, :, 0, 0].sum() * scale).backward())
        return before.detach(), layer(x).detach()

    before, after = step(x, sh.tensor(np.float32("inf")))
    assert skips(step) and np.isfinite(before.numpy()).all() and np.isnan(after.numpy()[:, :, 0]).all()


def test_padding_with_another_value_is_multiplied():
    weight = sh.ones((32, 32, 3, 3))
    compiled = sh.jit(lambda x: sh.conv2d(sh.pad(x, (1, 1, 1, 1), value=1), weight))
    assert (compiled(sh.ones((16, 32, 4, 4))).numpy() == 32 * 9).all()
