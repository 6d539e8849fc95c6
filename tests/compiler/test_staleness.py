"""A jitted function gives what the plain one would on every call, and is traced again only if it must be."""

import argparse
import collections
import contextlib
import contextvars
import dataclasses
import functools
import importlib
import math
import queue
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import shaped as sh
from shaped import nn, optim

X = sh.tensor([[1.0, -2.0], [0.5, 3.0]])


def assert_follows(function, *changes, args=(X,)):
    """After each change the plain function gives something new, and the jitted one gives the same."""
    jitted, before = sh.jit(function), None
    for change in (lambda: None, *changes):
        change()
        wanted = function(*args).numpy()
        assert before is None or not np.array_equal(wanted, before), "the change made no difference"
        for _ in range(2):
            np.testing.assert_allclose(jitted(*args).numpy(), wanted, 1e-5, 1e-6, strict=True)
        before = wanted


def script(source):
    """A module of its own, for tests of globals."""
    module = types.ModuleType("script")
    vars(module).update(sh=sh, nn=nn, optim=optim, X=X)
    exec(source, vars(module))
    return module


def setter(owner, name, value):
    return lambda: setattr(owner, name, value)


class Net(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(2, 2), nn.Linear(2, 2)]
        self.activation, self.scale = sh.tanh, 1.0

    def __call__(self, x):
        for layer in self.layers:
            x = self.activation(layer(x))
        return x * self.scale


def test_parameters_however_they_change(traces):
    model, other = Net(), Net()
    optimizer, weight = optim.SGD(model.parameters(), lr=0.5), model.layers[0].weight
    step = sh.jit(lambda: optimizer.step(model(X).sum().backward()))
    assert_follows(
        model,
        lambda: weight.assign(weight * 2),
        lambda: weight.assign(weight.transpose()),
        lambda: model.load_state_dict(other.state_dict()),
        lambda: optimizer.step(model(X).sum().backward()),
        step,
        step,
    )
    assert len(traces) == 2


def test_weights_that_inference_has_packed():
    layer, x = nn.Linear(200, 200), sh.normal((64, 200))
    optimizer = optim.SGD(layer.parameters(), lr=0.01)
    step = sh.jit(lambda: optimizer.step(layer(x).mean().backward() * 100))
    with sh.no_grad():
        infer = sh.jit(layer)
        infer(x)
    for _ in range(3):
        step()
        with sh.no_grad():
            np.testing.assert_allclose(infer(x).numpy(), layer(x).numpy(), 1e-4, 1e-4)


def test_attributes_of_modules():
    model = Net()
    assert_follows(
        model,
        setter(model, "scale", 2.0),
        setter(model, "scale", sh.tensor(3.0)),
        setter(model, "scale", sh.tensor(4.0)),
        setter(model, "activation", sh.sin),
        setter(model.layers[0], "bias", None),
        setter(model.layers[0], "weight", nn.Parameter(sh.eye(2))),
        lambda: model.layers.append(nn.Linear(2, 2)),
        lambda: model.layers.reverse(),
        lambda: model.layers.pop(),
        setter(model, "layers", []),
    )


def test_parameters_that_are_found_and_never_named():
    model = nn.Sequential(Net())
    assert_follows(
        lambda x: sum(each.square().sum() for each in model.parameters()) * x,
        setter(model[0], "extra", nn.Linear(3, 3)),
        setter(model[0], "extra", nn.Linear(3, 3)),
        lambda: model[0].layers.pop(),
    )


def test_a_converted_model():
    model = Net()
    assert_follows(
        lambda x: model(x.to_dtype(model.layers[0].weight.dtype)),
        lambda: model.to_dtype(sh.f64).layers.reverse(),
    )


def test_globals_of_the_function_and_of_those_it_calls():
    module = script(
        "scale, shift, model = 2, 0.0, nn.ReLU()\n"
        "def inner(x): return x + shift\n"
        "def outer(x): return abs(inner(model(x))) * scale"
    )
    assert_follows(
        module.outer,
        setter(module, "scale", 3),
        setter(module, "shift", 0.5),
        setter(module, "model", nn.Linear(2, 2)),
        setter(module, "inner", sh.exp),
        setter(module, "abs", sh.neg),
    )


