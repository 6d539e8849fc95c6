from typing import TypeVar, TypeVarTuple

import numpy as np
import pytest

import shaped as sh
from shaped import L, Mul, Shape

B = TypeVar("B", bound=int)
Batch = TypeVarTuple("Batch")
x = sh.arange(24).reshape[4, 6]()


@pytest.mark.parametrize(
    ("form", "shape"),
    [
        (Shape[L[3], L[8]], (3, 8)),
        (Shape[B, L[2]], (12, 2)),
        (Shape[Mul[L[2], L[4]], int], (8, 3)),
        (24, (24,)),
        ((-1, 12), (2, 12)),
    ],
)
def test_reshape(form, shape):
    assert x.reshape[form]().shape == x.try_reshape[form]().shape == shape


@pytest.mark.parametrize(
    "form", [Shape[L[4], L[6]], Shape[B, int], Shape[*Batch, L[6]], Shape[*Batch, L[4], L[6]], (4, 6)]
)
def test_checked_accepts(form):
    assert x.checked[form]() is x


@pytest.mark.parametrize(
    "form", [Shape[L[6], L[4]], Shape[B, B], Shape[B], Shape[*Batch, L[4]], Shape[*Batch, B, L[4], L[6]]]
)
def test_checked_refuses(form):
    with pytest.raises(sh.ShapeError, match="cannot check"):
        x.checked[form]()


def test_reshape_shares_memory_only_when_the_layout_allows():
    assert np.shares_memory(x.numpy(), x[::2].reshape[2, 2, 3]().numpy())
    assert not np.shares_memory(x.numpy(), x.transpose().reshape[24]().numpy())


@pytest.mark.parametrize(
    "identity",
    [
        lambda p: +p,
        lambda p: p[:],
        lambda p: p[...],
        lambda p: p.reshape[2](),
        lambda p: p.checked[2](),
        lambda p: p.dynamic(),
        lambda p: p.to("cpu"),
        lambda p: p.to_dtype(sh.f32),
        lambda p: p.dropout(0.0),
        lambda p: p.pad((0, 0)),
        lambda p: p.pad((0, 0), "reflect"),
        lambda p: p.roll(0, 0),
        lambda p: sh.einsum("i->i", p),
        lambda p: p.apply_binary(0, lambda a, b: a),
        lambda p: p.index_put(..., p),
        sh.detach,
        sh.tensor,
    ],
)
def test_an_identity_does_not_follow_a_parameter(identity):
    parameter = sh.nn.Parameter(sh.ones((2,)))
    before = identity(parameter)
    parameter.assign(parameter * 2)
    assert before.tolist() == [1, 1]
