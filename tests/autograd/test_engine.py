import asyncio
import gc
import math
import threading
import weakref

import pytest

import shaped as sh


def leaf(value=2.0):
    return sh.tensor(value, requires_grad=True)


def test_a_chain_of_100_000_ops_is_walked_and_freed_without_recursion():
    x = y = leaf(0.0)
    for _ in range(100_000):
        y = y + 1.0
    assert y.backward()[x].item() == 1
    del y


def test_a_diamond_ladder_is_walked_once():
    x = y = leaf(1.0)
    for _ in range(100):
        y = y + y
    assert y.backward()[x].item() == 2.0**100


@pytest.mark.parametrize("op", [sh.exp, sh.softmax, lambda x: x.layer_norm(2), lambda x: x[sh.tensor([0])]])
def test_a_graph_is_freed_without_the_collector(op):
    x = leaf([1.0, 2.0])
    gc.disable()
    try:
        inner = x * 2
        loss = op(inner).sum()
        alive = weakref.ref(inner)
        grads = loss.backward()
        del inner
        assert alive() is not None
        del loss
        assert alive() is None and x in grads
    finally:
        gc.enable()


def test_backward_twice_gives_the_same_and_accumulates_nothing():
    x = leaf()
    loss = x * x
    first, second = loss.backward(), loss.backward()
    assert [grads[x].item() for grads in (first, second, first + second)] == [4, 4, 8]


def test_a_gradient_uses_the_value_that_a_parameter_had():
    weight = sh.nn.Parameter(sh.tensor([3.0]))
    loss = (weight * weight + weight**2 + weight.silu() * 0).sum()
    weight.assign(sh.tensor([100.0]))
    assert loss.backward()[weight].tolist() == [12]


def test_an_unused_leaf_has_zeros_and_a_detached_path_none():
    x, unused = leaf(), leaf([1.0, 1.0])
    grads = (x * x.detach()).backward()
    assert (grads[x].item(), grads[unused].tolist(), unused in grads) == (2, [0, 0], False)


def test_the_gradient_has_the_dtype_of_its_leaf():
    x = sh.tensor(2.0, sh.f16, requires_grad=True)
    gradient = x.to_dtype(sh.f64).square().backward()[x]
    assert (gradient.dtype, gradient.item()) == (sh.f16, 4)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: leaf([1.0]).backward(), sh.ShapeError, "reduce it to rank 0"),
        (lambda: sh.tensor(1.0).backward(), sh.GradientError, "does not require grad"),
        (lambda: leaf().backward()[sh.tensor(1.0)], sh.GradientError, "does not require grad"),
        (lambda: leaf().backward()[leaf() * 2], sh.GradientError, "the result of mul"),
        (lambda: sh.grad(sh.exp)(sh.tensor(1)), sh.DTypeError, "must be a float tensor"),
        (lambda: sh.grad(sh.exp)(sh.ones((2,))), sh.ShapeError, "cannot call grad on shape"),
    ],
)
def test_misuse(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_fourth_derivative():
    function = sh.tanh
    for _ in range(4):
        function = sh.grad(function)
    t = math.tanh(0.5)
    assert function(sh.tensor(0.5, sh.f64)).item() == pytest.approx(8 * t * (1 - t * t) * (2 - 3 * t * t))


def test_nested_derivatives_do_not_confuse_their_arguments():
    assert sh.grad(lambda x: x * sh.grad(lambda y: x + y)(x))(sh.tensor(3.0)).item() == 1


def test_a_gradient_penalty_reaches_the_weights():
    weight = leaf(3.0)
    penalty = sh.grad(lambda x: weight * x * x)(sh.tensor(2.0)).square()
    assert penalty.backward()[weight].item() == 96


def test_no_grad_ends_with_an_exception_and_decorates():
    x = leaf()
    with pytest.raises(KeyError), sh.no_grad():
        raise KeyError
    assert (x * 2).requires_grad and not sh.no_grad()(sh.softplus)(x).requires_grad


def test_no_grad_belongs_to_one_thread():
    x, inside, seen = leaf(), threading.Event(), []
    worker = threading.Thread(target=lambda: inside.wait() and seen.append((x * 2).requires_grad))
    worker.start()
    with sh.no_grad():
        inside.set()
        worker.join()
    assert seen == [True]


def test_no_grad_belongs_to_one_task():
    x = leaf()

    async def quiet():
        with sh.no_grad():
            await asyncio.sleep(0)
            return (x * 2).requires_grad

    async def recording():
        return (x * 2).requires_grad

    async def both():
        return await asyncio.gather(quiet(), recording())

    assert asyncio.run(both()) == [False, True]


def test_explain_names_shared_results_once(capsys):
    hidden = (leaf([[1.0, 2.0]]) @ sh.ones((2, 3))).softmax()
    sh.explain(hidden * hidden)
    assert capsys.readouterr().out.splitlines() == [
        "t0: f32 (1, 2) = leaf",
        "t1: f32 (1, 3) = matmul(t0, f32 (2, 3))",
        "t2: f32 (1, 3) = softmax(t1)",
        "t3: f32 (1, 3) = mul(t2, t2)",
    ]


def test_graphviz_has_an_edge_for_each_operand():
    dot = sh.to_graphviz((leaf() * 3).exp())
    assert [line.strip() for line in dot.splitlines() if "->" in line] == [
        "t0 -> t1;",
        "t1_1 -> t1;",
        "t1 -> t2;",
    ]
