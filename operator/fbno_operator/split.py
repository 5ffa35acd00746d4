"""The polynomial that is split off a source, so that the rest nearly vanishes at the boundary.

Its potential is known exactly, and only the rest is convolved. This is one more finite-rank kernel.
"""

import itertools
import math

import numpy as np
import torch
from numpy.polynomial import chebyshev
from scipy.spatial import KDTree
from torch import Tensor

from .box import Geometry
from .grid import Grid
from .stored import Stored, tensor
from .tensor_basis import TensorBasis, tensor_basis

# A row's weight falls by exp(-_DECAY) for each cell of depth. An even fit would spread a flat or localised
# source's misfit to the boundary; the floor keeps the polynomial from growing where it is not watched.
_DECAY, _FLOOR = 3.0, 1e-4
_ROWS_PER_TERM = 6  # of the boundary layer and of the rest each: more rows add cost and no accuracy


class Split(Stored):
    rows: Tensor
    """The nodes that the fit reads."""
    fit: Tensor
    sources: TensorBasis
    lift: Tensor
    """From a polynomial in `sources` to one in `potentials` that has it as minus its Laplacian."""
    potentials: TensorBasis

    def forward(self, source: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """The polynomial's potential, and the rest of the source at the inner nodes."""
        coefficients = source[:, self.rows] @ self.fit
        return coefficients @ self.lift, source[:, : grid.inner] - self.sources.on_grid(coefficients, grid)


def term_count(degree: int, dimension: int) -> int:
    return math.comb(degree + dimension, dimension)


def _polynomials(degree: int, dimension: int) -> tuple[TensorBasis, Tensor]:
    """Chebyshev products up to a total degree, and each one's degree along each axis."""
    degrees = torch.tensor(list(itertools.product(range(degree + 1), repeat=dimension)))
    index = torch.nonzero(degrees.sum(dim=1) <= degree)[:, 0]
    return tensor_basis([np.eye(degree + 1)[None]] * dimension, index), degrees[index]


def make_split(geometry: Geometry, grid: Grid, degree: int, ridge: float) -> Split:
    """`ridge` keeps the polynomial small on the whole box, at the price of a misfit of that size."""
    d = geometry.dimension
    sources, low = _polynomials(degree, d)
    potentials, high = _polynomials(degree + 2, d)
    second = tensor(chebyshev.chebder(np.eye(degree + 3), 2))
    same = low[:, None] == high[None]
    laplacian = sum(
        second[low[:, None, i], high[None, :, i]] * (same.sum(dim=2) - same[..., i].long() == d - 1) / width**2
        for i, width in enumerate(geometry.widths)
    )
    q, r = torch.linalg.qr(tensor(laplacian).T, mode="complete")
    lift = -geometry.box.scale * torch.linalg.solve_triangular(r[: len(low)], q[:, : len(low)].T, upper=True)
    # Any harmonic polynomial may be added. Take the one that leaves the least on the boundary, or the poles
    # would have to cancel large values there. On an ellipsoid nothing is left.
    harmonic = q[:, len(low) :]
    trace = potentials.matrix(tensor(geometry.boundary(4 * harmonic.shape[1] + 200).points / geometry.widths))
    lift = lift - (lift @ trace.T) @ _least_squares(trace @ harmonic, 1e-9) @ harmonic.T

    rows, weights = _weighted_rows(grid, sources.size)
    fit = weights[:, None] * _least_squares(sources.matrix(grid.nodes[rows]) * weights[:, None], ridge)
    return Split(rows=rows, fit=fit, sources=sources, lift=lift, potentials=potentials)


def _least_squares(matrix: Tensor, ridge: float) -> Tensor:
    """The map from a row of data to the row of coefficients that fits it."""
    penalty = ridge * matrix.norm(dim=0).max() * torch.eye(matrix.shape[1], dtype=matrix.dtype)
    q, r = torch.linalg.qr(torch.cat([matrix, penalty]))
    solution: Tensor = torch.linalg.solve_triangular(r, q[: len(matrix)].T, upper=True).T
    return solution


def _weighted_rows(grid: Grid, terms: int) -> tuple[Tensor, Tensor]:
    cells = grid.nodes.numpy() * grid.shape / 2
    reach = -math.log(_FLOOR) / _DECAY
    depth = KDTree(cells[grid.inner :]).query(cells, distance_upper_bound=reach)[0]
    random = np.random.default_rng(0)
    layer, rest = (random.permutation(np.flatnonzero(part)) for part in (depth < reach, depth >= reach))
    rows = np.sort(np.concatenate([layer[: 2 * _ROWS_PER_TERM * terms], rest[: _ROWS_PER_TERM * terms // 2]]))
    return torch.from_numpy(rows), tensor(np.maximum(np.exp(-_DECAY * depth[rows]), _FLOOR))
