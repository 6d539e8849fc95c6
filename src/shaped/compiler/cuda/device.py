"""The CUDA device: CuPy as the array library, and generated kernels where its results differ from NumPy's."""

from functools import cache
from importlib import import_module
from typing import Any

from numpy.typing import NDArray

from shaped.compiler.lowering.primitives import runs_on_host
from shaped.core.device import Array, Device
from shaped.core.op import Op
from shaped.core.signature import Signature
from shaped.dtypes import bf16, f16
from shaped.errors import DeviceError
from shaped.functional import arithmetic
from shaped.graph.nodes import Node
from shaped.ops import contraction, elementwise, indexing, random_bits, reduction, views

_DIFFERENT = {
    # CuPy floors a rounded quotient, so that 1 // 0.1 is 10, and takes an integer's fmod in f64.
    arithmetic.FLOOR_DIVIDE,
    arithmetic.REM,
    arithmetic.FMOD,
    # CuPy's writes to one place come in any order, and it cannot add in place to narrow integers.
    indexing.SCATTER,
    # Which of several NaNs CuPy finds depends on the library that it hands the reduction to.
    reduction.ARGMAX,
    reduction.ARGMIN,
    # These would be a dozen launches each.
    random_bits.KEY,
    random_bits.BITS,
}
_FREE = {views.RESHAPE, views.PERMUTE, views.BROADCAST, views.SLICE, views.WINDOWS}


@cache
def device() -> Device:
    """CuPy's current GPU, or an error that says what is missing."""
    try:
        library = import_module("cupy")
    except ImportError as error:
        raise DeviceError(
            f"cannot use device 'cuda' without CuPy: install shaped's 'cuda' extra ({error})"
        ) from None
    try:
        reason = None if library.cuda.runtime.getDeviceCount() else "none is visible"
    except library.cuda.runtime.CUDARuntimeError as error:
        reason = str(error)
    if reason:
        raise DeviceError(f"cannot use device 'cuda' without an NVIDIA GPU and a CUDA 13 driver: {reason}")

    def upload(array: NDArray[Any]) -> Array:
        # CuPy would fill a rank-0 array by value, and so lose the sign of -0.0.
        return library.array(array.reshape(-1)).reshape(array.shape)

    return Device("cuda", library, upload, lambda array: array.get(), _lacks)


def cupy() -> Any:
    return device().xp


def _lacks(op: Op, inputs: list[Signature], params: tuple[Any, ...], result: Signature) -> bool:
    """Whether an eager call needs a generated kernel. Of CuPy's young bf16, only casts and copies are used."""
    dtypes = [each.dtype for each in (*inputs, result)]
    # The array kernel of a product widens f16 to f32, and so would use no tensor cores.
    if op in _DIFFERENT or (op is contraction.CONTRACT and f16 in dtypes):
        return True
    if op in (elementwise.CAST, arithmetic.POW) and result.dtype.kind != "float":
        return op is arithmetic.POW or dtypes[0].kind == "float"
    if bf16 not in dtypes or op in _FREE:
        return False
    return not runs_on_host(Node(result, op, tuple(map(Node, inputs)), params))
