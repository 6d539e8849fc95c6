"""Transforms on modules, with state and randomness, and on bad input."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import nn, optim


def close(got, wanted, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(got), np.asarray(wanted), tolerance, tolerance)


def twins():
    sh.seed(0)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    other = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    other.load_state_dict({name: torch.tensor(x.numpy()) for name, x in model.state_dict().items()})
    return model, other, sh.normal((6, 3))


def loss(model, x):
    return (model(x) ** 2).mean()


@dataclass
class Weights:
    scale: sh.Tensor
    shifts: list
    name: str = "weights"


def test_the_gradient_has_the_structure_of_the_argument(mode):
    def function(given):
        weights = given["weights"]
        return (weights.scale * weights.shifts[0]).sum() + weights.shifts[1] * 3, {"scale": weights.scale * 2}

    given = {
        "weights": Weights(sh.tensor([1.0, 2.0]), [sh.tensor([3.0, 4.0]), sh.tensor(5.0)]),
        "unused": sh.ones((1,)),
    }
    gradient, aux = mode(sh.grad(function, has_aux=True))(given)
    weights = gradient["weights"]
    assert (weights.scale.tolist(), [x.tolist() for x in weights.shifts]) == ([3, 4], [[1, 2], 3])
    assert (weights.name, gradient["unused"].tolist(), aux["scale"].tolist()) == ("weights", [0], [2, 4])
    assert not aux["scale"].requires_grad


def test_an_optimizer_steps_with_the_gradient_of_a_module(mode):
    (model, _, x), (other, _, _) = twins(), twins()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    mode(lambda x: optimizer.step(sh.grad(loss)(model, x)))(x)
    optim.SGD(other.parameters(), lr=0.1).step(loss(other, x).backward())
    for got, wanted in zip(model.parameters(), other.parameters(), strict=True):
        close(got, wanted)


def test_hessian_vector_products_of_a_module(mode):
    model, other, x = twins()
    first = torch.autograd.grad(loss(other, torch.tensor(x.numpy())), other.parameters(), create_graph=True)
    wanted = torch.autograd.grad(sum((each * each.detach()).sum() for each in first), other.parameters())

    def products(x):
        direction = sh.grad(loss)(model, x).map(lambda each: each.detach())

        def along(m):
            return sum(
                (a * b).sum() for a, b in zip(sh.grad(loss)(m, x).values(), direction.values(), strict=True)
            )

        return sh.grad(along)(model), sh.jvp(lambda m: sh.grad(loss)(m, x), (model,), (direction,))[1]

    for gradients in mode(products)(x):
        for parameter, each in zip(model.parameters(), wanted, strict=True):
            close(gradients[parameter], each)


def test_maml(mode):
    model, other, x = twins()
    given = torch.tensor(x.numpy())
    inner = torch.autograd.grad(loss(other, given), other.parameters(), create_graph=True)
    adapted = {name: p - 0.5 * g for (name, p), g in zip(other.named_parameters(), inner, strict=True)}
    (torch.func.functional_call(other, adapted, given * 2) ** 2).mean().backward()

    def outer(x):
        gradients = sh.grad(loss)(model, x)
        fast = model.with_parameters({name: p - 0.5 * gradients[p] for name, p in model.named_parameters()})
        return loss(fast, x * 2).backward()

    gradients = mode(outer)(x)
    for parameter, wanted in zip(model.parameters(), other.parameters(), strict=True):
        close(gradients[parameter], wanted.grad)


def test_per_example_gradients_of_a_module(mode):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.GELU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    images, labels = sh.normal((4, 1, 6, 6)), sh.tensor([0, 2, 1, 1])
    slope = sh.grad(lambda model, x, y: sh.cross_entropy(model(x[None]), y[None]))
    gradients = mode(sh.vmap(slope, (None, 0, 0)))(model, images, labels)
    for parameter in model.parameters():
        close(
            gradients[parameter],
            sh.stack([slope(model, x, y)[parameter] for x, y in zip(images, labels, strict=True)]),
        )


def test_an_ensemble(mode):
    models, x = (
        [nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)) for _ in range(3)],
        sh.normal((5, 3)),
    )
    weights = {
        name: sh.stack([each.state_dict()[name] for each in models]) for name in models[0].state_dict()
    }
    got = mode(sh.vmap(lambda own: models[0].with_parameters(own)(x)))(weights)
    close(got, sh.stack([each(x) for each in models]))


def test_each_example_has_its_own_mask_which_its_gradient_shares(mode):
    function = sh.vmap(sh.vmap(sh.value_and_grad(lambda x: sh.dropout(x, 0.5).sum())))
    totals, masks = mode(function)(sh.ones((3, 3, 200)))
    assert len({tuple(row) for rows in masks.tolist() for row in rows}) == 9
    assert masks.sum(-1).tolist() == totals.tolist()


def test_a_jacobian_has_one_mask():
    sh.seed(0)
    mask = sh.dropout(sh.ones((40,)), 0.5)
    sh.seed(0)
    close(sh.jacobian(sh.recompute(lambda x: sh.dropout(x, 0.5)))(sh.ones((40,))), np.diag(mask.numpy()))


def test_a_loop_draws_and_updates_buffers_as_python_would(mode):
    def run(loop):
        sh.seed(0)
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.3))

        def total(h):
            return loop(lambda h, x: (model(h + x), None), h, sh.normal((6, 8, 3))).square().sum()

        both = mode(lambda h: (y := total(h), y.backward()))(sh.ones((8, 3)))
        return [both[0], *[both[1][x] for x in model.parameters()], *model.buffers(), sh.uniform(())]

    def plain(step, h, xs):
        for x in xs:
            h, _ = step(h, x)
        return h

    for got, wanted in zip(run(lambda *call: sh.scan(*call)[0]), run(plain), strict=True):
        close(got, wanted, 1e-3)


def test_training_steps_inside_a_loop(mode):
    (model, _, _), (other, _, _), batches = twins(), twins(), sh.normal((20, 6, 3))

    def step_of(model):
        optimizer = optim.Adam(model.parameters(), lr=0.01)

        def step(_, x):
            optimizer.step((value := loss(model, x)).backward())
            return None, value.detach()

        return step

    ours, theirs = step_of(model), step_of(other)
    close(mode(lambda xs: sh.scan(ours, None, xs)[1])(batches), [theirs(None, x)[1].item() for x in batches])
    close(model[0].weight, other[0].weight)


def test_only_the_chosen_branch_assigns_or_raises(mode):
    calls, table = nn.Buffer(sh.tensor(0)), sh.arange(3)

    def found(i):
        calls.assign(calls + 1)
        return table[i]

    lookup = mode(lambda i: sh.cond(i < 3, found, lambda i: -i, i))
    assert ([lookup(sh.tensor(i)).item() for i in (2, 7)], calls.item()) == ([2, -7], 1)


@pytest.mark.parametrize("length", [3, 400])
def test_a_fault_in_a_loop_changes_nothing(mode, length):
    total, table = nn.Buffer(sh.tensor(0)), sh.arange(length)
    walk = mode(
        lambda: sh.scan(lambda i, _: (total.assign(total + 1) or table[i] + 2, None), 0, length=length)
    )
    with pytest.raises(IndexError, match="out of range"):
        walk()
    assert total.item() == 0


def test_an_op_with_no_generated_form_in_a_loop(mode):
    xs = sh.normal((300, 4))
    got = mode(lambda xs: sh.scan(lambda c, x: (c + x, (c + x).argsort()), sh.zeros((4,)), xs)[1])(xs)
    assert got.tolist() == xs.to_dtype(sh.f64).cumsum(0).argsort().tolist()


def test_a_long_loop_compiles_as_a_short_one_does():
    def kernels(length):
        layer = nn.GRU(4, 8)
        step = sh.jit(lambda x: layer(x)[0].sum().backward())
        step(sh.ones((length, 2, 4)))
        return int(step.explain().split()[1])

    assert kernels(2000) <= kernels(20) + 6


def test_a_long_eager_while_loop():
    assert sh.while_loop(lambda i: i < 1_000_000, lambda i: i + 1, 0).item() == 1_000_000


def test_recompute_keeps_less():
    def scratch(wrap):
        blocks = [nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 16)) for _ in range(24)]
        model = nn.Sequential(*map(wrap, blocks))
        step = sh.jit(lambda x: model(x).sum().backward())
        assert len(step(sh.ones((2048, 16)))) == len(model.parameters()) == 96
        return step._last[0].compiled.program.layout(None).scratch_bytes

    assert scratch(sh.recompute) < scratch(lambda block: block) / 2


X, PAIR = sh.ones((2, 3)), (sh.ones((2,)), sh.ones((2,)))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (
            lambda: sh.vmap(sh.exp, 2)(X),
            sh.ShapeError,
            r"in_axes has axis 2 for argument 0, of shape \(2, 3\)",
        ),
        (lambda: sh.vmap(sh.exp, out_axes=5)(X), sh.ShapeError, "out_axes has axis 5 for the result"),
        (lambda: sh.vmap(sh.exp, out_axes=None)(X), sh.ShapeError, "differs between the examples"),
        (
            lambda: sh.vmap(sh.add, (0, 1))(X, X),
            sh.ShapeError,
            "argument 0 has 2 items, and argument 1 has 3",
        ),
        (lambda: sh.vmap(sh.add, (0,))(X, X), TypeError, "1 entries, for 2 positional"),
        (lambda: sh.vmap(sum, ((0, 0, 0),))(PAIR), TypeError, r"argument 0, which is \(tensor, tensor\)"),
        (lambda: sh.vmap(sh.exp, "0")(X), TypeError, "an axis is an int or None"),
        (lambda: sh.vmap(sh.exp, None)(X), TypeError, "no positional argument has a tensor"),
        (lambda: sh.vmap(nn.BatchNorm1d(3))(sh.ones((2, 4, 3))), sh.TraceError, "as a batch norm does"),
        (lambda: sh.vmap(lambda x: x if x.sum() > 0 else -x)(X), sh.TraceError, "cond"),
        (
            lambda: sh.scan(lambda c, x: (c + x, x), X[0, 0], X),
            sh.ShapeError,
            r"next carry has shape \(3,\), and init has \(\)",
        ),
        (
            lambda: sh.scan(lambda c, x: (c[0], x), PAIR, X),
            TypeError,
            r"is tensor, and init is \(tensor, tensor\)",
        ),
        (lambda: sh.scan(lambda c, x: (x.sum(), x), 0, X), sh.DTypeError, "has dtype f32, and init has i64"),
        (lambda: sh.scan(lambda c, x: c, X, X), TypeError, r"a pair, \(carry, y\)"),
        (lambda: sh.scan(lambda c, x: (c, x), X, {"a": X, "b": X[:1]}), sh.ShapeError, r"xs\['b'\] has 1"),
        (lambda: sh.scan(lambda c, x: (c, x), X), TypeError, "with a length"),
        (lambda: sh.scan(lambda c, x: (c, x), X, X.sum()), sh.ShapeError, "needs a first axis"),
        (lambda: sh.cond(X > 0, sh.exp, sh.exp, X), sh.ShapeError, r"predicate has shape \(2, 3\)"),
        (lambda: sh.cond(X.sum(), sh.exp, sh.exp, X), sh.DTypeError, "boolean tensor, not f32"),
        (
            lambda: sh.cond(True, sh.exp, sh.sum, X),
            sh.ShapeError,
            r"if_false has shape \(\), and the result of if_true",
        ),
        (
            lambda: sh.while_loop(lambda x: x.sum() > 0, lambda x: x[0], X),
            sh.ShapeError,
            "the body's result has shape",
        ),
        (
            lambda: sh.grad(lambda x: sh.while_loop(lambda x: x < 9, sh.exp, x))(X.sum()),
            sh.GradientError,
            "use scan",
        ),
        (
            lambda: sh.grad(lambda x: x["a"].sum())({"a": X, "b": 1.0}),
            sh.DTypeError,
            r"argument\['b'\] must be a float tensor",
        ),
        (lambda: sh.grad(sh.sum, has_aux=True)(X), TypeError, r"\(result, aux\)"),
        (
            lambda: sh.jvp(sh.exp, (X,), (X[0],)),
            sh.ShapeError,
            r"tangents\[0\] has shape \(3,\), and primals\[0\]",
        ),
        (lambda: sh.jvp(sh.exp, X, X), TypeError, "primals must be a tuple"),
        (lambda: sh.vjp(sh.exp, X)[1](X[0]), sh.ShapeError, "the cotangent has shape"),
        (lambda: nn.Linear(2, 2).with_parameters({"weight": X}), sh.StateError, r"weight has shape \(2, 3\)"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
