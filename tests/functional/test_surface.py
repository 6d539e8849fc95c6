"""Every public op has a static rule with its parameters, and is a method too."""

import inspect
import pkgutil
import subprocess
import sys

import pytest

import shaped as sh
from scripts import exports
from shaped.shapes import rules

NOT_OPS = {"from_dlpack", "register_kernel", "register_op", "seed"}
OPS = [
    name
    for name in sh.__all__
    if inspect.isfunction(op := getattr(sh, name))
    and op.__module__.startswith("shaped.functional.")
    and name not in NOT_OPS
]


def parameters(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def test_the_ops_are_found():
    assert {"add", "conv2d", "try_eq", "zeros"} <= set(OPS)


@pytest.mark.parametrize("name", OPS)
def test_a_rule_reads_only_parameters_of_its_op(name):
    read = inspect.signature(getattr(rules, name)._rule).parameters
    assert set(read) <= set(inspect.signature(getattr(sh, name)).parameters)


def test_an_op_that_takes_a_tensor_first_is_a_method():
    takes_a_tensor = [
        name for name in OPS if parameters(getattr(sh, name))[0][0] in ("x", "condition", "query", "logits")
    ]
    assert [name for name in takes_a_tensor if getattr(sh.Tensor, name, None) is not getattr(sh, name)] == []


def test_a_method_is_a_free_function_or_reads_the_tensor():
    methods = {name for name, each in vars(sh.Tensor).items() if inspect.isfunction(each) and name[0] != "_"}
    assert methods - set(sh.__all__) == {"item", "numpy", "tolist"}


def test_no_submodule_hides_a_public_name():
    submodules = {module.name for module in pkgutil.iter_modules(sh.__path__)}
    assert [name for name in submodules & set(sh.__all__) if not inspect.ismodule(getattr(sh, name))] == []


@pytest.mark.parametrize("name", OPS)
def test_an_op_refuses_what_is_not_a_tensor_by_its_name(name):
    op = getattr(sh, name)
    required = [
        each
        for each in inspect.signature(op).parameters.values()
        if each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
    ]
    with pytest.raises(
        (TypeError, sh.ShapeError), match=rf"cannot .*{name.removeprefix('try_').removesuffix('_like')}"
    ):
        result = op(*["text"] * len(required))
        if isinstance(result, sh.ShapeError):
            raise result


def test_an_unknown_keyword_is_named_before_a_missing_argument():
    with pytest.raises(TypeError, match=r"cumsum\(\) got an unexpected keyword argument 'dim'"):
        sh.ones((2,)).cumsum(dim=0)


def test_the_lists_of_ops_are_current():
    stale = [path.name for path, text in exports.generated().items() if path.read_text() != text]
    assert stale == [], "run python scripts/exports.py"


def test_the_checker_gets_the_same_rules_without_numpy():
    listing = "[str(inspect.signature(getattr(rules, name))) for name in rules.__all__]"
    code = f"import inspect, sys; from shaped.shapes import rules; print({listing}, 'numpy' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.replace("shaped.shapes.rules.", "") == f"{eval(listing)} False\n"
