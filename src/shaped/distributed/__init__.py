"""Data-parallel training over MPI: call `init()` once, and start the script with `mpiexec`."""

from shaped.distributed.exchanges import mean, sum
from shaped.distributed.launch import init
from shaped.distributed.world import OutOfStepError, barrier, rank, size
from shaped.functional.generator import shared_generator

__all__ = ["OutOfStepError", "barrier", "init", "mean", "rank", "shared_generator", "size", "sum"]
