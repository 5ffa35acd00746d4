"""The reference's front door: solutions that meet eps, or an error that says why there are none."""

from collections.abc import Iterable

import numpy as np
from mpi4py import MPI

from fbno_problem import DEFAULT_EPS, AccuracyError, InputError, Problem, Progress, SolveError, require_eps

from .accuracy.adapt import adapt
from .parallel import in_step
from .solutions import Part, Solutions
from .solver.linear import Method


def solve(
    problem: Problem,
    eps: float = DEFAULT_EPS,
    members: Iterable[int] = (0,),
    progress: Progress | None = None,
    *,
    comm: MPI.Intracomm = MPI.COMM_WORLD,
    linear_solver: Method = "auto",
    max_unknowns: int | None = None,
) -> Solutions:
    """Solve some members on one mesh, each to a relative L2 error of at most eps.

    Every rank of `comm` must call this, and gets the whole result; the mesh is partitioned among them.
    Raises SolveError if a member has no solution, and AccuracyError if eps is out of reach.
    """
    require_eps(eps)
    indices = list(members)
    if not indices:
        raise InputError("members is empty; name at least one, as in members=[0]")
    with in_step(comm):
        choice = adapt(
            problem,
            problem.parameters(indices),
            eps,
            comm=comm,
            progress=progress if comm.rank == 0 else None,
            linear_solver=linear_solver,
            max_unknowns=max_unknowns,
        )
    found, result, mesh = choice.assessment, choice.assessment.result, choice.meshes[-1]
    worst = int(found.unsolvable.argmax() if found.unsolvable.any() else found.estimate.argmax())
    which = f"member {indices[worst]}: " if problem.family else ""
    if not result.solved[worst]:
        raise SolveError(which + why_unsolved(float(result.reached[worst])))
    if choice.limit:
        raise AccuracyError(
            f"{which}eps = {eps:g} is out of reach: the reference got to {found.estimate[worst]:.1e} with "
            f"{len(mesh.nodes):,} unknowns of degree {mesh.degree}, and {choice.limit}; ask for a larger eps"
        )
    return Solutions(
        problem,
        [Part(mesh, np.arange(len(indices)), result.coefficients)],
        np.asarray(found.estimate, dtype=float),
        np.asarray(result.picard_steps, dtype=np.int64),
        np.asarray(result.newton_steps, dtype=np.int64),
        np.asarray(choice.contraction, dtype=float),
        choice.linear_solver,
    )


def why_unsolved(reached: float) -> str:
    """For a member whose branch of solutions ended at this share of its data, or NaN."""
    if np.isnan(reached):
        return "f0 or g is not a finite number somewhere on the mesh; check where they are defined"
    return (
        "no solution was found: Picard's iteration does not converge, and Newton's method, continued from "
        f"small data, finds solutions only up to {reached:.1%} of the data. "
        "Make f0, g or alpha smaller, or the domain"
    )
