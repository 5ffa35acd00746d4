"""Whether a branching estimate has a finite variance, and the offspring law that makes it least.

If a particle has k children with a probability proportional to |c_k| M^k, where M(x)^2 is the estimate's
second moment from x, then that moment is the least solution of

    M(x)^2 = E[(g(X_tau) - level)^2 if tau <= T, and otherwise c_0^2 + 2 c_0 S + (sum of |c_k| M^k)^2 at X_T],

where k >= 1, and S is the sum of c_k v^k. This iterates that equation and v's own from zero, on sample
lives from a cloud of points. It uses no PDE solver.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.spatial import KDTree

from fbno_problem import Array, SolveError

from .clock import Clock

_NODES, _LIVES = 4096, 8  # moving a point to its nearest node adds diffusion, so the nodes must be many
_SAFETY = 1.1  # on the nonlinear terms, for the cloud's sampling error
_MOST_ITERATIONS = 5000
_SETTLED = 1e-5
# Of the largest M. Where the cloud saw too little, a smaller M would give rare huge weights.
_LEAST_SHARE = 0.2
_NO_DATA = 1e-30


class InfiniteVarianceError(SolveError):
    """The branching estimate's standard error would mean nothing."""


def root_second_moment(clock: Clock, random: np.random.Generator) -> Callable[[Array], Array]:
    """M, as a function of points. Raises InfiniteVarianceError if the iteration has no limit."""
    nodes = clock.problem.domain.interior(_NODES)
    tree, lives = KDTree(nodes), clock.live(np.repeat(nodes, _LIVES, axis=0), random)
    nearest, rung = tree.query(lives.points)[1], ~lives.exited
    source, terms = lives.coefficients[:, 0], lives.coefficients[:, 1:].T
    sizes = np.abs(terms)
    sizes[1:] *= _SAFETY
    scores = np.zeros((2, _NODES * _LIVES))  # for each life, its mean and its mean square
    scores[:, lives.exited] = lives.g, lives.g**2
    mean, moment = np.zeros((2, _NODES))
    for _ in range(_MOST_ITERATIONS):
        v, m, before = mean[nearest], moment[nearest], moment
        with np.errstate(over="ignore", invalid="ignore"):
            signed, unsigned = v * polyval(v, terms, tensor=False), m * polyval(m, sizes, tensor=False)
            scores[:, rung] = source + signed, source**2 + 2 * source * signed + unsigned**2
            mean, square = scores.reshape(2, _NODES, _LIVES).mean(axis=2)
            moment = np.sqrt(np.maximum(square, 0))
        if not np.isfinite(moment).all():
            break
        if np.abs(moment - before).max() <= _SETTLED * moment.max():
            table = np.maximum(moment, _LEAST_SHARE * moment.max() or _NO_DATA)
            return lambda points: np.asarray(table[tree.query(points)[1]])
    raise InfiniteVarianceError(
        "branching diffusion has no finite variance for this problem, or is too near to having none: the "
        "equation for its second moment blows up. Make f0, g or alpha smaller, or the domain"
    )