def test_variables_of_other_modules(monkeypatch):
    config = script("scale = shift = 1")
    monkeypatch.setitem(sys.modules, "config", config)

    def function(x):
        import config
        from config import shift

        return x * config.scale + shift

    assert_follows(function, setter(config, "shift", 2), setter(config, "scale", 2))


def test_closure_variables():
    def change(value):
        nonlocal scale
        scale = value

    scale = 1.0
    values = [2.0, sh.tensor(3.0), 0.0, -0.0]
    assert_follows(lambda x: 1 / (x * scale), *[functools.partial(change, value) for value in values])


@dataclasses.dataclass(slots=True)
class Slotted:
    value: float = 1.0


class Computed:
    value = property(lambda self: self._value, lambda self, value: setattr(self, "_value", value))
    _value = 1.0


class Forwarding:
    def __init__(self):
        vars(self)["table"] = {"value": 1.0}

    def __getattr__(self, name):
        return self.table[name]

    def __setattr__(self, name, value):
        self.table[name] = value


@pytest.mark.parametrize(
    "kind",
    [
        Slotted,
        Computed,
        Forwarding,
        types.SimpleNamespace,
        argparse.Namespace,
        threading.local,
        lambda: lambda: None,
    ],
)
def test_objects_that_hold_settings(kind):
    holder = kind()
    holder.value = 1.0
    assert_follows(lambda x: x * holder.value, setter(holder, "value", 2.0))


@pytest.mark.parametrize(
    "holder",
    [
        [1],
        {0: 1},
        collections.deque([1]),
        collections.UserDict({0: 1}),
        collections.defaultdict(int, {0: 1}),
        bytearray([1]),
        np.ones(1, np.int64),
    ],
    ids=lambda holder: type(holder).__name__,
)
def test_items_of_containers(holder):
    nested = ({"inner": holder},)
    assert_follows(lambda x: x * int(nested[0]["inner"][0]), lambda: holder.__setitem__(0, 2))


def test_context_variables_and_weak_references():
    variable, model = contextvars.ContextVar("scale"), Net()
    reference, annotation = weakref.ref(model), list[Net]
    assert_follows(
        lambda x: reference()(x) * variable.get(1) * len(annotation.__args__),
        lambda: variable.set(2),
        setter(model, "scale", 3.0),
    )


def test_a_function_that_draws_its_own_batches():
    batches = iter(sh.data.batches(sh.arange(6), batch_size=2))
    jitted = sh.jit(lambda: next(batches) * 2)
    assert sorted(sh.concat([jitted() for _ in range(3)]).tolist()) == [0, 2, 4, 6, 8, 10]


def test_installed_modules(tmp_path, monkeypatch, traces):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "its_layers.py").write_text(
        "from shaped import exp\nscale = 1\ndef layer(x): return exp(x) * scale"
    )
    (folder / "its_config.py").write_text("class Config:\n    def rate(self): return self._rate")
    monkeypatch.syspath_prepend(folder)
    layers, config = importlib.import_module("its_layers"), importlib.import_module("its_config").Config()
    config._rate = 1
    changes = setter(layers, "scale", 2), setter(config, "_rate", 2)
    assert_follows(lambda x: layers.layer(x) * config.rate(), *changes)
    assert len(traces) == 3


def test_keys_and_members():
    table, names = {"a": 1}, set()
    assert_follows(
        lambda x: x * table.get("b", 3) + len(names),
        lambda: table.update(b=table.pop("a")),
        lambda: names.add("c"),
    )


def test_attributes_found_by_computed_names():
    holder, name = types.SimpleNamespace(scale0=1), "scale"
    assert_follows(lambda x: x * getattr(holder, f"{name}0"), setter(holder, "scale0", 2))
    assert_follows(lambda x: x * getattr(holder, "later", 1), setter(holder, "later", 2))
    assert_follows(lambda x: x * sum(vars(holder).values()), setter(holder, "last", 2))


