"""A dim or an int that varies is compiled once, and whatever Python learns of it is guarded."""

import copy
import gc
import json
import math
import weakref
from typing import TypeVar

import numpy as np
import pytest

import shaped as sh
from shaped import L, Tensor, f32, nn, optim
from shaped.compiler.cpu import assembly
from shaped.core import cell
from shaped.jitted import eager

N = TypeVar("N", bound=int)

LENGTHS = (37, 50, 2, 3, 15, 16, 17, 64, 65, 100, 129, 7)


def assert_close(found, wanted, tolerance=2e-4):
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            assert_close(*pair, tolerance)
    elif isinstance(wanted, Tensor):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        assert {type(size) for size in found.shape} <= {int}
        np.testing.assert_allclose(found.numpy(), wanted.numpy(), rtol=tolerance, atol=tolerance)
    else:
        assert (type(found), found) == (type(wanted), pytest.approx(wanted))


def agrees(function, calls, tolerance=2e-4):
    """Each call is a list of shapes and other arguments."""
    jitted = sh.jit(function)
    for call in calls:
        args = [sh.normal(each) if isinstance(each, tuple) else each for each in call]
        with sh.no_compile():
            wanted = function(*args)
        assert_close(jitted(*args), wanted, tolerance)
    assert "dynamic ones gave" not in jitted.explain()
    return jitted


def gradients_of(model):
    def function(*inputs):
        result = model(*inputs)
        loss = (result[0] if isinstance(result, tuple) else result).sin().mean()
        gradients = loss.backward()
        return [loss, *[gradients[each] for each in model.parameters()]]

    return function


