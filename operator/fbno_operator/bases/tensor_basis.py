"""Products of one-dimensional functions on the box: potentials, polynomials and wavelets alike."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from fbno_problem import Array

from ..frozen import kept, tensor
from .combination import Basis, Derivative, Linear
from .grid import Grid, Nodes, uniform

BLOCK = 2**20
"""Entries in a temporary array. Large work is cut into pieces of this size, which stay in cache."""
FEW = 16  # for a larger batch, tabulating a subset of the products is cheaper than summing over them all


class TensorBasis(Basis, tag="tensor-basis"):
    """Functions f_i(t1) g_j(t2) ..., whose factors are piecewise Chebyshev series on [-1, 1]."""

    series: Tensor
    """Shape (axis, order of derivative, piece, Chebyshev degree, factor), padded with zeros."""
    shape: list[int]
    index: Tensor | None
    """The products that are used, as positions in the flattened `shape`. None for all."""

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.index is None else len(self.index)

    @property
    def _positions(self) -> Tensor:
        return torch.arange(self.size, device=self.series.device) if self.index is None else self.index

    def subset(self, which: Tensor | slice) -> TensorBasis:
        return self.replace(index=self._positions[which])

    def table(self, axis: int, t: Tensor, order: int = 0) -> Tensor:
        """One axis's factors at the points t, shape (points, factors)."""
        series = self.series[axis, order, :, :, : self.shape[axis]]
        pieces, terms, _ = series.shape
        piece = ((t.detach() + 1) * pieces / 2).long().clamp(0, pieces - 1)
        values = _chebyshev((t + 1) * pieces - 2 * piece - 1, terms).T
        return values @ series[0] if pieces == 1 else (values[..., None] * series[piece]).sum(dim=1)

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Every function at every point, shape (points, size)."""
        tables = [self.table(i, t, derivative.count(i)).T.contiguous() for i, t in enumerate(points.T)]
        # NumPy's, because torch's takes most of a second to import SymPy.
        factors = np.array(np.unravel_index(self._positions.cpu().numpy(), self.shape))

        def products(some: Tensor) -> Tensor:
            rows = (table.index_select(0, own) for table, own in zip(tables, some, strict=True))
            return reduce(torch.mul, rows)

        blocks = self._positions.new_tensor(factors).split(max(BLOCK // 16 // (len(points) + 1), 1), dim=1)
        return torch.cat([products(some) for some in blocks]).T

    def filled(self, coefficients: Tensor) -> Tensor:
        """Coefficients for all the products, with zeros for those that are not used."""
        return _filled(coefficients, self.index, math.prod(self.shape))

    def forward(self, coefficients: Tensor, points: Tensor, derivative: Derivative = ()) -> Tensor:
        many = len(coefficients) > FEW
        blocks = points.split(max(BLOCK // 4 // math.prod(self.shape[len(self.shape) // 2 :]), 256))
        return torch.cat([self.at(block, derivative, many)(coefficients) for block in blocks], dim=1)

    def at(self, points: Tensor, derivative: Derivative = (), many: bool = True) -> Linear:
        """The map from coefficients to values at these points, with the points' tables computed once."""
        if many and self.index is not None:
            matrix = self.matrix(points, derivative).T
            return lambda coefficients: coefficients @ matrix
        half = len(self.shape) // 2
        tables = [self.table(i, t, derivative.count(i)) for i, t in enumerate(points.T)]
        outer = reduce(_row_products, tables[:half]).T.contiguous()
        inner = reduce(_row_products, tables[half:]).T
        index, products = self.index, math.prod(self.shape)  # so that a kept map does not hold its owner

        def contract(coefficients: Tensor) -> Tensor:
            partial = _filled(coefficients, index, products).reshape(-1, len(inner)) @ inner
            return (partial.view(len(coefficients), *outer.shape) * outer).sum(dim=1)

        rows = max(BLOCK // 2 // max(outer.numel(), 1), 1)
        return lambda coefficients: torch.cat([contract(block) for block in coefficients.split(rows)])

    @kept(4)  # the boundary fit's points, and the boundary nodes of this grid and of two finer ones
    def tabulated(self, points: Tensor) -> Linear:
        return self.at(points)

    @kept(8)  # values on three grids, and a gradient
    def _tables(self, grid: Grid, derivative: Derivative) -> list[Tensor]:
        return [self.table(i, grid.ticks(i), derivative.count(i)) for i in range(len(self.shape))]

    def on_grid(self, coefficients: Tensor, grid: Nodes, derivative: Derivative = ()) -> Tensor:
        """The same sums at a grid's inner nodes, one axis at a time."""
        grid = uniform(grid)
        tables = self._tables(grid, derivative)
        blocks = self.filled(coefficients).split(max(BLOCK // math.prod(grid.shape), 1))
        return torch.cat([along_last_axes(block, tables).index_select(0, grid.index).T for block in blocks])

    def on_nodes(self, coefficients: Tensor, grid: Nodes) -> Tensor:
        if not isinstance(grid, Grid):
            return self.tabulated(grid.nodes)(coefficients)
        on_boundary = self.tabulated(grid.boundary_nodes)(coefficients)
        return torch.cat([self.on_grid(coefficients, grid), on_boundary], dim=1)

    def moments(self, values: Tensor, grid: Grid) -> Tensor:
        """The mean over the box of each function times values that vanish outside the domain."""
        sums = along_first_axes(grid.scatter(values), [table.T for table in self._tables(grid, ())])
        return (sums if self.index is None else sums[:, self.index]) / math.prod(grid.shape)


def along_first_axes(array: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply a matrix along each axis: (n1 * n2 * .., batch) to (batch, m1 * m2 * ..), with no copies."""
    batch = array.shape[1]
    for matrix in matrices:
        array = array.reshape(matrix.shape[1], -1).T @ matrix.T
    return array.reshape(batch, -1)


def along_last_axes(array: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """The same from (batch, n1 * n2 * ..) to (m1 * m2 * .., batch)."""
    batch = len(array)
    for matrix in reversed(matrices):
        array = matrix @ array.reshape(-1, matrix.shape[1]).T
    return array.reshape(-1, batch)


def _filled(coefficients: Tensor, index: Tensor | None, size: int) -> Tensor:
    if index is None:
        return coefficients
    return coefficients.new_zeros(len(coefficients), size).index_copy(1, index, coefficients)


def _row_products(left: Tensor, right: Tensor) -> Tensor:
    return (left[:, :, None] * right[:, None, :]).flatten(1)


def _chebyshev(t: Tensor, count: int) -> Tensor:
    """T_0 .. T_(count-1), doubling the degree each time by T_(n+k) = 2 T_n T_k - T_(n-k)."""
    rows = torch.stack([torch.ones_like(t), t])
    while len(rows) < count:
        new = min(len(rows) - 1, count - len(rows))
        rows = torch.cat([rows, 2 * rows[-1] * rows[1 : new + 1] - rows[-new - 1 : -1].flip(0)])
    return rows[:count]


def interpolate(functions: Callable[[Array], Array], degree: int, pieces: int = 1) -> Array:
    """The series, (piece, degree + 1, factor), of functions that map points to (points, factors)."""
    nodes = chebyshev.chebpts1(degree + 1)
    inverse = np.linalg.inv(chebyshev.chebvander(nodes, degree))
    return np.stack([inverse @ functions((nodes + 2 * piece + 1) / pieces - 1) for piece in range(pieces)])


def make_tensor_basis(axes: Sequence[Array], index: Tensor | None = None) -> TensorBasis:
    """The basis with one series for each axis. They must have the same pieces."""
    pieces, terms, factors = np.max([axis.shape for axis in axes], axis=0)
    series = np.zeros((len(axes), 3, pieces, terms, factors))
    for i, axis in enumerate(axes):
        for order in range(3):
            slope = chebyshev.chebder(axis, order, scl=pieces, axis=1)
            series[i, order, :, : slope.shape[1], : slope.shape[2]] = slope
    return TensorBasis(series=tensor(series), shape=[axis.shape[2] for axis in axes], index=index)
