"""What the checks share: the diffusion, a member's data, and (Y, Z) from either solver."""

import numpy as np
import torch
from scipy.linalg import sqrtm

import fbno_operator
from fbno_operator.fbsde import PathEvaluator, Paths, Simulator
from fbno_problem import AnySolutions, Array, Expression, InputError, Problem

from ..measure import SamplePaths

DRAWN_PATHS = 6  # more than this cannot be told apart in a picture
_OUTLINE_POINTS = 3000


def diffusion(problem: Problem) -> Array:
    """sqrt(2 gamma), by another route than Lemma 2's."""
    return np.asarray(sqrtm(2 * problem.gamma).real)


def member_values(problem: Problem, member: int, expression: Expression, points: Array) -> Array:
    return np.asarray(problem.values(expression, points, problem.parameters([member]))[0])


def one_member(problem: Problem, solution: AnySolutions, points: Array) -> tuple[Array, Array]:
    """Y (points,) and Z (points, d) for a batch of one."""
    if (members := len(solution.error_estimate)) != 1:
        raise InputError(f"the solutions hold {members} members, but this check takes one; solve it alone")
    if isinstance(solution, fbno_operator.OperatorSolutions):
        matrix = solution.operator.box.matrix.new_tensor(diffusion(problem))
        with torch.no_grad():
            y, z = PathEvaluator(solution)(points, matrix)
        return y[0].cpu().double().numpy(), z[0].cpu().double().numpy()
    return solution.evaluate(points)[0], solution.evaluate(points, 1)[0] @ diffusion(problem)


def sample_paths(problem: Problem, solution: AnySolutions, paths: Paths | None = None) -> SamplePaths:
    """The first few of `paths`, which by default start in the middle."""
    if paths is None:
        paths = Simulator(problem).paths(problem.domain.middle, DRAWN_PATHS)
    few = paths.head(DRAWN_PATHS)
    y, z = one_member(problem, solution, few.X)
    return SamplePaths(few, y, z, problem.domain.boundary(_OUTLINE_POINTS).points)
