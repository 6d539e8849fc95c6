"""Building without values, stored dtypes, memory maps and shards."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import shaped as sh
from shaped import nn


class Tied(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(10, 4, padding_idx=0)
        self.norm = nn.BatchNorm1d(4)
        self.gain = nn.Parameter(sh.normal((4,)))
        self.head = nn.Linear(4, 10)
        self.head.weight = self.embed.weight
        self.table = nn.Buffer(sh.arange(4).to_dtype(sh.f32), persistent=False)
        for parameter in self.parameters():
            parameter.assign(parameter * 0.5)

    def __call__(self, tokens):
        return self.head(self.norm(self.embed(tokens)) * self.gain + self.table)


def empty(build=Tied):
    with nn.uninitialized():
        return build()


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_model_runs_and_trains_as_the_saved_one(tmp_path, mode, mmap):
    saved, model, tokens = Tied(), empty(), sh.tensor([1, 2, 3])
    sh.io.save_safetensors(path := tmp_path / "model.safetensors", saved.state_dict())
    stored = path.read_bytes()
    model.load_state_dict(sh.io.load_safetensors(path, mmap=mmap))
    losses = []
    for each in (saved, model):
        optimizer = sh.optim.SGD(each.parameters(), lr=0.1)

        def step(tokens, each=each, optimizer=optimizer):
            loss = sh.cross_entropy(each(tokens), tokens)
            optimizer.step(loss.backward())
            return loss

        run = mode(step)
        losses.append([run(tokens).item() for _ in range(3)])
    assert losses[0] == losses[1] and losses[0][2] < losses[0][0]
    assert path.read_bytes() == stored


USES = {
    "call": lambda model, _: model(sh.tensor([1, 2])),
    "sum": lambda model, _: model.gain.sum(),
    "with itself": lambda model, _: model.gain * model.gain,
    "compared": lambda model, _: model.gain == model.gain,
    "number": lambda model, _: 1 - model.gain,
    "slice": lambda model, _: model.gain[1:],
    "copy": lambda model, _: copy.deepcopy(model).gain.exp(),
    "converted": lambda model, _: model.to_dtype(sh.bf16).gain.exp(),
    "list": lambda model, _: model.gain.tolist(),
    "jit": lambda model, _: sh.jit(lambda x: x * model.gain)(sh.ones((4,))),
    "vmap": lambda model, _: sh.vmap(lambda x: x * model.gain)(sh.ones((2, 4))),
    "save": lambda model, path: sh.io.save_safetensors(path, model.state_dict()),
}


@pytest.mark.parametrize("use", USES)
def test_an_unloaded_weight_cannot_be_used(use, tmp_path):
    with pytest.raises(sh.StateError, match=r"never loaded:\n.* made at test_large_models\.py:\d+"):
        USES[use](empty(), tmp_path / "model.safetensors")
    assert not list(tmp_path.iterdir())


def test_what_a_partial_load_leaves_out_is_named():
    model, part = empty(), Tied().state_dict()
    del part["gain"], part["embed.weight"]
    model.load_state_dict(model.state_dict() | part)
    assert model.embed.weight.tolist() == part["head.weight"].tolist()
    with pytest.raises(sh.StateError, match="gain was made at"):
        model(sh.tensor([1, 2]))
    model.gain.assign(sh.ones((4,)))
    assert model(sh.tensor([1, 2])).isfinite().all()


@pytest.mark.parametrize(
    "build", [lambda: nn.Transformer(8, 2, 1, 1, 8), lambda: nn.LSTM(3, 4), lambda: nn.Conv2d(2, 3, 3)]
)
def test_layers_draw_nothing(build):
    before = sh.default_generator.get_state().item()
    model = empty(build)
    assert sh.default_generator.get_state().item() == before
    model.load_state_dict(state := build().state_dict())
    assert all(value.tolist() == state[name].tolist() for name, value in model.state_dict().items())


def test_stored_dtypes_are_kept_or_nothing_is():
    model, state = empty(), Tied().to_dtype(sh.bf16).state_dict()
    with pytest.raises(sh.StateError, match="extra is unexpected"):
        model.load_state_dict(state | {"extra": sh.ones(())}, keep_dtype=True)
    assert model.gain.dtype is sh.f32
    model.load_state_dict(state, keep_dtype=True)
    assert {each.dtype for each in model.parameters()} == {sh.bf16}
    assert (model.norm.running_var.dtype, model.norm.num_batches_tracked.dtype) == (sh.f32, sh.i64)
    assert model.gain.tolist() == state["gain"].tolist()


@pytest.fixture
def sharded(tmp_path):
    config = transformers.GPT2Config(n_layer=2, n_embd=16, n_head=2, vocab_size=50, n_positions=8)
    model = transformers.GPT2Model(config).to(torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    return model, tmp_path / "model.safetensors.index.json"


@pytest.mark.parametrize("mmap", [False, True])
def test_shards_that_transformers_wrote(sharded, mmap):
    model, index = sharded
    assert len(list(index.parent.glob("*.safetensors"))) > 2
    wanted = {name: value.tolist() for name, value in model.state_dict().items()}
    for path in (index, index.parent):
        assert {name: x.tolist() for name, x in sh.io.load_safetensors(path, mmap=mmap).items()} == wanted
    with pytest.raises(sh.FileFormatError, match="max_bytes"):
        sh.io.load_safetensors(index, mmap=mmap, max_bytes=10_000)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("absent.safetensors", "shards are missing: absent"),
        ("../model.safetensors", "not a file beside it"),
        (3, "not a file beside it"),
        (None, "lacks 'extra'"),
    ],
)
def test_a_wrong_index_is_refused(sharded, entry, cause):
    _, index = sharded
    places = json.loads(index.read_bytes())["weight_map"]
    index.write_text(json.dumps({"weight_map": places | {"extra": entry or places["wte.weight"]}}))
    with pytest.raises(sh.FileFormatError, match=cause):
        sh.io.load_safetensors(index)


@pytest.mark.parametrize("mmap", [False, True])
def test_floats_are_converted_as_they_are_read(tmp_path, mmap):
    stored = {
        "x": sh.normal((600, 1000)),
        "n": sh.arange(3),
        "one": sh.tensor(-np.inf),
        "none": sh.zeros((0,)),
    }
    sh.io.save_safetensors(path := tmp_path / "x", stored)
    for dtype in (sh.bf16, sh.f32, sh.f64):
        for name, found in sh.io.load_safetensors(path, mmap=mmap, dtype=dtype).items():
            wanted = stored[name] if name == "n" else stored[name].to_dtype(dtype)
            assert found.dtype is wanted.dtype and np.array_equal(found.numpy(), wanted.numpy())
    with pytest.raises(sh.FileFormatError, match="max_bytes"):
        sh.io.load_safetensors(path, mmap=mmap, dtype=sh.f64, max_bytes=3_000_000)
    with pytest.raises(TypeError, match="must be a float dtype"):
        sh.io.load_safetensors(path, dtype=sh.i32)
    sh.io.save_safetensors(path, {"x": sh.tensor([1.0, 1e6])})
    with pytest.raises(sh.FileFormatError, match="'x' holds a number that is too large for f16"):
        sh.io.load_safetensors(path, mmap=mmap, dtype=sh.f16)


def test_a_mapped_file_can_be_saved_over(tmp_path):
    sh.io.save_safetensors(path := tmp_path / "x", {"x": sh.arange(5000), "none": sh.zeros((0, 2))})
    row = sh.io.load_safetensors(path, mmap=True)["x"][4000:]
    sh.io.save_safetensors(path, {"x": -row})
    assert row.tolist() == list(range(4000, 5000))


PEAK = """
import re, sys
import shaped as sh
from shaped import nn
def kilobytes(name): return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
sh.io.load_metadata(sys.argv[1]), sh.ones((1024, 1024), sh.bf16).to_dtype(sh.f32)
before = kilobytes("VmRSS")
with nn.uninitialized():
    model = nn.Sequential(*[nn.Linear(1024, 1024, bias=False) for _ in range(48)])
model.load_state_dict(sh.io.load_safetensors(sys.argv[1], mmap={}), keep_dtype={})
assert all(each.numpy().view("u1").max() for each in model.parameters())
print((kilobytes("VmHWM") - before) * 1024 / sum(each.numpy().nbytes for each in model.parameters()))
"""


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    weight, path = sh.ones((1024, 1024), sh.bf16), tmp_path_factory.mktemp("large") / "model"
    sh.io.save_safetensors(path, {f"{at}.weight": weight for at in range(48)})
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(("mmap", "keep_dtype"), [(False, True), (True, True), (True, False)])
def test_the_peak_is_near_the_size_of_the_weights(large_file, mmap, keep_dtype):
    command = [sys.executable, "-c", PEAK.format(mmap, keep_dtype), large_file]
    assert 0.8 < float(subprocess.run(command, capture_output=True, check=True).stdout) < 1.2
