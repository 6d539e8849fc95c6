"""Between tensors and the arrays that the formats' libraries read and write."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaped.core.conversion import adopt, to_numpy
from shaped.core.device import numpy_dtype
from shaped.core.value import AnyTensor, Value
from shaped.dtypes import bf16


def to_array(tensor: AnyTensor, name: str = "the value") -> NDArray[Any]:
    """The elements in C order: safetensors writes any other layout wrongly, without a word."""
    if not isinstance(tensor, Value):
        raise TypeError(f"cannot save {name}: it is {type(tensor).__name__}; convert it with shaped.tensor")
    return np.asarray(to_numpy(tensor, "save"), order="C")


def to_arrays(tensors: Mapping[str, AnyTensor]) -> dict[str, NDArray[Any]]:
    """`to_array` of each named tensor."""
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"cannot save a {type(tensors).__name__}: pass a dict of tensors, such as model.state_dict()"
        )
    for name in tensors:
        if not isinstance(name, str):
            raise TypeError(f"cannot save a tensor under {name!r}: a name must be a string")
    return {name: to_array(tensor, repr(name)) for name, tensor in tensors.items()}


def from_array(array: NDArray[Any]) -> AnyTensor:
    """A tensor that takes over an array that was just read."""
    if array.dtype == np.dtype("V2"):  # NumPy's files have no name for bf16, and this is how it writes one
        array = array.view(numpy_dtype(bf16))
    elif array.dtype == np.bool_:  # a file may hold any byte here, and compiled code counts on 0 or 1
        array = np.asarray(array.view(np.uint8) != 0)
    return adopt(array)
