"""Work under MPI whose failure on one rank is raised on all, so that none waits for ever."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from mpi4py import MPI
from threadpoolctl import threadpool_limits

from .arrays import Floats

T = TypeVar("T")


def on_every_rank(comm: MPI.Intracomm, work: Callable[[], T]) -> T:
    """This rank's result of `work`, which must not communicate."""
    failure = None
    try:
        result = work()
    except Exception as error:
        failure = error
    failures = [error for error in comm.allgather(failure) if error is not None] if comm.size > 1 else []
    if failure or failures:
        raise failure or failures[0]
    return result


def on_first_rank(comm: MPI.Intracomm, work: Callable[[], T]) -> T:
    """The result of `work` on rank 0, which must not communicate, sent to all."""
    result = on_every_rank(comm, lambda: [work()] if comm.rank == 0 else [])
    return (comm.bcast(result) if comm.size > 1 else result)[0]


def summed(comm: MPI.Intracomm, array: Floats) -> Floats:
    """A contiguous array, replaced by its sum over the ranks."""
    if comm.size > 1:
        comm.Allreduce(MPI.IN_PLACE, array)
    return array


def ranks_on_this_machine() -> int:
    """As the launcher reports it, which needs no communication."""
    names = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), 1)


def shared_threads() -> AbstractContextManager[object]:
    """One thread for each rank of an MPI job, whose ranks would otherwise each take every core."""
    return threadpool_limits(1) if MPI.COMM_WORLD.size > 1 else nullcontext()  # type: ignore[no-any-return]
