"""Where a tensor's elements live."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from shaped.dtypes import DType, bf16
from shaped.errors import DeviceError

# A NumPy array, another device's array, or a placeholder while tracing.
Array: TypeAlias = Any


@dataclass(frozen=True, eq=False, repr=False)
class Device:
    """An array library with NumPy's interface, and the two transfers that cross its border."""

    name: str
    xp: ModuleType
    upload: Callable[[NDArray[Any]], Array]
    download: Callable[[Array], NDArray[Any]]
    # From `(op, input signatures, params, result)`: whether the call must be compiled, however small it is.
    lacks: Callable[..., bool] = lambda *_: False

    def __repr__(self) -> str:
        return self.name


CPU = Device("cpu", np, np.asarray, np.asarray)


@cache
def numpy_dtype(dtype: type[DType]) -> np.dtype[Any]:
    """The NumPy dtype that stores `dtype`."""
    if dtype is bf16:
        import ml_dtypes

        narrow: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return narrow
    return np.dtype(dtype.numpy_name)


def resolve(device: "Device | str | None") -> Device:
    """The device that a `device=` argument names. None is the CPU."""
    if isinstance(device, Device):
        return device
    if device is None or (isinstance(device, str) and device == "cpu"):
        return CPU
    if isinstance(device, str) and device in ("cuda", "cuda:0"):
        # It lies above this layer, because some of its eager kernels are generated.
        gpu: Device = import_module("shaped.compiler.cuda.device").device()
        return gpu
    advice = "; choose a GPU with CUDA_VISIBLE_DEVICES" if str(device).startswith("cuda:") else ""
    raise DeviceError(f"cannot use device {device!r}: the devices are 'cpu' and 'cuda'{advice}")
