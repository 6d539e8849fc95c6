"""What can be passed to, returned from and done around a jitted function."""

import collections
import copy
import dataclasses
import inspect
import pickle
import re
import types
from typing import NamedTuple

import numpy as np
import pytest

import shaped as sh
from shaped import nn, optim

X = sh.tensor([[1.0, -2.0], [0.5, 3.0]])


def assert_close(got, wanted):
    np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-5, 1e-6, strict=True)


class Pair(NamedTuple):
    x: object
    scale: float


@dataclasses.dataclass
class Batch:
    x: object
    scale: float

    def __post_init__(self):
        self.derived = self.scale


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    x: object
    scale: float


class Scaled(nn.Module):
    def __init__(self, scale):
        self.scale = nn.Parameter(sh.tensor(scale))

    @sh.jit
    def __call__(self, x):
        return x * self.scale


@sh.jit
def doubled(x):
    """Twice x."""
    return x * 2


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x, scale: [x, (scale,)], lambda it: (it[0], it[1][0])),
        (dict, lambda it: (it["x"], it["scale"])),
        (collections.OrderedDict, lambda it: tuple(it.values())),
        (Pair, tuple),
        (Batch, lambda it: (it.x, it.derived)),
        (Frozen, lambda it: (it.x, it.scale)),
        (types.SimpleNamespace, lambda it: (it.x, it.scale)),
    ],
)
def test_structures_go_in_and_come_out(pack, unpack, traces):
    @sh.jit
    def function(given):
        x, scale = unpack(given)
        return pack(x=x * scale, scale=scale + 1)

    for scale in (2.0, 3.0):
        result = function(pack(x=X + scale, scale=scale))
        x, following = unpack(result)
        assert type(result) is type(pack(x=X, scale=scale))
        assert (x.tolist(), following, type(following)) == (((X + scale) * scale).tolist(), scale + 1, float)
    assert len(traces) == 1


def test_keywords_and_defaults():
    jitted = sh.jit(lambda x=X, y=X, *, axis=0: (x - 2 * y).sum(axis))
    assert jitted().tolist() == [-1.5, -1]
    assert jitted(axis=1).tolist() == [1, -3.5]
    assert jitted(x=X * 2, y=X).tolist() == [0, 0]
    assert jitted(y=X * 2, x=X).tolist() == [-4.5, -3]
    assert jitted(X * 2, axis=1).tolist() == [0, 0]


@pytest.mark.parametrize("result", [None, (), [], 3, 1.5, "text", (None, {"a": [sh.f32]})])
def test_results_that_hold_no_tensor(result):
    jitted = sh.jit(lambda x: result)
    assert jitted(X) == jitted(X) == result


def test_results_that_are_arguments_constants_or_repeats():
    jitted = sh.jit(lambda x: (x, X, x + 1, x + 1, sh.ones((2, 0))))
    assert [each.tolist() for each in jitted(X * 0)] == [
        [[0, 0]] * 2,
        X.tolist(),
        *[[[1, 1]] * 2] * 2,
        [[], []],
    ]


def test_methods_belong_to_their_instance(traces):
    first, second = Scaled(2.0), Scaled(3.0)
    for _ in range(2):
        assert (first(X).tolist(), second(X).tolist()) == ((X * 2).tolist(), (X * 3).tolist())
    assert len(traces) == 1
    assert "mul" in first.__call__.explain()


def test_a_bound_method_as_an_argument(traces):
    layer, jitted = nn.Linear(2, 2), sh.jit(lambda function, x: function(x))
    for _ in range(2):
        assert_close(jitted(layer.__call__, X), layer(X))
    assert len(traces) == 1


def test_an_inner_jit_is_part_of_the_outer(traces):
    layer = Scaled(3.0)
    assert sh.jit(lambda x: doubled(layer(x)))(X).tolist() == (X * 6).tolist()
    assert len(traces) == 1


def test_it_keeps_its_name_and_pickles():
    assert (doubled.__name__, doubled.__doc__, str(inspect.signature(doubled))) == (
        "doubled",
        "Twice x.",
        "(x)",
    )
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    jitted = sh.jit(nn.Linear(2, 2))
    wanted = jitted(X)
    copies = [pickle.loads(pickle.dumps(jitted)), copy.deepcopy(jitted)]
    jitted.__wrapped__.weight.assign(X)
    for each in copies:
        assert_close(each(X), wanted)
    assert pickle.loads(pickle.dumps(Scaled(2.0).__call__))(X).tolist() == (X * 2).tolist()


def gradient_cases(transform):
    sh.seed(0)
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Dropout(0.25), nn.Tanh(), nn.Linear(3, 2))
    forward, x = transform(model), sh.normal((5, 2), requires_grad=True)
    both, cube = transform(lambda a, b: (a * b, (a + x).sin(), a > 0)), transform(lambda x: (x**3).sum())

    def of(loss):
        gradients = loss.backward()
        return [gradients[each] for each in (x, *model.parameters())]

    def after_the_weights_change():
        loss = forward(x).square().sum()
        model[0].weight.assign(model[0].weight * 2)
        return of(loss)

    outside, earlier = x.exp(), cube(x)
    return {
        "a model with state and dropout": lambda: of(forward(x).square().sum()),
        "called on its own result": lambda: of(forward(forward(x.sin())).square().sum()),
        "the weights change meanwhile": after_the_weights_change,
        "one leaf by three ways": lambda: of(sum(both(x, x)[:2]).sum()),
        "one of several results": lambda: of(both(x * 2, x)[1].sum()),
        "a captured result": lambda: of(transform(lambda a: a * outside)(x).sum()),
        "second order": lambda: [sh.grad(lambda a: sh.grad(cube)(a).square().sum())(x.detach())],
        "grad inside": lambda: [transform(sh.grad(lambda a: model(a).square().sum()))(x.detach())],
        "gradients as a result": lambda: [transform(lambda a: (a * a).sum().backward())(x)[x]],
        "gradients as an argument": lambda: [transform(lambda g: g[x] * 2)((x * x).sum().backward())],
        "back into an earlier call": lambda: [transform(lambda: (earlier * earlier).backward()[x])()],
    }


