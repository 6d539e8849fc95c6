"""safetensors, the format of Hugging Face's weights."""

import errno
import math
import os
import re
from collections.abc import Mapping
from typing import Any

from shaped.core.device import numpy_dtype
from shaped.core.value import AnyTensor
from shaped.dtypes import ALL, DType, bf16
from shaped.io.arrays import from_array, to_arrays
from shaped.io.atomic import AnyPath, replacing
from shaped.io.reading import reading, require_room

_DTYPES: dict[str, type[DType]] = {
    "BOOL" if dtype.kind == "boolean" else dtype.__name__.upper(): dtype for dtype in ALL
}


def save_safetensors(
    path: AnyPath, tensors: Mapping[str, AnyTensor], metadata: Mapping[str, str] | None = None
) -> None:
    """Write named tensors, and optionally named strings, atomically.

    >>> path = getfixture("tmp_path") / "weights.safetensors"
    >>> save_safetensors(path, {"scale": sh.tensor([1.0, 2.0])})
    >>> load_safetensors(path)["scale"].tolist()
    [1.0, 2.0]
    """
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    arrays = to_arrays(tensors)
    if "__metadata__" in arrays:
        raise ValueError("cannot save a tensor under '__metadata__': safetensors reserves that name")
    for name, text in (metadata or {}).items():
        if not (isinstance(name, str) and isinstance(text, str)):
            raise TypeError(f"cannot save the metadata {name!r}: {text!r}: safetensors holds only strings")
    with replacing(path) as partial:
        try:
            save_file(arrays, partial, dict(metadata) if metadata else None)
        except SafetensorError as error:
            code = re.search(r"os error (\d+)", str(error))
            raise OSError(int(code[1]) if code else errno.EINVAL, str(error)) from None


def load_safetensors(path: AnyPath, *, max_bytes: int | None = None) -> dict[str, AnyTensor]:
    """Every tensor of a file. Unless `max_bytes` is given, they may take all of the machine's memory."""
    return load_with_metadata(path, max_bytes)[0]


def load_metadata(path: AnyPath) -> dict[str, str]:
    """The strings of a safetensors file, without reading its tensors."""
    from safetensors import SafetensorError

    with reading(path, "safetensors", SafetensorError) as name, _open(name) as file:
        return dict(file.metadata() or {})


def load_with_metadata(path: AnyPath, max_bytes: int | None) -> tuple[dict[str, AnyTensor], dict[str, str]]:
    """The tensors and the strings, from one opening of a file that another process may be replacing."""
    from safetensors import SafetensorError

    with reading(path, "safetensors", SafetensorError) as name, _open(name) as file:
        stored = {key: file.get_slice(key).get_dtype() for key in file.offset_keys()}
        for key, dtype in stored.items():
            if dtype not in _DTYPES:
                raise ValueError(f"{key!r} has the dtype {dtype}, which shaped lacks")
        require_room(sum(_bytes(file.get_slice(key)) for key in stored), max_bytes)
        if "BF16" in stored.values():
            numpy_dtype(bf16)  # teaches NumPy the name that safetensors asks it for
        return {key: from_array(file.get_tensor(key)) for key in stored}, dict(file.metadata() or {})


def _open(name: str) -> Any:
    from safetensors import SafetensorError, safe_open

    with open(name, "rb") as file:
        header, size = int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size
    if 8 + header > size:
        raise ValueError(f"it is cut short: its header takes {header:,} bytes, and the file has {size:,}")
    try:
        return safe_open(name, framework="numpy")
    except SafetensorError as error:
        if "not fully covered" in str(error):
            raise ValueError(
                f"it is cut short or too long: its header does not describe {size:,} bytes"
            ) from None
        raise


def _bytes(stored: Any) -> int:
    count: int = math.prod(stored.get_shape())
    return count * _DTYPES[stored.get_dtype()].bits // 8
