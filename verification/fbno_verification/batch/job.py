"""Solving a whole family into a file, alone or under mpiexec.

Members are solved in fixed blocks, which the ranks share without talking to each other. A stage is
one mesh or operator with its members; those that miss eps on it go on to a stage with a finer one.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import numpy as np

from fbno_problem import DEFAULT_EPS, InputError, Problem, Progress, require_eps
from fbno_problem.evaluation import evaluate
from fbno_problem.locks import LockedError, exclusive
from fbno_problem.ranks import gathered, on_every_rank, on_first_rank

from ..mpi import world
from .file import Arrays, FamilyFile, Members, Status
from .layout import SHARED
from .workers import OperatorWorker, ReferenceWorker, Worker

# A kill loses at most this many members on each rank.
BLOCK = 64
PILOTS = 32  # the members that a stage's mesh or operator is chosen for
POINTS, MAX_POINTS = 1024, 1_000_000
SECONDS_BETWEEN_REPORTS = 5
PATIENCE = 5.0  # seconds for the ranks of a killed job to end


class Counts(NamedTuple):
    solved: int
    """By this run."""
    skipped: int
    """Solved by an earlier run."""
    failed: int


def run_batch(
    problem: Problem,
    path: str | os.PathLike[str],
    solver: str = "reference",
    eps: float = DEFAULT_EPS,
    build: str = "adapted",
    progress: Progress | None = None,
    *,
    points: int = POINTS,
) -> Counts:
    """Solve every member that the file does not hold yet. Every rank of the job must call this."""
    require_eps(eps)
    if solver not in ("reference", "operator"):
        raise InputError(f"solver = {solver!r}: must be reference or operator")
    if not 1 <= points <= MAX_POINTS:
        raise InputError(f"points = {points}: must be between 1 and {MAX_POINTS:,}")
    ranks, file = world(), FamilyFile(path)
    rank, size = ranks.Get_rank(), len(ranks.allgather(None))
    say = progress if progress and rank == 0 else lambda _: None
    settings = {
        "solver": solver,
        "build": build if solver == "operator" else "",
        "eps": eps,
        "points": points,
    }

    def make_worker() -> Worker:
        if solver == "operator":
            return OperatorWorker(problem, eps, build, say, alone=size == 1)
        try:
            return ReferenceWorker(problem, eps, say)
        except (ImportError, RuntimeError) as error:  # the second is mpi4py's, without an MPI library
            raise InputError(
                f"the reference needs FEniCSx ({error}); use ./run, or --with operator"
            ) from None

    def plan(members: Members, index: int) -> Arrays:
        """A later stage's pilots run evenly from the member that was missed least to the one missed most."""
        ordered = members[np.argsort(file.estimates()[members], kind="stable")] if index else members[:PILOTS]
        pilots = ordered[np.linspace(0, len(ordered) - 1, min(PILOTS, len(ordered))).round().astype(int)]
        return {"members": members, **worker.plan(pilots, index)}

    def create() -> None:
        attributes = {**settings, "history_length": worker.history_length}
        file.create(problem, attributes, _point_sets(problem, points), plan(np.arange(problem.size), 0))

    def extend(index: int) -> bool:
        """Whether there is a stage with this index, once it is added if some members wait for it."""
        if index == file.stage_count() and len(waiting := np.flatnonzero(file.status() == Status.DEFERRED)):
            say(f"{len(waiting):,} members need a finer mesh or grid")
            file.add_stage(plan(waiting, index))
        return index < file.stage_count()

    with ExitStack() as held:
        on_first_rank(ranks, lambda: held.enter_context(_exclusive(file.path)))
        if resuming := on_first_rank(ranks, file.path.exists):
            on_first_rank(ranks, lambda: file.require(problem, **settings))
            on_first_rank(ranks, file.require_sound_stages)
        worker = on_every_rank(ranks, make_worker)
        if not resuming:
            on_every_rank(ranks, worker.prepare)
            on_first_rank(ranks, create)
        solved, index = 0, 0
        while on_first_rank(ranks, lambda: extend(index)):  # noqa: B023 (called at once)
            solved += sum(gathered(ranks, lambda: _run_stage(problem, file, worker, index, rank, size, say)))  # noqa: B023
            index += 1
        finished = on_first_rank(ranks, lambda: int((file.status() == Status.SOLVED).sum()))
    return Counts(solved, finished - solved, problem.size - finished)


@contextmanager
def _exclusive(path: Path) -> Iterator[None]:
    """A lock that dies with its process."""
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist; make it, or name another")
    with ExitStack() as held:
        try:
            held.enter_context(exclusive(path.with_name(f".{path.name}.lock"), PATIENCE))
        except LockedError:
            raise InputError(
                f"{path}: another job is writing it; wait for that one, or name another file"
            ) from None
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}; name another file") from None
        yield


def _point_sets(problem: Problem, count: int) -> Arrays:
    domain = problem.domain
    inner = domain.interior(count), np.full(count, domain.volume / count)
    return dict(zip(SHARED, (*inner, *domain.boundary(max(count // 2, 2))), strict=True))


def _run_stage(
    problem: Problem, file: FamilyFile, worker: Worker, index: int, rank: int, size: int, say: Progress
) -> int:
    """Solve this rank's share of a stage's unfinished or damaged members, and count the solved ones."""
    stage = file.stage(index)
    members = stage["members"]
    own = np.ones(len(members), dtype=bool)
    if index + 1 < file.stage_count():
        own = ~np.isin(members, file.stage(index + 1)["members"])
    with file.open() as opened:
        points, boundary = opened["points"][:], opened["boundary_points"][:]
    solved, solve, reported = 0, None, monotonic()
    with ExitStack() as held:
        for start in range(rank * BLOCK, len(members), size * BLOCK):
            slots = np.arange(start, min(start + BLOCK, len(members)))
            block = members[slots]
            wanted = own[slots] & ~file.read(index, slots, block)[1]
            if not wanted.any():
                continue
            solve = solve or held.enter_context(worker.solver(stage, points))
            # The whole block, because the last bits of a matrix product depend on its other columns.
            parameters = problem.parameters(block.tolist())
            symbols = problem.named(parameters)
            rows = {**solve(block), "parameters": parameters}
            for name, expression, at in (("f0", problem.f0, points), ("g", problem.g, boundary)):
                rows[name] = np.broadcast_to(evaluate(expression, at, symbols), (len(block), len(at)))
            file.write(
                index, slots[wanted], block[wanted], {name: data[wanted] for name, data in rows.items()}
            )
            solved += int((rows["status"][wanted] == Status.SOLVED).sum())
            if monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                say(f"{np.count_nonzero(file.status()):,} of {problem.size:,} members")
                reported = monotonic()
    return solved
