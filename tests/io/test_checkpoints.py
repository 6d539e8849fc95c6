from pathlib import Path

import pytest

import shaped as sh
from shaped import nn, optim
from shaped.io import load_checkpoint, load_metadata, load_safetensors, save_checkpoint, save_safetensors

SAMPLE = Path(__file__).parent / "samples" / "checkpoint-v1.safetensors"


def build(seed, dtype=sh.f32):
    sh.seed(seed)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 2)).to_dtype(
        dtype
    )
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    inputs = sh.arange(30).reshape_like((10, 3)).to_dtype(dtype).sin()
    return {
        "model": model,
        "optimizer": optimizer,
        "schedule": optim.CosineAnnealingLR(optimizer, 12),
        "ema": nn.EMA(model, 0.9),
        "batches": sh.data.batches(inputs, sh.arange(10) % 2, batch_size=4),
        "noise": sh.Generator(seed),
    }


def train(run, mode, done=0, stop=None):
    @mode
    def step(inputs, labels):
        noisy = inputs + sh.normal(inputs.shape, dtype=inputs.dtype, generator=run["noise"])
        run["optimizer"].step(sh.cross_entropy(run["model"](noisy), labels).backward())
        run["schedule"].step()
        run["ema"].update()

    while run["batches"].epoch < 3:
        for batch in run["batches"]:
            step(*batch)
            done += 1
            if done == stop:
                return done
    return done


def bits(run):
    return {
        (name, key): tensor.numpy().tobytes()
        for name, part in run.items()
        for key, tensor in ({"": part.get_state()} if name == "noise" else part.state_dict()).items()
    }


@pytest.mark.parametrize(("dtype", "stop"), [(sh.f32, 3), (sh.bf16, 4)])
def test_a_resumed_run_equals_an_unbroken_one(dtype, stop, mode, tmp_path):
    unbroken = build(0, dtype)
    assert train(unbroken, mode) == 9
    broken = build(0, dtype)
    save_checkpoint(tmp_path / "run", broken, step=train(broken, mode, stop=stop))
    resumed = build(1, dtype)
    assert train(resumed, mode, load_checkpoint(tmp_path / "run", resumed)) == 9
    assert bits(resumed) == bits(unbroken)


@pytest.mark.parametrize("version", ["1", "2"])
def test_the_sample_of_each_version_opens(version):
    """It holds `build(0)` after four steps. Never write it again: add a sample for each new version."""
    run = build(5)
    sample = SAMPLE.with_name(f"checkpoint-v{version}.safetensors")
    assert (load_metadata(sample)["version"], load_checkpoint(sample, run)) == (version, 4)
    stored = {each.numpy().tobytes() for each in load_safetensors(sample).values()}
    assert set(bits(run).values()) | {sh.default_generator.get_state().numpy().tobytes()} == stored
    assert run["model"][3].bias.tolist() == [0.25898122787475586, 0.037061434239149094]
    assert run["optimizer"].lr == pytest.approx(0.0375)
    assert run["optimizer"].state_dict()["state.0.weight.step"].item() == 4
    assert run["batches"].epoch == 1
    assert [labels.tolist() for _, labels in run["batches"]] == [[1, 1, 0, 1], [0, 1]]


def test_one_part_loads_alone():
    model = build(5)["model"]
    load_checkpoint(SAMPLE, {"model": model})
    assert model[3].bias.tolist() == load_safetensors(SAMPLE)["model/3.bias"].tolist()


def test_one_misfit_leaves_every_part_and_the_random_state_alone():
    run = build(5)
    run |= {"optimizer": optim.SGD(run["model"].parameters(), momentum=0.9), "critic": nn.PReLU()}
    before = bits(run), sh.default_generator.get_state().item()
    with pytest.raises(sh.StateError, match=SAMPLE.name) as raised:
        load_checkpoint(SAMPLE, run)
    assert {
        "optimizer/state.0.weight.momentum_buffer is missing",
        "optimizer/state.3.bias.exp_avg is unexpected",
    } < set(raised.value.faults)
    assert raised.value.faults[-1].startswith("critic is missing: the file has model, optimizer")
    assert (bits(run), sh.default_generator.get_state().item()) == before


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"format": "pt"}, "plain weights"),
        ({"version": "3"}, "version 3.*upgrade"),
        ({"step": "x"}, "metadata"),
        ({"version": "2", "parameters": "[1]"}, "metadata"),
    ],
)
def test_other_files_are_refused(changed, cause, tmp_path):
    save_safetensors(tmp_path / "file", load_safetensors(SAMPLE), load_metadata(SAMPLE) | changed)
    with pytest.raises(sh.FileFormatError, match=f"{tmp_path}/file.*{cause}"):
        load_checkpoint(tmp_path / "file", build(0))


def test_one_wrong_bit_is_noticed(tmp_path):
    content = bytearray(SAMPLE.read_bytes())
    content[-50] ^= 1
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(sh.FileFormatError, match="checksum"):
        load_checkpoint(tmp_path / "file", build(0))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (nn.ReLU(), "name it"),
        ({"model": {}}, "it is dict"),
        ({"model": {"a": {"epoch": 3}}}, r"model\.a\.epoch.*it is int"),
        ({"model": {"a": (sh.ones(()),)}}, "tensor in a tuple"),
        ({"random": nn.ReLU()}, "another"),
        ({"a/b": nn.ReLU()}, "another"),
    ],
)
def test_bad_parts(parts, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        save_checkpoint(tmp_path / "file", parts)
