"""Users' ops and kernels."""

import numpy as np
import pytest

import shaped as sh

hypot = sh.register_op(
    "hypot",
    rule=lambda x, y: x,
    kernel=lambda xp, x, y: xp.sqrt(x * x + y * y),
    derivative=(lambda grad, out, x, y: grad * x / out, lambda grad, out, x, y: grad * y / out),
    elementwise=True,
)
difference = sh.register_op(
    "difference",
    rule=lambda x, lag: sh.TensorType(x.dtype, (x.shape[0] - lag,)),
    kernel=lambda xp, x, lag: x[lag:] - x[:-lag],
    derivative=lambda grad, out, x, lag: grad.pad((lag, 0)) - grad.pad((0, lag)),
)


@pytest.mark.parametrize("dtype", [sh.f16, sh.f32])
def test_an_elementwise_op_differentiates_twice(run, dtype):
    def derivatives(x, y):
        return hypot(x, y), sh.grad(hypot)(x, y), sh.grad(sh.grad(hypot))(x, y)

    found = run(derivatives, sh.tensor(3.0, dtype), sh.tensor(4.0, dtype))
    assert [x.item() for x in found] == pytest.approx([5, 0.6, 16 / 125], rel=2e-3)


def test_an_op_with_a_parameter(run):
    value, slope = run(sh.value_and_grad(lambda x: difference(x * 2, 2).sum()), sh.tensor([1.0, 2.0, 4.0]))
    assert (value.item(), slope.tolist()) == (6, [-2, 0, 2])


def in_place(xp, x):
    x += 1
    return x


@pytest.mark.parametrize(
    ("parts", "kind", "message"),
    [
        (
            {"kernel": lambda xp, x: x[:1]},
            sh.ShapeError,
            r"a kernel of mine gave shape \(1,\), and its rule \(2,\)",
        ),
        ({"kernel": in_place}, ValueError, "read-only"),
        ({"rule": lambda x: x.shape}, TypeError, "the rule of mine gave tuple"),
        ({"derivative": None}, sh.GradientError, "cannot differentiate mine"),
        ({"derivative": lambda grad, out, x: grad.sum()}, sh.ShapeError, "the derivative of mine gave shape"),
    ],
)
def test_a_faulty_definition_is_named(run, parts, kind, message):
    op = sh.register_op(
        "mine",
        **{"rule": lambda x: x, "kernel": lambda xp, x: x + 1, "derivative": lambda grad, *_: grad, **parts},
    )
    with pytest.raises(kind, match=message):
        run(sh.value_and_grad(lambda x: op(x).sum()), sh.tensor([1.0, 2.0]))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("size", [3, 300])
def test_a_kernel_is_chosen_while_it_is_registered_and_suits(compiled, size):
    product = sh.jit(lambda x: x @ x) if compiled else lambda x: x @ x

    def corners():
        return [product(sh.ones((n, n)))[0, 0].item() for n in (size, 2)]

    assert corners() == [size, 2]
    undo = sh.register_kernel(
        "matmul", lambda xp, a, b, *labels: np.full(a.shape, -1), suits=lambda a, *_: a.shape[0] == size
    )
    try:
        assert corners() == [-1, 2]
    finally:
        undo()
    assert corners() == [size, 2]


def test_an_unknown_primitive_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"the primitives are .*tanh"):
        sh.register_kernel("softmax", lambda xp, x: x, suits=lambda x: True)
