"""Keeps compiled code on disk, so that another process need not make it again.

An entry is a digest of its key and its contents, followed by those contents. Whatever goes wrong with the
folder or an entry costs only the time to compile.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from shaped.core import system

MOST_BYTES = 512 << 20
# The folder is measured at a process's first write, and again whenever it has written this much more.
MEASURED_EVERY = 16 << 20

_SUFFIX = ".shaped"
_unmeasured = [MEASURED_EVERY]


def folder() -> Path | None:
    """`SHAPED_CACHE_DIR` names another than the platform's, or if it is empty, none."""
    chosen = os.environ.get("SHAPED_CACHE_DIR")
    if chosen is None:
        from platformdirs import user_cache_path

        return user_cache_path("shaped", appauthor=False)
    return Path(chosen).expanduser() if chosen else None


def stored(description: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gives, or gave before for this description and this very library."""
    root = folder()
    if root is None:
        return make()
    key = sha256(_library() + description.encode()).digest()
    path = root / (key.hex()[:40] + _SUFFIX)
    contents = _read(path, key)
    if contents is None:
        contents = make()
        with suppress(OSError):
            _write(path, sha256(key + contents).digest() + contents)
    return contents


def _read(path: Path, key: bytes) -> bytes | None:
    try:
        if not system.is_private(path.lstat()):
            return None
        entry = path.read_bytes()
    except OSError:
        return None
    digest, contents = entry[: len(key)], entry[len(key) :]
    if digest != sha256(key + contents).digest():
        return None
    with suppress(OSError):
        path.touch()
    return contents


def _write(path: Path, entry: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    _unmeasured[0] += len(entry)
    if _unmeasured[0] >= MEASURED_EVERY:
        _unmeasured[0] = 0
        _trim(path.parent)


def _trim(root: Path) -> None:
    """Remove the entries that were used longest ago."""
    entries = []
    for path in root.glob("*" + _SUFFIX):
        with suppress(OSError):
            entries.append((path.lstat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > MOST_BYTES - MEASURED_EVERY:
            with suppress(OSError):
                path.unlink()


@cache
def _library() -> bytes:
    """A digest of the source, less the checker's, which has no part in what code is made."""
    digest, root = sha256(), Path(__file__).parents[1]
    for folder, inner, files in os.walk(root):
        inner[:] = sorted(set(inner) - {"__pycache__", "analysis", "editor", "mypy"})
        for name in sorted(files):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    return digest.digest()
