"""The cuBLAS functions that are used, as C functions, with the argument checks that cuBLAS documents."""

import ctypes
from ctypes import POINTER, c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from types import SimpleNamespace

import numpy as np

from tests.cuda.standin import runtime

SUCCESS, INVALID_VALUE = 0, 7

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


def _gemm(scalar):
    size = ctypes.sizeof(scalar)

    def matrices(address, rows, columns, leading, stride, count, transposed=False):
        """Column-major, as they are after `transposed`."""
        length = (count - 1) * stride + ((rows, columns)[not transposed] - 1) * leading
        length += (rows, columns)[transposed]
        runtime.allocation_at(address, length * size)
        memory = np.ctypeslib.as_array((scalar * length).from_address(address))
        strides = (stride, leading, 1) if transposed else (stride, 1, leading)
        return np.lib.stride_tricks.as_strided(memory, (count, rows, columns), [x * size for x in strides])

    matrix = (c_void_p, c_int, c_longlong)
    types = (c_void_p, *[c_int] * 5, POINTER(scalar), *matrix, *matrix, POINTER(scalar), *matrix, c_int)

    @ctypes.CFUNCTYPE(c_int, *types)
    def gemm(
        handle, flip_a, flip_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count
    ):
        fits = lda >= (k if flip_a else m) and ldb >= (n if flip_b else k) and ldc >= m
        if not fits or (alpha[0], beta[0]) != (1, 0) or not _settings.workspace or not _settings.stream:
            return INVALID_VALUE

        def work():
            left, right = (
                matrices(a, m, k, lda, step_a, count, flip_a),
                matrices(b, k, n, ldb, step_b, count, flip_b),
            )
            with np.errstate(all="ignore"):
                matrices(c, m, n, ldc, step_c, count)[...] = left @ right

        runtime.queue("gemm", work, _settings.stream)
        return SUCCESS

    return gemm


cublasSgemmStridedBatched, cublasDgemmStridedBatched = _gemm(c_float), _gemm(c_double)
