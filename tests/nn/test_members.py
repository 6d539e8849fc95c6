"""However a module holds a layer, the layer is trained, saved, switched and copied with it."""

import copy
import functools
import logging
import operator
import weakref
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import shaped as sh
from shaped import nn, optim


@dataclass(slots=True)
class Record:
    layer: object


class Helper:
    def __init__(self, layer, owner=None):
        self.layer, self.owner = layer, owner

    def run(self, x):
        return self.layer(x)


def applied(x, layer):
    return layer(x)


def itself(held):
    return held


HOLDERS = {
    "jit": (sh.jit, itself, "held"),
    "jitted method": (lambda layer: sh.jit(layer.__call__), itself, "held"),
    "jitted closure": (lambda layer: sh.jit(lambda x: layer(x)), itself, "held.layer"),
    "jit in a container": (lambda layer: nn.Sequential(sh.jit(layer)), itself, "held.0"),
    "method": (lambda layer: Helper(layer).run, itself, "held.layer"),
    "partial": (lambda layer: functools.partial(applied, layer=layer), itself, "held.layer"),
    "closure": (lambda layer: lambda x: layer(x), itself, "held.layer"),
    "default": (lambda layer: lambda x, own=layer: own(x), itself, "held.defaults.0"),
    "dataclass": (Record, lambda held: held.layer, "held.layer"),
    "object": (Helper, lambda held: held.layer, "held.layer"),
    "deque": (lambda layer: deque([layer]), lambda held: held[0], "held.0"),
    "array": (lambda layer: np.array([Record(layer)]), lambda held: held[0].layer, "held.0.layer"),
    "nested": (
        lambda layer: SimpleNamespace(a={"b": deque([(Record(layer),)])}),
        lambda held: held.a["b"][0][0].layer,
        "held.a.b.0.0.layer",
    ),
}


class Net(nn.Module):
    def __init__(self, how):
        self.how, self.held = how, HOLDERS[how][0](nn.Sequential(nn.Linear(4, 4, bias=False), nn.Dropout()))

    def __call__(self, x):
        return HOLDERS[self.how][1](self.held)(x)


@pytest.mark.parametrize("how", HOLDERS)
def test_a_held_layer_is_part_of_the_model(how, mode):
    model, x = Net(how).eval(), sh.ones((4,))
    twin = copy.deepcopy(model)
    ((name, before),) = model.state_dict().items()
    assert name == f"{HOLDERS[how][2]}.0.weight"
    optimizer = optim.SGD(model.parameters(), lr=1.0)
    mode(lambda: optimizer.step(model(x).sum().backward()))()
    np.testing.assert_allclose(model(x).numpy(), (before - 1).sum(1).numpy(), atol=1e-5)
    np.testing.assert_allclose(twin(x).numpy(), before.sum(1).numpy(), atol=1e-5)


def test_a_second_way_to_a_layer_adds_no_name_and_a_callback_does_not_adopt_its_owner():
    model = nn.Module()
    model.head = nn.Linear(2, 2, bias=False)
    fast, model.body = sh.jit(model.head), nn.PReLU()
    model.fast, model.chosen, model.log = fast, {model.head}, logging.getLogger()
    model.body.callback, model.trainer = model.eval, Helper(None, owner=model)
    assert list(model.state_dict()) == ["head.weight", "body.weight"]
    assert list(model.body.state_dict()) == ["weight"]


def test_an_object_that_may_be_the_owner_or_a_part_is_refused():
    model = nn.Module()
    model.helper = Helper(nn.PReLU(), owner=model)
    with pytest.raises(TypeError, match=r"helper\.layer.*weakref\.proxy"):
        model.parameters()
    model.helper.owner = weakref.proxy(model)
    assert list(model.state_dict()) == ["helper.layer.weight"]


@pytest.mark.parametrize("hold", [lambda layer: {(1, layer)}, lambda layer: Record({layer: 1})])
def test_a_layer_without_a_name_is_refused(hold):
    model = nn.Module()
    model.layers = hold(nn.PReLU())
    with pytest.raises(TypeError, match="a set has no order"):
        model.parameters()


def test_a_long_chain_of_objects_is_searched_without_recursion():
    model = nn.Module()
    model.chain = functools.reduce(lambda rest, _: Helper(rest), range(3000), nn.PReLU())
    assert len(model.parameters()) == 1


def test_a_class_attribute_is_found_and_cannot_be_averaged():
    class Shared(nn.Module):
        gate = nn.PReLU()

    with pytest.raises(ValueError, match=r"share gate\.weight"):
        nn.EMA(Shared())
    assert Shared().parameters()[0].requires_grad


def test_the_average_of_a_model_that_captures_itself_is_apart_from_it():
    model = nn.Module()
    model.gate = nn.PReLU(init=1.0)
    model.run = lambda x: model.gate(x)
    average = nn.EMA(model, decay=0.5)
    model.gate.weight.assign(sh.tensor([3.0]))
    average.update()
    assert average.module.run(sh.tensor([-1.0])).item() == -2
    assert model.gate.weight.requires_grad


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]
)
def test_an_augmented_assignment_changes_the_cell(name, mode):
    start = 6.0 if name == "truediv" else 6
    held = nn.Buffer(sh.tensor(start))
    change = getattr(operator, f"i{name}")
    assert mode(lambda: change(held, 3) is held)()
    assert held.item() == change(start, 3)


@pytest.mark.filterwarnings("error")
def test_cells_stay_registered_through_assignments(mode):
    class Counting(nn.Module):
        def __init__(self):
            self.gains = [nn.Parameter(sh.tensor(8.0))]
            self.seen, self.level = nn.Buffer(sh.tensor(0)), nn.Buffer(sh.tensor(0.0))

        def __call__(self):
            self.seen += 1
            self.level = self.level * 0.5 + 1
            with sh.no_grad():
                self.gains[0] *= 0.5

    model = Counting()
    step = mode(lambda: model())
    for _ in range(20):
        step()
    found = {name: each.item() for name, each in model.state_dict().items()}
    assert found == {"gains.0": 2**-17, "seen": 20, "level": 2 - 2**-19}


def test_an_assignment_that_would_lose_a_gradient_or_a_cell_is_refused():
    layer = nn.BatchNorm1d(1)
    with pytest.raises(sh.GradientError, match="no_grad"):
        layer.weight *= 0.1
    with pytest.raises(sh.GradientError, match="no_grad"):
        layer.running_mean += layer.weight
    with pytest.raises(TypeError, match=r"BatchNorm1d\.weight to a plain tensor"):
        layer.weight = sh.zeros((1,))
    with pytest.raises(TypeError, match=r"another nn\.Buffer"):
        layer.running_mean = sh.zeros((2,))
    assert (layer.weight.item(), layer.running_mean.item()) == (1, 0)


@pytest.mark.parametrize(
    "make", [lambda: nn.Parameter(sh.ones((2,))) * 0.02, lambda: sh.ones((2,), requires_grad=True)]
)
def test_a_tensor_that_only_looks_like_a_parameter_is_refused(make):
    model = nn.Sequential(nn.PReLU(), nn.ReLU())
    model[1].last_input = model[0](sh.ones((1,)))
    assert len(model.parameters()) == 1
    model[1].scale = make()
    with pytest.raises(TypeError, match=r"cannot train 1\.scale"):
        model.parameters()
