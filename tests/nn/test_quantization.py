"""Quantised layers give what plain ones give with the same, rounded weights."""

import copy
import pickle

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import nn


def unpacked(state, bits, width):
    """The stored format, read with NumPy alone."""
    codes = state["weight.codes"].numpy().astype(np.int32)
    if bits == 4:
        codes = np.concatenate([(codes & 15) - 8, codes >> 4], -1)
    scales = state["weight.scales"].numpy().astype(np.float32)
    return (codes * scales[..., None]).reshape(len(codes), -1)[:, :width].astype(np.float32)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("shape", "group_size"), [((64,), 32), ((1, 1, 70), 32), ((3, 5, 70), 16), ((0, 9), 2)]
)
def test_products_and_their_gradients(bits, shape, group_size, mode):
    layer = nn.quantize(nn.Linear(shape[-1], 7), bits, group_size=group_size)
    weight = torch.tensor(unpacked(layer.state_dict(), bits, shape[-1]))
    assert layer.weight.tolist() == weight.tolist()

    def run(x):
        y = layer(x)
        gradients = y.square().sum().backward()
        return y, gradients[x], gradients[layer.bias]

    x = sh.normal(shape, requires_grad=True)
    theirs, bias = (torch.tensor(each.numpy(), requires_grad=True) for each in (x, layer.bias))
    y = torch.nn.functional.linear(theirs, weight, bias)
    for found, wanted in zip(
        mode(run)(x), (y, *torch.autograd.grad(y.square().sum(), (theirs, bias))), strict=True
    ):
        np.testing.assert_allclose(found.numpy(), wanted.detach().numpy(), atol=2e-5)


@pytest.mark.parametrize("rows", [1, 40])
def test_a_layer_in_bf16_and_its_gradient(rows, mode):
    layer = nn.quantize(nn.Linear(512, 160, bias=False).to_dtype(sh.bf16), 4)
    weight = unpacked(layer.state_dict(), 4, 512)
    x = sh.normal((rows, 512), dtype=sh.bf16, requires_grad=True)
    y, gradient = mode(lambda x: (y := layer(x), y.sum().backward()[x]))(x)
    assert y.dtype is gradient.dtype is sh.bf16
    np.testing.assert_allclose(y.to_dtype(sh.f32).numpy(), x.to_dtype(sh.f32).numpy() @ weight.T, atol=0.02)
    np.testing.assert_allclose(gradient.to_dtype(sh.f32).numpy()[-1], weight.sum(0), atol=0.02)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_the_error_is_less_than_with_the_largest_element_as_the_scale(bits, scale):
    groups = np.random.default_rng(0).standard_t(5, (600, 32)).astype(np.float32)
    groups[0] = 0
    layer = nn.Linear(320, 60, bias=False)
    layer.weight.assign(sh.tensor(groups.reshape(60, 320) * np.float32(scale)))
    ours = nn.quantize(layer, bits).weight.numpy().reshape(600, 32) / np.float32(scale)
    peak = np.take_along_axis(groups[1:], np.abs(groups[1:]).argmax(1)[:, None], 1)
    step = peak / (-8 if bits == 4 else 127)
    plain = np.minimum(np.rint(groups[1:] / step), 2 ** (bits - 1) - 1) * step
    assert not ours[0].any()
    assert np.square(ours - groups).sum() < 0.97 * np.square(plain - groups[1:]).sum()


