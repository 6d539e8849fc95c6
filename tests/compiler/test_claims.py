"""Threads wait for each other only where one writes a cell that the other uses."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import shaped as sh
from shaped import nn
from shaped.compiler.cpu import assembly

PATIENCE = 60


@contextmanager
def stalled(call):
    """Runs `call(pause)` in another thread, which stays in its `pause` within the block."""
    inside, released = threading.Event(), threading.Event()

    def pause():
        inside.set()
        assert released.wait(PATIENCE)

    with ThreadPoolExecutor(3) as threads:
        first = threads.submit(call, pause)
        try:
            assert inside.wait(PATIENCE)
            yield threads
        finally:
            released.set()
        first.result()


def pausing(pause):
    return sh.register_op("pause", rule=lambda x: x, kernel=lambda xp, x: pause() or x)


def test_a_running_call_holds_up_only_those_that_share_what_it_writes():
    shared, written, other = nn.Linear(2, 2), nn.Buffer(sh.tensor(0)), nn.Buffer(sh.tensor(0))
    x = sh.ones((2,))

    def long(pause):
        wait = pausing(pause)
        with sh.no_grad():
            sh.jit(lambda: (wait(shared(x)), written.assign(written + 1)))()

    with stalled(long) as threads:
        threads.submit(sh.jit(lambda: (shared(x), other.assign(other + 1)))).result(PATIENCE)
        waiting = [threads.submit(written.item), threads.submit(sh.jit(lambda: written * 10))]
        with pytest.raises(TimeoutError):
            waiting[0].result(0.2)
    assert (waiting[0].result(), waiting[1].result().item(), other.item()) == (1, 10, 1)


def test_a_compile_holds_up_no_other_function(monkeypatch):
    original = assembly.assemble

    def compiling(pause):
        stuck = threading.get_ident()
        monkeypatch.setattr(
            assembly,
            "assemble",
            lambda *call: (threading.get_ident() == stuck and pause()) or original(*call),
        )
        sh.jit(sh.sin)(sh.ones((3,)))

    with stalled(compiling) as threads:
        assert threads.submit(sh.jit(nn.Linear(2, 5)), sh.ones((2,))).result(PATIENCE).shape == (5,)


def test_large_calls_at_once_give_the_bits_that_they_give_alone():
    model, x = (
        nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 64)).freeze(),
        sh.normal((256, 256)),
    )
    jitted = sh.jit(model)
    alone = jitted(x).numpy().tobytes()
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda _: jitted(x).numpy().tobytes(), range(200))) == {alone}


def test_a_signal_handler_may_read_the_cells_of_the_step_that_it_interrupts():
    count, seen = nn.Buffer(sh.tensor(0)), []
    interrupt = pausing(lambda: signal.raise_signal(signal.SIGTERM))
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(count.item()))
    try:
        step = sh.jit(lambda: count.assign(interrupt(count) + 1))
        step(), step()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert (seen, count.item()) == ([0, 1], 2)
