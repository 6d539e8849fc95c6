"""Convolutions by Winograd's method."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
import torch

import shaped as sh
from shaped.compiler.cpu.winograd import planning
from shaped.compiler.cpu.winograd.routines import Convolve
from tests.compiler.fuzz.guard_pages import Fences


def sides(compiled):
    """The side of the squares in each of the last call's convolutions that use the method."""
    stages = compiled._last[0].compiled.program.executable.schedule.stages()
    routines = [call.routine for stage in stages for call in stage.calls]
    return [each.blocking.side for each in routines if isinstance(each, Convolve)]


@contextmanager
def only(side, fewest=None):
    """Squares of this side wherever they are allowed, whatever they cost; with 0, the direct method."""
    allowed = {side: fewest or planning.FEWEST_CHANNELS[side]} if side else {}
    with patch.multiple(planning, FEWEST_CHANNELS=allowed, LEAST_GAIN=0):
        yield


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def exactly(x, weight, padding=1):
    return torch.conv2d(torch.tensor(x).double(), torch.tensor(weight).double(), padding=padding).numpy()


def convolved(x, weight, side):
    compiled = sh.jit(lambda x, weight: sh.conv2d(x, weight, padding=1))
    with only(side):
        found = compiled(sh.tensor(x), sh.tensor(weight)).numpy()
        assert sides(compiled) == [side] * bool(side)
    return found


@pytest.mark.parametrize(("side", "channels"), [(2, 8), (2, 64), (4, 64), (4, 128), (4, 512)])
def test_the_error_is_within_twice_that_of_the_direct_sum(side, channels):
    x, weight = normal(2, channels, 16, 16), normal(64, channels, 3, 3)
    for given in (x, np.maximum(x, 0)):
        ours, direct = (convolved(given, weight, each) - exactly(given, weight) for each in (side, 0))
        assert np.linalg.norm(ours) <= 2 * np.linalg.norm(direct)
        assert np.abs(ours).max() <= 2 * np.abs(direct).max()


@pytest.mark.parametrize("seed", range(12))
def test_any_sizes_and_layout_match_pytorch_and_stay_within_their_buffers(seed):
    random, side = np.random.default_rng(seed), (2, 4)[seed % 2]
    batch, channels, filters, height, width = random.integers([1, 4, 2, 6, 6], [4, 70, 100, 15, 15]).tolist()
    padding, is_constant, order = seed % 3, seed % 4 < 2, (0, 2, 3, 1) if seed < 8 else (0, 1, 2, 3)
    x, weight = normal(batch, channels, height, width), normal(filters, channels, 3, 3)
    plain = exactly(x, weight, padding)
    bias, skip = normal(filters), normal(*plain.shape)
    fences = Fences(after=seed % 5 < 3)

    def layer(x, given, bias, skip):
        x = x.permute(*np.argsort(order).tolist())
        return (sh.conv2d(x, kept if is_constant else given, bias, padding=padding) + skip).relu()

    with only(side, fewest=4), fences.everywhere():
        given = [fences.copy(sh.tensor(each)) for each in (x.transpose(order).copy(), weight, bias, skip)]
        kept, compiled = given[1], sh.jit(layer)
        found = compiled(*given).numpy()
        assert sides(compiled) == [side]
    np.testing.assert_allclose(found, np.maximum(plain + bias[:, None, None] + skip, 0), atol=3e-4)


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("operand", [0, 1])
def test_operands_that_are_not_finite_give_the_direct_result(side, special, operand):
    operands = normal(2, 64, 9, 10), normal(24, 64, 3, 3)
    operands[operand][1, 5, 2, 0] = special
    found, direct = (convolved(*operands, each) for each in (side, 0))
    assert 0 < np.isfinite(direct).mean() < 1
    np.testing.assert_allclose(found, direct, atol=3e-4)


