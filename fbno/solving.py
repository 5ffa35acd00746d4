"""One call for either solver."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fbno_problem import DEFAULT_EPS, AnySolutions, InputError, Problem, Progress, SolveError
from fbno_verification.measure import relative_errors
from fbno_verification.solvers import require_solver

if TYPE_CHECKING:
    from fbno_operator import Device

MAX_IN_MEMORY = 20_000  # members; a larger family belongs in a batch job's file
_COMPARED_POINTS, _SAMPLING = 500, 5  # so few points may overstate an L2 error, but not by this factor


def solve(
    problem: Problem,
    solver: str = "reference",
    eps: float = DEFAULT_EPS,
    *,
    members: Sequence[int] | None = None,
    build: str = "adapted",
    progress: Progress | None = None,
    device: Device = "cpu",
) -> AnySolutions:
    """Solve the problem, or some members of its family (by default all), to a relative L2 error of eps.

    `solver` is "reference" or "operator", which runs on torch's `device`. Raises InputError for bad input,
    SolveError if a member has no solution, and AccuracyError if eps is out of reach.
    """
    require_solver(solver, device)
    members = range(problem.size) if members is None else members
    if not 0 < len(members) <= MAX_IN_MEMORY:
        raise InputError(
            f"{len(members)} members: solve takes 1 to {MAX_IN_MEMORY}; use `fbno batch` for more"
        )
    solutions: AnySolutions
    if solver == "reference":
        import fbno_reference

        solutions = fbno_reference.solve(problem, eps, members, progress)
    else:
        import fbno_operator

        solutions = fbno_operator.solve(problem, eps, members, progress, kind=build, device=device)
    _require_exact(problem, members, solutions, eps)
    return solutions


def _require_exact(problem: Problem, members: Sequence[int], solutions: AnySolutions, eps: float) -> None:
    """A manufactured problem may have other solutions than the one that it was made from."""
    if problem.exact is None or (problem.family and problem.family.sobolev_ball):
        return
    points = problem.domain.interior(_COMPARED_POINTS)
    exact = problem.values(problem.exact, points, problem.parameters(members))
    if (error := relative_errors(solutions.evaluate(points), exact).max()) > _SAMPLING * eps:
        raise SolveError(
            f"the solution that was found differs from `exact` by {error:.1e}. Either the "
            "problem has several solutions and iteration does not reach that one, or `exact` has a kink; "
            "make it smaller or smoother"
        )
