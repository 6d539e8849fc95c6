"""Each way of holding Python state either compiles and is guarded, or runs eagerly and says why."""

import dis
import importlib
import logging
import sys
import textwrap
import threading
import tracemalloc
import types
import warnings

import numpy as np
import pytest

import shaped as sh
from shaped.jitted.guards import instructions

X = sh.tensor([1.0, -2.0])

PRELUDE = """
import abc, array, bisect, collections, configparser, contextlib, copy, dataclasses, datetime, enum, fractions
import functools, heapq, io, itertools, json, logging, math, operator, os, pathlib, queue, random, re, secrets
import statistics, sys, threading, time, types, typing, uuid, weakref
import numpy as np
import shaped as sh
from shaped import nn

class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)
"""


def script(setup, expression):
    """The namespace of a module whose `step(x)` multiplies by the expression."""
    module = types.ModuleType("__main__")
    source = f"{PRELUDE}{textwrap.dedent(setup)}\ndef step(x):\n    return x * ({expression})"
    exec(compile(source, "user.py", "exec"), vars(module))
    return vars(module)


def cases(rows):
    return [pytest.param(*row, id=row[1][:40]) for row in rows]


# The set-up, an expression, and a statement that changes its value.
GUARDED = [
    ("s = Box(a=1)\nclass T:\n  def __init__(t): t.v = s.a", "T().v", "s.a = 2"),
    (
        "s = [1]\n@dataclasses.dataclass\nclass D:\n  v: int = 0\n  def __post_init__(d): d.v = s[0]",
        "D().v",
        "s[0] = 2",
    ),
    (
        "s = 1\n@dataclasses.dataclass\nclass D:\n  v: int = dataclasses.field(default_factory=lambda: s)",
        "D().v",
        "s = 2",
    ),
    ("os.environ.pop('SCALE_', 0)", "int(os.environ.get('SCALE_', 1))", "os.environ['SCALE_'] = '2'"),
    ("os.environ['SCALE_'] = '1'", "int(os.getenv('SCALE_'))", "os.environ['SCALE_'] = '2'"),
    ("c = configparser.ConfigParser(); c['a'] = {'b': 1}", "c.getfloat('a', 'b')", "c['a']['b'] = '2'"),
    ("e = threading.Event()", "1 + e.is_set()", "e.set()"),
    ("a = array.array('d', [1])", "a[0]", "a[0] = 2"),
    ("a = bytearray(b'a'); v = memoryview(a)", "v[0]", "a[0] = 2"),
    ("d = {'a': 1, 'b': 2}", "next(iter(d.values()))", "d['a'] = d.pop('a')"),
    ("d = collections.OrderedDict(a=1, b=2)", "list(d.values())[0]", "d.move_to_end('a')"),
    ("d = {'a': 1}; v = d.values()", "sum(v)", "d['b'] = 1"),
    ("d = {(1, 2): 1}", "d[1, 2]", "d[1, 2] = 3"),
    ("d = {'a': 1}; p = types.MappingProxyType(d)", "p['a'] + len(p)", "d['a'] = 2"),
    ("d = {'a': 1}; c = collections.ChainMap({}, d)", "c['a']", "d['a'] = 2"),
    ("c = collections.Counter('aab')", "c.most_common(1)[0][1]", "c['b'] = 5"),
    ("d = {'v': 1}\ndef f(v): return v", "f(**d)", "d['v'] = 2"),
    ("a = [1, 2]", "max(*a)", "a.append(3)"),
    ("a = [1, 2, 3]", "a[-1]", "a.append(4)"),
    ("a = [1, 2, 3]", "sum(a[:2])", "a[1] = 5"),
    ("a = []", "2 if a else 1", "a.append(0)"),
    ("a = [[1], [2]]", "sum(map(sum, a))", "a[1][0] = 5"),
    ("a = [[1], [2]]", "1 + (a == [[1], [2]])", "a[1][0] = 5"),
    ("a = [[1], [2]]", "len(f'{a}')", "a[1][0] = 50"),
    ("a = [[1.0], [2.0]]", "sh.tensor(a)[:, 0]", "a[1][0] = 5.0"),
    ("a = [sh.ones(()), sh.ones(())]", "sh.stack(a)", "a[1] = sh.zeros(())"),
    ("a = {'k': [1]}", "len(json.dumps(a))", "a['k'].append(2)"),
    ("a = {1}", "1 + (2 in a)", "a.add(2)"),
    ("a = collections.deque([1], 3)", "statistics.fmean(a)", "a.append(2)"),
    ("a = [1, 5]", "bisect.bisect(a, 3) + heapq.nsmallest(1, a)[0]", "a.insert(1, 2)"),
    ("a = np.ones(2, np.float32)", "sh.tensor(a)", "a[1] = 2"),
    ("a = np.ones((3, 2), np.float32)", "sh.tensor(a[:, 1][:2])", "a[1, 1] = 2"),
    ("a = np.ones((3, 2), np.float32)", "sh.tensor(a[[0, 2]].sum(0))", "a[2, 1] = 2"),
    ("a = np.ones(4)", "float(a.reshape(2, 2).T[1, 0])", "a[1] = 2"),
    ("a = np.ones(4)", "float(np.mean(a))", "a[1] = 2"),
    ("a = np.ones(4)", "float(a.flat[1])", "a[1] = 2"),
    ("a = np.ones(4)", "len(a)", "a = np.ones(5)"),
    ("a = [np.ones(2), np.ones(2)]", "float(sum(each for each in a)[0])", "a[1][0] = 2"),
    ("a = {'k': np.ones(2)}", "float(sum(a.values())[0])", "a['k'][0] = 2"),
    ("b = bytearray(b'a'); a = np.frombuffer(b, np.uint8)", "int(a.sum())", "b[0] = 2"),
    (
        "a = np.ones(2, np.float32)\nclass W:\n  def __array__(w, *_, **__): return a",
        "sh.tensor(W())",
        "a[0] = 2",
    ),
    ("s = Box(a=Box(b=1)); get = operator.attrgetter('a.b')", "get(s)", "s.a.b = 2"),
    ("s = [Box(a=1)]", "sum(map(operator.attrgetter('a'), s))", "s[0].a = 2"),
    ("s = Box(a=1)", "int('{0.a}'.format(s))", "s.a = 2"),
    ("s = Box(a=1)", "copy.copy(s).a", "s.a = 2"),
    ("s = Box(a=[1])", "copy.deepcopy(s).a[0]", "s.a[0] = 2"),
    ("s = Box(a=1)", "s.a", "s.__dict__ = {'a': 2}"),
    ("s = Box()", "1 + hasattr(s, 'a')", "Box.a = 0"),
    ("s = types.SimpleNamespace(a=1)", "len(repr(s))", "s.a = 20"),
    ("@dataclasses.dataclass\nclass D:\n  v: int\ns = D(1)", "dataclasses.replace(s).v", "s.v = 2"),
    (
        "@dataclasses.dataclass\nclass D:\n  v: list\ns = D([1])",
        "dataclasses.asdict(s)['v'][0]",
        "s.v[0] = 2",
    ),
    ("s = Box(a=1)\ndef f():\n  match s:\n    case Box(a=v): return v", "f()", "s.a = 2"),
    ("class A:\n  v = 1\nclass B:\n  v = 2\ns = A()", "s.v", "s.__class__ = B"),
    (
        "class A:\n  def f(a): return 1\nclass B(A):\n  def f(b): return super().f()",
        "B().f()",
        "A.f = lambda a: 2",
    ),
    ("class A:\n  def __len__(a): return 1\ns = A()", "len(s)", "A.__len__ = lambda a: 2"),
    ("class A:\n  @sh.no_grad()\n  def __call__(a): return 1\ns = A()", "s()", "A.__call__ = lambda a: 2"),
    ("class A:\n  v = 1\n  @classmethod\n  def f(c): return c.v", "A().f()", "A.v = 2"),
    ("class E(enum.Enum):\n  A = 1\n  B = 2\ns = Box(e=E.A)", "s.e.value + (s.e is E.A) / 2", "s.e = E.B"),
    ("def f(): return 1", "f()", "f.__code__ = (lambda: 2).__code__"),
    ("def f(v=1): return v", "f()", "f.__defaults__ = (2,)"),
    ("def f(*, v=1): return v", "f()", "f.__kwdefaults__['v'] = 2"),
    ("def f(v=[1]): return v[0]", "f()", "f.__defaults__[0][0] = 2"),
    ("f = functools.partial(lambda v: v, v=1)", "f()", "f.keywords['v'] = 2"),
    ("s = 1\n@functools.cache\ndef f(*, k): return s * k\nf(k=1)", "f(k=1)", "s = 2; f.cache_clear()"),
    ("s = 1", "globals()['s']", "s = 2"),
    ("s = 1", "eval('s')", "s = 2"),
    (
        "s = Box(a=1)\n@contextlib.contextmanager\ndef c(): yield s.a\ndef f():\n  with c() as v: return v",
        "f()",
        "s.a = 2",
    ),
    ("s = Box(a=1)\ndef f():\n  old, s.a = s.a, 5\n  s.a = old\n  return old", "f()", "s.a = 2"),
    (
        "s = [1]\ndef f():\n  out = []\n"
        "  def walk(n):\n    out.append(s[0])\n    if n: walk(n - 1)\n  walk(2)\n  return sum(out)",
        "f()",
        "s[0] = 2",
    ),
    (
        "s = Box(a=1)\nclass N: pass\ndef f():\n  a, b = N(), N()\n  a.v, a.b, b.a = s.a, b, a\n  return a.b.a.v",
        "f()",
        "s.a = 2",
    ),
    ("s = Box(a=1)\ndef f():\n  try: return {}[0]\n  except KeyError: return s.a", "f()", "s.a = 2"),
    ("s = Box(a=1.0)\ng = sh.grad(lambda x: x * x * s.a)", "g(x[0])", "s.a = 2.0"),
    (
        "@dataclasses.dataclass\nclass D:\n  w: object\ns = D(sh.ones((2,)))",
        "sh.grad(lambda s: s.w @ s.w)(s).w",
        "s.w *= 2",
    ),
    (
        "m = nn.Sequential(nn.ReLU()); m[0].extra = []",
        "1 + len(m.parameters())",
        "m[0].extra.append(nn.Linear(1, 1))",
    ),
    (
        "m = nn.Module(); m.box = Box()",
        "1 + len(nn.Sequential(m).parameters())",
        "m.box.layer = nn.Linear(1, 1)",
    ),
    (
        "m = nn.Module(); m.all = collections.deque()",
        "1 + len(m.parameters())",
        "m.all.append(nn.Linear(1, 1))",
    ),
    ("m = nn.Linear(1, 1)", "1 + sum(p.requires_grad for p in m.parameters())", "m.bias.freeze()"),
    (
        "axes = [0, 1]",
        "sh.rearrange(sh.ones((2, 2)).triu(), 'a b -> a b').permute(*axes)[0]",
        "axes.reverse()",
    ),
    (
        "parts = [sh.ones((1,))] * 2",
        "sh.scan(lambda c, x: (c + x[0] + x[1], None), x, parts)[0]",
        "parts[0] = sh.zeros((1,))",
    ),
    ("p = nn.Parameter(sh.ones((2,)))", "1 + p.requires_grad", "p.freeze()"),
    (
        "log = logging.getLogger('guarded'); log.setLevel(30); log.isEnabledFor(10)",
        "1 + log.isEnabledFor(10)",
        "log.setLevel(10); log.isEnabledFor(10)",
    ),
    ("s = 1", "math.sqrt(s) * np.pi * float(np.finfo(np.float32).eps > 0) * float(np.log(np.e))", "s = 4"),
    ("s = 0", "np.random.default_rng(s).random()", "s = 1"),
    ("s = 'a1'", "int(re.match(r'a(\\d)', s)[1])", "s = 'a2'"),
    ("s = fractions.Fraction(1, 2)", "float(s * 3)", "s += 1"),
    (
        "s = 1; " + "; ".join(f"v{n} = {n}" for n in range(300)),
        "+".join(f"v{n}" for n in range(300)) + "+s",
        "s = 2",
    ),
]


