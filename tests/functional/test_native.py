"""Large eager primitives run as generated code, and must do what their NumPy kernels do."""

import subprocess
import sys

import numpy as np
import pytest

import shaped as sh

SHAPE = (513, 515)
INDEX = sh.tensor(np.random.default_rng(0).integers(-515, 515, SHAPE))
CALLS = {
    "relu": lambda x, y: x.relu(),
    "sign": lambda x, y: x.sign(),
    "clamp": lambda x, y: x.clamp(-1, 2),
    "where": lambda x, y: sh.where(x > y, x, y[0]),
    "rem": lambda x, y: x % y,
    "fmod": lambda x, y: x.fmod(y),
    "floor_divide": lambda x, y: x // y,
    "to integers": lambda x, y: x.to_dtype(sh.i8),
    "max": lambda x, y: x.transpose().max(1),
    "argmin": lambda x, y: x.argmin(0),
    "gather": lambda x, y: x.gather(1, INDEX),
}


@pytest.mark.parametrize("dtype", [sh.f32, sh.bf16, sh.i32])
@pytest.mark.parametrize("name", CALLS)
def test_exact_ops_give_the_same_values_without_compiling(name, dtype):
    arrays = np.random.default_rng(0).normal(0, 100, (2, *SHAPE))
    arrays[0, 7, :4] = np.nan, np.inf, -np.inf, -0.0
    arrays[1][np.abs(arrays[1]) < 1] = 1
    x, y = (sh.tensor(each).to_dtype(dtype) for each in arrays)
    with sh.no_compile():
        wanted = CALLS[name](x, y)
    found = CALLS[name](x, y)
    assert found.dtype is wanted.dtype
    np.testing.assert_array_equal(found.numpy().astype(float), wanted.numpy().astype(float))


def test_a_fault_in_the_data_raises_as_it_does_for_a_small_call():
    with pytest.raises(ZeroDivisionError, match="by zero"):
        sh.ones(SHAPE, sh.i64) % INDEX
    with pytest.raises(IndexError, match="cannot call cross_entropy: index 3 is out of range"):
        sh.cross_entropy(sh.zeros((40, 3)), sh.arange(40) % 4)


def test_a_registered_kernel_wins_at_any_size():
    x = sh.ones(SHAPE)
    assert x.relu()[0, 0].item() == 1
    undo = sh.register_kernel("relu", lambda xp, x: x + 7, suits=lambda x: True)
    try:
        assert x.relu()[0, 0].item() == 8
    finally:
        undo()


def test_no_compile_trains_without_loading_llvm():
    program = """
import sys, shaped as sh
with sh.no_compile():
    model = sh.nn.Linear(512, 512)
    optimizer = sh.optim.Adam(model.parameters())
    for _ in range(3):
        optimizer.step(sh.cross_entropy(model(sh.normal((512, 512))).relu(), sh.arange(512)).backward())
print("llvmlite" in sys.modules)
model(sh.ones((512, 512)))
print("llvmlite" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
