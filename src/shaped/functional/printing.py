"""A tensor as text."""

import numpy as np

from shaped.core.conversion import to_numpy
from shaped.core.device import CPU
from shaped.core.value import AnyTensor, Placeholder
from shaped.dtypes import bf16


def describe(x: AnyTensor) -> str:
    """The elements, abridged as NumPy does it, with the shape and the dtype."""
    name = "tensor" if type(x).__name__ == "Tensor" else type(x).__name__
    if isinstance(x._data, Placeholder):
        elements = "<traced>"
    else:
        array = to_numpy(x, "print a tensor")
        printable = array.astype(np.float32) if x.dtype is bf16 else array
        elements = np.array2string(printable, precision=4, separator=", ", prefix=f"{name}(")
    parts = [elements, f"shape={x.shape}", f"dtype={x.dtype}"]
    if x.device is not CPU:
        parts.append(f"device='{x.device}'")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"{name}({', '.join(parts)})"
