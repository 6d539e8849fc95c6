"""Every public op and layer has a static rule, and the plugin finds it."""

import inspect

import pytest

import shaped as sh
from shaped import nn
from shaped.analysis.tensors import rule_of
from shaped.shapes.layers import BRANCHES, CHAINS, LAYERS

# Functions that make no tensor, or whose result is that of the function which they are given.
NOT_OPS = {
    "eval_shape",
    "explain",
    "get_num_threads",
    "grad",
    "jit",
    "no_compile",
    "no_grad",
    "register_kernel",
    "register_op",
}
NOT_OPS |= {"seed", "set_num_threads", "to_graphviz", "typechecked", "value_and_grad"}
# Another library's array has no static shape.
NOT_OPS |= {"from_dlpack"}
NOT_OPS |= {name for name in sh.__all__ if "transforms" in getattr(getattr(sh, name), "__module__", "")}
OPS = [name for name in sh.__all__ if inspect.isfunction(getattr(sh, name)) and name not in NOT_OPS]
METHODS = [
    name
    for name, member in vars(sh.Tensor).items()
    if inspect.isfunction(member) and name[0] != "_" and "Tensor" in str(member.__annotations__.get("return"))
]
CLASSES = [each for each in vars(nn).values() if inspect.isclass(each) and issubclass(each, nn.Module)]
PUBLIC_LAYERS = [each for each in CLASSES if each.__call__ is not nn.Module.__call__]


def test_they_are_found():
    assert {"conv2d", "try_eq", "zeros"} <= set(OPS)
    assert {"index", "sum"} <= set(METHODS)
    assert {nn.Linear, nn.ReLU, nn.Sequential} <= set(PUBLIC_LAYERS)


@pytest.mark.parametrize("name", OPS)
def test_an_op_has_a_rule(name):
    assert rule_of(name)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_has_a_rule(name):
    assert rule_of(name)


@pytest.mark.parametrize("layer", PUBLIC_LAYERS, ids=lambda layer: layer.__name__)
def test_a_layer_has_a_rule_or_keeps_the_type_of_its_input(layer):
    if not {each.__name__ for each in layer.__mro__} & {*LAYERS, *CHAINS, *BRANCHES}:
        first, *_, result = inspect.get_annotations(layer.__call__).values()
        assert first == result
        assert "Any" not in str(result)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_s_type_holds_the_arguments_that_its_rule_takes(name):
    layer, rule = getattr(nn, name), inspect.signature(LAYERS[name]).parameters.values()
    settings = {each.name: each.default for each in rule if each.kind is each.KEYWORD_ONLY}
    given = inspect.signature(layer).parameters
    assert settings == {setting: given[setting].default for setting in settings}
    assert len(getattr(layer, "__parameters__", ())) == len(settings)
