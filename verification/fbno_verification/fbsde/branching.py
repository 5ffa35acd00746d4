"""Y_0 by branching diffusion (Henry-Labordere, Tan and Touzi, 2014), for polynomial alpha. No PDE is solved.

A particle diffuses until it exits, and scores g, or until its clock rings. It then has k >= 1 independent
children with a probability p_k, and scores c_0 plus c_k / p_k times the product of their scores. The mean
score is the solution. Adding c_0 at every ring, and not only at a childless one, lowers the variance.
`clock.py` has the c_k, and `variance.py` the p_k.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fbno_operator.fbsde import standard_error
from fbno_problem import Array, InputError, Problem

from .clock import Clock
from .variance import InfiniteVarianceError, root_second_moment

_TREES_AT_ONCE = 2**16
_MOST_ALIVE = 30 * _TREES_AT_ONCE  # trees of finite variance die out long before this


@dataclass(frozen=True)
class Branching:
    y0: float
    stderr: float
    start: tuple[float, ...]
    trees: int
    particles: int


def branching_estimate(
    problem: Problem,
    member: int = 0,
    *,
    start: ArrayLike | None = None,
    count: int = 20_000,
    seed: int = 0,
    dt: float | None = None,
) -> Branching:
    """Raises InputError if alpha is not a polynomial, and InfiniteVarianceError if the data are too large."""
    root = problem.domain.require_inside(problem.domain.middle if start is None else start)
    if root.ndim != 1:
        raise InputError(f"start has the shape {root.shape}: give one point")
    clock = Clock(problem, member, dt)
    clock.simulator.require_affordable(count, seed)
    random = np.random.default_rng(seed)
    moment = root_second_moment(clock, random)
    sizes = [min(count - first, _TREES_AT_ONCE) for first in range(0, count, _TREES_AT_ONCE)]
    batches, particles = zip(*(_grow(clock, moment, root, size, random) for size in sizes), strict=True)
    scores = clock.level + np.concatenate(batches)
    return Branching(
        float(scores.mean()), float(standard_error(scores)), tuple(root.tolist()), count, sum(particles)
    )


def _grow(
    clock: Clock, moment: Callable[[Array], Array], root: Array, count: int, random: np.random.Generator
) -> tuple[Array, int]:
    """Each tree's score, and the number of particles in all. Trees grow by generations, and score backwards."""
    points, generations = np.tile(root, (count, 1)), []
    while len(points):
        if len(points) > _MOST_ALIVE:
            raise InfiniteVarianceError(
                f"{count:,} trees grew to {len(points):,} particles; make the data smaller"
            )
        lives = clock.live(points, random)
        sources, terms = lives.coefficients[:, 0], lives.coefficients[:, 1:]
        odds = np.abs(terms) * np.vander(moment(lives.points), terms.shape[1], increasing=True)
        cumulative = odds.cumsum(axis=1)
        children = 1 + (cumulative <= random.random((len(terms), 1)) * cumulative[:, -1:]).sum(axis=1)
        chosen = np.arange(len(terms)), children - 1
        weights = terms[chosen] * (cumulative[:, -1] / odds[chosen])
        generations.append((lives.exited, lives.g, sources, weights, children))
        points = np.repeat(lives.points, children, axis=0)
    scores = np.empty(0)
    for exited, g, sources, weights, children in reversed(generations):
        products = np.multiply.reduceat(scores, np.cumsum(children) - children)
        scores = np.empty(len(exited))
        scores[exited], scores[~exited] = g, sources + weights * products
    return scores, sum(len(generation[0]) for generation in generations)
