"""Python and NumPy data on its way into a tensor, and out again."""

import math
from array import ArrayType
from collections.abc import Sequence, ValuesView
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped import dtypes
from shaped.core.device import CPU, Device, numpy_dtype
from shaped.core.scalar import TracedFloat
from shaped.core.signature import MAX_RANK, signature
from shaped.core.traced_size import TracedSize
from shaped.core.value import AnyTensor, Placeholder, Value, wrap
from shaped.dtypes import DType
from shaped.errors import DTypeError, ShapeError, TraceError

_BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in dtypes.ALL}
_NUMBERS = frozenset({bool, int, float})


def dtype_of(array: NDArray[Any]) -> type[DType]:
    """The dtype of a NumPy array, in either byte order."""
    return _dtype_for(array.dtype)


# NumPy takes microseconds to name a dtype.
@lru_cache(maxsize=64)
def _dtype_for(stored: np.dtype[Any]) -> type[DType]:
    if stored.name not in _BY_NUMPY_NAME:
        held = {"U": "strings", "S": "bytes", "O": "Python objects"}.get(stored.kind, stored.name)
        raise DTypeError(f"cannot make a tensor of {held}: elements must be real numbers or booleans")
    return _BY_NUMPY_NAME[stored.name]


def adopt(array: NDArray[Any], device: Device = CPU) -> AnyTensor:
    """A tensor that takes over `array`, which nothing else may hold."""
    dtype = dtype_of(array)
    native = array.astype(numpy_dtype(dtype), copy=not array.flags.aligned)
    return wrap(device.upload(native), signature(dtype, array.shape, device))


def from_data(data: object, dtype: type[DType] | None, device: Device) -> AnyTensor:
    """A copy of an array, a number or nested sequences of numbers."""
    if type(data) is np.ndarray and data.dtype.kind != "O" and dtype in (None, dtype_of(data)):
        return adopt(data.copy(), device)
    if type(data) is TracedSize and dtype in (None, dtypes.i64, dtypes.f32, dtypes.f64):
        return data.as_tensor(dtype or dtypes.i64, device)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ShapeError(f"cannot make a tensor of ragged or too deeply nested data: {error}") from None
    if array is not data and isinstance(data, np.ndarray) and np.ma.is_masked(data):
        raise ValueError(
            "cannot make a tensor of an array with masked elements: choose their value with filled()"
        )
    is_array = _is_array(type(data)) or hasattr(data, "__array_interface__")
    if is_array and array.dtype.kind == "O":
        array = _unboxed(array)
    if not is_array and array.dtype.kind in "fO" and array.size and _all_ints(data):
        # NumPy turns ints beyond the range of i64 into floats or objects.
        array = np.array(data, dtype=object)
        found: type[DType] = dtypes.i64
    else:
        found = dtype_of(array)
    if dtype is None:
        dtype = found if is_array or _holds_arrays(data) else _python_default(found)
    if dtype.kind != "float" and array.size and not (is_array and dtype in (found, dtypes.boolean)):
        _require_integers(array, dtype, truncates=is_array)
    with np.errstate(all="ignore"):
        return adopt(np.array(array, numpy_dtype(dtype), order="C"), device)


def _python_default(found: type[DType]) -> type[DType]:
    return dtypes.f32 if found.kind == "float" else found if found is dtypes.boolean else dtypes.i64


def _all_ints(data: Any) -> bool:
    return all(map(_all_ints, data)) if isinstance(data, list | tuple) else isinstance(data, int)


def _is_array(kind: type) -> bool:
    """Whether a class's objects have a dtype of their own, as a DataFrame, an image or a buffer does."""
    protocols = ("dtype", "__array__", "__array_interface__", "__array_struct__")
    if kind is TracedFloat or kind is TracedSize:
        return False
    return issubclass(kind, ArrayType | memoryview | bytearray) or any(
        hasattr(kind, name) for name in protocols
    )


def _holds_arrays(data: Any) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return _is_array(type(data))


def _unboxed(array: NDArray[Any]) -> NDArray[Any]:
    """Numbers that came as objects, as those of a DataFrame with a boolean or nullable column do."""
    if all(isinstance(each, int | float | np.number | np.bool_) for each in array.flat):
        return np.array(array.tolist()).reshape(array.shape)
    return array


def is_sequence(data: object) -> bool:
    """Whether `data` holds items of any kind in order, as a list or a deque does."""
    if isinstance(data, list | tuple):
        return True
    return (
        type(data) is not np.ndarray
        and isinstance(data, Sequence | ValuesView)
        and not isinstance(data, str | bytes | range)
        and not _is_array(type(data))
    )


def nested_tensor(data: Any, depth: int = MAX_RANK) -> Value | None:
    """The first tensor within nested sequences."""
    if isinstance(data, Value):
        return data
    # Most sequences hold only numbers, which their types show quickly.
    if depth and is_sequence(data) and not _NUMBERS.issuperset(map(type, data)):
        for each in data:
            if (found := nested_tensor(each, depth - 1)) is not None:
                return found
    return None


def _require_integers(array: NDArray[Any], dtype: type[DType], truncates: bool) -> None:
    least, greatest = dtypes.integer_range(dtype)
    extremes = np.array([array.min(), array.max()], array.dtype).tolist()
    wrong = [value for value in extremes if not least - 1 < value < greatest + 1]
    if not wrong and not truncates and array.dtype.kind == "f":
        wrong = array[array != np.floor(array)][:1].tolist()
    if wrong:
        raise DTypeError(f"cannot make a tensor of {dtype} from {wrong[0]}: it does not fit")


def constant(value: float, dtype: type[DType], device: Device = CPU) -> AnyTensor:
    """A Python number as a rank-0 tensor: rounded to a float dtype, or required to fit an integer one."""
    if isinstance(value, TracedSize):
        return value.as_tensor(dtype, device)
    # 0.0 and -0.0 are one dictionary key, and two constants.
    return _constant(value, dtype, device, not value and math.copysign(1, value))


@lru_cache(maxsize=1024, typed=True)
def _constant(value: float, dtype: type[DType], device: Device, zero_sign: float) -> AnyTensor:
    if dtype.kind == "float" and isinstance(value, int) and value.bit_length() > 1023:
        value = math.inf if value > 0 else -math.inf
    return from_data(float(value) if dtype.kind == "float" else value, dtype, device)


def require_values(tensor: Value, call: str) -> Any:
    """The array of a tensor, on its device."""
    data = tensor._data
    if isinstance(data, Placeholder):
        raise TraceError(
            f"cannot {call} while jit traces, or vmap or a loop does, or of a tensor kept from a trace: it has no "
            "values yet; return the tensor and read it outside, or branch with shaped.where or shaped.cond"
        )
    return data


def to_numpy(tensor: Value, call: str) -> NDArray[Any]:
    """The elements of a tensor on the host, read-only."""
    view = tensor._signature.device.download(require_values(tensor, call)).view()
    view.flags.writeable = False
    return view
