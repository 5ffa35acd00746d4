"""Ground truth for chosen members: from a stored family where it has them, and otherwise afresh."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fbno_problem import DEFAULT_EPS, InputError, Problem, Progress, SolveError
from fbno_problem.ranks import on_every_rank

from ..mpi import world
from .file import FamilyFile, Members, Status
from .workers import stage_meshes

if TYPE_CHECKING:
    from fbno_reference import Solutions

_PER_MEMBER = ("error_estimate", "picard_steps", "newton_steps", "contraction")


def stored_solutions(
    path: str | os.PathLike[str], members: Iterable[int], problem: Problem | None = None
) -> "Solutions":
    """Members of a file that the reference made, with their checksums verified."""
    from fbno_reference import Part, Solutions

    file, wanted = FamilyFile(path), np.array(list(members), dtype=np.int64)
    problem = problem or file.problem()
    file.require(problem, solver="reference")
    _require_members(problem, wanted)
    status = file.status()[wanted]
    if (unsolved := status != Status.SOLVED).any():
        first = unsolved.argmax()
        raise SolveError(f"{path}: member {wanted[first]} is not solved: its status is {status[first]}")
    (stages, slots), pieces, rows = file.places(wanted), [], []
    for stage in np.unique(stages).tolist():
        here = np.flatnonzero(stages == stage)
        stored = file.read_intact(stage, slots[here], wanted[here])
        part = Part(stage_meshes(file.stage(stage))[-1], np.arange(len(here)), stored["coefficients"])
        arrays: dict[str, Any] = {name: stored[name] for name in _PER_MEMBER}
        pieces.append(Solutions(problem, [part], **arrays))
        rows.append(here)
    return _joined(pieces, rows)


def ground_truth(
    problem: Problem,
    members: Iterable[int],
    eps: float = DEFAULT_EPS,
    stored: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> "Solutions":
    """Reference solutions within eps. Every rank of the job must call this, and gets them all.

    Members that `stored` holds to within eps are read. The others are solved on a partitioned mesh.
    """
    from fbno_reference import solve

    wanted = np.array(list(members), dtype=np.int64)
    _require_members(problem, wanted)

    def recall() -> tuple[Members, "list[Solutions]"]:
        if stored is None:
            return wanted[:0], []
        file = FamilyFile(stored)
        file.require(problem, solver="reference")
        with file.open() as opened:
            good = (opened["status"][:] == Status.SOLVED) & (opened["error_estimate"][:] <= eps)
        found = np.flatnonzero(good[wanted])
        return found, [stored_solutions(stored, wanted[found], problem)] if len(found) else []

    found, pieces = on_every_rank(world(), recall)
    rows, missing = [found] * len(pieces), np.setdiff1d(np.arange(len(wanted)), found)
    if progress and stored is not None and world().Get_rank() == 0:
        progress(f"{stored} holds {len(found)} of the {len(wanted)} members to within {eps:g}")
    if len(missing):
        pieces.append(solve(problem, eps, wanted[missing].tolist(), progress))
        rows.append(missing)
    return _joined(pieces, rows)


def _require_members(problem: Problem, members: Members) -> None:
    if not len(members):
        raise InputError("members is empty; name at least one, as in members=[0]")
    problem.parameters([int(members.min()), int(members.max())])


def _joined(pieces: "Sequence[Solutions]", rows: Sequence[Members]) -> "Solutions":
    """One Solutions, in which each piece's members have the given rows."""
    order = np.argsort(np.concatenate(rows))
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(piece, name) for piece in pieces])[order] for name in _PER_MEMBER
    }
    parts = [
        replace(part, rows=own[part.rows])
        for piece, own in zip(pieces, rows, strict=True)
        for part in piece.parts
    ]
    return replace(pieces[-1], parts=parts, **arrays)
