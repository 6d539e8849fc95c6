"""Asking for the device, and what crosses its border."""

import pickle
import sys

import numpy as np
import pytest
import torch

import shaped as sh
from shaped.compiler.cuda.device import device


def test_a_missing_cupy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(sh.DeviceError, match=r"without CuPy: install shaped's 'cuda' extra"):
        device.__wrapped__()


def test_a_missing_gpu_is_named(standin):
    if standin is None:
        pytest.skip("there is a GPU")
    with pytest.raises(sh.DeviceError, match="without an NVIDIA GPU and a CUDA 13 driver: cudaError"):
        device.__wrapped__()


def test_a_second_gpu_is_refused():
    assert sh.ones((1,), device="cuda:0").device is sh.ones((1,)).to("cuda").device
    with pytest.raises(sh.DeviceError, match="CUDA_VISIBLE_DEVICES"):
        sh.ones((1,), device="cuda:1")


def test_devices_do_not_mix(mode):
    with pytest.raises(sh.DeviceError, match="cannot add tensors on cuda and cpu"):
        mode(sh.add)(sh.ones((2,), device="cuda"), sh.ones((2,)))


def test_the_gradient_returns_to_its_device(mode):
    x = sh.tensor([1.0, 2.0], requires_grad=True)
    gradient = mode(lambda x: x.to("cuda").square().sum().backward()[x])(x)
    assert (gradient.device.name, gradient.tolist()) == ("cpu", [2, 4])


def test_text_pickles_and_files(tmp_path):
    x = sh.tensor([[1, 2], [3, 4]], device="cuda").transpose()
    assert repr(x[0]) == "tensor([1, 3], shape=(2,), dtype=i64, device='cuda')"
    copy = pickle.loads(pickle.dumps(x))
    assert (copy.device, copy.tolist()) == (x.device, [[1, 3], [2, 4]])
    saved, loaded = (sh.nn.Linear(2, 3).to("cuda") for _ in "ab")
    sh.io.save_safetensors(tmp_path / "layer.safetensors", saved.state_dict())
    loaded.load_state_dict(sh.io.load_safetensors(tmp_path / "layer.safetensors"))
    assert (loaded.weight == saved.weight).all().item()


def test_masks_and_python_functions():
    x = sh.tensor([[1, -2], [-3, 4]], device="cuda")
    assert x[x < 0].tolist() == [-2, -3]
    assert x.apply_binaryf(2, max).tolist() == [[2, 2], [2, 4]]


def test_dlpack_stays_on_the_device(events):
    x = sh.tensor([[1.0, 2.0], [3.0, 4.0]], device="cuda").transpose()
    copy = sh.from_dlpack(x)
    assert (x.__dlpack_device__()[0], copy.device, events["download"]) == (2, x.device, 0)
    assert copy._data.data.mem is not x._data.data.mem
    assert copy.tolist() == sh.from_dlpack(x, device="cpu").tolist() == [[1, 3], [2, 4]]


def test_exchange_with_pytorch(standin):
    if standin is not None or not torch.cuda.is_available():
        pytest.skip("it needs a GPU, and PyTorch built for it")
    theirs = torch.arange(6.0, device="cuda").reshape(2, 3).T
    ours = sh.from_dlpack(theirs)
    theirs += 1
    back = torch.from_dlpack(ours)
    back += 1
    assert (ours.device.name, back.device.type) == ("cuda", "cuda")
    assert (ours + 1).tolist() == back.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    "kernel",
    [
        lambda xp, x: np.asarray(x),
        lambda xp, x: np.sin(x),
        lambda xp, x: x + np.ones(2),
        lambda xp, x: list(x),
    ],
)
def test_the_stand_in_refuses_implicit_transfers(kernel, events):
    careless = sh.register_op("careless", rule=lambda x: x, kernel=kernel)
    with pytest.raises(TypeError):
        careless(sh.ones((2,), device="cuda"))


def test_the_stand_in_refuses_what_cupy_would(events):
    x = sh.ones((2,), device="cuda")._data
    with pytest.raises(TypeError, match="unexpected keyword argument 'initial'"):
        x.sum(initial=1)
