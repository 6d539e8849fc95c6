"""Compiled code among threads and processes, under Ctrl-C, and over many steps, shapes and layers."""

import cProfile
import gc
import platform
import pstats
import subprocess
import sys
import textwrap
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shaped as sh
from shaped import nn, optim
from shaped.compiler.cpu import engine
from shaped.core.conversion import adopt
from shaped.graph import tracing
from shaped.jitted import eager
from shaped.jitted import function as jit


def run_script(tmp_path, source):
    path = tmp_path / "script.py"
    path.write_text("import shaped as sh\nsh.set_num_threads(3)\n" + textwrap.dedent(source))
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def trainer(transform, depth=1):
    model = nn.Sequential(*[nn.Residual(nn.Linear(8, 8), nn.Tanh()) for _ in range(depth)])
    optimizer = optim.Adam(model.parameters())

    @transform
    def step(x):
        loss = model(x).square().mean()
        optimizer.step(loss.backward())
        return loss

    return step


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_one_function_from_several_threads(eager_switching):
    count = nn.Buffer(sh.zeros((50_000,)))

    @sh.jit
    def step(x):
        count.assign(count + 1)
        return (x @ x).sum()

    def work(number):
        size = 64 + number % 2
        for _ in range(100):
            assert step(sh.full((size, size), float(number))).item() == size**3 * number**2
            seen = count.numpy()
            assert seen[0] == seen[-1]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert set(count.tolist()) == {400}
    assert step.explain().count("new arguments") == 2


def test_other_threads_run_eagerly_during_a_trace():
    x = sh.tensor([1.0, 2.0])
    with ThreadPoolExecutor(1) as threads:
        jitted = sh.jit(lambda y: y * threads.submit(lambda: x.sum().item()).result(30))
        assert jitted(x).tolist() == [3, 6]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_after_the_pool_has_started(method, tmp_path):
    source = f"""
    import multiprocessing

    @sh.jit
    def total(x):
        return (x @ x).sum()

    def work(size):
        return total(sh.ones((size, size))).item() == size**3

    if __name__ == "__main__":
        work(256)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            print(pool.map(work, [256, 128, 256]), pool.apply(total, [sh.ones((2, 2))]).item(), work(256))
    """
    assert run_script(tmp_path, source) == "[True, True, True] 8.0 True"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_idle_workers_sleep_and_wake(tmp_path):
    source = """
    import os, pathlib, time

    def states(threads):
        return {pathlib.Path(f"/proc/self/task/{each}/stat").read_text().split()[2] for each in threads}

    x = sh.ones((512, 512))
    before, square = set(os.listdir("/proc/self/task")), sh.jit(lambda x: x @ x)
    for _ in range(2):
        assert square(x)[-1, -1].item() == 512
        workers = set(os.listdir("/proc/self/task")) - before
        while states(workers) != {"S"}:
            time.sleep(0.01)
        print(len(workers), {state for _ in range(200) for state in states(workers)})
    """
    assert run_script(tmp_path, source).splitlines() == ["2 {'S'}"] * 2


def test_ctrl_c_leaves_whole_steps(tmp_path):
    source = """
    import random, signal

    weights = [sh.nn.Parameter(sh.zeros((40_000,))) for _ in range(3)]
    count, optimizer = sh.nn.Buffer(sh.tensor(0.0)), sh.optim.SGD(weights, lr=1.0)

    @sh.jit
    def step(x):
        optimizer.step(sum(-weight.sum() for weight in weights).backward())
        count.assign(count + x.max())

    step(sh.ones((1,)))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for attempt in range(150):
        try:
            # Some arrive while a new shape compiles. One that lands in a finalizer is lost, so they repeat.
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 2e-2), 1)
            while True:
                step(sh.ones((1 + attempt // 10,)))
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
        assert all((weight.numpy() == count.item()).all() for weight in weights)
    print(count.item() > 1)
    """
    assert run_script(tmp_path, source) == "True"


def test_ctrl_c_does_not_wait_for_llvm(tmp_path):
    source = """
    import signal, threading
    from shaped.compiler.cpu import engine

    jitted, x, load = sh.jit(lambda x: x * 3), sh.ones((2,)), engine.object_code
    jitted(x[:1])
    noticed = threading.Event()

    def endless(module):
        # Like native code, it is deaf to the signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        noticed.wait()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    engine.object_code, engine.LONGEST_UNINTERRUPTED = endless, 0
    try:
        jitted(x)
    except KeyboardInterrupt:
        noticed.set()
    engine.object_code = load
    print(jitted(x).tolist())
    """
    assert run_script(tmp_path, source) == "[3.0, 3.0]"


