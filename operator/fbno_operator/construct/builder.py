"""Choose grid, rank and depth for eps, from the problem alone."""

import itertools
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from fbno_problem import DEFAULT_EPS, AccuracyError, InputError, Problem, Progress, SolveError, require_eps

from ..bases import DEFAULT_ORDER, Geometry, require_frame
from ..budget import FAMILY_RANK_SHARE
from ..evaluate import OTHER_BRANCH, UNDEFINED, Inputs, NeuralOperator, OperatorSolutions
from ..frozen import Device, as_device
from .factory import DICTIONARIES, OperatorFactory, RankSequence, target_for
from .grid_levels import GridLevels
from .levels import Levels, RefinementLevel
from .refinement import Refinement
from .scattered_levels import ScatteredLevels
from .strategy import LevelErrors

BUILDS = ("adapted", "paper")
# For two minutes and 8 GB. Each wavelet is convolved once on the grid, so that build affords fewer nodes.
_MAX_NODES = {"adapted": 200_000, "paper": 30_000}
_LEAST_SCATTERED = 1e-7  # below this eps, rounding stops scattered nodes, and a grid goes on
_RANDOM_SAMPLES, _CORNERS, _SEARCHED = 8, 16, 1024


type Built = tuple[NeuralOperator, OperatorSolutions | None]
"""An operator, and its solutions for the members that it was built from, if they are at hand."""


def sample_members(problem: Problem) -> list[int]:
    """The members that an operator is built from: the first few, and those nearest the ranges' corners."""
    ranges = problem.family.parameters if problem.family else {}
    if problem.size <= _RANDOM_SAMPLES + _CORNERS or not ranges:
        return list(range(min(problem.size, _RANDOM_SAMPLES + _CORNERS)))
    values = problem.parameters(range(min(problem.size, _SEARCHED)))
    scaled = (values - values.mean(axis=0)) / (np.ptp(values, axis=0) + 1e-300)
    if 2 ** len(ranges) <= _CORNERS:
        corners = np.array(list(itertools.product((-1, 1), repeat=len(ranges))))
    else:
        corners = np.random.default_rng(0).choice((-1, 1), (_CORNERS, len(ranges)))
    return sorted({*range(_RANDOM_SAMPLES), *(scaled @ corners.T).argmax(axis=0).tolist()})


def build(
    problem: Problem,
    eps: float = DEFAULT_EPS,
    build: str = "adapted",
    *,
    members: Sequence[int] | None = None,
    order: int = DEFAULT_ORDER,
    lifting: int = 1,
    progress: Progress | None = None,
    device: Device = "cpu",
    grid: bool = False,
) -> NeuralOperator:
    """Construct the operator that meets `eps` for the problem's data, or for a sample of its family.

    `members` names that sample; those for which Picard diverges are left out. `order` and `lifting` choose
    the `paper` build's wavelets. `grid` rules out scattered nodes. Raises SolveError if no member has a solution that
    Picard reaches, and AccuracyError if eps is out of reach.
    """
    return _build(problem, eps, build, members, order, lifting, progress, device, grid)[0]


def _build(
    problem: Problem,
    eps: float,
    build: str,
    members: Sequence[int] | None,
    order: int,
    lifting: int,
    progress: Progress | None,
    device: Device,
    grid: bool = False,
) -> Built:
    require_eps(eps)
    require_frame(order, lifting)
    if build not in BUILDS:
        raise InputError(f"build = {build!r}: must be one of {', '.join(BUILDS)}")
    if build == "adapted" and (order, lifting) != (DEFAULT_ORDER, 1):
        raise InputError("the wavelets' order and lifting belong to the paper build; ask for that build")
    members, progress = sample_members(problem) if members is None else members, progress or (lambda _: None)
    geometry, inputs = (
        Geometry(problem.domain, problem.gamma, as_device(device)),
        Inputs.of_members(problem, members),
    )
    target = target_for(problem, members, eps)

    def refined(levels: Levels) -> RefinementLevel:
        return Refinement(levels, geometry, inputs, target, progress, eps).run()

    def finished(level: RefinementLevel) -> Built:
        factory = OperatorFactory(problem, members, eps, level, geometry)
        return _finished(factory, build, order, lifting, progress)

    with torch.no_grad():
        scattered = None
        if build == "adapted" and eps >= _LEAST_SCATTERED and not grid:
            try:
                scattered = refined(ScatteredLevels(geometry, inputs, target))
                return finished(_within(scattered, eps))
            except SolveError as error:
                if scattered and _lacks_poles(
                    scattered.errors, eps
                ):  # a grid needs them too, and may have fewer
                    raise
                progress(f"operator: trying a grid, because on scattered nodes {error}")
        level = refined(GridLevels(geometry, inputs, target, build == "adapted", _MAX_NODES[build], eps))
        if scattered and eps < scattered.errors.total < level.errors.total:
            level = scattered
        return finished(_within(level, eps, build))


