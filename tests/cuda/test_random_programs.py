"""The compiler's random programs, on the GPU. SHAPED_PROGRAMS sets how many."""

import os

import numpy as np
import pytest

import shaped as sh
from shaped.compiler.cuda import gemm
from shaped.core.device import resolve
from shaped.core.value import wrap
from shaped.functional import creation, random
from shaped.runtime.cuda import executable
from tests.compiler.fuzz.judging import _compare, _spread
from tests.compiler.fuzz.running import Run
from tests.compiler.fuzz.steps import generate


def with_its_strides(x):
    """`x` on the GPU, as a view if it is one."""
    array, moved = x._data, x.to("cuda")
    if array.flags.c_contiguous:
        return moved
    low, high = np.lib.array_utils.byte_bounds(array)
    lead = (array.ctypes.data - low) // array.itemsize
    lowest = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    bits = lowest.view(f"u{array.itemsize}")
    span = np.lib.stride_tricks.as_strided(bits, [(high - low) // array.itemsize], [array.itemsize])
    first = moved.device.upload(span.view(array.dtype))[lead:]
    return wrap(
        moved.device.xp.ndarray(array.shape, array.dtype, first.data, array.strides), moved._signature
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHAPED_PROGRAMS", "16"))))
def test_the_gpu_agrees_with_the_cpu(seed, mode, monkeypatch):
    program = generate(seed)
    with np.errstate(all="ignore"):
        expected = Run(program)()
        with monkeypatch.context() as patch:
            for module in (creation, random):
                patch.setattr(module, "resolve", lambda device: resolve(device or "cuda"))
            if seed % 2:  # Small programs, too, then go through cuBLAS and a graph.
                patch.setattr(gemm, "SMALLEST_PRODUCT", 1)
                patch.setattr(executable, "SHORTEST_GRAPH", 1)
            run = Run(program, mode, with_its_strides)
            found = [run() for _ in range(1 if program.use == "update" else 2)][-1]
        assert (found.keys(), found.get("error")) == (expected.keys(), expected.get("error"))
        exact, spread = {step.name for step in program.steps if step.exact}, _spread(program, expected)
        for name in expected.keys() - {"error"}:
            got, wanted = found[name].to("cpu"), expected[name]
            if program.use == "outside" and name.startswith("d") and len(program.results) > 1:
                got = sh.where(got.isnan() & wanted.isinf(), wanted, got)
            slack = None if name in exact or "error" in expected else lambda name=name: spread()[name]
            _compare(name, got, wanted.numpy(), slack)
