"""The reference's solutions for a study, and its own error in each norm."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from fbno_problem import AccuracyError, Problem, Progress

from ..batch import ground_truth
from ..measure import NORMS
from .setup import StudySetup

if TYPE_CHECKING:
    from fbno_reference import Solutions

_LOOSEST = 1e-2  # a reference that cannot reach this judges no row
_COARSER, _FINER, _FINEST = 100, 20, 1e-9  # for the solve that shows how the norms of an error compare


def solve_alone(problem: Problem, members: Sequence[int], eps: float) -> Solutions:
    """On this rank only."""
    from mpi4py import MPI

    import fbno_reference

    return fbno_reference.solve(problem, eps, members, comm=MPI.COMM_SELF)


def best_truth(
    problem: Problem,
    members: Sequence[int],
    eps: float,
    stored: str | PathLike[str] | None,
    progress: Progress,
) -> Solutions:
    """Within eps, or as near as the reference gets. Every rank must call this."""
    while True:
        try:
            return ground_truth(problem, members, eps, stored, lambda line: progress(f"reference: {line}"))
        except AccuracyError as error:
            if (eps := 10 * eps) > _LOOSEST:
                raise
            progress(f"{error}; the study goes on with a reference that is accurate to {eps:g}")


def reference_errors(setup: StudySetup, norms: Sequence[str]) -> dict[str, float]:
    """The reference estimates its L2 error. Another solve shows how much larger each other norm of it is."""
    estimates, quadrature = setup.truth.error_estimate, setup.quadrature
    estimate, worst = float(estimates.max()), int(estimates.argmax())

    def differences(eps: float) -> dict[str, float]:
        other = quadrature.sample(solve_alone(setup.problem, [setup.members[worst]], eps))
        return {name: quadrature.error(other, name, slice(worst, worst + 1)).worst for name in {"L2", *norms}}

    found = differences(float(np.clip(_COARSER * estimate, 1e-4, 0.1)))
    if found["L2"] <= 3 * estimate:  # the coarsest mesh was already the reference's, so it takes a finer one
        with suppress(AccuracyError):
            found = differences(max(estimate / _FINER, _FINEST))
            return {name: max(estimate, 2 * found[name]) for name in norms}
    # Inside the domain, no norm of the error counts as smaller than its L2 norm.
    least = {name: 0 if NORMS[name].on_boundary else 1 for name in norms}
    return {name: estimate * max(found[name] / (found["L2"] or 1), least[name]) for name in norms}
