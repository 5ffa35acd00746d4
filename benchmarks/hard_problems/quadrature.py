"""A rule for error integrals that sees every feature: multiple importance sampling on Sobol' points.

One set of points is uniform. Each feature, and each boundary sphere, adds a set whose density falls as one over the
distance from it. A point's weight is one over the sum of all the densities there. A solver's error oscillates on a
mesh that is not known here, so a rule of high order would gain nothing. This one gives its norm to a per cent or two.
"""

import numpy as np
from scipy.stats import qmc

from fbno_problem import Array

from .model import Feature, Model, sphere_area

UNIFORM_POINTS, FEATURE_POINTS = 8192, 4096
BOUNDARY_WIDTH = 0.01  # of the domain's thickness; both solvers err most beside the boundary
MARGIN = 1e-6  # from the boundary, so that neither rounding nor a finite difference takes a point outside


def rule(model: Model) -> tuple[Array, Array]:
    """Points and weights in unit coordinates."""
    d, inner, reach = model.dimension, model.inner, 1 - model.inner
    boundary = [Feature(radius, BOUNDARY_WIDTH * reach) for radius in (inner, 1) if radius]
    features = [*boundary, *model.features]
    shares, directions = _sobol(UNIFORM_POINTS, d, 0)
    sets = [(inner**d + shares * (1 - inner**d))[:, None] ** (1 / d) * directions]
    for seed, feature in enumerate(features, 1):
        shares, directions = _sobol(FEATURE_POINTS, d, seed)
        low, high = _logarithmic_span(feature, reach)
        steps = low + shares * (high - low)
        distances = feature.radius + np.sign(steps) * feature.width * np.expm1(np.abs(steps))
        sets.append(feature.centre + distances[:, None] * directions)
    points = np.concatenate(sets)
    radii = np.linalg.norm(points, axis=1)
    points = points[(radii > inner + MARGIN) & (radii < 1 - MARGIN)]
    density = UNIFORM_POINTS * d / (1 - inner**d) + sum(
        _density(feature, reach, points) for feature in features
    )
    return points, sphere_area(d) / density


def _sobol(count: int, dimension: int, seed: int) -> tuple[Array, Array]:
    """Numbers that are uniform in (0, 1), and uniform directions."""
    shares, turns, *rest = qmc.Sobol(dimension, rng=seed).random(count).T
    circle = np.column_stack([np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)])
    if not rest:
        return shares, circle
    heights = 2 * rest[0] - 1
    return shares, np.column_stack([np.sqrt(1 - heights**2)[:, None] * circle, heights])


def _logarithmic_span(feature: Feature, reach: float) -> tuple[float, float]:
    """The signed log(1 + distance / width) of the innermost and the outermost of a feature's points."""
    return -np.log1p(min(feature.radius, reach) / feature.width), np.log1p(reach / feature.width)


def _density(feature: Feature, reach: float, points: Array) -> Array:
    """A feature's points in a unit volume, times the unit sphere's area."""
    radii = np.linalg.norm(points - feature.centre, axis=1)
    distances, (low, high) = np.abs(radii - feature.radius), _logarithmic_span(feature, reach)
    along_radius = (distances <= reach) / ((feature.width + distances) * (high - low))
    return FEATURE_POINTS * along_radius / radii ** (points.shape[1] - 1)


def norm(values: Array, weights: Array) -> float:
    """The L2 norm of a function (n,) or of a gradient (n, d)."""
    return float(np.sqrt((weights @ values**2).sum()))
