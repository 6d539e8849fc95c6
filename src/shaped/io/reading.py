"""What every loader checks first: that a file is of its format, and that its tensors fit in memory."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from shaped.core.system import memory_bytes
from shaped.errors import FileFormatError
from shaped.io.atomic import AnyPath, spelled_out

INDEX = "an index of shards"

_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PK\x03\x04": "npz",
    b"PK\x05\x06": "npz",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"<": "a web page or XML; the download may have failed",
    **{bytes([0x80, protocol]): "a pickle, which is never loaded" for protocol in range(2, 6)},
}
_FORMATS = ("safetensors", "npy", "npz")


@contextmanager
def reading(path: AnyPath, wanted: str, *damage: type[Exception]) -> Iterator[str]:
    """The path of a file in the format `wanted`. The block's errors for bad data name the file."""
    name = spelled_out(path)
    faults: tuple[type[Exception], ...] = (
        ValueError,
        TypeError,
        EOFError,
        OverflowError,
        MemoryError,
        *damage,
    )
    try:
        found = format_of(name)
        if found in _FORMATS and found != wanted:
            raise ValueError(f"it is in the {found} format; use load_{found}")
        if found != wanted:
            raise ValueError(f"it is {found}")
        yield name
    except faults as error:
        cause = (
            "it does not fit in memory" if isinstance(error, MemoryError) else str(error) or "it is cut short"
        )
        raise FileFormatError(f"cannot load {name!r} as {wanted}: {cause}") from None


def require_room(needed: int, max_bytes: int | None) -> None:
    """Refuse tensors that take more than `max_bytes`, or than this process's memory."""
    limit = memory_bytes() if max_bytes is None else max_bytes
    if needed > limit:
        raise ValueError(f"its tensors take {needed:,} bytes, and the limit (max_bytes) is {limit:,}")


def format_of(name: str) -> str:
    """The name of a file's format, or what else it is."""
    mode = os.stat(name).st_mode
    if not stat.S_ISREG(mode):
        return "a folder" if stat.S_ISDIR(mode) else "not a regular file"
    with open(name, "rb") as file:
        start = file.read(512)
    # safetensors has no magic, and its header's length can look like anyone's.
    if start[4:9] == b"\0\0\0\0{":
        return "safetensors"
    if start.lstrip().startswith(b"{"):
        return INDEX if name.endswith(".index.json") or b'"weight_map"' in start else "JSON"
    first_in_zip = start[30 : 30 + int.from_bytes(start[26:28], "little")]
    if start.startswith(b"PK") and first_in_zip.endswith(b"/data.pkl"):
        return "a PyTorch pickle, which is never loaded; save it as safetensors"
    known = (kind for magic, kind in _MAGIC.items() if start.startswith(magic))
    return next(known, "of an unknown format" if start else "empty")
