"""Work under MPI whose failure on one rank is raised on all, so that none waits for ever.

It imports no MPI library, so a job that runs alone needs none.
"""

import os
from collections.abc import Callable
from typing import Any, Protocol

from .errors import AccuracyError, InputError, SolveError

# The variables that hold a process's rank and its job's size: of MPICH and Intel MPI, Open MPI, and srun with PMIx.
_LAUNCHERS = {
    "PMI_RANK": "PMI_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "PMIX_RANK": "SLURM_STEP_NUM_TASKS",
}


class Ranks(Protocol):
    """The part of an mpi4py communicator that is used here."""

    def Get_rank(self) -> int: ...

    def Get_size(self) -> int: ...

    def allgather(self, value: Any, /) -> list[Any]: ...


class Alone:
    """The one rank of a job without MPI."""

    def Get_rank(self) -> int:
        return 0

    def Get_size(self) -> int:
        return 1

    def allgather(self, value: Any, /) -> list[Any]:
        return [value]


def launched_rank() -> int:
    """As the launcher reports it, which needs no MPI."""
    return max(_number(rank, 0) for rank in _LAUNCHERS)


def launched_size() -> int:
    """How many processes the launcher started, as far as it tells."""
    sizes = (_number(size, 1) for rank, size in _LAUNCHERS.items() if rank in os.environ)
    return max([launched_rank() + 1, *sizes])


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdigit() else default


def gathered[T](ranks: Ranks, work: Callable[[], T]) -> list[T]:
    """Every rank's result of `work`, which must not communicate."""
    return ranks.allgather(on_every_rank(ranks, work))


def on_every_rank[T](ranks: Ranks, work: Callable[[], T]) -> T:
    """This rank's result of `work`, which must not communicate."""
    failure = None
    try:
        result = work()
    except Exception as error:
        failure = error
    portable = None if failure is None else _portable(failure)
    if failures := [error for error in ranks.allgather(portable) if error is not None]:
        raise failure or failures[0]
    return result


def on_first_rank[T](ranks: Ranks, work: Callable[[], T]) -> T:
    """The result of `work` on rank 0, which must not communicate, sent to all."""
    return gathered(ranks, lambda: [work()] if ranks.Get_rank() == 0 else [])[0][0]


def _portable(error: Exception) -> Exception:
    """An error that survives pickling, of the class that decides the exit code."""
    kinds = (kind for kind in (InputError, AccuracyError, SolveError) if isinstance(error, kind))
    kind = next(kinds, None)
    return kind(str(error)) if kind else SolveError(f"another rank failed: {error!r}")
