"""What a partitioned solve needs of MPI."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mpi4py import MPI
from threadpoolctl import threadpool_limits

from fbno_problem import InputError, SolveError

from .arrays import Floats


def summed(comm: MPI.Intracomm, array: Floats) -> Floats:
    """A contiguous array, replaced by its sum over the ranks."""
    if comm.size > 1:
        comm.Allreduce(MPI.IN_PLACE, array)
    return array


def ranks_on_this_machine() -> int:
    """As the launcher reports it, which needs no communication."""
    names = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), 1)


_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_per_rank() -> float:
    """Bytes of this machine, or of this container, shared among the job's ranks on it."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in map(Path, _CGROUP_LIMITS):
        if limit.is_file() and (text := limit.read_text().strip()).isdigit():
            total = min(total, int(text))
    return total / ranks_on_this_machine()


@contextmanager
def in_step(comm: MPI.Intracomm) -> Iterator[None]:
    """Around collective work: one thread for each rank of a job, and no rank left waiting.

    Our own errors are raised on all ranks alike. Any other may strike one alone, and so ends the job.
    """
    try:
        with threadpool_limits(1 if MPI.COMM_WORLD.size > 1 else None):
            yield
    except Exception as error:
        if comm.size > 1 and not isinstance(error, InputError | SolveError):
            traceback.print_exc()
            comm.Abort(1)
        raise