@pytest.mark.parametrize(
    ("transform", "steps"), [(sh.jit, 100_000), (lambda f: f, 1000)], ids=["jit", "eager"]
)
def test_memory_is_flat_over_steps(transform, steps):
    step, x = trainer(transform), sh.ones((4, 8))
    for _ in range(300):  # Until the small ops have their tables.
        step(x)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(steps):
            step(x)
        grown, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert grown < 50_000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other rules")
def test_eager_steps_reuse_the_pages_that_they_free(tmp_path):
    source = """
        import resource

        x = sh.normal((512, 1024))
        for step in range(25):
            if step == 5:
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            results = [x.softmax() for _ in range(6)]
            del results
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """
    assert int(run_script(tmp_path, source)) < 2000


def test_code_is_freed_with_its_variant(monkeypatch):
    monkeypatch.setattr(jit, "MOST_VARIANTS", 4)
    monkeypatch.setattr(engine, "_compiled", weakref.WeakValueDictionary())
    jitted = sh.jit(lambda x: x.exp()[: len(x)])
    for size in range(1, 12):
        assert jitted(sh.zeros((size,))).tolist() == [1] * size
    gc.collect()
    assert len(engine._compiled) == 4


def test_eager_code_keeps_few_programs(monkeypatch):
    monkeypatch.setattr(eager, "MOST_PROGRAMS", 4)
    monkeypatch.setattr(eager, "_programs", {})
    monkeypatch.setattr(engine, "_compiled", weakref.WeakValueDictionary())
    counts = []
    for rank in range(12):
        sh.zeros((*[1] * rank, 2, (1 << 15) + rank)).softmax()
        gc.collect()
        counts.append(len(engine._compiled))
    assert len(eager._programs) == 4
    assert counts[-1] <= counts[3] + 2


def test_a_dropped_function_lets_go_of_its_model():
    model = nn.Linear(8, 8)
    jitted, weight = sh.jit(model), weakref.ref(model.weight)
    jitted(sh.ones((2, 8))).sum().backward()
    del model, jitted
    gc.collect()
    assert weight() is None


def test_a_call_keeps_no_large_argument():
    x = sh.tensor(np.ones(1 << 22, np.float32))
    jitted, array = sh.jit(sh.sum), weakref.ref(x._data)
    jitted(x)
    jitted(sh.ones((2,)))
    del x
    assert array() is None


def python_calls(function):
    profile = cProfile.Profile()
    profile.runcall(function)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("transform", [sh.jit, lambda f: f], ids=["jit", "eager"])
def test_work_grows_in_step_with_depth(transform):
    x = sh.ones((4, 8))
    warm = trainer(transform, 3)
    warm(x)
    shallow, deep = trainer(transform, 10), trainer(transform, 100)
    assert python_calls(lambda: deep(x)) < 11 * python_calls(lambda: shallow(x))


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(1500):
            x = x * 0.999 + 0.001
        return x.sum()

    x = sh.ones((3,))
    assert sh.jit(sh.grad(chain))(x).tolist() == pytest.approx([0.999**1500] * 3, 1e-3)


def test_too_many_ops(monkeypatch):
    def endless(x):
        while True:
            x = x.sin()

    monkeypatch.setattr(tracing, "MAX_NODES", 1000)
    with pytest.raises(sh.TraceError, match="more than 1,000 ops"):
        sh.jit(endless)(sh.ones((2,)))


def test_data_that_holds_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(sh.TraceError, match="more than 64 deep"):
        sh.jit(lambda x: None)(loop)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x.broadcast_like((2**40, 2**40)).sum(), sh.ShapeError),
        (lambda x: x.reshape_like((1,) * 33), sh.ShapeError),
        (lambda x: x.broadcast_like((2**46,)) + sh.arange(2**46, dtype=sh.f32), MemoryError),
        (lambda x: (x.broadcast_like((2**46,)) + 1).cumsum(0)[-1], MemoryError),
    ],
)
def test_overflowing_sizes(function, error, mode):
    count = nn.Buffer(sh.tensor(0))

    def step(x):
        result = function(x)
        count.assign(count + 1)
        return result

    with pytest.raises(error):
        mode(step)(sh.ones((1,)))
    assert count.item() == 0


def test_offsets_beyond_32_bits():
    array = np.zeros((5, 2**30 + 1), np.uint8)  # Pages that are never touched take no memory.
    array[:, -1] = range(5)
    jitted = sh.jit(lambda x, at: x[:, -1] + x.flatten()[at])
    assert jitted(adopt(array), sh.tensor([-1])).tolist() == [4, 5, 6, 7, 8]
