"""Data-parallel training over MPI: call `init()` once, and start the script with `mpiexec`."""

from shaped.distributed.launch import init
from shaped.distributed.replicas import mean
from shaped.distributed.world import OutOfStepError, barrier, rank, size

__all__ = ["OutOfStepError", "barrier", "init", "mean", "rank", "size"]
