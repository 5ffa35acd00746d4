"""The ranks of this job: MPI's where it works, and otherwise this process alone."""

from fbno_problem import InputError
from fbno_problem.ranks import Alone, Ranks, launched_size


def world() -> Ranks:
    """Raises InputError if a launcher started several processes, and they cannot reach each other."""
    launched = launched_size()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:  # mpi4py's wheels come without an MPI library
        if launched == 1:
            return Alone()
        first_line = str(error).partition("\n")[0]
        cause = f"mpi4py did not load ({first_line})"
    else:
        if launched == 1 or MPI.COMM_WORLD.Get_size() > 1:
            return MPI.COMM_WORLD
        cause = f"mpi4py uses {MPI.get_vendor()[0]}, which is not the launcher's MPI"
    raise InputError(
        f"{launched} processes were launched, but each would work alone, because {cause}. Install mpi4py for "
        "the launcher's MPI, use ./run mpiexec, or leave the launcher out"
    )