SYMBOLIC = {
    "arithmetic": lambda x: x.sum(0) / x.shape[0] + x.shape[0] ** -0.5 - 2 * x.size,
    "returned": lambda x: (x.shape, x.shape[0] * 3 // 2, x.shape[0] / 4),
    "reshape": lambda x: x.reshape_like((-1, 3)).transpose().reshape_like((x.shape[0], 2, 3)),
    "shifted": lambda x: x[1:] - x[:-1],
    "halves": lambda x: (x[: x.shape[0] // 2].sum(0), x[x.shape[0] // 2 :], x[::2], x[-1]),
    "positions": lambda x: (
        x * sh.arange(x.shape[0], dtype=f32)[:, None] + sh.linspace(0, 1, x.shape[0])[:, None]
    ),
    "mask": lambda x: (x @ x.transpose()).tril() + sh.eye(x.shape[0]),
    "joined": lambda x: sh.concat([x, x.flip(0), sh.ones((2, 6))]).roll(1, 0).pad((0, 0, 1, 1), "reflect"),
    "statistics": lambda x: (x.var(0), x.softmax(0), x.cumsum(0), x.argmax(0), x.logsumexp(0)),
    "sorted": lambda x: (x.sort(0)[0], x.topk(2, 0)[0], x[x[:, 0].argsort()]),
    "einsum": lambda x: sh.einsum("ia,ja->ij", x, x),
    "resized": lambda x: x.transpose()[None].interpolate(20, mode="linear"),
    "vmap": lambda x: sh.vmap(sh.grad(lambda row: row.softmax().square().sum()))(x),
    "scan": lambda x: sh.scan(
        lambda carry, row: ((carry + row).tanh(), carry), sh.zeros((6,)), x, reverse=True
    ),
    "scan_gradient": sh.grad(lambda x: sh.scan(lambda c, row: ((c * row).sin() + 1, c), x[0], x)[1].sum()),
    "scan_across": lambda x: sh.scan(lambda carry, column: (carry + column, carry), x[:, 0], x.transpose()),
    "cond": lambda x: sh.cond(x.sum() > 0, lambda y: y * 2, lambda y: y.flip(0), x),
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_a_varying_dim_compiles_once_more(name, traces):
    agrees(SYMBOLIC[name], [[(n, 6)] for n in LENGTHS])
    assert len(traces) == 2


TABLE, ROWS = {2: 5.0, 16: 7.0, 100: 9.0}, np.arange(200.0)
READING = {
    "branch": lambda x: x * 2 if x.shape[0] > 20 else x,
    "equality": lambda x: x * 2 if x.shape == (16, 6) else x,
    "parity": lambda x: x * 2 if x.shape[0] % 2 else x,
    "set": lambda x: x * 2 if x.shape[0] in {3, 17, 64} else x,
    "dict": lambda x: x * TABLE.get(x.shape[0], 1.0),
    "loop": lambda x: sum(x[at] for at in range(x.shape[0] // 16 + 1)),
    "len": lambda x: x / len(x),
    "math": lambda x: x / math.sqrt(x.shape[0]) + math.ceil(x.shape[0] / 8),
    "numpy": lambda x: x * float(ROWS[: x.shape[0]].sum() + np.sqrt(x.shape[0])),
    "text": lambda x: (f"{x.shape[0]:03}", str(x.shape)),
    "list": lambda x: x * sum([1.0] * x.shape[0]),
    "extreme": lambda x: x[: min(x.shape[0], 16)] * max(x.shape[0], 40),
    "clamped": lambda x: (x[:20], x[-10:], x[5:40:3]),
    "bits": lambda x: x * (x.shape[0] & 3) * x.shape[0].bit_length(),
    "axis": lambda x: x.cumsum(x.shape[0] % 2),
}


@pytest.mark.parametrize("name", READING)
def test_python_that_reads_a_size_is_guarded(name):
    agrees(READING[name], [[(n, 6)] for n in LENGTHS])


def test_sizes_zero_and_one_and_broadcasting():
    pairs = [(5, 5), (7, 7), (1, 1), (0, 0), (1, 4), (6, 1), (1, 0), (9, 9), (3, 1), (1, 8)]
    agrees(
        lambda x, y: ((x + y).sum(0), sh.grad(lambda z: (z * y).sum())(x)),
        [[(m, 3), (n, 3)] for m, n in pairs],
    )


def test_any_stream_of_dims_takes_three_compiles(traces):
    shapes = [(4, 4, 8), (5, 5, 8), (5, 6, 8), (5, 6, 9), (1, 2, 3), (300, 1, 70), (2, 900, 1)]
    agrees(lambda x: (x @ x.transpose()).softmax().sum(0), [[shape] for shape in shapes])
    assert len(traces) == 3


def test_a_dim_annotated_as_constant_stays_so():
    def function(x: Tensor[f32, N, L[8]], y: Tensor[f32, int, int]):
        return x.exp(), y.exp()

    jitted = agrees(function, [[(3, 8), (5, 6)], [(4, 8), (5, 6)], [(4, 8), (7, 6)]])
    x, y = (node.signature.shape for node in jitted._last[0].compiled.program.graph.inputs)
    assert [isinstance(size, int) for size in (*x, *y)] == [False, True, False, False]


def test_contracts_are_checked_on_dynamic_sizes(traces):
    @sh.typechecked
    def doubled(x: Tensor[f32, N], count: N) -> Tensor[f32, sh.Mul[L[2], N]]:
        return x.repeat(2)

    jitted = agrees(doubled, [[(n,), n] for n in LENGTHS])
    assert len(traces) == 2
    with pytest.raises(sh.ShapeError, match='argument "count"'):
        jitted(sh.ones((8,)), 9)


def test_views_keep_their_layout_at_every_size(traces):
    jitted = sh.jit(lambda x, y: x.tanh() @ y)
    for n in LENGTHS:
        x, y = sh.normal((4, n + 1))[:, 1:], sh.normal((3, n)).transpose()
        assert_close(jitted(x, y), x.tanh() @ y)
    assert len(traces) == 2


def test_a_mismatch_raises_eagers_error_and_changes_nothing():
    total = nn.Buffer(sh.tensor(0.0))

    def step(x, y):
        total.assign(total + 1)
        return x * y

    jitted = sh.jit(step)
    for n in (3, 4, 5):
        jitted(sh.ones((n,)), sh.ones((n,)))
    with pytest.raises(
        sh.ShapeError, match=r"cannot multiply \(6,\) and \(7,\) elementwise: sizes 6 and 7 differ"
    ):
        jitted(sh.ones((6,)), sh.ones((7,)))
    assert total.item() == 3


def test_an_index_is_checked_against_the_present_size():
    jitted = sh.jit(lambda x, index: x[index])
    for n in (9, 8, 7):
        assert jitted(sh.arange(n), sh.tensor([6, -1])).tolist() == [6, n - 1]
    with pytest.raises(IndexError, match="index 6 is out of range for size 5"):
        jitted(sh.arange(5), sh.tensor([6, -1]))


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (
            lambda: nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True),
            [(b, t, 32) for b, t in [(3, 37), (5, 50), (1, 16), (2, 1), (4, 32), (9, 9), (2, 130)]],
        ),
        (
            lambda: nn.Sequential(
                *(nn.Conv2d(3, 16, 3, padding=1), nn.GroupNorm(2, 16), nn.GELU(), nn.MaxPool2d(2)),
                *(nn.Conv2d(16, 8, 3, stride=2, padding=1), nn.AdaptiveAvgPool2d(2)),
            ),
            [(2, 3, h, w) for h, w in [(20, 24), (33, 17), (16, 16), (9, 40), (31, 30), (18, 19)]],
        ),
        (lambda: nn.GRU(8, 16), [(t, b, 8) for t, b in [(9, 3), (12, 5), (3, 2), (40, 17)]]),
    ],
    ids=["transformer", "convolutions", "recurrent"],
)
def test_the_gradients_of_models(make, shapes, traces):
    agrees(gradients_of(make()), [[shape] for shape in shapes])
    assert len(traces) == 2


def test_training_follows_eager_training(traces):
    first = nn.Sequential(nn.Linear(6, 20), nn.BatchNorm1d(20), nn.Tanh(), nn.Linear(20, 1))
    second = copy.deepcopy(first)

    def trainer(model):
        optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        return lambda x: optimizer.step((model(x) - 1).square().mean().backward())

    steps = sh.jit(trainer(first)), trainer(second)
    for n in LENGTHS:
        x = sh.normal((n + 2, 6))
        for step in steps:
            step(x)
    assert_close([*first.state_dict().values()], [*second.state_dict().values()], 1e-3)
    assert len(traces) == 2


def test_gradients_from_outside_and_their_gradients():
    def function(x):
        return (x[::2].tanh() @ x.transpose()).softmax()

    def curvature(f, x):
        return sh.grad(lambda y: sh.grad(lambda z: f(z).square().sum())(y).square().sum())(x)

    jitted, pending = sh.jit(function), []
    for n in LENGTHS[:7]:
        x = sh.tensor(sh.normal((n, 6)), requires_grad=True)
        pending.append((x, jitted(x)))
        assert_close(curvature(jitted, x.detach()), curvature(function, x.detach()), 2e-3)
    for x, result in pending[::-1]:
        assert_close(result.square().sum().backward()[x], function(x).square().sum().backward()[x])


class Cache(nn.Module):
    def __init__(self, capacity=40):
        self.keys = [nn.Buffer(sh.zeros((2, capacity, 8))) for _ in range(2)]
        self.scale = 1.0


def decode(cache, x, n):
    for keys in cache.keys:
        keys.assign(keys.index_put((slice(None), sh.arange(n, n + 1)), x))
        x = sh.scaled_dot_product_attention(x, keys[:, : n + 1], keys[:, : n + 1]) * cache.scale
    return x, cache


def test_an_int_that_varies_is_an_input(traces):
    jitted, ours, theirs = sh.jit(decode), Cache(), Cache()
    for n in range(40):
        x = sh.normal((2, 1, 8))
        assert_close(jitted(ours, x, n)[0], decode(theirs, x, n)[0])
    assert len(traces) == 3
    with pytest.raises(IndexError, match="index 40 is out of range"):
        jitted(ours, x, 40)


def test_an_int_that_is_an_axis_or_negative():
    agrees(
        lambda x, axis, k: x.softmax(axis).flip(axis) * k,
        [[(3, 4, 5, 6), a, a - 5] for a in (0, 1, 2, 3, -1, -2, 2)],
    )


def test_caches_of_one_structure_share_code_and_are_not_kept(traces):
    jitted, references = sh.jit(decode), []
    gc.disable()
    try:
        for _ in range(4):
            ours, theirs = Cache(), Cache()
            for n in range(5):
                x = sh.normal((2, 1, 8))
                found, returned = jitted(ours, x, n)
                assert returned is ours
                assert_close(found, decode(theirs, x, n)[0])
            references += [weakref.ref(ours), weakref.ref(ours.keys[0])]
        del ours, returned
        assert [each() for each in references] == [None] * 8
    finally:
        gc.enable()
    assert "scatter" in jitted.explain()
    assert len(traces) == 3


def other_scale(cache):
    cache.scale = 2.0


def tied(cache):
    cache.keys[1] = cache.keys[0]


def longer(cache):
    cache.keys.append(nn.Buffer(sh.zeros((2, 40, 8))))


def wider(cache):
    cache.keys[0] = nn.Buffer(sh.zeros((2, 50, 8)))


@pytest.mark.parametrize("change", [other_scale, tied, longer, wider])
def test_another_structure_is_traced_for_itself(change, traces):
    jitted, x = sh.jit(decode), sh.normal((2, 1, 8))
    jitted(Cache(), x, 3)
    ours, theirs = Cache(), Cache()
    change(ours), change(theirs)
    assert_close(jitted(ours, x, 3)[0], decode(theirs, x, 3)[0])
    assert_close([*ours.state_dict().values()], [*theirs.state_dict().values()])
    assert len(traces) == 2


@pytest.mark.parametrize("lookup", ["identity", "id", "key", "member"])
def test_a_function_may_tell_its_arguments_apart(lookup):
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    by_id, by_key, chosen = {id(first): 2.0, id(second): 3.0}, {first: 2.0, second: 3.0}, {first}
    factor = {
        "identity": lambda layer: 2.0 if layer is first else 3.0,
        "id": lambda layer: by_id[id(layer)],
        "key": lambda layer: by_key[layer],
        "member": lambda layer: 2.0 if layer in chosen else 3.0,
    }[lookup]
    for order in ((first, second), (second, first)):
        jitted, x = sh.jit(lambda layer, x: layer(x) * factor(layer)), sh.ones((2,))
        for layer in order * 2:
            assert_close(jitted(layer, x), layer(x) * factor(layer))


def test_models_that_share_code_get_their_own_gradients(traces):
    inside, outside = (
        sh.jit(lambda model, x: model(x).sum().backward()),
        sh.jit(lambda model, x: model(x).sum()),
    )
    for model in [nn.Linear(3, 2) for _ in range(3)]:
        x = sh.normal((4, 3))
        wanted = model(x).sum().backward()[model.weight]
        assert_close(
            [inside(model, x)[model.weight], outside(model, x).backward()[model.weight]], [wanted] * 2
        )
    assert len(traces) == 2


def test_a_size_that_an_effect_keeps_is_a_plain_int():
    log = []

    def function(x):
        if x.shape[0] > 5:
            log.append(x.shape[0])
        return x * 2

    jitted = sh.jit(function)
    assert [jitted(sh.ones((n,))).tolist() for n in (3, 4, 9, 7)] == [[2] * n for n in (3, 4, 9, 7)]
    assert json.dumps(log) == "[9, 7]"


def test_a_function_that_keeps_compiling_says_why():
    jitted = sh.jit(lambda x: x / len(x))
    with pytest.warns(
        RuntimeWarning, match=r"keeps compiling .*test_dynamic_sizes.py:\d+ needs the value of a size"
    ):
        for n in range(2, 40):
            jitted(sh.ones((n,)))
            jitted(sh.ones((2,)))


def test_another_number_of_threads():
    jitted, threads = agrees(lambda x: x @ x.transpose(), [[(50, 64)], [(90, 64)]]), sh.get_num_threads()
    try:
        sh.set_num_threads(threads + 1)
        x = sh.normal((90, 64))
        assert_close(jitted(x), x @ x.transpose())
    finally:
        sh.set_num_threads(threads)


@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (
            lambda: nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True),
            [(8, n, 64) for n in (190, 181, 175, 140, 133, 166)],
        ),
        (
            lambda: nn.Conv2d(16, 16, 3, stride=2, padding=1),
            [(8, 16, n, n + 9) for n in (61, 58, 55, 40, 47, 50)],
        ),
    ],
    ids=["transformer", "convolution"],
)
def test_eager_kernels_stop_compiling(make, shapes, monkeypatch):
    compiles, original = [], assembly.assemble
    monkeypatch.setattr(assembly, "assemble", lambda *call: compiles.append(None) or original(*call))
    monkeypatch.setattr(eager, "_programs", {})
    function, counts = gradients_of(make()), []
    for shape in shapes:
        x = sh.normal(shape)
        with sh.no_compile():
            wanted = function(x)
        assert_close(function(x), wanted)
        counts.append(len(compiles))
    assert 0 < counts[3] == counts[-1]


@pytest.mark.parametrize(
    "op",
    [sh.softmax, sh.gelu, lambda x: x.var(0), lambda x: x @ x.transpose(), lambda x: x[None].max_pool2d(2)],
)
def test_an_eager_kernel_takes_sizes_from_its_first_call(op, monkeypatch):
    monkeypatch.setattr(eager, "_programs", {})
    monkeypatch.setattr(eager, "_calls", {})
    monkeypatch.setattr(cell, "sizes", set())
    for shape in [(300, 300), (301, 257), (190, 1000), (2047, 64)]:
        x = sh.tensor(np.random.default_rng(0).normal(size=shape), sh.f32)
        with sh.no_compile():
            wanted = op(x)
        assert_close(op(x), wanted)
    assert [len(each) for each in eager._programs.values()] == [1]
