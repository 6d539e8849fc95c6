"""State finds its parameter again, however the code that builds the run has been rearranged."""

from pathlib import Path

import pytest

import shaped as sh
from shaped import nn, optim
from shaped.io import load_checkpoint, save_checkpoint

LISTINGS = {
    "whole": lambda model: model.parameters(),
    "layer by layer": lambda model: [each for layer in model.modules()[1:] for each in layer.parameters()],
    "groups": lambda model: [
        {"params": layer.parameters(), "lr": 0.1 if layer is model.q else 0.3}
        for layer in model.modules()[1:]
    ],
}


def build(order, listing="whole"):
    model = nn.Module()
    for name in order:
        setattr(model, name, sh.jit(nn.PReLU()) if name == "j" else nn.PReLU())
    optimizer = optim.Adam(LISTINGS[listing](model), lr=0.1)
    return {"model": model, "optimizer": optimizer, "schedule": optim.ExponentialLR(optimizer, 0.5)}


def trained(run):
    model, x = run["model"], -sh.ones((1,))
    for _ in range(3):
        run["optimizer"].step((model.q(x).square() * 100 - model.k(x) * 0.01).sum().backward())
        run["schedule"].step()
    return model.q.weight.item(), model.k.weight.item()


@pytest.mark.parametrize("listing", LISTINGS)
def test_layers_may_be_defined_in_another_order(listing, tmp_path):
    old, new = build("qk", listing), build("kq", listing)
    trained(old)
    save_checkpoint(tmp_path / "run", old)
    load_checkpoint(tmp_path / "run", new)
    assert trained(new) == trained(old)


def test_each_part_may_be_kept_on_its_own(tmp_path):
    old, by_file, by_dict = build("qk"), build("kq"), build("kq")
    trained(old)
    for name in reversed(old):
        save_checkpoint(tmp_path / name, {name: old[name]})
        load_checkpoint(tmp_path / name, {name: by_file[name]})
        by_dict[name].load_state_dict(old[name].state_dict())
    assert trained(by_file) == trained(by_dict) == trained(old)


def test_the_state_of_another_parameter_is_refused(tmp_path):
    model = build("qk")["model"]
    save_checkpoint(tmp_path / "run", {"model": model, "optimizer": optim.Adam(model.q.parameters())})
    with pytest.raises(sh.StateError, match="not optimized here"):
        load_checkpoint(tmp_path / "run", {"model": model, "optimizer": optim.Adam(model.k.parameters())})


def test_version_1_with_groups_and_a_layer_that_it_did_not_store():
    """The sample holds `build("jqk", "groups")` after `trained`."""
    run, unbroken = build("jqk", "groups"), build("qk", "groups")
    with pytest.warns(RuntimeWarning, match=r"did not store.*model/j\.weight"):
        load_checkpoint(Path(__file__).parent / "samples" / "checkpoint-v1-groups.safetensors", run)
    trained(unbroken)
    assert trained(run) == pytest.approx(trained(unbroken))


def test_a_dict_of_parameters_is_a_part(tmp_path):
    def built(order, start):
        weights = {name: nn.Parameter(sh.tensor(start)) for name in order}
        optimizer = optim.Adam(weights.values())
        weights["more"] = [{"plain": sh.tensor(start, requires_grad=True)}, nn.PReLU(init=start)]
        return {"weights": weights, "optimizer": optimizer}

    def step(run):
        run["optimizer"].step((run["weights"]["a"] * 9 - run["weights"]["b"]).backward())
        plain, layer = run["weights"]["more"][0]["plain"], run["weights"]["more"][1]
        return [each.item() for each in (run["weights"]["a"], plain, layer.weight)], plain.requires_grad

    old, new = built("ab", 1.0), built("ba", 2.0)
    step(old)
    save_checkpoint(tmp_path / "run", old)
    load_checkpoint(tmp_path / "run", new)
    assert step(new) == step(old)


def test_only_resuming_restores_the_default_generator(tmp_path):
    run = build("qk")
    run |= {"ema": nn.EMA(run["model"]), "random": sh.default_generator}
    save_checkpoint(tmp_path / "run", run)
    saved = sh.normal(()).item()
    for names, is_restored in [
        (["model"], False),
        (["model", "ema"], False),
        (["optimizer"], True),
        (["random"], True),
    ]:
        sh.seed(1)
        load_checkpoint(tmp_path / "run", {name: run[name] for name in names})
        assert sh.normal(()).item() == (
            saved if is_restored else sh.normal((), generator=sh.Generator(1)).item()
        )
