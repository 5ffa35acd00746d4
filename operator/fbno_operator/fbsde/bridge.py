"""Whether, when and where a path leaves the domain between two time steps.

Between its ends a step is a Brownian bridge, and so is its distance to the boundary, up to curvature. If
that distance is a and then b, in deviations of the step along the normal, the bridge reaches zero with the
probability exp(-2 a b). Looking only at the ends would overstate the exit time by a multiple of sqrt(dt).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fbno_problem import Array, Domain
from fbno_problem.domains import norm

from .clearance import Clearance

Indices = NDArray[np.intp]
_LEAST_DEPTH = 1e-12  # in deviations; it keeps the ratio of two depths finite


class Block(NamedTuple):
    """Some consecutive steps of some paths."""

    points: Array
    """(paths, steps + 1, d)"""
    durations: Array
    """(paths, steps); zero after a path's horizon."""
    diffusions: Array
    """(paths, steps, d, d)"""
    fastest: Array
    """(paths, steps); the largest singular value of each diffusion."""


class Crossings(NamedTuple):
    """For each path of a block that leaves: in which step, after what share of it, and where."""

    paths: Indices
    steps: Indices
    shares: Array
    points: Array


def first_crossings(domain: Domain, bound: Clearance, block: Block, random: np.random.Generator) -> Crossings:
    thresholds = random.standard_exponential(block.durations.shape) / 2
    paths, steps = _suspects(bound, block, thresholds)
    ends = block.points[paths, steps + np.arange(2)[:, None]]
    spread = block.diffusions[paths, steps] * np.sqrt(block.durations[paths, steps])[:, None, None]
    feet, normals, _ = domain.nearest(ends.reshape(-1, domain.dimension))
    feet, normals = feet.reshape(ends.shape), normals.reshape(ends.shape)
    sides = np.sign(((feet - ends) * normals).sum(axis=2))
    depths = sides * norm(feet - ends) / norm(np.einsum("epi,pij->epj", normals, spread))
    hits = np.flatnonzero((depths.prod(axis=0) < thresholds[paths, steps]) | (depths <= 0).any(axis=0))
    first = hits[np.unique(paths[hits], return_index=True)[1]]

    before, after = np.maximum(np.abs(depths[:, first]), _LEAST_DEPTH)
    shares = hitting_shares(before, after, random)
    nearer = (shares > 0.5).astype(int)
    foot, normal, spread = feet[nearer, first], normals[nearer, first], spread[first]
    noise = np.einsum("pij,pj->pi", spread, random.standard_normal(foot.shape))
    share = shares[:, None]
    free = ends[0, first] + share * (ends[1, first] - ends[0, first]) + np.sqrt(share * (1 - share)) * noise
    # Conditioning a Gaussian on a plane moves it along the conormal.
    conormal = np.einsum("pij,pkj,pk->pi", spread, spread, normal)
    gap = ((foot - free) * normal).sum(axis=1) / (conormal * normal).sum(axis=1)
    exits = domain.nearest(free + gap[:, None] * conormal).points
    return Crossings(paths[first], steps[first], shares, exits)


def _suspects(bound: Clearance, block: Block, thresholds: Array) -> tuple[Indices, ...]:
    """The steps that the cheap bound cannot clear, up to each path's first point that is surely outside."""
    room = bound(block.points.reshape(-1, block.points.shape[2])).reshape(block.points.shape[:2])
    near = room[:, :-1] * room[:, 1:] <= thresholds * block.durations * block.fastest**2
    gone = np.logical_or.accumulate(room[:, 1:-1] < 0, axis=1)
    near[:, 1:] &= ~gone
    return np.nonzero(near & (block.durations > 0))


def hitting_shares(a: Array, b: Array, random: np.random.Generator) -> Array:
    """When a bridge from a to -b over unit time first reaches zero; one from a to b that does is alike.

    It is V / (1 + V), with V inverse Gaussian of mean a / b and shape a^2. This draws 1 / V by the method
    of Michael, Schucany and Haas, because NumPy's `wald` cancels badly for the large means that occur.
    """
    ratio, half_square = b / a, (random.standard_normal(a.shape) / a) ** 2 / 2
    root = ratio + half_square + np.sqrt(half_square * (half_square + 2 * ratio))
    return np.asarray(
        1 / (1 + np.where(random.random(a.shape) * (root + ratio) < root, root, ratio**2 / root))
    )
