"""The ranks of this job, and the exchanges between them. Without MPI there is one, and they do nothing."""

from __future__ import annotations

import zlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_communicator: Intracomm | None = None
_rank, _size = 0, 1
_LONGEST_NOTE = 200
# MPI counts in 32-bit integers.
MESSAGE_BYTES = 1 << 30


class OutOfStepError(RuntimeError):
    """The ranks are doing different things, where each would wait for the others for ever."""


def join(communicator: Intracomm) -> None:
    """Become one of the ranks of `communicator`."""
    global _communicator, _rank, _size
    _communicator, _rank, _size = communicator, communicator.Get_rank(), communicator.Get_size()


def rank() -> int:
    """The number of this process, from 0."""
    return _rank


def size() -> int:
    """How many processes train together."""
    return _size


def barrier() -> None:
    """Wait until every rank has come here."""
    meet("waits at a barrier")


def meet(doing: str, detail: object = None, number: float = 0.0) -> float:
    """Wait for every rank, and raise unless all are `doing` the same, to the same `detail`. Sums their `number`s.

    Every exchange starts with this one, so a rank that has ended or gone astray is met by an error.
    """
    if _communicator is None:
        return number
    digest = zlib.crc32(f"{doing}{detail}".encode())
    # The halves are equal on all ranks if both their sums and the sums of their squares say so, and f64 is exact.
    low, high = digest & 0xFFFF, digest >> 16
    check, total = low * low + high * high, np.empty(4)
    _communicator.Allreduce(np.array([low, high, check, number], np.float64), total)
    *sums, number = total.tolist()
    if sums != [low * _size, high * _size, check * _size]:
        note = doing if detail is None else f"{doing} {detail}"[:_LONGEST_NOTE]
        first, *others = _communicator.allgather((digest, note))
        rank, other = next((n, each) for n, each in enumerate(others, 1) if each[0] != first[0])
        raise OutOfStepError(f"the ranks are out of step: rank 0 {first[1]}, but rank {rank} {other[1]}")
    return number


def from_first(array: NDArray[Any], doing: str) -> NDArray[Any]:
    """Rank 0's array, on every rank."""
    if _communicator is None:
        return array
    meet(doing, f"{array.shape} of {array.dtype}")
    copied = np.array(array, order="C")
    for message in _messages(copied.reshape(-1).view(np.uint8)):
        _communicator.Bcast(message)
    return copied


def summed(array: NDArray[Any], doing: str) -> NDArray[Any]:
    """The sum of the ranks' arrays, on every rank."""
    if _communicator is None:
        return array
    meet(doing, f"{array.shape} of {array.dtype}")
    total = np.empty(array.shape, array.dtype)
    for own, summed in zip(_messages(np.ravel(array)), _messages(total.reshape(-1)), strict=True):
        _communicator.Allreduce(own, summed)
    return total


def _messages(flat: NDArray[Any]) -> list[NDArray[Any]]:
    length = MESSAGE_BYTES // flat.itemsize
    return [flat[start : start + length] for start in range(0, flat.size, length)]
