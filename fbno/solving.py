"""One call for either solver."""

from collections.abc import Sequence

from fbno_problem import DEFAULT_EPS, InputError, Problem, Progress, Solutions

MAX_IN_MEMORY = 20_000  # members; a larger family belongs in a batch job's file


def solve(
    problem: Problem,
    solver: str = "reference",
    eps: float = DEFAULT_EPS,
    *,
    members: Sequence[int] | None = None,
    build: str = "adapted",
    progress: Progress | None = None,
) -> Solutions:
    """Solve the problem, or some members of its family (by default all), to a relative L2 error of eps.

    `solver` is "reference" or "operator". Raises InputError for bad input, SolveError if a member has no
    solution, and AccuracyError if eps is out of reach.
    """
    members = range(problem.size) if members is None else members
    if not 0 < len(members) <= MAX_IN_MEMORY:
        raise InputError(
            f"{len(members)} members: solve takes 1 to {MAX_IN_MEMORY}; use `fbno batch` for more"
        )
    if solver == "reference":
        import fbno_reference

        return fbno_reference.solve(problem, eps, members, progress)
    if solver == "operator":
        import fbno_operator

        return fbno_operator.solve(problem, eps, members, progress, kind=build)
    raise InputError(f"solver = {solver!r}: must be 'reference' or 'operator'")
