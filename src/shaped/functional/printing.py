"""A tensor as text."""

import numpy as np

from shaped.core.conversion import to_numpy
from shaped.core.device import CPU
from shaped.core.value import AnyTensor, Placeholder
from shaped.dtypes import bf16


def describe(x: AnyTensor) -> str:
    """The elements, abridged as NumPy does it, and whatever they do not show."""
    name = "tensor" if type(x).__name__ == "Tensor" else type(x).__name__
    traced = isinstance(x._data, Placeholder)
    if traced:
        elements = "<traced>"
    else:
        array = to_numpy(x, "print a tensor")
        printable = array.astype(np.float32) if x.dtype is bf16 else array
        elements = np.array2string(printable, precision=4, separator=", ", prefix=f"{name}(")
    parts = [elements]
    if traced or x.size > np.get_printoptions()["threshold"] or (not x.size and x.ndim > 1):
        parts.append(f"shape={x.shape}")
    parts.append(f"dtype={x.dtype}")
    if x.device is not CPU:
        parts.append(f"device='{x.device}'")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"{name}({', '.join(parts)})"
