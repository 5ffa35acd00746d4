"""What a partitioned solve needs of MPI."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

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


def memory_per_rank() -> float:
    """Bytes of this machine, or of this job or container, shared among the job's ranks on it."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([total, *cgroup_limits()]) / ranks_on_this_machine()


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """The memory limits of this process's cgroups and of all above them. Slurm sets the job's some levels up."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 has a tree for each set of controllers. Version 2 has one, and names none.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # a container sees only some levels, and "max" is no limit
                yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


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
