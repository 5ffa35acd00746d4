"""Solving a whole family into a file, alone or under mpiexec.

Members are solved in fixed blocks, which the ranks share without talking to each other. A stage is
one mesh or operator with its members; those that miss eps on it go on to a stage with a finer one.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fbno_problem import DEFAULT_EPS, InputError, Problem, Progress, require_eps
from fbno_problem.expressions import evaluate
from fbno_problem.files import LockedError, exclusive
from fbno_problem.ranks import Ranks, gathered, on_every_rank, on_first_rank

from ..mpi import world
from ..solvers import require_solver
from .file import UNCHECKED, Arrays, FamilyFile, Members, Status
from .layout import SHARED
from .workers import OperatorWorker, ReferenceWorker, Worker

if TYPE_CHECKING:
    from fbno_operator import Device

# A kill loses at most this many members on each rank.
BLOCK = 64
PILOTS = 32  # the members that a stage's mesh or operator is chosen for
# Of the members that wait, this many are sorted into groups by their narrow features, and this many groups get
# their stages in one copy of the file.
GROUPED, STAGES_AT_ONCE = 1024, 64
SAME = 0.05  # of eps: two solves on one mesh differ by less, through their iterations alone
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
    device: Device = "cpu",
) -> Counts:
    """Solve every member that the file does not hold yet. Every rank of the job must call this."""
    require_eps(eps)
    require_solver(solver, device)
    if not 1 <= points <= MAX_POINTS:
        raise InputError(f"points = {points}: must be between 1 and {MAX_POINTS:,}")
    ranks, file = world(), FamilyFile(path)
    say = progress if progress and ranks.Get_rank() == 0 else lambda _: None
    alone, build = len(ranks.allgather(None)) == 1, build if solver == "operator" else ""
    settings = {"solver": solver, "build": build, "eps": eps, "points": points}

    def make_worker() -> Worker:
        if solver == "operator":
            return OperatorWorker(problem, eps, build, say, alone, device)
        return ReferenceWorker(problem, eps, say)

    with ExitStack() as held:
        on_first_rank(ranks, lambda: held.enter_context(_exclusive(file.path)))
        if resuming := on_first_rank(ranks, file.path.exists):
            on_first_rank(ranks, lambda: file.require(problem, **settings))
            on_first_rank(ranks, file.require_sound_stages)
        job = _Job(problem, file, on_every_rank(ranks, make_worker), ranks, say)
        if not resuming:
            on_every_rank(ranks, job.worker.prepare)
            on_first_rank(ranks, lambda: job.create(settings, points))
        on_first_rank(ranks, file.make_room_for_stable)
        solved, stages = 0, range(0)
        while not stages or job.add_stages():
            stages = range(stages.stop, on_first_rank(ranks, file.stage_count))
            solved += sum(gathered(ranks, partial(job.run_stages, stages)))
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


@dataclass(frozen=True)
class _Job:
    problem: Problem
    file: FamilyFile
    worker: Worker
    ranks: Ranks
    say: Progress

    def create(self, settings: dict[str, object], count: int) -> None:
        """The file, with its `count` points and a first stage for every member."""
        domain, members = self.problem.domain, np.arange(self.problem.size)
        inner = domain.interior(count), np.full(count, domain.volume / count)
        shared = dict(zip(SHARED, (*inner, *domain.boundary(max(count // 2, 2))), strict=True))
        attributes = {**settings, "history_length": self.worker.history_length}
        self.file.create(self.problem, attributes, shared, self._plan(members, 0))

    def _plan(self, members: Members, attempts: int) -> Arrays:
        """A later stage's pilots run evenly from the member that was missed least to the one missed most."""
        if attempts:
            ordered = members[np.argsort(self.file.estimates()[members], kind="stable")]
        else:
            ordered = self.worker.groups(members[:PILOTS])[0]
        pilots = ordered[np.linspace(0, len(ordered) - 1, min(PILOTS, len(ordered))).round().astype(int)]
        return {"members": members, **self.worker.plan(pilots, attempts)}

    def _waiting_groups(self) -> list[Members]:
        if not len(waiting := np.flatnonzero(self.file.status() == Status.DEFERRED)):
            return []
        self.say(f"{len(waiting):,} members need a finer mesh or grid")
        groups = self.worker.groups(waiting[:GROUPED])
        return groups[:STAGES_AT_ONCE] if len(groups) > 1 else [waiting]

    def add_stages(self) -> bool:
        """Whether some members were waiting, for whom stages have now been added."""
        groups, size = on_first_rank(self.ranks, self._waiting_groups), self.ranks.Get_size()
        own = groups[self.ranks.Get_rank() :: size]
        planned = gathered(self.ranks, lambda: [self._plan(g, self.file.attempts(g[0])) for g in own])
        if groups:
            stages = [planned[k % size][k // size] for k in range(len(groups))]
            on_first_rank(self.ranks, lambda: self.file.add_stages(stages))
        return bool(groups)

    def run_stages(self, indices: range) -> int:
        places, unchecked = self.file.places(np.arange(self.problem.size))[0], self.file.stable() == UNCHECKED
        return sum(self._run_stage(index, places, unchecked) for index in indices)

    def _run_stage(self, index: int, places: Members, unchecked: NDArray[np.bool_]) -> int:
        """In this rank's blocks, solve the unfinished, damaged or unchecked members. Count the newly solved."""
        problem, file, worker, stride = self.problem, self.file, self.worker, self.ranks.Get_size()
        # Small stages have one block each, so each stage's first block goes to another rank.
        first = (self.ranks.Get_rank() + index) % stride
        stage = file.stage(index)
        members = stage["members"]
        with file.open() as opened:
            points, boundary = opened["points"][:], opened["boundary_points"][:]
        solved, solve, reported = 0, None, monotonic()
        with ExitStack() as held:
            for start in range(first * BLOCK, len(members), stride * BLOCK):
                slots = np.arange(start, min(start + BLOCK, len(members)))
                block = members[slots]
                stored, intact = file.read(index, slots, block)
                wanted = (places[block] == index) & (~intact | unchecked[block])
                if not wanted.any():
                    continue
                solve = solve or held.enter_context(worker.solver(stage, points))
                # The whole block, because the last bits of a matrix product depend on its other columns.
                parameters = problem.parameters(block.tolist())
                symbols = problem.named(parameters)
                rows = {**solve(block), "parameters": parameters}
                for name, expression, at in (("f0", problem.f0, points), ("g", problem.g, boundary)):
                    rows[name] = np.broadcast_to(evaluate(expression, at, symbols), (len(block), len(at)))
                if (confirmed := wanted & intact & _agree(stored, rows, worker.eps)).any():
                    file.write(
                        index, slots[confirmed], block[confirmed], {"stable": rows["stable"][confirmed]}
                    )
                # An earlier release's last stage need not be the last for what that release got wrong.
                rows["status"][intact & (rows["status"] == Status.INACCURATE)] = Status.DEFERRED
                wanted &= ~confirmed
                file.write(
                    index, slots[wanted], block[wanted], {name: data[wanted] for name, data in rows.items()}
                )
                solved += int((rows["status"][wanted] == Status.SOLVED).sum())
                if monotonic() - reported > SECONDS_BETWEEN_REPORTS:
                    self.say(f"{np.count_nonzero(file.status()):,} of {problem.size:,} members are done")
                    reported = monotonic()
        return solved


def _agree(stored: Arrays, fresh: Arrays, eps: float) -> NDArray[np.bool_]:
    """Whether both are solved, and the stored member is within eps of the truth by the fresh one's estimate."""
    agree = (stored["status"] == Status.SOLVED) & (fresh["status"] == Status.SOLVED)
    for name in ("values", "coefficients"):
        gaps, sizes = (np.linalg.norm(rows, axis=1) for rows in (stored[name] - fresh[name], fresh[name]))
        agree &= gaps <= np.maximum(eps - fresh["error_estimate"], SAME * eps) * sizes
    return np.asarray(agree)
