"""Where only some alternatives of a value fail, that is an error if taking one of the function's branches is enough."""

import pytest

from shaped.analysis import Project

TEMPLATE = """\
import random
import shaped as sh
from shaped import Tensor, f32
from shaped.dims import Batch

def pick(x, mode):
    return x[:, :2] if mode == "narrow" else x

def f(mode: str, n: int, flag: bool, other: bool, some: Tensor[f32, *Batch]):
    x = good = sh.ones((2, 3))
    bad, w = sh.ones((2, 4)), sh.ones((3, 5))
    {}
"""
FAULTY = [
    'if mode == "a": x = bad|x @ w',
    'if mode == "a": x = good * 2|elif mode == "b": x = bad|x.relu() @ w',
    'if mode == "a": x = good * 2|else: x = bad|x @ w',
    "if n > 4: x = bad|x @ w",
    "if x.sum() > 0: x = bad|x @ w",
    "if flag and other: x = bad|x @ w",
    "if other: return|if flag: x = bad|x @ w",
    "for _ in range(n):|    y = x.transpose() if random.random() < 0.5 else x|    y @ w",
]
# In each, a caller or the rest of the program may rule out the alternative that fails.
RIGHT = [
    'x = bad|if mode == "a": x = good|elif mode == "b": x = good * 2|x @ w',
    "x = bad|if n > 4: x = good|x @ w",
    'if mode == "a": x = bad|if mode != "b": w = sh.ones((4, 5))|x @ w',
    "if x.sum() > 0: x = bad|if x.sum() > 0: w = sh.ones((4, 5))|x @ w",
    "if x.sum() > 0: x = bad|if x.sum() > 0: return|x @ w",
    "pick(x, mode) @ w",
    "for i in range(2):|    if i == n: x = bad|    x @ (sh.ones((4, 5)) if i else w)|    x = bad",
    "for _ in range(2):|    if x.sum() > 0: x = good; break|    else: x = bad|x @ w",
    "x = sh.ones((*some.shape, 3, 4, 4))|if x.ndim == 3: x = x[None]|sh.conv2d(x, sh.ones((2, 3, 1, 1)))",
]


def messages(body):
    report = Project(texts={"a.py": TEMPLATE.format(body.replace("|", "\n    "))}).check("a.py")
    assert report.faults == []
    return [each.message for each in report.findings]


@pytest.mark.parametrize("body", FAULTY)
def test_a_branch_that_always_leads_to_a_fault(body):
    assert ["inner sizes" in each for each in messages(body)] == [True]


@pytest.mark.parametrize("body", RIGHT)
def test_an_alternative_that_may_never_be_taken(body):
    assert messages(body) == []
