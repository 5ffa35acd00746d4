"""The reference's front door: solutions that meet eps, or an error that says why there are none."""

from collections.abc import Iterable

import numpy as np
from mpi4py import MPI

from fbno_problem import DEFAULT_EPS, AccuracyError, InputError, Problem, Progress, SolveError, require_eps

from .accuracy.adapt import Choice, adapt
from .accuracy.unseen import mesh_groups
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
    """Solve some members, each to a relative L2 error of at most eps.

    They share one mesh, unless parameters move narrow features of their data about.
    Every rank of `comm` must call this, and gets the whole result; the mesh is partitioned among them.
    Raises SolveError if a member has no solution, and AccuracyError if eps is out of reach.
    """
    require_eps(eps)
    indices = list(members)
    if not indices:
        raise InputError("members is empty; name at least one, as in members=[0]")
    parameters, pieces = np.asarray(problem.parameters(indices)), []
    with in_step(comm):
        groups = mesh_groups(problem, parameters)
        for rows in groups:
            choice = adapt(
                problem,
                parameters[rows],
                eps,
                comm=comm,
                progress=progress if comm.rank == 0 else None,
                linear_solver=linear_solver,
                max_unknowns=max_unknowns,
            )
            pieces.append(_solutions(problem, choice, [indices[row] for row in rows], eps))
    return Solutions.join(pieces, groups)


def _solutions(problem: Problem, choice: Choice, indices: list[int], eps: float) -> Solutions:
    found, result, mesh = choice.assessment, choice.assessment.result, choice.meshes[-1]
    worst = int(found.unsolvable.argmax() if found.unsolvable.any() else found.estimate.argmax())
    which = f"member {indices[worst]}: " if problem.family else ""
    if found.unsolvable[worst]:
        raise SolveError(which + why_unsolved(float(result.reached[worst])))
    if np.isinf(found.estimate[worst]) and not len(found.unseen):
        raise SolveError(
            f"{which}no solution was found, but the meshes disagree on whether there is one, and {choice.limit}"
        )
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
        np.asarray(choice.gradient_estimate, dtype=float),
        result.stable,
        choice.linear_solver,
    )


def why_unsolved(reached: float) -> str:
    """For a member whose branch of solutions ended at this share of its data, or NaN."""
    if np.isnan(reached):
        return "f0 or g is not a finite number somewhere on the mesh; check where they are defined"
    if reached == 0:
        return (
            "no solution was found: the heat flow from the solution without alpha, or from the guess, blows up "
            "or leaves the values for which alpha is defined. If the problem has a solution on another branch, "
            "give a guess near it"
        )
    return (
        "no solution was found: the heat flow blows up, and stable solutions go on from zero data only up to "
        f"{reached:.1%} of the data. Make f0, g or alpha smaller, or the domain; or give a guess near an unstable one"
    )