@pytest.mark.parametrize("case", gradient_cases(sh.jit))
def test_gradients(case):
    compiled, eager = (
        [*cases[case](), *cases[case]()] for cases in map(gradient_cases, (sh.jit, lambda f: f))
    )
    assert any(each.numpy().any() for each in eager)
    for got, wanted in zip(compiled, eager, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-3, 1e-4, strict=True)


def test_all_results_share_one_backward_pass():
    passes = []
    noted = sh.register_op(
        "noted",
        rule=lambda x: x,
        kernel=lambda xp, x: x,
        derivative=lambda grad, *_: passes.append(1) or grad,
    )
    x = sh.tensor([1.0, 2.0, 3.0], requires_grad=True)
    first, second, third = sh.jit(lambda x: noted(x).square().unbind(0))(x)
    assert ((first + second * 2 + third * 3).backward()[x].tolist(), passes) == ([2, 8, 18], [1])
    assert (third + first).backward()[x].tolist() == [2, 0, 6]


def test_each_leaf_that_is_passed_gets_its_own_gradient(traces):
    jitted = sh.jit(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0):
        x = sh.tensor(value, requires_grad=True)
        assert jitted(x)[x].item() == 2 * value
    assert len(traces) == 1


def test_no_grad_is_seen():
    layer = Scaled(2.0)
    for _ in range(2):
        assert layer(X).requires_grad
        with sh.no_grad():
            assert not layer(X).requires_grad


def accumulated(transform):
    sh.seed(0)
    model = nn.Linear(2, 2)
    optimizer = optim.AdamW(model.parameters(), lr=0.1)
    gradients, update = transform(lambda x: model(x).square().mean().backward()), transform(optimizer.step)
    for _ in range(3):
        update((gradients(X) + gradients(X * 2)) / 2)
    return model.weight


def test_gradient_accumulation():
    assert_close(accumulated(sh.jit), accumulated(lambda f: f))


@pytest.mark.parametrize(
    ("use", "good", "bad", "error"),
    [
        (lambda i: X[i], 1, 2, IndexError),
        (lambda i: X[i], -2, -(2**63), IndexError),
        (lambda i: sh.embedding(i, X), 0, 2**62, IndexError),
        (lambda i: sh.cross_entropy(X[:1], i), 0, 2, IndexError),
        (lambda i: X[0].scatter_add(0, i, X[0, :1]), 1, 10**9, IndexError),
        (lambda i: 7 // i, -1, 0, ZeroDivisionError),
        (lambda i: 7 % i, 3, 0, ZeroDivisionError),
        (lambda i: 2**i, 3, -1, ValueError),
    ],
)
def test_a_fault_raises_eagers_error_and_changes_nothing(use, good, bad, error):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout(0.5))
    optimizer = optim.Adam(model.parameters())

    @sh.jit
    def step(index):
        optimizer.step(model(X).square().sum().backward())
        use(index)

    def state():
        held = [*model.state_dict().values(), *optimizer.state_dict().values()]
        return [each.tolist() for each in (*held, sh.default_generator.get_state())]

    with pytest.raises(error) as eager:
        use(sh.tensor([bad]))
    for _ in range(2):
        before = state()
        with pytest.raises(error, match=re.escape(str(eager.value))):
            step(sh.tensor([bad]))
        assert state() == before
        step(sh.tensor([good]))
        assert state() != before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sh.jit(3), TypeError, "needs a function or a module"),
        (lambda: doubled(np.ones(2)), TypeError, "convert it with shaped.tensor"),
        (lambda: sh.jit(lambda xs: xs.append(X))([]), sh.TraceError, "return a new one"),
        (lambda: sh.jit(lambda: nn.Linear(2, 2))(), sh.TraceError, "build models and optimizers first"),
        (lambda: sh.jit(lambda x: x @ x[:1])(X), sh.ShapeError, "inner sizes"),
        (lambda: sh.jit(lambda x: x.sum().backward())(Scaled(1.0)(X)), sh.GradientError, "or detach it"),
        (lambda: sh.jit(sh.exp).explain(), sh.TraceError, "before its first call"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert doubled(X).tolist() == (X * 2).tolist()


def test_explain_lists_kernels_and_causes():
    layer = nn.Linear(64, 64)
    jitted, line = sh.jit(lambda x: layer(x).relu()), inspect.currentframe().f_lineno
    jitted(sh.normal((3, 64)))
    jitted(sh.normal((32, 64)))
    layer.bias = None
    jitted(sh.normal((32, 64)))
    text = jitted.explain()
    assert re.search(rf"matmul.* relu +8.0 KiB +test_jit.py:{line}", text)
    assert text.split("Compiled for:\n")[1].splitlines() == [
        "  new arguments (f32[3, 64])",
        "  new arguments (f32[32, 64]), with dynamic sizes",
        "  Linear.bias changed, with dynamic sizes",
    ]


def test_profile_changes_nothing():
    count = nn.Buffer(sh.tensor(0.0))
    jitted = sh.jit(lambda x: count.assign(count + x.exp().max()))
    jitted(X * 0)
    assert re.search(r"[\d.]+ +\d+% .*exp.*test_jit.py:\d+", jitted.profile())
    jitted(X * 0)
    assert count.item() == 2


def test_one_term_added_many_times():
    assert sh.jit(lambda x: x + x + x + x)(X).tolist() == (X * 4).tolist()