def _lacks_poles(errors: LevelErrors, eps: float) -> bool:
    return errors.boundary > max(eps, errors.interior) and not errors.unresolved


def _within(level: RefinementLevel, eps: float, build: str = "adapted") -> RefinementLevel:
    """Raises AccuracyError if no network on it can meet eps."""
    if build == "adapted" and not level.errors.total <= eps and not level.errors.unresolved:
        raise _out_of_reach(eps, build, level.errors.total, level.obstacle)
    return level


def _out_of_reach(eps: float, build: str, error: float, obstacle: str, hint: str = "") -> AccuracyError:
    return AccuracyError(
        f"eps = {eps:g} is out of reach for the {build} build: it gets to {error:.1e}, and is then "
        f"stopped by {obstacle}.{hint}"
    )


def _finished(factory: OperatorFactory, build: str, order: int, lifting: int, progress: Progress) -> Built:
    """The operator, if it meets eps on the samples."""
    operator, eps = factory.converged(), factory.eps
    solutions = operator.solve_members(factory.problem, factory.members)
    if solutions.cause in (UNDEFINED, OTHER_BRANCH):
        raise SolveError(solutions.cause)
    error, obstacle = float(solutions.error_estimate.max()), factory.level.obstacle
    if build == "paper" and error <= eps:
        operator, error = _least_wavelets(factory, order, lifting, progress)
        obstacle = f"the limit of {operator.rank} wavelets"
    if error <= eps:
        whole = operator is solutions.operator and not operator.unsolved
        solutions.operator = operator = operator.replace(error_estimate=error)
        return operator, solutions if whole else None
    obstacle = obstacle or "the polynomial that stands for alpha, or the depth"
    hint = " It suits data that vanish at the boundary; try the adapted build." if build == "paper" else ""
    if solutions.cause:
        hint = f" {solutions.cause.capitalize()}; use the reference."
    raise _out_of_reach(eps, build, error, obstacle, hint)


def solve(
    problem: Problem,
    eps: float = DEFAULT_EPS,
    members: Sequence[int] = (0,),
    progress: Progress | None = None,
    *,
    kind: str = "adapted",
    device: Device = "cpu",
) -> OperatorSolutions:
    """Build an operator for these members and apply it. Raises as `build` does, if any of them fails."""
    sample = list(members) if len(members) <= _RANDOM_SAMPLES + _CORNERS else sample_members(problem)
    while True:
        operator, solutions = _build(problem, eps, kind, sample, DEFAULT_ORDER, 1, progress, device)
        if solutions is None or sample != list(members):
            solutions = operator.solve_members(problem, members)
        worst = np.argsort(-solutions.error_estimate)[:_RANDOM_SAMPLES]
        missed = [members[i] for i in worst if not solutions.ok[i] and members[i] not in sample]
        if not missed:
            solutions.require_accurate()
            return solutions
        sample += missed


def _least_wavelets(
    factory: OperatorFactory, order: int, lifting: int, progress: Progress
) -> tuple[NeuralOperator, float]:
    """The `paper` operator of the least rank that meets eps, or else of the largest, and its error."""

    @cache
    def error(sequence: RankSequence, rank: int) -> float:
        solutions = sequence.operator(rank).solve_members(factory.problem, factory.members)
        return float(solutions.error_estimate.max())

    target = factory.eps * (FAMILY_RANK_SHARE if len(factory.members) < factory.problem.size else 1)
    for dictionary in DICTIONARIES:
        sequence = factory.wavelet_sequence(dictionary, order, lifting)
        *smaller, largest = sequence.sizes
        least_error = error(sequence, largest)
        progress(f"operator: the best {largest} of {dictionary} wavelets leave an error of {least_error:.1e}")
        if least_error <= target:
            break
    rank = sequence.sizes[bisect_left(smaller, True, key=lambda rank: error(sequence, rank) <= target)]
    return sequence.operator(rank), error(sequence, rank)
