"""Writing a file so that a crash or a full disk leaves the old one or the new one, whole."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

AnyPath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def spelled_out(path: AnyPath) -> str:
    """The path as a string, with `~` expanded."""
    return os.path.expanduser(os.fsdecode(path))


@contextmanager
def replacing(path: AnyPath) -> Iterator[str]:
    """The name of a new file to write, which takes the place of `path` if the block succeeds."""
    given = spelled_out(path)
    target = os.path.realpath(given)  # a link keeps pointing to the file
    folder = os.path.dirname(target)
    partial = os.path.join(folder, f".shaped-{os.urandom(6).hex()}.partial")
    try:
        if given.endswith(os.sep) or os.path.isdir(target):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.exists(target) and not os.path.isfile(target):
            raise OSError(errno.EINVAL, "Not a regular file")
        with open(partial, "xb"):
            pass
        # Read first, because safetensors puts a file of its own, with mode 0600, in this one's place.
        mode = stat.S_IMODE(os.stat(target if os.path.exists(target) else partial).st_mode)
        yield partial
        _flush(partial, os.O_RDWR)
        os.chmod(partial, mode)
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, f"cannot save: {error.strerror or error}", given) from None
    finally:
        with suppress(OSError):
            os.remove(partial)
    with suppress(OSError):  # not every system can flush a folder
        _flush(folder, os.O_RDONLY)


def _flush(path: str, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