class Tied(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(50, 48)
        self.layers = [nn.TransformerEncoderLayer(48, 2, 64, dropout=0.0)]
        self.head = nn.Linear(48, 50, bias=False)
        self.head.weight = self.embed.weight

    def __call__(self, tokens):
        hidden = self.layers[0](self.embed(tokens))
        return self.head(hidden) + hidden @ self.embed.weight.transpose()


def test_a_model_keeps_its_ties_and_nearly_its_results(mode):
    model, tokens = Tied(), sh.tensor([3, 1, 49])
    before = model(tokens)
    assert nn.quantize(model) is model and model.head.weight is model.embed.weight
    assert "head.weight" not in dict(model.named_parameters())
    assert 0 < (mode(lambda x: model(x))(tokens) - before).abs().max() < 0.01 * before.abs().max()
    with pytest.raises(IndexError, match="index 50 is out of range"):
        model(sh.tensor([50]))
    with pytest.raises(sh.ShapeError, match="the weight takes 48"):
        model.head(sh.ones((2, 47)))


def test_a_compiled_function_follows_quantisation_and_loading():
    layer, other, x = nn.Linear(32, 4), nn.quantize(nn.Linear(32, 4), 4), sh.normal((32,))
    run = sh.jit(lambda x: layer(x))
    for change in (int, lambda: nn.quantize(layer, 4), lambda: layer.load_state_dict(other.state_dict())):
        change()
        for _ in range(3):
            np.testing.assert_allclose(run(x).numpy(), layer(x).numpy(), atol=1e-5)
    assert layer(x).tolist() == other(x).tolist()


@pytest.mark.parametrize("bits", [4, 8])
def test_saving_loading_and_copying(bits, tmp_path):
    model, tokens = nn.quantize(Tied(), bits, embedding_bits=bits), sh.tensor([3, 1])
    sh.io.save_safetensors(tmp_path / "model", model.state_dict())
    with nn.uninitialized():
        loaded = Tied()
    with pytest.raises(sh.StateError, match="never loaded"):
        nn.quantize(loaded, bits, embedding_bits=bits)(tokens)
    loaded.load_state_dict(sh.io.load_safetensors(tmp_path / "model"))
    for each in (loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert each(tokens).tolist() == model(tokens).tolist()
        assert each.head.weight is each.embed.weight


def test_a_conversion_changes_the_dtype_of_results_alone():
    model = nn.quantize(Tied())
    weight = model.embed.weight.detach()
    assert model.to_dtype(sh.f16)(sh.tensor([1])).dtype is model.embed.weight.dtype is sh.f16
    assert model.to_dtype(sh.f32).embed.weight.tolist() == weight.tolist()


def test_adapters_train_through_it(mode):
    first, last = nn.quantize(nn.Linear(32, 32, bias=False), 4), nn.quantize(nn.Linear(32, 8, bias=False), 4)
    down, up = nn.Linear(32, 4, bias=False), nn.Linear(4, 32, bias=False)
    optimizer = sh.optim.Adam([*down.parameters(), *up.parameters()], lr=0.02)
    x = sh.normal((16, 32))
    target = last(first(x) + x[:, :1]).detach()

    @mode
    def step():
        loss = sh.mse_loss(last(first(x) + up(down(x))), target)
        optimizer.step(loss.backward())
        return loss

    losses = [step().item() for _ in range(60)]
    assert losses[-1] < losses[0] / 20


@pytest.mark.parametrize("bits", [4, 8])
def test_one_row_is_multiplied_without_storing_the_weight(bits):
    layer = nn.quantize(nn.Linear(256, 512), bits).freeze()
    run = sh.jit(lambda x: layer(x))
    run(sh.ones((1, 256)))
    assert "MiB" not in run.explain() and "512.0 KiB" not in run.explain()


def test_bad_input_changes_nothing():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    for arguments in ({"bits": 3}, {"bits": 8.0}, {"embedding_bits": 16}, {"group_size": 7}):
        with pytest.raises(ValueError, match=f"cannot quantize with {next(iter(arguments))}="):
            nn.quantize(model, **arguments)
    for value in (np.inf, np.nan):
        model[1].weight.assign((sh.eye(4) > 0).where(value, model[1].weight))
        with pytest.raises(sh.StateError, match=r"1\.weight is not finite"):
            nn.quantize(model)
    assert len(model.parameters()) == 4
