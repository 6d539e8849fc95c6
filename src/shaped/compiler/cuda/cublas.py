"""cuBLAS through its C interface, because CuPy's binding refuses to run while a graph is captured."""

import ctypes
from collections.abc import Mapping
from ctypes import c_double, c_float, c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from importlib import import_module

from shaped.compiler.cuda.device import cupy
from shaped.compiler.cuda.gemm import Gemm
from shaped.compiler.ir.nests import Allocation
from shaped.dtypes import DType, bf16, f16, f32, f64
from shaped.errors import DeviceError

# Without a workspace of its own, cuBLAS would allocate one inside each graph.
WORKSPACE_BYTES = 32 << 20

# Values of `cudaDataType_t`, `cublasComputeType_t` and `cublasGemmAlgo_t`.
ELEMENTS: dict[type[DType], int] = {f32: 0, f64: 1, f16: 2, bf16: 14}
SUMS: dict[type[DType], int] = {f32: 68, f64: 70}
ANY_ALGORITHM = -1

_MATRIX = (c_void_p, c_int, c_int, c_longlong)
PARAMETERS = {
    "cublasCreate_v2": (c_void_p,),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmStridedBatchedEx": (
        *(c_void_p, *[c_int] * 5),
        *(c_void_p, *_MATRIX, *_MATRIX),
        *(c_void_p, *_MATRIX, c_int, c_int, c_int),
    ),
}


def library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, RuntimeError) as error:
        raise DeviceError(
            f"cannot multiply on 'cuda' without cuBLAS: install shaped's 'cuda' extra ({error})"
        ) from None


class Handle:
    """It keeps cuBLAS's default math mode: f16 and bf16 use tensor cores, and f32 never drops to TF32."""

    def __init__(self) -> None:
        loaded = library()
        self._functions = {name: getattr(loaded, name) for name in PARAMETERS}
        for name, function in self._functions.items():
            function.argtypes, function.restype = PARAMETERS[name], c_int
        self._workspace = cupy().cuda.alloc(WORKSPACE_BYTES)
        self._handle = c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))

    def multiply(self, gemm: Gemm, addresses: Mapping[Allocation, int]) -> None:
        """Queue the product on the current stream."""
        dtype = gemm.result.buffer.dtype
        scalar = c_float if dtype is f32 else c_double
        left, right, result = (
            (
                addresses[x.buffer] + x.offset * x.buffer.dtype.bits // 8,
                ELEMENTS[x.buffer.dtype],
                x.pitch,
                x.batch_stride,
            )
            for x in (gemm.left, gemm.right, gemm.result)
        )
        self._call("cublasSetStream_v2", self._handle, cupy().cuda.get_current_stream().ptr)
        # Setting the stream resets the workspace.
        self._call("cublasSetWorkspace_v2", self._handle, self._workspace.ptr, WORKSPACE_BYTES)
        # cuBLAS is column-major, and so sees each matrix transposed: it computes right' @ left'.
        self._call(
            "cublasGemmStridedBatchedEx",
            self._handle,
            *(gemm.right.transposed, gemm.left.transposed, gemm.columns, gemm.rows, gemm.depth),
            *(ctypes.byref(scalar(1)), *right, *left),
            *(ctypes.byref(scalar(0)), *result, gemm.batch, SUMS[dtype], ANY_ALGORITHM),
        )

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._functions[name](*arguments):
            raise DeviceError(f"cannot multiply on 'cuda': {name} failed with status {status}")


@cache
def handle() -> Handle:
    return Handle()