@pytest.mark.parametrize(("setup", "expression", "change"), cases(GUARDED))
def test_state_that_is_guarded(setup, expression, change, traces, monkeypatch):
    monkeypatch.setenv("SCALE_", "")
    module = script(setup, expression)
    step, jitted, seen = module["step"], sh.jit(module["step"]), []
    for statement in ("", change):
        exec(statement, module)
        seen.append(step(X).tolist())
        for _ in range(3):
            np.testing.assert_allclose(jitted(X).tolist(), seen[-1], 1e-6)
    assert seen[0] != seen[1]
    assert len(traces) == 2, jitted._causes


# The set-up, an expression that gives another value each time, and a part of the reason.
EAGER = [
    ("it = (n for n in range(99))", "sum(itertools.islice(it, 2))", "a generator"),
    ("it = iter(range(99))", "sum(n for _, n in zip(range(2), it))", "a range_iterator"),
    ("it = iter(list(range(99)))\ndef f():\n  for n in it: return n", "f()", "a list_iterator"),
    ("it = itertools.cycle(range(99))", "it.__next__()", "a cycle"),
    ("take = itertools.count().__next__", "take()", "a count"),
    ("its = [itertools.count()]", "sum(map(next, its))", "a count"),
    (
        "it = itertools.count()\nclass L:\n  def __iter__(l): return it\ndef f():\n  for n in L(): return n",
        "f()",
        "a count",
    ),
    ("q = queue.Queue(); [q.put(n) for n in range(99)]", "q.get()", "lock"),
    ("q = queue.SimpleQueue(); [q.put(n) for n in range(99)]", "q.get()", "SimpleQueue"),
    ("q = collections.deque(range(99))", "q.popleft()", "changes a deque"),
    ("a = list(range(99))", "a.pop()", "changes a list"),
    ("d = collections.defaultdict(itertools.count().__next__)", "d[len(d)]", "changes"),
    ("a = np.zeros(1)", "float(np.add(a, 1, out=a)[0])", "changes a NumPy array"),
    ("a = np.zeros(2)\ndef f():\n  a[:1] = a[0] + 1\n  return float(a[0])", "f()", "changes a NumPy array"),
    ("f = io.StringIO('1\\n2\\n3\\n4\\n5\\n6\\n7')", "int(f.readline())", "readline"),
    ("class C:\n  n = 0\n  def __init__(c): C.n += 1", "C().n", "changes C.n"),
    ("random.seed(0)\nclass M:\n  def __init__(m): m.v = random.betavariate(1, 1)", "M().v", "Random"),
    ("np.random.seed(0)", "np.random.rand()", "RandomState"),
    ("np.random.seed(0)", "np.random.sample()", "numpy.random"),
    ("g = np.random.default_rng(0)", "g.normal()", "Generator"),
    ("import torch; torch.manual_seed(0)", "torch.rand(()).item()", "torch"),
    ("from sklearn.utils import shuffle; np.random.seed(0)", "int(shuffle(np.arange(9999))[0])", ""),
]
UNSEEDED = [
    ("", "np.random.default_rng().random()", "urandom"),
    ("", "random.Random().random()", "Random"),
    ("", "secrets.randbelow(10**7)", "urandom"),
    ("", "time.perf_counter_ns() % 10**7", "time.perf_counter_ns"),
    ("", "next(iter(time.perf_counter_ns, 0)) % 10**7", "time.perf_counter_ns"),
    ("now = functools.partial(time.perf_counter_ns)", "now() % 10**7", "time.perf_counter_ns"),
    ("", "datetime.datetime.now().microsecond", "now"),
]


