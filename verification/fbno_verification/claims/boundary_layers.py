"""The sources that are hardest for a finite-rank Psi: on the unit ball, harmonic ones of high degree.

For a harmonic polynomial f of degree l, G f = (1 - r^2) f / (4 l + 6), and Psi f = -f / ((2 l + 1) (2 l + 3)).
"""

import numpy as np
import torch
from scipy.special import sph_harm_y
from torch import Tensor

from fbno_operator.bases import DEFAULT_ORDER, Geometry, make_frame
from fbno_operator.green import AdaptedGreen, Expansion, Green, Placement, Spacing, make_volume
from fbno_problem import Array, Ball
from fbno_problem.domains import sphere

from ..measure import Series

_DEGREES = range(21)
_RESOLUTION, _POLES, _WAVELETS = 28, 1300, 1500
# Ranks low enough that the hardest source's degree, about their square root, is one that the grid resolves.
_RANKS = {
    "wavelets": (20, 28, 40, 56, 80, 110, 150, 200, 270),
    "eigenfunctions": (9, 16, 25, 36, 49, 64, 81, 100, 121),
}


def _harmonics(points: Array, draws: int, seed: int) -> Array:
    """Random harmonic polynomials, `draws` of each degree, whose maximum on the ball is 1."""
    both = np.vstack([points, sphere(4000, 3)])
    radius = np.linalg.norm(both, axis=1)
    polar, around = np.arccos(both[:, 2] / radius), np.arctan2(both[:, 1], both[:, 0])
    random, rows = np.random.default_rng(seed), []
    for degree in _DEGREES:
        orders = np.arange(degree + 1)[:, None]
        waves = sph_harm_y(degree, orders, polar, around) * radius**degree
        values = ((random.normal(size=(draws, degree + 1, 2)) @ [1, 1j]) @ waves).real
        rows.append(values[:, : len(points)] / np.abs(values).max(axis=1, keepdims=True))
    return np.vstack(rows)


def boundary_layers() -> list[Series]:
    """The largest L2 error of the Green layer against its rank, for the wavelets and for the best frame."""
    ball = Ball(radius=1)
    geometry = Geometry(ball, np.eye(3))
    harmonics = Placement(geometry, Spacing.even(geometry, _POLES)).harmonics(1e-8)
    green = AdaptedGreen(volume=make_volume(geometry, _RESOLUTION, None, 1e-8), harmonics=harmonics)
    degrees = np.array(_DEGREES)[:, None]

    def targets(t: Tensor) -> Tensor:
        """Psi of other draws than those measured, as many as span every degree."""
        eigenvalues = np.repeat(1 / ((2 * degrees + 1) * (2 * degrees + 3)), 40, axis=0)
        return torch.from_numpy(eigenvalues * _harmonics(geometry.physical(t.numpy()), 40, seed=1))

    expansion = Expansion(geometry, green, make_frame(3, _WAVELETS, DEFAULT_ORDER, 1), targets)
    points = ball.interior(4000)
    sources = torch.from_numpy(_harmonics(geometry.physical(green.grid.nodes.numpy()), 1, seed=0))
    exact = (1 - (points**2).sum(axis=1)) * _harmonics(points, 1, seed=0) / (4 * degrees + 6)
    t = geometry.box(torch.from_numpy(points))

    def error(truncated: Green) -> float:
        misfit = truncated.solve(sources).at(t).numpy() - exact
        return float(np.sqrt((misfit**2).mean(axis=1)).max())

    operators = {"wavelets": expansion.green, "eigenfunctions": green.truncated}
    return [Series(name, ranks, [error(operators[name](n)) for n in ranks]) for name, ranks in _RANKS.items()]
