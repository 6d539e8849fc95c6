"""The cuBLAS functions that are used, as C functions, with the argument checks that cuBLAS documents."""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from tests.cuda.standin import runtime

SUCCESS, INVALID_VALUE, NOT_SUPPORTED = 0, 7, 15

_settings = SimpleNamespace(stream=None, workspace=None)


@ctypes.CFUNCTYPE(c_int, POINTER(c_void_p))
def cublasCreate_v2(handle):
    handle[0] = 1
    return SUCCESS


@ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
def cublasSetStream_v2(handle, stream):
    _settings.stream, _settings.workspace = stream, None
    return SUCCESS


@ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
def cublasSetWorkspace_v2(handle, workspace, size):
    _settings.workspace = workspace
    return SUCCESS


_ELEMENTS = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
# For each way to sum, the types of operands that it takes, and that of the result and the two factors.
_SUMS = {68: ((0, 2, 14), 0, c_float), 70: ((1,), 1, c_double)}
_MATRIX = (c_void_p, c_int, c_int, c_longlong)


def _matrices(address, code, leading, stride, rows, columns, count, transposed=False):
    """Column-major, as they are after `transposed`."""
    size = np.dtype(_ELEMENTS[code]).itemsize
    length = (count - 1) * stride + ((rows, columns)[not transposed] - 1) * leading
    length += (rows, columns)[transposed]
    runtime.allocation_at(address, length * size)
    memory = np.frombuffer((ctypes.c_char * (length * size)).from_address(address), f"u{size}")
    strides = [x * size for x in ((stride, leading, 1) if transposed else (stride, 1, leading))]
    return np.lib.stride_tricks.as_strided(memory, (count, rows, columns), strides).view(_ELEMENTS[code])


@ctypes.CFUNCTYPE(c_int, c_void_p, *[c_int] * 5, c_void_p, *_MATRIX * 2, c_void_p, *_MATRIX, *[c_int] * 3)
def cublasGemmStridedBatchedEx(handle, flip_a, flip_b, m, n, k, alpha, *rest):
    a, b, beta, c, (count, way, algorithm) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    operands, result, scalar = _SUMS[way]
    if a[1] != b[1] or a[1] not in operands or c[1] != result or algorithm != -1:
        return NOT_SUPPORTED
    fits = a[2] >= (k if flip_a else m) and b[2] >= (n if flip_b else k) and c[2] >= m
    factors = [scalar.from_address(each).value for each in (alpha, beta)]
    if not fits or factors != [1, 0] or not _settings.workspace or not _settings.stream:
        return INVALID_VALUE

    def work():
        left, right = _matrices(*a, m, k, count, flip_a), _matrices(*b, k, n, count, flip_b)
        with np.errstate(all="ignore"):
            _matrices(*c, m, n, count)[...] = left.astype(scalar) @ right.astype(scalar)

    runtime.queue("gemm", work, _settings.stream)
    return SUCCESS
