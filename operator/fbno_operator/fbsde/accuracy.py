"""An operator whose gradient meets eps too. `build` answers only for u, and Z is a gradient."""

import math
from functools import partial

import numpy as np

from fbno_problem import AccuracyError, Array, Problem, Progress, require_eps
from fbno_problem.domains import norm

from ..construct import build
from ..evaluate import Inputs, OperatorSolutions
from ..frozen import Device

_SAMPLES = 512
_REFINEMENT = 10  # each operator is built this much more accurate than the last one turned out
_LOOSEST = 0.1
_MOST_REFINEMENTS = 4
# Unless the caller insists. On a boundary that is not smooth, each further digit can cost minutes.
_CHEAP_REFINEMENTS = {"smooth": 3, "C1": 1, "not C1": 1}
# An allowance for the gradient's error over u's, in the domain's units, until it is measured.
_WORST_LOSS = 300
_FLAT = 1e-3  # a gradient under this share of u / size counts as that large, so that a constant u can pass


def solve_with_gradient(
    problem: Problem,
    member: int,
    start: Array,
    eps: float,
    progress: Progress | None = None,
    insist: bool = True,
    device: Device = "cpu",
) -> tuple[OperatorSolutions, float]:
    """Refine until successive gradients agree, or no finer operator can be built. u always meets eps.

    The number, which may exceed eps, estimates the gradient's relative error, in L2 and at the start.
    """
    require_eps(eps)
    points = np.vstack([start, problem.domain.interior(_SAMPLES)])

    def solve(tolerance: float) -> tuple[OperatorSolutions, float, Array]:
        built = partial(build, problem, tolerance, members=[member], progress=progress, device=device)
        try:
            operator = built(grid=True)  # whose solutions are far cheaper at very many points
        except AccuracyError:
            if not len(Inputs.of_members(problem, [member]).data_features(1, on_boundary=False)):
                raise
            operator = built()
        solutions = operator.solve_members(problem, [member])
        return solutions, float(solutions.error_estimate[0]), solutions.evaluate(points, 1)[0]

    solutions, error, gradient = solve(max(min(_REFINEMENT * eps, _LOOSEST), eps))
    level = _rms(solutions.evaluate(points)[0]) / problem.domain.size
    scale = max(_rms(norm(gradient)), _FLAT * level, np.finfo(float).tiny)
    gradient_error = _WORST_LOSS * error * max(level / scale, 1)
    for _ in range(_MOST_REFINEMENTS if insist else _CHEAP_REFINEMENTS[problem.domain.regularity]):
        if gradient_error <= eps:
            break
        coarse_error, coarse_gradient = error, gradient
        try:
            solutions, error, gradient = solve(min(eps, error / _REFINEMENT))
        except AccuracyError:
            if error <= eps:
                break
            solutions, error, gradient = solve(eps)
        change = norm(gradient - coarse_gradient)
        # The change is the coarser gradient's error, which falls at least as the square root of u's does.
        gradient_error = max(_rms(change), change[0]) / scale * math.sqrt(error / coarse_error)
    return solutions, max(gradient_error, error)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
