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


def meet(doing: str, detail: object = None) -> None:
    """Wait for every rank, and raise unless all are `doing` the same, to the same `detail`.

    Every exchange starts with this one, so a rank that has ended or gone astray is met by an error.
    """
    if _communicator is None:
        return
    from mpi4py import MPI

    digest = zlib.crc32(f"{doing}{detail}".encode())
    extremes = np.array([digest, -digest], np.int64)
    _communicator.Allreduce(MPI.IN_PLACE, extremes, MPI.MAX)
    if extremes[0] != -extremes[1]:
        note = doing if detail is None else f"{doing} {detail}"[:_LONGEST_NOTE]
        first, *others = _communicator.allgather((digest, note))
        number, other = next((n, each) for n, each in enumerate(others, 1) if each[0] != first[0])
        raise OutOfStepError(f"the ranks are out of step: rank 0 {first[1]}, but rank {number} {other[1]}")


def from_first(array: NDArray[Any], doing: str) -> NDArray[Any]:
    """Rank 0's array, on every rank."""
    if _communicator is None:
        return array
    meet(doing, f"{array.shape} of {array.dtype}")
    copied = np.array(array, order="C")
    _communicator.Bcast(copied.reshape(-1).view(np.uint8))
    return copied


def summed(array: NDArray[Any], doing: str) -> NDArray[Any]:
    """The sum of the ranks' arrays, on every rank."""
    if _communicator is None:
        return array
    meet(doing, f"{array.shape} of {array.dtype}")
    total = np.empty(array.shape, array.dtype)
    _communicator.Allreduce(np.asarray(array, order="C"), total)
    return total