def test_classes_and_methods():
    class Base:
        scale = 1

        def shifted(self, x):
            return x

    class Layer(Base):
        def __call__(self, x):
            return self.shifted(x) * self.scale

    layer = Layer()
    assert_follows(
        layer,
        setter(Base, "scale", 2),
        setter(Layer, "scale", 3),
        setter(layer, "scale", 4),
        setter(Base, "shifted", lambda self, x: x + 1),
        setter(layer, "shifted", sh.exp),
    )


@pytest.mark.parametrize(
    "wrapper",
    [sh.jit, sh.no_grad(), functools.partial, sh.grad, contextlib.contextmanager(lambda: (yield))()],
    ids=["jit", "no_grad", "partial", "grad", "context"],
)
def test_through_wrappers(wrapper):
    model = Net()
    assert_follows(wrapper(lambda x: model(x).sum()), setter(model, "scale", 2.0))


def test_a_module_among_the_arguments():
    model = Net()
    assert_follows(lambda net, x: net(x), setter(model, "scale", 2.0), args=(model, X))


def training_run(transform):
    """The losses and final state of a run in which everything that can change does."""
    sh.seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.25), nn.Linear(8, 3))
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule, x, labels = optim.CosineAnnealingLR(optimizer, 20), sh.normal((16, 4)), sh.randint(0, 3, (16,))

    @transform
    def step(x):
        loss = sh.cross_entropy(model(x + sh.normal(x.shape, std=0.1)), labels)
        optimizer.step(loss.backward())
        schedule.step()
        return loss

    def restart():
        nonlocal optimizer, schedule
        optimizer = optim.RMSprop(model.parameters(), lr=0.01, eps=1e-3)
        schedule = optim.LinearLR(optimizer)

    changes = [
        lambda: None,
        lambda: sh.seed(5),
        lambda: sh.uniform((3,)),
        setter(optimizer, "lr", 0.3),
        schedule.step,
        model.eval,
        model.train,
        setter(model[3], "p", 0.5),
        setter(model[1], "momentum", 0.5),
        model[0].freeze,
        model[0].unfreeze,
        setter(optimizer.param_groups[0], "lr", 0.05),
        restart,
    ]
    losses = []
    for change in changes:
        change()
        losses += [step(x), step(x)]
    return [*losses, *model.state_dict().values(), *optimizer.state_dict().values(), sh.uniform((2,))]


def test_a_training_run():
    for got, wanted in zip(training_run(sh.jit), training_run(lambda f: f), strict=True):
        np.testing.assert_allclose(got.numpy(), wanted.numpy(), 1e-3, 1e-4, strict=True)


def test_switching_modes_reuses_both_programs(traces):
    model = nn.Dropout(0.5).train()
    jitted, x = sh.jit(model), sh.ones((100,))
    for _ in range(3):
        model.train()
        assert set(jitted(x).tolist()) == {0, 2}
        model.eval()
        assert set(jitted(x).tolist()) == {1}
    assert len(traces) == 2


def test_variables_that_only_share_a_name_with_an_attribute(traces):
    script(
        "class Trainer:\n"
        "    def __init__(self):\n"
        "        self.model, self.step, self.losses = nn.Linear(2, 2), 0, []\n"
        "        self.optimizer = optim.Adam(self.model.parameters())\n"
        "    @sh.jit\n"
        "    def learn(self, x):\n"
        "        loss = self.model(x).mean() * getattr(self.model, 'scale', 1)\n"
        "        self.optimizer.step(loss.backward())\n"
        "        return loss\n"
        "trainer = Trainer()\n"
        "for step in range(5):\n"
        "    trainer.step, trainer.optimizer.lr = step, 0.1 / (1 + step)\n"
        "    loss = mean = trainer.learn(X + step)\n"
        "    trainer.losses.append(loss)"
    )
    assert len(traces) == 1


