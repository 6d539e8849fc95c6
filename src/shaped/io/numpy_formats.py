"""NumPy's npy, for one tensor, and npz, a zip archive of them."""

import math
import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING

from numpy.lib import format as npy

from shaped.core.value import AnyTensor
from shaped.io.arrays import from_array, to_array, to_arrays
from shaped.io.atomic import AnyPath, replacing
from shaped.io.reading import reading, require_room

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_BEST_DEFLATE_RATIO = 1032
_LONGEST_HEADER = 10_000


def save_npy(path: AnyPath, tensor: AnyTensor) -> None:
    """Write one tensor atomically, to exactly this path.

    >>> path = getfixture("tmp_path") / "labels.npy"
    >>> save_npy(path, sh.tensor([3, 1]))
    >>> load_npy(path).tolist()
    [3, 1]
    """
    array = to_array(tensor)
    with replacing(path) as partial, open(partial, "wb") as file:
        # Given a real file, NumPy writes it in C, and loses the cause of a failure.
        npy.write_array(SimpleNamespace(write=file.write), array, allow_pickle=False)


def load_npy(path: AnyPath, *, max_bytes: int | None = None) -> AnyTensor:
    """The tensor of a file, in either byte order and either layout."""
    with reading(path, "npy") as name, open(name, "rb") as file:
        return _read(file, os.fstat(file.fileno()).st_size, max_bytes)


def save_npz(path: AnyPath, tensors: Mapping[str, AnyTensor], *, compress: bool = False) -> None:
    """Write named tensors atomically, to exactly this path.

    >>> path = getfixture("tmp_path") / "data.npz"
    >>> save_npz(path, {"file": sh.tensor([3, 1])})
    >>> load_npz(path)["file"].tolist()
    [3, 1]
    """
    import zipfile

    arrays = to_arrays(tensors)
    for name in arrays:
        if "\0" in name:
            raise ValueError(f"cannot save a tensor under {name!r}: a name in a zip archive ends at a NUL")
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    # np.savez would take the names as its own keyword arguments, and would change the path.
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", method) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)


def load_npz(path: AnyPath, *, max_bytes: int | None = None) -> dict[str, AnyTensor]:
    """Every tensor of an archive, compressed or not."""
    import zipfile
    import zlib

    damage = (zipfile.BadZipFile, zlib.error, NotImplementedError)
    with reading(path, "npz", *damage) as name, _open(name) as archive:
        members = _members(archive, os.path.getsize(name))
        require_room(sum(member.file_size for member in members.values()), max_bytes)
        tensors = {}
        for key, member in members.items():
            try:
                with archive.open(member) as file:
                    tensors[key] = _read(file, member.file_size, max_bytes)
                    file.read(1)  # the checksum is compared at the end
            except (ValueError, TypeError) as error:
                raise ValueError(f"in {key!r}, {error}") from None
        return tensors


def _open(name: str) -> "ZipFile":
    import zipfile

    if not zipfile.is_zipfile(name):
        raise ValueError("it is cut short: the archive's table of contents is missing")
    return zipfile.ZipFile(name)


def _members(archive: "ZipFile", archive_size: int) -> "dict[str, ZipInfo]":
    import zipfile

    members: dict[str, ZipInfo] = {}
    for member in archive.infolist():
        name = member.filename
        if not name.endswith(".npy"):
            raise ValueError(f"it holds {name!r}, which is not an npy file")
        if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name!r} is encrypted, or compressed in a way that NumPy never writes")
        if member.file_size > archive_size * _BEST_DEFLATE_RATIO or member.header_offset < 0:
            raise ValueError(f"the archive's entry for {name!r} is damaged")
        if members.setdefault(name.removesuffix(".npy"), member) is not member:
            raise ValueError(f"it holds {name!r} twice")
    return members


def _read(file: IO[bytes], size: int, max_bytes: int | None) -> AnyTensor:
    """One array of `size` bytes. NumPy allocates whatever a header claims, so the claim is checked first."""
    from tokenize import TokenError

    first_version = npy.read_magic(file) == (1, 0)
    start = file.tell()
    if (length := int.from_bytes(file.read(2 if first_version else 4), "little")) > _LONGEST_HEADER:
        raise ValueError(f"its header claims {length:,} bytes")
    file.seek(start)
    try:
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    except (TokenError, SyntaxError, RecursionError):
        raise ValueError("its header is damaged") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    needed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed != held:
        fault = "it is cut short" if needed > held else "it is too long"
        raise ValueError(f"{fault}: shape {shape} of {dtype} takes {needed:,} bytes, and it holds {held:,}")
    require_room(needed, max_bytes)
    file.seek(0)
    return from_array(npy.read_array(file, allow_pickle=False))
