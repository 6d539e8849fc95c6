"""Joining the other ranks at the start, and taking them all down if one fails."""

from __future__ import annotations

import atexit
import os
import sys
import time
from types import TracebackType
from typing import TYPE_CHECKING

from shaped.core.conversion import adopt
from shaped.core.threads import get_num_threads, set_num_threads
from shaped.distributed import world
from shaped.distributed.exchanges import row_share
from shaped.functional.generator import default_generator

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# In order of trust: mpiexec may start another number of processes than the Slurm job around it has tasks.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")
# A launcher that sets one of these tells the size to MPI alone.
_CONTACT_VARIABLES = ("PMI_PORT", "PMI_FD", "PMIX_RANK")
# The size, and a variable that shows that this process is one of that many: Slurm's, then torchrun's.
_OTHER_LAUNCHERS = {
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
    "SLURM_NTASKS": "SLURM_PROCID",
    "WORLD_SIZE": "RANK",
}
_SECONDS_TO_FORWARD_OUTPUT = 0.2


def init() -> None:
    """Train together with the other processes that `mpiexec` started. Without `mpiexec` it does nothing.

    From here on, every rank draws rank 0's random numbers until the first optimizer is built, and then its own.
    An optimizer starts from rank 0's parameters and steps with the mean gradient, `data.batches` gives each rank
    its own rows, and only rank 0 writes checkpoints. Call it before anything else.
    """
    variable, launched = _launched()
    if world.size() > 1 or launched == 1:
        return
    try:
        import threadpoolctl
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"cannot train under mpiexec without shaped's `mpi` extra: {error}") from None
    if launched is not None and MPI.COMM_WORLD.Get_size() < launched:
        raise RuntimeError(
            f"cannot join the {launched} ranks that {variable} announces: MPI sees {MPI.COMM_WORLD.Get_size()}. "
            "Start them with the mpiexec of the library that mpi4py uses, or with srun --mpi=pmi2; "
            f"to run alone, set {variable}=1"
        )
    if MPI.COMM_WORLD.Get_size() == 1:
        return
    everyone = MPI.COMM_WORLD.Dup()  # so that the program's own messages never meet ours
    world.join(everyone)
    _end_together(everyone)
    set_num_threads(_share_of_cores(everyone))
    threadpoolctl.threadpool_limits(get_num_threads())
    default_generator.set_state(adopt(world.from_first(default_generator.get_state().numpy(), "starts with")))
    default_generator.set_stream(world.rank())
    row_share()  # A cell cannot be made later, inside a trace.


def _launched() -> tuple[str, int | None]:
    """The variable that tells how many processes were started, and that number if MPI need not be asked."""
    for name in _SIZE_VARIABLES:
        if name in os.environ:
            return name, int(os.environ[name])
    for name in _CONTACT_VARIABLES:
        if name in os.environ:
            return name, None
    sizes = [
        (name, int(os.environ[name]))
        for name, rank in _OTHER_LAUNCHERS.items()
        if {name, rank} <= os.environ.keys()
    ]
    if "SLURM_STEP_NUM_TASKS" in os.environ:
        sizes = [each for each in sizes if each[0] != "SLURM_NTASKS"]
    return max(sizes, key=lambda each: each[1], default=("", 1))


def _share_of_cores(everyone: Intracomm) -> int:
    """The threads for this rank, given the cores that it and the other ranks on its host may run on."""
    from mpi4py import MPI

    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    host = everyone.Split_type(MPI.COMM_TYPE_SHARED)
    rivals = sum(bool(cores & theirs) for theirs in host.allgather(cores))
    host.Free()
    return max(1, get_num_threads() // rivals)


def _end_together(everyone: Intracomm) -> None:
    report, process = sys.excepthook, os.getpid()

    def abort(cause: str) -> None:
        sys.stdout.flush()
        print(
            f"shaped: rank {world.rank()} of {world.size()} ends the job: {cause}",
            file=sys.stderr,
            flush=True,
        )
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        everyone.Abort(1)

    def on_exception(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        report(kind, error, traceback)
        if os.getpid() == process:
            abort(f"{kind.__name__}: {error}")

    # `sys.exit` passes no hook, and the others would wait for this rank for ever.
    def on_exit() -> None:
        from mpi4py import MPI

        if os.getpid() == process and not MPI.Is_finalized():
            try:
                world.meet("has exited")
            except world.OutOfStepError as error:
                abort(str(error))

    sys.excepthook = on_exception
    atexit.register(on_exit)