def test_an_equal_value_is_no_change(traces):
    model = Net()
    jitted = sh.jit(model)
    for text in ("2.5", "2.50", "25e-1"):
        model.scale = float(text)
        jitted(X)
    assert len(traces) == 1


def test_floats_are_inputs(traces):
    function = lambda x, rate: (x * (1 - rate / 2) ** 2).clamp(max=rate) + rate  # noqa: E731
    jitted = sh.jit(function)
    for rate in (0.5, 0.0, -3.0, math.inf, math.nan, np.float64(2), np.float32(4)):
        np.testing.assert_allclose(jitted(X, rate).numpy(), function(X, rate).numpy(), 1e-6)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: x + 1 if rate > 1 else x,
        lambda x, rate: x * math.sqrt(rate),
        lambda x, rate: x * float(np.exp(rate)),
        lambda x, rate: x * max(rate, 1),
        lambda x, rate: x * math.floor(rate),
        lambda x, rate: x * len(f"{rate}"),
        lambda x, rate: x * len(str(rate)),
        lambda x, rate: x * divmod(rate, 1)[1],
        lambda x, rate: x * sh.tensor([rate, 1.0]),
        lambda x, rate: sh.full(x.shape, rate),
        lambda x, rate: x.leaky_relu(rate),
        lambda x, rate: x**rate,
        lambda x, rate: x.pad((1, 1), value=rate),
        lambda x, rate: x.layer_norm(2, eps=rate),
        lambda x, rate: sh.huber_loss(x, x * x, delta=rate),
        lambda x, rate: sh.cross_entropy(x, x.softmax(), label_smoothing=rate / 4),
        lambda x, rate: sh.scaled_dot_product_attention(x, x, x, scale=rate),
        lambda x, rate: sh.seed(0) or x.repeat(9, 1).dropout(rate / 4),
        lambda x, rate: sh.seed(0) or sh.normal((3,), rate, rate) + sh.uniform((3,), 0.0, rate),
        lambda x, rate: sh.linspace(0.0, rate, 3),
    ],
)
def test_floats_wherever_they_go(function):
    jitted = sh.jit(function)
    for rate in (0.5, 2.25, 2.0, 0.5):
        np.testing.assert_allclose(jitted(X, rate).numpy(), function(X, rate).numpy(), 1e-5, 1e-6)


def test_a_learning_rate_that_python_reads():
    optimizer = optim.SGD(Net().parameters(), lr=0.1)
    assert_follows(lambda x: x * math.log(optimizer.lr), setter(optimizer, "lr", 0.2))


def test_other_arguments_compile_again(traces):
    jitted = sh.jit(lambda x, option: (x + x, option))
    calls = [(X, 1), (X, True), (X, "1"), (X, None), (X[0], 1), (X.transpose(), 1), (X.to_dtype(sh.i8), 1)]
    for x, option in calls * 2:
        doubled, returned = jitted(x, option)
        assert (doubled.tolist(), doubled.dtype, repr(returned)) == ((x + x).tolist(), x.dtype, repr(option))
    assert len(traces) == len(calls)


def test_results_and_snapshots_are_never_overwritten():
    weight = nn.Parameter(sh.zeros((20_000,)))

    @sh.jit
    def step():
        before = weight.detach()
        weight.assign(weight + 1)
        return before, weight

    kept = []
    for count in range(0, 30, 5):
        views = [weight.numpy(), weight.detach(), weight[::2], weight.numpy()[5:]]
        before, after = step()
        kept += [(count, each) for each in (*views, before)] + [(count + 1, after)]
        for _ in range(4):
            step()
    assert all((np.asarray(each) == count).all() for count, each in kept)


def test_cells_that_share_or_swap_values():
    start = sh.tensor([1.0, 2.0])
    first, second = nn.Buffer(start), nn.Buffer(start)

    @sh.jit
    def step(x):
        old = first.detach()
        first.assign(second.flip(0) + x)
        second.assign(old)

    step(start)
    step(first.detach())
    assert (start.tolist(), first.tolist(), second.tolist()) == ([1, 2], [5, 4], [3, 3])


