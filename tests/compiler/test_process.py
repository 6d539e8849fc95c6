"""What compiled code asks of the system, the processor and the allocator."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import shaped as sh
from shaped.compiler.codegen.builder import VOID, IRModule
from shaped.compiler.cpu.engine import object_code
from shaped.runtime.cpu import blocks
from shaped.runtime.cpu.linking import link


def run(source, **variables):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_system_that_cannot_fork():
    source = """
        import concurrent.futures.thread, logging, os, random
        del os.register_at_fork
        import shaped as sh
        print((sh.ones((300, 300)) @ sh.ones((300, 300))).max().item())
    """
    assert run(source) == "300.0"


def test_a_missing_symbol_is_an_error_at_load():
    module = IRModule()
    code = module.function("caller", VOID, [])
    code.call("no_library_has_this", VOID)
    code.finish()
    with pytest.raises(sh.DeviceError, match="it calls no_library_has_this, which this process lacks"):
        link(object_code(module))


@pytest.mark.parametrize("features", ["f16c,avx512", "avx,fma"])
def test_f16_without_its_instructions(features):
    source = """
        import numpy as np, shaped as sh
        halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
        wide = halves.astype(np.float32)
        np.testing.assert_array_equal(sh.jit(lambda x: x.to_dtype(sh.f32))(sh.tensor(halves)).numpy(), wide)
        # Each f16, each tie between two, and their neighbours.
        near = (wide.view(np.uint32)[:, None] + np.uint32([0, 1, 0xFFF, 0x1000, 0x1001])).view(np.float32)
        ties = ((np.arange(2048) + 0.5) * 2.0**-24).astype(np.float32)
        values = np.concatenate([near.ravel(), ties, np.nextafter(ties, 1), np.float32([1e10, -1e-30])])
        got = sh.jit(lambda x: x.to_dtype(sh.f16))(sh.tensor(values)).numpy()
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(got, values.astype(np.float16))
        assert (np.signbit(got) == np.signbit(values)).all()
        print(round(sh.ones((300, 300), sh.f16).softmax().to_dtype(sh.f32).sum().item()))
    """
    assert run(source, SHAPED_DISABLE_FEATURES=features) == "300"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_program_s_own_arrays_are_given_back():
    source = """
        import numpy as np, shaped as sh
        def resident(): return int(open("/proc/self/statm").read().split()[1]) // 256
        sh.zeros((2500, 2500)).softmax()
        before = resident()
        last = [np.ones(2_500_000, np.float32) for _ in range(30)][-1]
        print(resident() - before)
    """
    assert int(run(source)) < 50


def test_a_block_is_used_again_only_when_no_view_is_left():
    double = sh.jit(lambda x: x * 2)
    x = sh.ones((100_000,))
    view = double(x).numpy()[5:]
    addresses = {double(x * 3).numpy().ctypes.data // 4096 for _ in range(20)}
    assert (view == 2).all()
    assert len(addresses) <= 4


def test_idle_blocks_are_bounded():
    kept = [
        blocks.leased((size,), np.dtype(np.uint8), size, (1,)) for size in range(1 << 20, 1 << 25, 1 << 20)
    ]
    del kept
    assert sum(len(x) for each in blocks.Lease.idle.blocks.values() for x in each) <= blocks.MOST_IDLE_BYTES


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_forked_process_has_its_own_parameters():
    source = """
        import os, shaped as sh
        weight = sh.nn.Parameter(sh.zeros((100_000,)))
        step = sh.jit(lambda: weight.assign(weight + 1))
        step()
        if not os.fork():
            step()
            os._exit(0)
        os.wait()
        print(weight.max().item())
    """
    assert run(source) == "1.0"