def calls_that_warn(jitted, reason):
    with pytest.warns(RuntimeWarning, match=rf"runs it eagerly: .*{reason}.*, at user\.py:\d+$"):
        return [jitted(X).tolist() for _ in range(6)]


@pytest.mark.parametrize(("setup", "expression", "reason"), cases(EAGER))
def test_calls_that_cannot_be_repeated(setup, expression, reason):
    step = script(setup, expression)["step"]
    wanted = [step(X).tolist() for _ in range(6)]
    assert wanted[0] != wanted[1]
    assert calls_that_warn(sh.jit(script(setup, expression)["step"]), reason) == wanted


@pytest.mark.parametrize(("setup", "expression", "reason"), cases(UNSEEDED))
def test_clocks_and_entropy(setup, expression, reason):
    results = calls_that_warn(sh.jit(script(setup, expression)["step"]), reason)
    assert len({first for first, _ in results}) > 4


def test_a_file_that_is_read(tmp_path):
    path = tmp_path / "scale"
    jitted = sh.jit(lambda x: x * float(path.read_text()))
    for scale in (1, 2, 3):
        path.write_text(str(scale))
        assert jitted(X).tolist() == [scale, -2 * scale]


def test_printing_to_a_file_happens_on_every_call(tmp_path):
    with open(tmp_path / "log", "w") as file:
        jitted = sh.jit(lambda x: print("step", file=file) or x)
        for _ in range(3):
            jitted(X)
    assert (tmp_path / "log").read_text() == "step\n" * 3


