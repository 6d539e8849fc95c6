import tracemalloc
from typing import TypeVar, TypeVarTuple

import pytest

import shaped as sh
from shaped import Add, Div, L, Mul, Sub, Tensor, boolean, f32, i64, nn

B = TypeVar("B", bound=int)
T = TypeVar("T", bound=int)
Batch = TypeVarTuple("Batch")
Rows = Tensor[f32, B, L[6]]


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (nn.Linear(6, 3), Tensor[f32, B, L[3]]),
        (lambda x: x.sum(), Tensor[f32]),
        (lambda x: (x.argmax(0), {"mask": x > 0}), (Tensor[i64, L[6]], {"mask": Tensor[boolean, B, L[6]]})),
        (lambda x: x[1:].flatten(), Tensor[f32, Sub[Mul[L[6], B], L[6]]]),
        (lambda x: x[::2, 0], Tensor[f32, Div[Add[B, L[1]], L[2]]]),
        (lambda x: sh.stack([row.sum() for row in x]), Tensor[f32, B]),
        (lambda x: x[:20], Tensor[f32, int, L[6]]),
        (lambda x: (x.shape[0], x.shape[0] / 2, "name"), (B, float, "name")),
        (sh.grad(lambda x: x.softmax().max()), Rows),
    ],
)
def test_result_types(function, wanted):
    assert sh.eval_shape(function, Rows) == wanted


def test_ints_tensors_and_other_arguments():
    found = sh.eval_shape(
        lambda x, n, w, axis: sh.ones((n, 2)) @ w * x.sum(axis)[0], Rows, T, sh.ones((2, 5)), axis=0
    )
    assert found == Tensor[f32, T, L[5]]
    assert sh.eval_shape(sh.relu, Tensor[f32, int, Mul[L[2], T]]) == Tensor[f32, int, Mul[L[2], T]]


def test_a_model_with_a_longest_length():
    positions = nn.Parameter(sh.ones((8, 4)))
    assert (
        sh.eval_shape(lambda x: x + positions[: x.shape[1]], Tensor[f32, B, T, L[4]])
        == Tensor[f32, B, T, L[4]]
    )


def test_nothing_is_allocated_or_changed():
    norm = nn.BatchNorm1d(6)
    sh.eval_shape(norm, Rows)
    tracemalloc.start()
    try:
        assert (
            sh.eval_shape(lambda x: norm(x).exp(), Tensor[f32, L[10**9], L[6]]) == Tensor[f32, L[10**9], L[6]]
        )
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
    assert norm.running_var.tolist() == [1] * 6


@pytest.mark.parametrize(
    ("function", "given", "message"),
    [
        (lambda x: x @ x, Rows, r"\(B, 6\).*\(B, 6\)"),
        (lambda x: x + sh.ones((32, 6)), Rows, "sizes B and 32 differ"),
        (lambda x: x + x.transpose(), Tensor[f32, B, T], "differ"),
        (sh.relu, Tensor[f32, *Batch], "needs the rank"),
    ],
)
def test_errors_name_the_variables(function, given, message):
    with pytest.raises(sh.ShapeError, match=message):
        sh.eval_shape(function, given)


def test_a_summary_takes_types():
    text = nn.Sequential(nn.Linear(6, 3), nn.Flatten(0)).summary(Rows)
    assert "(B, 3)" in text
    assert "(3*B,)" in text
