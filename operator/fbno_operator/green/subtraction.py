"""Polynomial subtraction: a polynomial is taken from a source, so that the rest nearly vanishes at the boundary.

Its potential is a polynomial too, a particular solution as in Atkinson (1985), and only the rest is convolved.
This is one more finite-rank kernel.
"""

import itertools
import math

import numpy as np
import torch
from numpy.polynomial import chebyshev
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array

from ..bases import Geometry, Grid, TensorBasis, boundary_cells, make_tensor_basis
from ..frozen import Frozen, kept, tensor

# A row's weight falls by exp(-_DECAY) for each cell of depth. An even fit would spread a flat or localised
# source's misfit to the boundary; the floor keeps the polynomial from growing where it is not watched.
_DECAY, _FLOOR = 3.0, 1e-4
_ROWS_PER_TERM = 4  # from the boundary layer; more rows add cost and no accuracy


class PolynomialSubtraction(Frozen, tag="polynomial-subtraction"):
    rows: Tensor
    """The nodes that the fit reads."""
    fit: Tensor
    """From values there to coefficients of polynomials that are orthogonal in the fit's weights."""
    orthogonal: Tensor
    """Those polynomials, as rows of coefficients in `sources`."""
    sources: TensorBasis
    lift: Tensor
    """Their potentials, as rows of coefficients in `potentials`."""
    potentials: TensorBasis

    @property
    def degree(self) -> int:
        return self.sources.shape[0] - 1

    def polynomial(self, source: Tensor) -> Tensor:
        return source[:, self.rows] @ self.fit @ self.orthogonal

    def forward(self, source: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
        """The polynomial's potential, and the rest of the source at the inner nodes."""
        fitted = source[:, self.rows] @ self.fit
        rest = source[:, : grid.inner] - self.sources.on_grid(fitted @ self.orthogonal, grid)
        return fitted @ self.lift, rest

    @kept()
    def orthogonal_on(self, grid: Grid) -> Tensor:
        """The orthogonal polynomials at the inner nodes."""
        return self.sources.on_grid(self.orthogonal, grid)


def term_count(degree: int, dimension: int) -> int:
    return math.comb(degree + dimension, dimension)


def _polynomials(degree: int, dimension: int) -> tuple[TensorBasis, Tensor]:
    """Chebyshev products up to a total degree, in order of that, and each one's degree along each axis."""
    degrees = torch.tensor(list(itertools.product(range(degree + 1), repeat=dimension)))
    index = degrees.sum(dim=1).argsort(stable=True)[: term_count(degree, dimension)]
    return make_tensor_basis([np.eye(degree + 1)[None]] * dimension, index), degrees[index]


def make_subtraction(geometry: Geometry, grid: Grid, degree: int, ridge: float) -> PolynomialSubtraction:
    """`ridge` bounds the polynomial on the whole box, at the price of a misfit of that size."""
    d = geometry.dimension
    every, low = _polynomials(degree, d)
    potentials, high = _polynomials(degree + 2, d)
    # The grid's planes along an axis cannot tell a polynomial from zero if its degree reaches their number.
    seen = (low < torch.tensor(grid.shape)).all(dim=1)
    sources, degrees = every.subset(seen), low[seen].sum(dim=1)
    rows, weights = _weighted_rows(geometry, grid, sources.size)
    analysis, orthogonal = _orthogonalise(sources.matrix(grid.nodes[rows]) * weights[:, None], ridge)

    laplacian = _laplacian(low, high, geometry.widths)
    boundary = geometry.boundary(3 * (len(high) - len(low)) + 200).points / geometry.widths
    trace = potentials.matrix(tensor(boundary))
    padded = orthogonal.new_zeros(len(low), sources.size).index_put_((seen,), orthogonal)
    lift = orthogonal.new_zeros(sources.size, len(high))
    # Degree by degree, so that a smooth source has a smooth potential, which few poles can correct.
    for k in range(degree + 1):
        band, end, size = degrees == k, term_count(k, d), term_count(k + 2, d)
        some, harmonic = _solutions(padded[:end, band], laplacian[:end, :size], low[:end], high[:size])
        lift[band, :size] = _least_on_boundary(some, harmonic, trace[:, :size]).T
    return PolynomialSubtraction(
        rows=rows,
        fit=analysis * weights[:, None],
        orthogonal=orthogonal.T,
        sources=sources,
        lift=geometry.box.scale * lift,
        potentials=potentials,
    )


def _laplacian(low: Tensor, high: Tensor, widths: Array) -> Tensor:
    """The matrix from coefficients for the degrees `high` to their Laplacian's for the degrees `low`."""
    base, axes = int(high.max()) + 1, torch.arange(len(widths))
    second = tensor(chebyshev.chebder(np.eye(base), 2))
    laplacian = torch.zeros(len(low), len(high), dtype=torch.float64)
    for axis, width in enumerate(widths):
        others = base**axes * (axes != axis)  # numbers the degrees along the other axes
        rows, columns = torch.nonzero((low @ others)[:, None] == high @ others, as_tuple=True)
        laplacian[rows, columns] += second[low[rows, axis], high[columns, axis]] / width**2
    return laplacian


def _solutions(sources: Tensor, laplacian: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """As columns: a solution of -laplace(u) = source for each source, and the orthonormal harmonic polynomials.

    The Laplacian keeps a polynomial even or odd along each axis, so each such class is a small problem of its own.
    """
    some, harmonic = sources.new_zeros(len(high), sources.shape[1]), []
    for parity in itertools.product((0, 1), repeat=high.shape[1]):
        rows, columns = (torch.nonzero((d % 2 == torch.tensor(parity)).all(dim=1))[:, 0] for d in (low, high))
        (q, r), count = torch.linalg.qr(laplacian[rows[:, None], columns].T, mode="complete"), len(rows)
        some[columns] = -q[:, :count] @ torch.linalg.solve_triangular(r[:count].T, sources[rows], upper=False)
        harmonic.append(q.new_zeros(len(high), len(columns) - count).index_copy_(0, columns, q[:, count:]))
    return some, torch.cat(harmonic, dim=1)


def _least_on_boundary(some: Tensor, harmonic: Tensor, trace: Tensor) -> Tensor:
    """The poles would have to cancel what is left there. On an ellipsoid nothing is."""
    analysis, orthogonal = _orthogonalise(trace @ harmonic, 1e-9)
    return some - harmonic @ (orthogonal @ (analysis.T @ (trace @ some)))


def _orthogonalise(matrix: Tensor, ridge: float) -> tuple[Tensor, Tensor]:
    """Nearly orthonormal columns Q, and the triangular C with matrix @ C = Q, which `ridge` keeps bounded."""
    identity = torch.eye(matrix.shape[1], dtype=matrix.dtype)
    q, r = torch.linalg.qr(torch.cat([matrix, ridge * identity]))
    return q[: len(matrix)], torch.linalg.solve_triangular(r, identity, upper=True)


def _weighted_rows(geometry: Geometry, grid: Grid, terms: int) -> tuple[Tensor, Tensor]:
    """All the boundary nodes, and some from the boundary layer and from the rest."""
    cells, reach = np.array(grid.shape) / 2, -math.log(_FLOOR) / _DECAY
    boundary = KDTree(
        boundary_cells(geometry, max(grid.shape)) * cells, balanced_tree=False, compact_nodes=False
    )
    depth = boundary.query(grid.nodes[: grid.inner].numpy() * cells, eps=0.1, distance_upper_bound=reach)[0]
    random = np.random.default_rng(0)
    layer, rest = (random.permutation(np.flatnonzero(part)) for part in (depth < reach, depth >= reach))
    inner = np.sort(np.concatenate([layer[: _ROWS_PER_TERM * terms + 1500], rest[: terms + 500]]))
    edge = np.arange(grid.inner, len(grid.nodes))
    weights = tensor(np.concatenate([np.maximum(np.exp(-_DECAY * depth[inner]), _FLOOR), np.ones(len(edge))]))
    return torch.from_numpy(np.concatenate([inner, edge])), weights / weights.norm()