# The set-up, an expression, and a statement that changes only what it does not read.
UNREAD = [
    ("a = np.ones((9, 2))", "len(a) * a.shape[1] * np.ndim(a)", "a[:] = 2"),
    ("a = np.ones((9, 2))", "float(a[0, 1] + a[1].sum() + a[[2, 3]].sum())", "a[4:] = 2"),
    ("a = list(range(9))", "len(a) + a[1]", "a[2] = 0"),
    (
        "m = nn.Linear(1, 1); m.step, m.losses, m.data = 0, [], np.ones(9)",
        "len(m.parameters())",
        "m.step += 1; m.losses.append(0.5); m.data += 1",
    ),
    ("a = [np.ones(2)]", "len((a + a)[1:].pop())", "a[0] += 1"),
    ("import scipy.special", "float(scipy.special.gammaln(4.0))", "pass"),
    ("a = [1]", "2 if a else 1", "a.append(1)"),
    ("d = {'a': 1}", "d['a'] + d.get('b', 1) + ('c' in d)", "d['d'] = 1"),
    ("s = Box(a=1, step=0); t = Box(step=1)", "s.a * t.step", "s.step += 1"),
    ("s = Box(a=1, debug=False)", "time.time() * s.a if s.debug else 1", "s.a = 2"),
    (
        "log = logging.getLogger('unread'); log.setLevel(20)",
        "log.info('a %s', 1) or log.debug('b') or 1",
        "pass",
    ),
    ("", "print('traced', file=sys.stderr) or 1", "pass"),
]


