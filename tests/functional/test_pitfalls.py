"""Faults that users of other tensor libraries have reported."""

import math

import numpy as np
import pytest

import shaped as sh
from shaped.shapes import rules
from shaped.shapes.dims import variable
from shaped.shapes.reshape_order import ReshapeOrderError

B, T, H, K = map(variable, "BTHK")
INF = math.inf


def symbolic(*shape):
    return sh.TensorType(sh.f32, shape)


# `nll_loss` takes one label for each row.
@pytest.mark.parametrize(
    "name",
    sorted({name for name in sh.__all__ if name.endswith(("_loss", "_logits", "kl_div"))} - {"nll_loss"}),
)
def test_a_loss_never_broadcasts(run, name):
    with pytest.raises(sh.ShapeError, match=rf"{name} to \(2, 1\) and \(2,\): a loss needs equal shapes"):
        run(getattr(sh, name), sh.zeros((2, 1)), sh.zeros((2,)))


def test_minus_one_shows_that_it_swallowed_the_batch():
    assert rules.reshape_like(symbolic(B, 8), (-1, 4)).shape == (2 * B, 4)


@pytest.mark.parametrize(("source", "target"), [((B, T, H * K), (B, H, T, K)), ((B, H, T, K), (B, T, H * K))])
def test_heads_cannot_move_without_a_permute(source, target):
    with pytest.raises(ReshapeOrderError, match="permute"):
        rules.reshape_like(symbolic(*source), target)


@pytest.mark.parametrize(
    "split",
    [
        lambda x: x.reshape[1, 2, 2, 2]().permute(0, 2, 1, 3),
        lambda x: x.rearrange("b t (h k) -> b h t k", h=2),
    ],
)
def test_heads_split_right(run, split):
    assert run(split, sh.arange(8).reshape[1, 2, 4]())[0, 0].tolist() == [[0, 1], [4, 5]]


def test_skip_connection_on_an_odd_size(run):
    with pytest.raises(sh.ShapeError, match="sizes 4 and 5 differ on axis 3"):
        run(lambda x: sh.concat([x.max_pool2d(2).interpolate(scale_factor=2), x], 1), sh.zeros((1, 1, 4, 5)))


def test_reshape_of_a_strided_view(run):
    assert run(lambda x: x.transpose().flatten(), sh.arange(6).reshape[2, 3]()).tolist() == [0, 3, 1, 4, 2, 5]


def test_gradient_through_broadcast_and_reshape(run):
    slope = sh.grad(lambda x: x.broadcast_like((3, 2)).flatten() @ sh.arange(1.0, 7.0))
    assert run(slope, sh.zeros((2,))).tolist() == [9, 12]


@pytest.mark.parametrize("dtype", [sh.f16, sh.bf16, sh.f32, sh.f64])
@pytest.mark.parametrize("additive", [False, True])
def test_a_fully_masked_row_of_attention(run, dtype, additive):
    allowed = sh.tensor([[True, False], [False, False]])
    mask = allowed.where(0.0, -INF).to_dtype(dtype) if additive else allowed

    def attend(*inputs):
        out = sh.scaled_dot_product_attention(*inputs, mask)
        grads = out.sum().backward()
        return [out, *(grads[x] for x in inputs)]

    inputs = [sh.tensor([[1.0, 2.0], [3.0, 4.0]], dtype, requires_grad=True) for _ in range(3)]
    zeros = [[0, 0], [0, 0]]
    assert [x.tolist() for x in run(attend, *inputs)] == [[[1, 2], [0, 0]], zeros, zeros, [[1, 1], [0, 0]]]


@pytest.mark.parametrize(
    "greatest",
    [
        sh.max,
        lambda x: -(-x).min(),
        lambda x: x[None].max_pool1d(3).sum(),
        lambda x: x[None, None].adaptive_max_pool2d(1).sum(),
        lambda x: x[0].maximum(x[1]),
    ],
)
def test_ties_share_the_gradient(run, greatest):
    assert run(sh.grad(greatest), sh.tensor([5.0, 5.0, 1.0])).tolist() == [0.5, 0.5, 0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (sh.mean, 40000),
        (lambda x: x[None].avg_pool1d(2), 40000),
        (lambda x: x[None, None].global_avg_pool2d(), 40000),
        (lambda x: sh.mae_loss(x, x.zeros_like()), 40000),
        (lambda x: sh.rmse_loss(x, x.zeros_like()), 40000),
        (lambda x: x.rms_norm(2)[0], 1),
        (lambda x: (x * sh.tensor([1, -1], sh.f16)).std(correction=0), 40000),
        (lambda x: sh.concat([x, -x[:1]]).sum(), 40000),
        (lambda x: x @ sh.tensor([2, -1], sh.f16), 40000),
    ],
)
def test_f16_accumulates_in_f32(run, function, expected):
    result = run(function, sh.tensor([40000, 40000], sh.f16))
    assert (result.dtype, result.item()) == (sh.f16, expected)


def test_a_transposed_tensor_leaves_in_logical_order(tmp_path):
    x = sh.arange(6).reshape[2, 3]().transpose()
    sh.io.save_safetensors(tmp_path / "x.safetensors", {"x": x})
    for found in (sh.io.load_safetensors(tmp_path / "x.safetensors")["x"], np.from_dlpack(x)):
        assert found.tolist() == [[0, 3], [1, 4], [2, 5]]


LOGITS = [[1e4, -1e4, -INF], [-1e4, 1e4, 0.0]]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda x: sh.cross_entropy(x, sh.tensor([1, 1])), 1e4),
        (lambda x: sh.cross_entropy(x, sh.tensor([2, 0]), ignore_index=2), 2e4),
        (lambda x: sh.cross_entropy(x, sh.tensor([-100, -100])), 0),
        (lambda x: sh.cross_entropy(x, sh.tensor([2, 0]), weight=sh.tensor([1.0, 1.0, 0.0])), 2e4),
        (lambda x: sh.cross_entropy(x, sh.tensor([0, 1]), label_smoothing=0.1), 1e3),
        (lambda x: sh.cross_entropy(x, sh.tensor([[0.5, 0.5, 0.0], [0.0, 1.0, 0.0]])), 5e3),
        (
            lambda x: sh.binary_cross_entropy_with_logits(x, x.zeros_like(), reduction="sum"),
            2e4 + math.log(2),
        ),
        (lambda x: sh.kl_div(x.log_softmax(), sh.eye(2, 3).flip(0), reduction="batchmean"), 2e4),
        (lambda x: x.logsumexp(1).sum(), 2e4),
        (lambda x: (x - INF).logsumexp(1).exp().sum(), 0),
    ],
)
def test_losses_stay_finite(run, loss, expected):
    value, slope = run(sh.value_and_grad(loss), sh.tensor(LOGITS))
    assert value.item() == pytest.approx(expected)
    assert slope.isfinite().all()


def test_a_dtype_in_the_place_of_a_number_is_named():
    with pytest.raises(TypeError, match="cannot call normal with the dtype bf16 in place of a number"):
        sh.normal((2,), sh.bf16)
