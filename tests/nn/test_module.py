import copy
import pickle

import numpy as np
import pytest

import shaped as sh
from shaped import nn, optim


class Tied(nn.Module):
    def __init__(self):
        self.embedding = nn.Embedding(5, 3)
        self.blocks = {"main": [nn.Linear(3, 3), nn.BatchNorm1d(3)]}
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.cache = nn.Buffer(sh.zeros((2,)), persistent=False)
        self.head.owner = self

    def __call__(self, tokens):
        linear, norm = self.blocks["main"]
        return self.head(norm(linear(self.embedding(tokens))))


def values(stateful):
    return {name: each.tolist() for name, each in stateful.state_dict().items()}


def train(model, optimizer):
    optimizer.step(sh.cross_entropy(model(sh.tensor([0, 1, 2])), sh.tensor([1, 2, 3])).backward())


def test_finds_parameters_in_containers_once():
    assert [name for name, _ in Tied().named_parameters()] == [
        "embedding.weight",
        "blocks.main.0.weight",
        "blocks.main.0.bias",
        "blocks.main.1.weight",
        "blocks.main.1.bias",
    ]


def test_state_has_every_name_of_a_tied_weight_and_no_cache():
    state = Tied().state_dict()
    assert {"embedding.weight", "head.weight", "blocks.main.1.running_var"} <= state.keys()
    assert "cache" not in state


def test_a_state_dict_is_a_snapshot():
    model = Tied()
    state, before = model.state_dict(), values(model)
    train(model, optim.SGD(model.parameters(), lr=1))
    assert {name: each.tolist() for name, each in state.items()} == before != values(model)


def test_loading_lists_every_fault_and_changes_nothing():
    model, state = Tied(), Tied().state_dict()
    before = values(model)
    del state["blocks.main.0.bias"]
    state["blocks.main.0.weight"] = sh.zeros((3, 4))
    state["blocks.main.1.weight"] = np.ones(3)
    state["blocks.main.1.bias"] = sh.zeros((3,), sh.i64)
    state["head.weight"] += 1
    state["extra"] = sh.zeros(())
    with pytest.raises(sh.StateError) as raised:
        model.load_state_dict(state)
    assert raised.value.faults == [
        "head.weight differs from embedding.weight, to which it is tied",
        "blocks.main.0.weight has shape (3, 4), not (3, 3)",
        "blocks.main.0.bias is missing",
        "blocks.main.1.weight is numpy.ndarray: convert it with shaped.tensor",
        "blocks.main.1.bias has dtype i64, not f32",
        "extra is unexpected",
    ]
    assert values(model) == before


def test_loading_converts_floats_and_needs_one_name_of_a_tied_weight():
    source, model = Tied().to_dtype(sh.bf16), Tied()
    model.load_state_dict({name: each for name, each in source.state_dict().items() if name != "head.weight"})
    assert model.head.weight.dtype is sh.f32
    assert values(model) == values(source)


@pytest.mark.parametrize("wrong", ["weights.safetensors", nn.Linear(2, 2), None])
def test_loading_needs_a_mapping(wrong):
    with pytest.raises(TypeError, match="pass a dict of tensors"):
        nn.Linear(2, 2).load_state_dict(wrong)


def test_frozen_parameters_stay_while_others_train(mode):
    model = Tied()
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    step = mode(lambda: train(model, optimizer))
    step()
    model.embedding.freeze()
    before = values(model)
    step()
    after = values(model)
    assert after["head.weight"] == before["head.weight"]
    assert after["blocks.main.0.weight"] != before["blocks.main.0.weight"]
    model.unfreeze()
    step()
    assert values(model)["head.weight"] != before["head.weight"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copied_run_goes_on_alike_and_apart(clone):
    model = Tied()
    model.blocks["main"][0].bias.freeze()
    optimizer = optim.Adam(model.parameters(), lr=0.1)
    schedule = optim.ExponentialLR(optimizer, 0.5)
    train(model, optimizer)
    runs = [clone((model, optimizer, schedule)), (model, optimizer, schedule)]
    for each_model, each_optimizer, each_schedule in runs:
        assert optimizer.lr == 0.1
        each_schedule.step()
        train(each_model, each_optimizer)
    assert list(map(values, runs[0])) == list(map(values, runs[1]))
    assert runs[0][0].head.weight is runs[0][0].embedding.weight


def test_summary_counts_a_tied_weight_once_and_leaves_the_model_alone():
    model = Tied()
    model.blocks["main"][0].freeze()
    before = values(model)
    assert model.summary(sh.tensor([0, 1])).splitlines() == [
        "Name           Module       Output  Shapes                                  Parameters",
        "               Tied         (2, 5)",
        "embedding      Embedding    (2, 3)  weight (5, 3)                                   15",
        "blocks.main.0  Linear       (2, 3)  weight (3, 3) frozen, bias (3,) frozen          12",
        "blocks.main.1  BatchNorm1d  (2, 3)  weight (3,), bias (3,)                           6",
        "head           Linear       (2, 5)",
        "33 parameters, 21 trainable",
    ]
    assert model.training
    assert values(model) == before


def test_containers():
    x = sh.tensor([-1.0, 2.0])
    assert nn.Sequential(sh.neg, nn.ReLU())(x).tolist() == [1, 0]
    assert nn.Residual(sh.neg, nn.ReLU())(x).tolist() == [0, 2]
    assert nn.AddInto(sh.square, nn.ReLU())(x).tolist() == [1, 6]
    assert nn.Sequential(nn.SplitInto(sh.neg, sh.square), nn.AddInto(nn.ReLU(), sh.neg))(x).tolist() == [
        0,
        -4,
    ]
    stack = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Residual(nn.PReLU()))
    assert list(stack.state_dict()) == ["0.weight", "0.bias", "2.0.weight"]
    assert stack[:2](x).tolist() == stack[0](x).relu().tolist()


def test_a_slice_of_a_subclass_with_its_own_initializer():
    class Twice(nn.Sequential):
        def __init__(self, layer):
            super().__init__(layer, layer)

    assert Twice(sh.neg)[:1](sh.ones(())).item() == -1


@pytest.mark.parametrize(
    ("layer", "advice"), [([nn.ReLU()], "each layer as an argument"), (nn.ReLU, "build it")]
)
def test_a_container_needs_layers(layer, advice):
    with pytest.raises(TypeError, match=advice):
        nn.Sequential(layer)


def test_a_module_that_defines_only_forward_is_told_so():
    class Ported(nn.Module):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match="name it __call__"):
        Ported()(sh.ones(()))


@pytest.mark.parametrize(("dtype", "tolerance"), [(sh.f32, 1e-5), (sh.bf16, 4e-3)])
def test_ema_trails_parameters_and_copies_buffers(dtype, tolerance, mode):
    model = nn.BatchNorm1d(1).to_dtype(dtype)
    ema = nn.EMA(model, decay=0.999)
    model.weight.assign(model.weight * 2)
    model.running_mean.assign(model.running_mean + 3)
    update = mode(lambda: ema.update())
    for _ in range(300):
        update()
    assert ema.module.weight.item() == pytest.approx(2 - 0.999**300, rel=tolerance)
    assert ema.module.running_mean.item() == 3
    assert model.training and not ema.module.training