@pytest.mark.parametrize(("setup", "expression", "change"), cases(UNREAD))
def test_state_that_is_not_read(setup, expression, change, traces):
    module = script(setup, expression)
    jitted = sh.jit(module["step"])
    for _ in range(3):
        assert jitted(X).tolist() == module["step"](X).tolist()
        exec(change, module)
    assert len(traces) == 1, jitted._causes


def test_a_large_array_is_never_copied_for_its_length():
    data = np.zeros((1 << 16, 256), np.float32)
    jitted = sh.jit(lambda x: x / len(data) + float(data[3, 4]))
    sh.jit(sh.exp)(X)
    tracemalloc.start()
    try:
        results = [jitted(X).tolist() for _ in range(2)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert results == [(X / len(data)).tolist()] * 2
    assert peak < data.nbytes / 8


def test_an_installed_package_that_draws(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "its_noise.py").write_text("import random\ndef noisy(x): return x * random.random()")
    monkeypatch.syspath_prepend(folder)
    jitted = sh.jit(importlib.import_module("its_noise").noisy)
    assert len({jitted(X)[0].item() for _ in range(3)}) == 3


def test_a_config_of_transformers_compiles(traces):
    config = pytest.importorskip("transformers").GPT2Config(n_embd=24)
    jitted = sh.jit(lambda x: x * config.hidden_size)
    for config.n_embd in (24, 24, 24, 48, 48):
        assert jitted(X).tolist() == (X * config.n_embd).tolist()
    assert len(traces) == 2


def test_the_type_of_a_size_that_varies():
    jitted = sh.jit(lambda x: x * (type(x.shape[0]) is int))
    assert [jitted(sh.ones((size,))).sum().item() for size in range(2, 7)] == [2, 3, 4, 5, 6]


def test_a_result_that_is_copied_from_state():
    history = [1]
    jitted = sh.jit(lambda: history)
    assert jitted() == [1]
    history.append(2)
    assert jitted() == [1, 2]


def test_a_step_may_wait_for_a_thread_that_uses_tensors():
    started, loaded = threading.Event(), []

    def load():
        started.wait()
        loaded.append(sh.ones((512, 784)).softmax())

    def step():
        started.set()
        loader.join(60)
        return loaded[0].sum()

    loader = threading.Thread(target=load, daemon=True)
    loader.start()
    assert sh.jit(step)().item() == pytest.approx(512)


def test_another_hook_is_left_as_it_was():
    before = sys.gettrace()
    sys.settrace(hook := lambda *_: None)
    try:
        sh.jit(sh.exp)(X)
        after = sys.gettrace()
    finally:
        sys.settrace(before)
    assert after is hook


def test_a_first_call_at_a_debugger_s_prompt():
    state, results = [1], []
    jitted = sh.jit(lambda x: x * state[0])

    def prompt(*_):
        sys.settrace(None)
        for state[0] in (1, 2):
            results.append(jitted(X).tolist())

    before = sys.gettrace()
    sys.settrace(prompt)
    try:
        (lambda: None)()
    finally:
        sys.settrace(before)
    assert results == [[1, -2], [2, -4]]


@pytest.mark.parametrize("module", [logging, threading, warnings, dis, textwrap, tracemalloc, types])
def test_stack_depths_stay_within_what_python_reserves(module):
    """A wrong depth would read a word that is no object."""
    with open(module.__file__, encoding="utf-8") as file:
        pending = [compile(file.read(), "module", "exec")]
    while pending:
        code = pending.pop()
        pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        bytecode = dis.Bytecode(code)
        depths = instructions.stack_depths(bytecode, list(bytecode)).values()
        assert 0 <= min(depths) <= max(depths) <= code.co_stacksize
        bottom = instructions.variable_count(code)
        for use, slots, name, _ in instructions.accesses(code).values():
            assert use != "unknown" or name == "IMPORT_STAR"
            assert use == "cell" or slots.start >= bottom


@pytest.mark.parametrize("backward_inside", [True, False])
def test_state_that_a_custom_op_reads(backward_inside):
    state = types.SimpleNamespace(gain=1.0, slope=1.0)
    op = sh.register_op(
        "scaled",
        rule=lambda x: x,
        kernel=lambda xp, x: x * state.gain,
        derivative=lambda grad, out, x: grad * state.slope,
        elementwise=True,
    )
    forward = (lambda x: op(x).sum()) if backward_inside else sh.jit(lambda x: op(x).sum())
    both = sh.jit(sh.value_and_grad(forward)) if backward_inside else sh.value_and_grad(forward)
    for state.gain, state.slope in [(1.0, 1.0), (2.0, 1.0), (2.0, 3.0), (1.0, 1.0)]:
        value, gradient = both(X)
        assert (value.item(), gradient.tolist()) == (-state.gain, [state.slope] * 2)
