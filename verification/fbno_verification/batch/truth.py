"""Ground truth for chosen members: from a stored family where it has them, and otherwise afresh."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fbno_problem import DEFAULT_EPS, InputError, Problem, Progress, SolveError
from fbno_problem.ranks import on_every_rank
from fbno_problem.screening import narrow_features

from ..mpi import world
from .file import UNCHECKED, FamilyFile, Members, Status
from .workers import stage_meshes

if TYPE_CHECKING:
    from fbno_reference import Solutions

_SAMPLED_WIDTH = 0.05  # in sizes: every release samples the data finely enough for a wider feature
_PER_MEMBER = ("error_estimate", "picard_steps", "newton_steps", "contraction")


def stored_solutions(
    path: str | os.PathLike[str], members: Iterable[int], problem: Problem | None = None
) -> Solutions:
    """Members of a file that the reference made, with their checksums verified.

    An unchecked member counts as stable only if Picard's map contracts at it.
    """
    from fbno_reference import Part, Solutions

    file, wanted = FamilyFile(path), np.array(list(members), dtype=np.int64)
    problem = problem or file.problem()
    file.require(problem, solver="reference")
    _require_members(problem, wanted)
    status, stable = file.status()[wanted], file.stable()[wanted]
    if (unsolved := status != Status.SOLVED).any():
        first = unsolved.argmax()
        raise SolveError(f"{path}: member {wanted[first]} is not solved: its status is {status[first]}")
    (stages, slots), pieces, rows = file.places(wanted), [], []
    for stage in np.unique(stages).tolist():
        here = np.flatnonzero(stages == stage)
        stored = file.read_intact(stage, slots[here], wanted[here])
        part = Part(stage_meshes(file.stage(stage))[-1], np.arange(len(here)), stored["coefficients"])
        arrays: dict[str, Any] = {name: stored[name] for name in _PER_MEMBER}
        arrays["stable"] = np.where(stable[here] == UNCHECKED, stored["contraction"] < 1, stable[here] == 1)
        pieces.append(Solutions(problem, [part], grad_error_estimate=np.full(len(here), np.nan), **arrays))
        rows.append(here)
    return Solutions.join(pieces, rows)


def ground_truth(
    problem: Problem,
    members: Iterable[int],
    eps: float = DEFAULT_EPS,
    stored: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Solutions:
    """Reference solutions within eps. Every rank of the job must call this, and gets them all.

    Members that `stored` holds to within eps are read. The others are solved on a partitioned mesh.
    """
    from fbno_reference import Solutions, solve

    wanted = np.array(list(members), dtype=np.int64)
    _require_members(problem, wanted)

    def read() -> tuple[Members, list[Solutions]]:
        if stored is None:
            return wanted[:0], []
        file = FamilyFile(stored)
        file.require(problem, solver="reference")
        with file.open() as opened:
            good = (opened["status"][:] == Status.SOLVED) & (opened["error_estimate"][:] <= eps)
        found = np.flatnonzero(good[wanted] & _trusted(file, problem, wanted))
        return found, [stored_solutions(stored, wanted[found], problem)] if len(found) else []

    found, pieces = on_every_rank(world(), read)
    rows, missing = [found] if pieces else [], np.setdiff1d(np.arange(len(wanted)), found)
    if progress and stored is not None and world().Get_rank() == 0:
        progress(f"{stored} holds {len(found)} of the {len(wanted)} members to within {eps:g}")
    if len(missing):
        pieces.append(solve(problem, eps, wanted[missing].tolist(), progress))
        rows.append(missing)
    return Solutions.join(pieces, rows)


def _require_members(problem: Problem, members: Members) -> None:
    if not len(members):
        raise InputError("members is empty; name at least one, as in members=[0]")
    problem.parameters([int(members.min()), int(members.max())])


def _trusted(file: FamilyFile, problem: Problem, members: Members) -> NDArray[np.bool_]:
    """An unchecked member may be on a wrong branch if it took Newton's method, or may lack a narrow feature."""
    trusted = file.stable()[members] != UNCHECKED
    if trusted.all():
        return np.asarray(trusted)
    with file.open() as opened:
        plain = ((opened["newton_steps"][:] == 0) & (opened["contraction"][:] < 1))[members]
    values, span = problem.named(problem.parameters(members.tolist())), (-np.ones(1), np.ones(1))
    widest = _SAMPLED_WIDTH * problem.domain.size
    for expression, on_boundary in ((problem.f0, False), (problem.alpha, False), (problem.g, True)):
        plain[narrow_features(expression, problem.domain, values, on_boundary, span, widest).members] = False
    return np.asarray(trusted | plain)