@pytest.mark.parametrize(
    "read", [bool, float, int, sh.Tensor.item, sh.Tensor.tolist, sh.Tensor.numpy, np.asarray, sh.nonzero]
)
def test_reading_a_tensor_while_tracing_is_an_error(read):
    with pytest.raises(sh.TraceError, match=r"while jit traces|inside jit"):
        sh.jit(lambda x: read(x.sum(0)[:1]))(X)


@pytest.mark.parametrize("use", [lambda x: x + 1, lambda x: x.tolist(), sh.jit(sh.exp), lambda x: x[0]])
def test_a_tensor_kept_from_a_trace_that_failed_is_an_error(use):
    kept = queue.SimpleQueue()
    with pytest.raises(ZeroDivisionError):
        sh.jit(lambda x: kept.put(x * 2) or 1 / 0)(X)
    with pytest.raises(sh.TraceError, match="jit trace"):
        use(kept.get())


def test_python_effects_happen_on_every_call_with_a_warning(traces):
    count, kept, total = 0, [], nn.Buffer(sh.tensor(0.0))

    @sh.jit
    def counting(x, scale):
        nonlocal count
        count += 1
        kept.append(x[0, 0] * count)
        total.assign(total + scale)
        return total.detach(), scale / 2

    with pytest.warns(RuntimeWarning, match=r"runs it eagerly: it changes variable count, at test_staleness"):
        results = [counting(X, 2.0) for _ in range(16)]
    assert [(x.item(), half) for x, half in results] == [(2 * n, 1) for n in range(1, 17)]
    for _ in range(10):
        counting(X, 2.0)
    assert ([each.item() for each in kept], total.item(), len(traces)) == (list(range(1, 27)), 52, 8)
    with pytest.raises(sh.TraceError, match="ran eagerly"):
        counting.explain()


def test_a_kept_tensor_has_its_gradient():
    model, x = Net(), sh.tensor([1.0, 2.0], requires_grad=True)

    def function(given):
        model.penalty = model(given).sum()

    found = []
    for transform in (sh.jit, lambda f: f):
        transform(function)(x * 2)
        gradients = model.penalty.backward()
        found.append([gradients[each].numpy().ravel() for each in (x, *model.parameters())])
    np.testing.assert_allclose(*map(np.concatenate, found), 1e-5, 1e-7)


class Masks:
    made = None

    def by_attribute(self):
        if self.made is None:
            self.made = sh.ones((2, 2)).tril()
        return self.made

    @staticmethod
    @functools.cache
    def by_cache():
        return sh.ones((2, 2)).tril()

    @functools.cached_property
    def kept(self):
        return sh.ones((2, 2)).tril()


@pytest.mark.parametrize("get", [Masks.by_attribute, lambda it: it.by_cache(), lambda it: it.kept])
def test_a_tensor_that_is_made_on_first_use(get, traces):
    masks = Masks()
    jitted = sh.jit(lambda x: x * get(masks))
    for x in (X, X * 2, X * 3):
        assert jitted(x).tolist() == x.tril().tolist()
    assert (get(masks).tolist(), len(traces)) == ([[1, 0], [1, 1]], 2)


def test_a_result_that_cannot_be_taken_apart():
    class Output:
        def __init__(self, x):
            self.x = x

    jitted = sh.jit(lambda x: Output(x + 1))
    results = [jitted(X * scale) for scale in (1, 2)]
    assert [each.x.tolist() for each in results] == [(X + 1).tolist(), (X * 2 + 1).tolist()]


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.rand(), random.Random(0).random])
def test_other_random_generators_are_not_frozen(draw):
    jitted = sh.jit(lambda x: x * draw())
    assert len({jitted(X)[0, 0].item() for _ in range(3)}) == 3


def test_a_kernel_that_is_registered_later():
    jitted = sh.jit(lambda x: x.square())
    jitted(X)
    undo = sh.register_kernel("square", lambda xp, x: x * 0, suits=lambda x: True)
    try:
        assert not jitted(X).numpy().any()
    finally:
        undo()
    assert jitted(X).numpy().all()
