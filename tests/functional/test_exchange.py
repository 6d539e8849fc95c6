"""Tensors on their way to NumPy, PyTorch, JAX, pickle and text."""

import copy
import ctypes
import pickle

import numpy as np
import pytest
import torch

import shaped as sh
from shaped import dtypes


def strided(dtype=sh.f32):
    return sh.arange(6).to_dtype(dtype).reshape[2, 3]().transpose()[::-1]


def test_numpy_cannot_change_a_tensor():
    x = sh.tensor([1.0, 2.0])
    for view in (x.numpy(), np.asarray(x)):
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 9
    np.array(x)[0] = 9
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [each for each in dtypes.ALL if each is not sh.bf16])
def test_dlpack_with_pytorch_copies_both_ways(dtype):
    x = strided(dtype)
    expected = x.tolist()
    theirs = torch.from_dlpack(x)
    back = sh.from_dlpack(theirs.T)
    assert theirs.tolist() == expected
    theirs.zero_()
    assert (x.tolist(), back.transpose().tolist(), back.dtype) == (expected, expected, dtype)


def test_a_dlpack_export_says_that_it_is_a_writable_copy():
    capsule = strided().__dlpack__(max_version=(1, 0))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    # The flags follow the version and two pointers. Bit 0 says read-only, and bit 1 copied.
    assert ctypes.c_uint64.from_address(address + 24).value == 0b10


def test_dlpack_with_jax():
    jnp = pytest.importorskip("jax.numpy")
    assert sh.from_dlpack(jnp.from_dlpack(strided())).tolist() == strided().tolist()


def test_bf16_goes_through_numpy_and_not_dlpack():
    x = strided(sh.bf16)
    assert sh.tensor(x.numpy()).dtype is sh.bf16
    with pytest.raises(BufferError, match="to_dtype"):
        torch.from_dlpack(x)
    with pytest.raises(sh.DTypeError, match="bfloat16"):
        sh.from_dlpack(torch.ones(2, dtype=torch.bfloat16))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_copies(duplicate, dtype):
    twin = duplicate(strided(dtype))
    assert (twin.dtype, twin.tolist()) == (dtype, strided(dtype).tolist())


def test_a_pickled_result_is_a_new_leaf():
    twin = pickle.loads(pickle.dumps(sh.tensor(2.0, requires_grad=True) * 3))
    assert (twin * twin).backward()[twin].item() == 12


@pytest.mark.parametrize(
    ("x", "text"),
    [
        (sh.tensor(1 / 3, requires_grad=True), "tensor(0.3333, shape=(), dtype=f32, requires_grad=True)"),
        (sh.tensor([1.5], sh.bf16), "tensor([1.5], shape=(1,), dtype=bf16)"),
        (sh.zeros((0, 3)), "tensor([], shape=(0, 3), dtype=f32)"),
        (sh.zeros((10**9,), sh.u8), "tensor([0, 0, 0, ..., 0, 0, 0], shape=(1000000000,), dtype=u8)"),
    ],
    ids=["leaf", "bf16", "empty", "huge"],
)
def test_repr(x, text):
    assert repr(x) == f"{x}" == text


def test_repr_while_tracing():
    seen = []
    sh.jit(lambda x: seen.append(repr(x + 1)) or x)(sh.ones((2,)))
    assert seen[0] == "tensor(<traced>, shape=(2,), dtype=f32)"


def test_python_protocols():
    x = sh.tensor([2.5])
    assert (float(x), int(x), bool(x), f"{x:.2f}", len(x)) == (2.5, 2, True, "2.50", 1)
    assert {x: 1}[x] == 1 and x not in (None, "text")
    assert 3 in sh.arange(6).reshape[2, 3]() and 7 not in sh.arange(6)
