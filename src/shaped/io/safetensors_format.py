"""safetensors, the format of Hugging Face's weights."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from mmap import ACCESS_READ
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shaped.core.device import numpy_dtype
from shaped.core.mapped import MappedFile
from shaped.core.signature import Signature, signature
from shaped.core.value import AnyTensor
from shaped.dtypes import ALL, DType
from shaped.io.arrays import from_array, to_arrays
from shaped.io.atomic import AnyPath, replacing
from shaped.io.reading import reading, require_room
from shaped.io.shards import shards_of
from shaped.runtime.cpu.arrays import allocator, row_major

# Elements that are converted at a time.
BLOCK = 1 << 18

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


def load_safetensors(
    path: AnyPath, *, mmap: bool = False, dtype: type[DType] | None = None, max_bytes: int | None = None
) -> dict[str, AnyTensor]:
    """Every tensor of a file, of the shards that an index lists, or of a folder with a `model.safetensors`.

    With `mmap`, elements are read when they are used, and the file must not be written over in place while its
    tensors live. Otherwise they may take all of the machine's memory, unless `max_bytes` is given.
    Floats are converted to a `dtype` as they are read, so that they are never in memory in both forms.
    """
    if dtype is not None and not any(dtype is each for each in ALL if each.kind == "float"):
        raise TypeError(
            f"cannot load floats with dtype={dtype!r}: it must be a float dtype, such as shaped.f32"
        )
    tensors: dict[str, AnyTensor] = {}
    with ExitStack() as stack:
        shards = [stack.enter_context(_opened(name, keys, dtype)) for name, keys in shards_of(path).items()]
        if max_bytes is not None or not mmap or dtype:
            needed = 0
            for shard in shards:
                with reading(shard.name, "safetensors"):
                    require_room(needed := needed + shard.bytes, max_bytes)
        for shard in shards:
            tensors |= shard.tensors(mmap)
    return tensors


def load_metadata(path: AnyPath) -> dict[str, str]:
    """The strings of a safetensors file, without reading its tensors."""
    from safetensors import SafetensorError

    with reading(path, "safetensors", SafetensorError) as name, _open(name) as file:
        return dict(file.metadata() or {})


def load_with_metadata(path: AnyPath, max_bytes: int | None) -> tuple[dict[str, AnyTensor], dict[str, str]]:
    """The tensors and the strings, from one opening of a file that another process may be replacing."""
    with _opened(path, None) as stored:
        with reading(path, "safetensors"):
            require_room(stored.bytes, max_bytes)
        return stored.tensors(mapped=False), stored.metadata


class _Stored(NamedTuple):
    """An open file whose header is sound, and each tensor's type and offset in it."""

    name: str
    file: BufferedReader
    places: dict[str, tuple[Signature, int]]
    metadata: dict[str, str]
    floats: type[DType] | None

    @property
    def bytes(self) -> int:
        return sum(_bytes(self._loaded(each)) for each, _ in self.places.values())

    def _loaded(self, stored: Signature) -> Signature:
        return (
            signature(self.floats, stored.shape) if self.floats and stored.dtype.kind == "float" else stored
        )

    def tensors(self, mapped: bool) -> dict[str, AnyTensor]:
        with reading(self.name, "safetensors"):
            whole = MappedFile(self.file.fileno(), 0, access=ACCESS_READ) if mapped else None
            return {
                key: from_array(
                    whole.array(each.shape, numpy_dtype(each.dtype), offset)
                    if whole is not None and self._loaded(each).dtype is each.dtype
                    else self._read(key)
                )
                for key, (each, offset) in self.places.items()
            }

    def _read(self, key: str) -> NDArray[Any]:
        """Straight into memory that compiled code takes as it is. The library would copy from a map."""
        stored, offset = self.places[key]
        loaded = self._loaded(stored)
        array = allocator(loaded, row_major(stored.shape))()
        self.file.seek(offset)
        if loaded.dtype is stored.dtype:
            return self._filled(array)
        for start in range(0, stored.size, BLOCK):
            block = array.reshape(-1)[start : start + BLOCK]
            before = self._filled(np.empty(len(block), numpy_dtype(stored.dtype)))
            with np.errstate(all="ignore"):
                block[...] = before
                if np.isinf(block).sum() > np.isinf(before).sum():
                    raise ValueError(f"{key!r} holds a number that is too large for {loaded.dtype}")
        return array

    def _filled(self, array: NDArray[Any]) -> NDArray[Any]:
        if self.file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise EOFError
        return array


@contextmanager
def _opened(path: AnyPath, keys: list[str] | None, floats: type[DType] | None = None) -> Iterator[_Stored]:
    """The tensors that `keys` names, or all."""
    from safetensors import SafetensorError

    with ExitStack() as stack:
        with reading(path, "safetensors", SafetensorError) as name:
            while True:
                file = stack.enter_context(open(name, "rb"))
                header = stack.enter_context(_open(name))
                # The library opens it too, and another process may have replaced it in between.
                if os.path.samestat(os.fstat(file.fileno()), os.stat(name)):
                    break
            places, offset = {}, 8 + int.from_bytes(file.read(8), "little")
            for key in header.offset_keys():  # The library has checked that there are no gaps.
                part = header.get_slice(key)
                if part.get_dtype() not in _DTYPES:
                    raise ValueError(f"{key!r} has the dtype {part.get_dtype()}, which shaped lacks")
                places[key] = (signature(_DTYPES[part.get_dtype()], tuple(part.get_shape())), offset)
                offset += _bytes(places[key][0])
            if lacking := [key for key in keys or () if key not in places]:
                raise ValueError(f"it lacks {lacking[0]!r}, which the index puts in it")
        yield _Stored(
            name, file, {key: places[key] for key in keys or places}, dict(header.metadata() or {}), floats
        )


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


def _bytes(stored: Signature) -> int:
    return stored.size * numpy_dtype(stored.dtype).itemsize
