"""Results that narrow dtypes or rounding would spoil."""

import array
import inspect
import math
from collections import deque

import numpy as np
import pytest
import torch

import shaped as sh
from shaped.dtypes import INTEGERS
from shaped.functional import custom, unary
from shaped.shapes import rules

NARROW = [dtype for dtype in INTEGERS if dtype.bits < 64]

ACCUMULATIONS = {
    "sum": (lambda x: x.sum(), np.sum),
    "sum of columns": (lambda x: x.sum(0), lambda x: x.sum(0)),
    "cumsum": (lambda x: x.cumsum(1), lambda x: x.cumsum(1)),
    "prod": (lambda x: x[:2].prod(0), lambda x: x[:2].prod(0)),
    "matmul": (lambda x: x[:5] @ x, lambda x: x[:5] @ x),
    "linear": (lambda x: sh.linear(x[:5], x, x[0]), lambda x: x[:5] @ x.T + x[0]),
    "einsum": (lambda x: sh.einsum("ij,ij->j", x, x), lambda x: (x * x).sum(0)),
    "trace": (lambda x: sh.einsum("ii", x), np.trace),
}


@pytest.mark.parametrize("name", ACCUMULATIONS)
@pytest.mark.parametrize(("dtype", "side"), [*[(dtype, 6) for dtype in NARROW], (sh.u8, 200), (sh.i32, 200)])
def test_narrow_integers_accumulate_in_i64(run, dtype, side, name):
    ours, theirs = ACCUMULATIONS[name]
    limit = min(np.iinfo(dtype.numpy_name).max, 2**24)
    data = np.random.default_rng(0).integers(limit // 2, limit, (side, side))
    found = run(ours, sh.tensor(data, dtype))
    assert (found.dtype, found.tolist()) == (sh.i64, theirs(data).tolist())


def test_the_rules_agree_on_the_dtype():
    x = sh.TensorType(sh.u8, (2, 2))
    made = [rules.sum(x), rules.prod(x), rules.cumsum(x, 0), rules.matmul(x, x), rules.linear(x, x)]
    assert {each.dtype for each in made} == {sh.i64}
    assert sh.einsum("ij->ji", sh.ones((2, 2), sh.u8)).dtype is sh.u8
    assert sh.tensor([2**63, 1], sh.u64).sum().item() == 2**63 + 1


@pytest.mark.parametrize("dtype", [sh.u8, sh.i8, sh.i64])
@pytest.mark.parametrize("side", [5, 190])
@pytest.mark.parametrize(
    "pool",
    [
        lambda F, x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda F, x: F.max_pool1d(x[0], 2, padding=1),
        lambda F, x: F.adaptive_max_pool2d(x, 3),
    ],
)
def test_max_pools_take_integers(run, pool, side, dtype):
    data = np.random.default_rng(0).integers(0, 100, (1, 1, side, side)) - (0 if dtype is sh.u8 else 128)
    found = run(lambda x: pool(sh, x), sh.tensor(data, dtype))
    assert (found.dtype, found.tolist()) == (
        dtype,
        pool(torch.nn.functional, torch.tensor(data * 1.0)).tolist(),
    )


def test_integer_pools_keep_every_digit(run):
    x = sh.tensor([[[2**63 - 1, 2**63 - 2]]])
    assert run(lambda x: x.min_pool2d(2, padding=1), x).tolist() == x.tolist()


CONFIDENT = {
    "log_softmax": lambda F, x, labels: -F.log_softmax(x, 1)[:, 0],
    "logsumexp": lambda F, x, labels: x.logsumexp(1),
    "labels": lambda F, x, labels: F.cross_entropy(x, labels, reduction="none"),
    "weights": lambda F, x, labels: F.cross_entropy(
        x, labels, weight=x.detach()[0] * 0 + 1, reduction="none"
    ),
    "probabilities": lambda F, x, labels: F.cross_entropy(x, x.detach().exp().round(), reduction="none"),
}


@pytest.mark.parametrize("name", CONFIDENT)
@pytest.mark.parametrize("rows", [1, 12000])
def test_a_confident_row_keeps_its_loss_and_gradient(run, rows, name):
    loss, logits, labels = CONFIDENT[name], [[0.0, -18.0, -20.0]] * rows, [0] * rows
    exact = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    wanted = loss(torch.nn.functional, exact, torch.tensor(labels))
    wanted.sum().backward()

    def both(x, labels):
        return loss(sh, x, labels), sh.grad(lambda x: loss(sh, x, labels).sum())(x)

    found, gradient = run(both, sh.tensor(logits), sh.tensor(labels))
    np.testing.assert_allclose(found, wanted.detach(), 1e-5)
    np.testing.assert_allclose(gradient, exact.grad, 1e-5)


@pytest.mark.parametrize("options", [{}, {"weight": sh.ones((2,))}])
def test_a_certain_row_has_a_loss_of_plus_zero(run, options):
    loss = run(
        lambda x: sh.cross_entropy(x, sh.tensor([0]), reduction="none", **options), sh.tensor([[0.0, -200.0]])
    )
    assert str(loss.item()) == "0.0"


@pytest.mark.parametrize("dtype", [sh.f32, sh.f64, sh.f16])
@pytest.mark.parametrize("size", [2, 1 << 20])
def test_a_power_does_not_depend_on_the_layout_of_its_exponent(run, size, dtype):
    x, half = sh.tensor([-math.inf, -0.0], dtype).repeat(size // 2), sh.tensor([0.5], dtype)
    for exponent in (half, half.broadcast_like((size,)), sh.tensor(np.full(size, 0.5), dtype)):
        assert str(run(sh.pow, x, exponent)[:2].tolist()) == "[inf, 0.0]"


def test_a_scalar_exponent_of_one_half_has_a_gradient(run):
    assert run(sh.grad(lambda y: sh.tensor(4.0) ** y), sh.tensor(0.5)).item() == pytest.approx(
        2 * math.log(4)
    )


@pytest.mark.parametrize(
    ("dtype", "value", "op", "number"),
    [
        (sh.f16, 60000.0, lambda x, n: x / n, 131072),
        (sh.f16, 60000.0, lambda x, n: x * n, 1e-8),
        (sh.f16, 0.001, lambda x, n: n * x, 1e6),
        (sh.f16, 50000.0, lambda x, n: n - x, 100000.0),
        (sh.bf16, 255.0, lambda x, n: x - n, 255.4),
        (sh.bf16, 1e30, lambda x, n: x**n, 1.001),
    ],
)
def test_a_number_is_not_rounded_to_half_precision_first(run, dtype, value, op, number):
    x = sh.tensor([value], dtype)
    found = run(op, x, number)
    assert (found.dtype, found.item()) == (dtype, sh.tensor(op(x.item(), number), dtype).item())


class Table:
    """Like a DataFrame, it has no dtype of its own."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values


@pytest.mark.parametrize(
    ("data", "dtype", "elements"),
    [
        (Table(np.array([1700000001.0, 1e-50])), sh.f64, [1700000001, 1e-50]),
        (Table(np.array([3], np.int8)), sh.i8, [3]),
        (Table(np.array([[True, 1e-50]], object)), sh.f64, [[1, 1e-50]]),
        ([Table(np.array([1e50]))], sh.f64, [[1e50]]),
        (array.array("d", [1e50]), sh.f64, [1e50]),
        (memoryview(b"a"), sh.u8, [97]),
        (range(2), sh.i64, [0, 1]),
    ],
)
def test_whatever_has_a_dtype_keeps_it(data, dtype, elements):
    made = sh.tensor(data)
    assert (made.dtype, made.tolist()) == (dtype, elements)


@pytest.mark.parametrize("value", [256, -1, math.nan, math.inf])
def test_an_array_must_fit_an_integer_dtype(value):
    with pytest.raises(sh.DTypeError, match="does not fit"):
        sh.tensor(np.array([1, value]), sh.u8)


def test_masked_elements_are_not_taken_for_data():
    with pytest.raises(ValueError, match=r"filled\(\)"):
        sh.tensor(np.ma.array([1.0, 2.0], mask=[False, True]))


def test_a_number_beyond_the_range_of_f16_compares_as_itself(run):
    x = sh.tensor([0.0, 1.0, math.inf], sh.f16)
    found = run(lambda x, small, large: (x < small, x == small, x > large, x == 1.0001), x, 1e-9, 1e5)
    assert [each.to_dtype(sh.u8).tolist() for each in found] == [[1, 0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0]]


def test_the_advice_for_a_tokenizers_mask_masks(run):
    query, value, mask = sh.zeros((2, 1)), sh.tensor([[0.0], [100.0]]), sh.tensor([[1, 0], [1, 0]])
    with pytest.raises(sh.DTypeError, match="pass `mask != 0`"):
        run(sh.scaled_dot_product_attention, query, query, value, mask)
    assert run(sh.scaled_dot_product_attention, query, query, value, mask != 0).tolist() == [[0], [0]]


@pytest.mark.parametrize("exponent", [2.5, sh.tensor(2.5), sh.tensor([2.5, 2.5])])
def test_a_kernel_for_pow_runs(run, exponent):
    undo = sh.register_kernel("pow", lambda xp, x, y: x + y, suits=lambda *_: True)
    try:
        assert run(sh.pow, sh.tensor([1.0, 2.0]), exponent).tolist() == [3.5, 4.5]
    finally:
        undo()


def test_two_primitives_cannot_share_a_name(monkeypatch):
    monkeypatch.setattr(unary.EXP, "name", "log")
    with pytest.raises(ValueError, match="two primitives are named 'log'"):
        custom._by_name(unary)


@pytest.mark.parametrize(
    "function",
    [
        *(np.mean, np.sum, np.prod, np.max, np.min, np.std, np.var, np.any, np.all, np.argmax, np.cumsum),
        *(np.transpose, np.squeeze, np.sort, np.round, np.nonzero, np.median, np.shape, np.size),
        lambda x: np.mean(a=x, axis=0, dtype=np.float64, keepdims=True),
        lambda x: np.reshape(x, (3, 2)),
        lambda x: np.concatenate([x, np.ones((1, 3), np.float32)]),
        lambda x: np.block([[x, x]]),
        lambda x: np.stack(deque([x, x])),
        np.concatenate,
    ],
)
def test_numpys_functions_treat_a_tensor_as_its_array(function):
    data = np.array([[3, 1, 2], [0, 5, 4]], np.float32)
    found, wanted = function(sh.tensor(data)), function(data)
    assert type(found) is type(wanted)
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_numpy_adds_bf16_in_f32_and_sees_shapes_under_jit():
    assert np.sum(sh.ones((1000,), sh.bf16)) == 1000
    assert sh.jit(lambda x: x * np.size(x, 0) * np.ndim(x))(sh.ones((2,))).tolist() == [2, 2]


def test_an_integer_scalar_is_an_index():
    one = sh.tensor([0.0, 5.0]).argmax()
    assert (["a", "b"][one], list(range(one)), "abc"[one:], np.arange(3)[one[None]].tolist()) == (
        "b",
        [0],
        "bc",
        [1],
    )
    for other in (sh.tensor(1.0), sh.tensor([1]), sh.tensor(True)):
        with pytest.raises(TypeError, match="it needs an integer of rank 0"):
            range(other)


def test_no_error_names_an_internal_class():
    x, messages = sh.ones((2, 2)), []
    for function in filter(inspect.isfunction, (getattr(sh, name) for name in sh.__all__)):
        if function.__module__.startswith("shaped.functional"):
            for count in range(1, 7):
                for first in (x, (2, 2)):
                    try:
                        function(first, *[x] * (count - 1))
                    except (TypeError, ValueError, IndexError, sh.DeviceError) as error:
                        messages.append(str(error))
    assert "cannot call full with a tensor in place of a number; read it with item()" in messages
    assert [each for each in messages if "Signature" in each] == []
