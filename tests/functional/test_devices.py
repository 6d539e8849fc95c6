"""The ops keep to a tensor's device. The second device here is NumPy again, and counts its transfers."""

import numpy as np
import pytest

import shaped as sh


@pytest.fixture
def downloads():
    return []


@pytest.fixture
def device(downloads):
    return sh.Device("other", np, np.array, lambda array: downloads.append(array) or np.array(array))


def test_a_model_runs_without_a_transfer(device, downloads):
    x = sh.normal((2, 3, 6, 6), device=device, requires_grad=True)
    h = x.conv2d(sh.ones((4, 3, 3, 3), device=device), padding=1).group_norm(2).gelu().max_pool2d(2)
    h = h.interpolate(5, mode="bilinear").adaptive_avg_pool2d(3).dropout().flatten(2)
    h = sh.scaled_dot_product_attention(h, h, h, is_causal=True)[:, [0, 1]].tril().sort()[0].sum(1)
    labels = sh.randint(0, 9, (2,), device=device)
    loss = sh.cross_entropy(h, labels, label_smoothing=0.1) + sh.where(labels > 0.5, 1.0, 0.0).sum()
    assert (loss.backward()[x].device, downloads) == (device, [])


def test_the_gradient_returns_to_its_device(device):
    x = sh.tensor([1.0, 2.0], requires_grad=True)
    gradient = x.to(device).square().sum().backward()[x]
    assert (gradient.device, gradient.tolist()) == (x.device, [2, 4])


def test_devices_do_not_mix(device):
    with pytest.raises(sh.DeviceError, match="cannot add tensors on other and cpu"):
        sh.ones((2,), device=device) + sh.ones((2,))