@pytest.mark.parametrize("side", [2, 4])
def test_a_transform_that_overflows_gives_the_direct_result(side):
    x, weight = np.full((1, 64, 8, 8), 3e38, np.float32), np.full((16, 64, 3, 3), 1e-30, np.float32)
    np.testing.assert_allclose(convolved(x, weight, side), exactly(x, weight), rtol=1e-4)


@pytest.mark.parametrize("side", [2, 4])
def test_a_huge_pixel_reaches_only_its_own_windows_and_a_blank_region_stays_zero(side):
    x, weight = normal(1, 64, 16, 16), normal(32, 64, 3, 3)
    x[0, 3, 5, 5], x[:, :, 9:] = 1e20, 0
    found, wanted = convolved(x, weight, side), exactly(x, weight)
    assert not found[:, :, 10:].any()
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=3e-4)


@pytest.mark.parametrize("special", [1, np.inf])
def test_an_image_smaller_than_a_square_stays_within_its_buffers(special):
    x, weight = normal(3, 64, 3, 2), normal(20, 64, 3, 3)
    x[2, 7, 2, 1] = special
    with Fences(after=True).everywhere():
        np.testing.assert_allclose(convolved(x, weight, 4), convolved(x, weight, 0), atol=3e-4)


def test_sizes_may_vary_and_weights_may_change():
    layer = sh.nn.Conv2d(64, 64, 3, padding=1, bias=False).freeze()
    compiled, used = sh.jit(lambda x: layer(x.permute(0, 3, 1, 2))), []
    for seed, shape in enumerate([(2, 20, 24), (3, 23, 18), (5, 9, 31), (2, 4, 5), (2, 3, 9), (4, 30, 30)]):
        x, weight = normal(*shape, 64), normal(64, 64, 3, 3, seed=seed)
        layer.load_state_dict({"weight": sh.tensor(weight)})
        wanted = exactly(x.transpose(0, 3, 1, 2), weight)
        np.testing.assert_allclose(compiled(sh.tensor(x)).numpy(), wanted, atol=3e-4)
        used.append((compiled._last[0].compiled.program, sides(compiled)))
    assert used[1] == used[2] == used[3] == used[4] and used[1][1]


def test_frozen_weights_are_transformed_once_also_if_another_program_has_packed_them():
    layer, programs = sh.nn.Conv2d(128, 128, 3, padding=1).freeze(), []
    for side, batch in ((0, 1), (2, 1), (4, 1), (4, 5)):
        with only(side):
            programs.append(sh.jit(lambda x: layer(x)))
            programs[-1](sh.ones((batch, 128, 8, 8)))
    packings = [each._last[0].compiled.program.executable.artifact.packings for each in programs]
    two, four, again = (only_one.layout for (only_one,) in packings[1:])
    assert two != four == again


def test_training_uses_it_forwards_and_for_the_gradient_of_the_input():
    x, weight = normal(8, 16, 16, 64), normal(64, 64, 3, 3) / 24

    def loss(library, x, weight):
        return library.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).tanh().sum()

    compiled = sh.jit(sh.grad(lambda both: loss(sh, *both)))
    found = compiled((sh.tensor(x), sh.tensor(weight)))
    given = [torch.tensor(each).double().requires_grad_() for each in (x, weight)]
    for ours, theirs in zip(found, torch.autograd.grad(loss(torch, *given), given), strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs, atol=1e-5 * float(theirs.abs().max()))
    assert len(sides(compiled)) == 2


@pytest.mark.parametrize(
    ("channels", "dtype", "options"),
    [
        (3, sh.f32, {}),
        (64, sh.f64, {}),
        (64, sh.f32, {"stride": 2}),
        (64, sh.f32, {"dilation": 2}),
        (64, sh.f32, {"groups": 2}),
    ],
)
def test_other_convolutions_stay_direct(channels, dtype, options):
    weight = sh.ones((64, channels // options.get("groups", 1), 3, 3), dtype)
    compiled = sh.jit(lambda x: sh.conv2d(x, weight, **options))
    compiled(sh.ones((2, channels, 20, 20), dtype))
    assert not sides(compiled)
