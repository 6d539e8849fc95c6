"""Elements on their way to another device, to Python, and to or from other array libraries."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shaped.autograd.graph import note_read
from shaped.core.conversion import adopt, dtype_of, from_data, nested_tensor, require_values, to_numpy
from shaped.core.device import resolve
from shaped.core.escapes import admit
from shaped.core.modes import tracer
from shaped.core.signature import signature
from shaped.core.value import AnyTensor, Record, Value, wrap
from shaped.dtypes import INTEGERS, DType, bf16
from shaped.errors import DTypeError
from shaped.functional.annotations import DT, Dims, Place, TensorOf
from shaped.functional.operands import signature_of
from shaped.ops.transfer import move
from shaped.shapes.requirements import require_single, require_tensor
from shaped.shapes.rules import shape_rule
from shaped.shapes.types import TensorType

if TYPE_CHECKING:
    from shaped.tensors import Tensor

# DLPack's numbers for a GPU's own memory, and for managed memory.
_DLPACK_CUDA = (2, 13)


def _to_rule(x: TensorType) -> TensorType:
    return require_tensor("to", x)


@shape_rule(_to_rule)
def to(x: Tensor[DT, *Dims], device: Place) -> Tensor[DT, *Dims]:
    """`x` on a device. The gradient comes back to the device that `x` is on.

    >>> sh.ones((2,)).to("cpu").device
    cpu
    """
    signature_of("to", x)
    if isinstance(device, type) and issubclass(device, DType):
        raise TypeError(f"cannot call to with {device}: it takes a device; use to_dtype")
    if tracer.get() is None:
        require_values(x, "move a tensor to another device")
    return move(x, resolve(device))


def only_element(x: AnyTensor, call: str, advice: str = "index or reduce it first") -> Any:
    """The one element of a tensor as a Python number."""
    if x._signature.size != 1:
        require_single(call, x._signature, advice)
    return to_numpy(x, call).item()


def as_array(x: AnyTensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    """NumPy's `__array__` protocol. The result is read-only unless it is a copy."""
    note_read(x, "a conversion to a NumPy array")
    return np.array(to_numpy(x, "convert a tensor to an array"), dtype, copy=copy)


def numpy_function(
    x: AnyTensor, function: Callable[..., Any], types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """NumPy's `__array_function__` protocol: `np.mean(x)` is `np.mean(x.numpy())`, with bf16 as f32."""
    if function in (np.shape, np.ndim, np.size):  # These need no elements, and so work under `jit`.
        args = (np.broadcast_to(0, x.shape), *args[1:])
        kwargs = {name: value for name, value in kwargs.items() if value is not x}
    return function(*_as_arrays(args), **{name: _as_arrays(value) for name, value in kwargs.items()})


def _as_arrays(data: Any) -> Any:
    if isinstance(data, Value):
        # NumPy would add bf16 up in bf16.
        return np.asarray(data, np.float32 if data._signature.dtype is bf16 else None)
    if nested_tensor(data) is not None:
        return tuple(map(_as_arrays, data)) if isinstance(data, tuple) else list(map(_as_arrays, data))
    return data


def as_index(x: AnyTensor) -> int:
    """The `__index__` protocol, as `range(n)` and `names[label]` use it."""
    if x.shape or x.dtype not in INTEGERS:
        raise DTypeError(
            f"cannot use a tensor of {x.dtype} {x.shape} as an int: it needs an integer of rank 0"
        )
    return int(only_element(x, "use a tensor as an int"))


def to_capsule(x: AnyTensor, **options: Any) -> Any:
    """The `__dlpack__` protocol. It exports a copy, because consumers write to what they get."""
    if x.dtype is bf16:
        raise BufferError("cannot export bf16 through DLPack: convert with to_dtype(f32), which is exact")
    if options.pop("copy", None) is False:
        raise BufferError("cannot export a tensor through DLPack with copy=False: tensors are immutable")
    note_read(x, "DLPack")
    array = require_values(x, "export a tensor through DLPack")
    if isinstance(
        array, np.ndarray
    ):  # NumPy marks the capsule as a copy, so the consumer need not make another.
        return array.__dlpack__(copy=True, **options)
    # CuPy refuses `copy=True` within the GPU.
    return x.device.xp.array(array, order="C").__dlpack__(**options)


def dlpack_device(x: AnyTensor) -> tuple[int, int]:
    """The `__dlpack_device__` protocol."""
    kind, number = require_values(x, "export a tensor through DLPack").__dlpack_device__()
    return int(kind), number


def from_dlpack(source: Any, *, device: Place = None) -> TensorOf[Any]:
    """A copy of a PyTorch tensor, a JAX array, or anything else that has `__dlpack__`, on its device.

    >>> import numpy as np
    >>> sh.from_dlpack(np.arange(3, dtype=np.int8))
    tensor([0, 1, 2], shape=(3,), dtype=i8)
    """
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"cannot call from_dlpack on {type(source).__name__}: it has no __dlpack__")
    admit(source)
    if "bf" in str(getattr(source, "dtype", "")):
        raise DTypeError(
            "cannot call from_dlpack on bfloat16: convert it to float32, then use to_dtype(bf16)"
        )
    if not hasattr(source, "__dlpack_device__") or source.__dlpack_device__()[0] not in _DLPACK_CUDA:
        return adopt(np.array(np.from_dlpack(source), order="C"), resolve(device))
    gpu = resolve("cuda")
    data = gpu.xp.array(gpu.xp.from_dlpack(source), order="C")
    return move(wrap(data, signature(dtype_of(data), data.shape, gpu)), resolve(device or gpu))


def unpickled(array: NDArray[Any], device: str, requires_grad: bool) -> AnyTensor:
    """The tensor that `Tensor.__reduce__` described."""
    made = from_data(array, None, resolve(device))
    return wrap(made._data, made._signature, Record() if requires_grad else None)
