"""Products of Chebyshev polynomials on [-1, 1]^d, up to a total degree."""

import itertools
from functools import cache, reduce

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.linalg import qr

from fbno_problem import Array
from fbno_problem.domains import cube

Powers = NDArray[np.int64]
"""(terms, d): each product's degree along each axis."""

_CANDIDATES = 8  # for each term: the points from which nodes are chosen
_TERMS_PER_SPARE_NODE = 4  # without spare nodes a fit would interpolate, and its misfit would say nothing


def total_degree(dimension: int, degree: int) -> Powers:
    return np.array([p for p in itertools.product(range(degree + 1), repeat=dimension) if sum(p) <= degree])


def tabulate(powers: Powers, points: Array) -> Array:
    """Shape (points, terms)."""
    factors = (chebyshev.chebvander(t, powers.max()).T[p] for t, p in zip(points.T, powers.T, strict=True))
    return np.asarray(reduce(lambda product, factor: np.multiply(product, factor, out=product), factors).T)


def derivative_matrices(powers: Powers, scale: float) -> Array:
    """The identity and then `scale` times each d/dt_i, as matrices on the coefficients."""
    size = powers.max() + 1
    slope = np.vstack([chebyshev.chebder(np.eye(size), scl=scale), np.zeros(size)])
    same = powers[:, None] == powers
    along = (
        slope[np.ix_(power, power)] * np.delete(same, axis, axis=2).all(axis=2)
        for axis, power in enumerate(powers.T)
    )
    return np.stack([np.eye(len(powers)), *along])


@cache
def fitting_nodes(dimension: int, degree: int) -> tuple[Array, Array, Array]:
    """Approximate Fekete points and some spare ones; the matrices from values there to a fit and its misfit."""
    powers = total_degree(dimension, degree)
    candidates = np.cos(np.pi * cube(_CANDIDATES * len(powers), dimension))
    fekete = qr(tabulate(powers, candidates).T, mode="r", pivoting=True)[1][: len(powers)]
    spare = np.cos(np.pi * cube(len(powers) // _TERMS_PER_SPARE_NODE, dimension, seed=1))
    nodes = np.vstack([candidates[fekete], spare])
    table = tabulate(powers, nodes)
    fit = np.linalg.pinv(table)
    return nodes, fit, np.eye(len(nodes)) - table @ fit
