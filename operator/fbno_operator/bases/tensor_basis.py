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
_POINTS_AT_ONCE = 4096
_SLABS = 8  # each then needs about half of the factors
_FEWEST_IN_SLABS = 20  # factors along the first axis; of fewer, a slab needs nearly all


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
        piece = _piece(t, pieces)
        values = _chebyshev((t + 1) * pieces - 2 * piece - 1, terms).T
        return values @ series[0] if pieces == 1 else (values[..., None] * series[piece]).sum(dim=1)

    def _factors(self, points: Tensor, derivative: Derivative) -> list[Tensor]:
        """Each axis's table, shape (factors, points)."""
        return [self.table(i, t, derivative.count(i)).T.contiguous() for i, t in enumerate(points.T)]

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Every function at every point, shape (points, size)."""
        tables = self._factors(points, derivative)
        blocks = self._positions.split(max(BLOCK // 16 // (len(points) + 1), 1))
        return torch.cat([_products(tables, some) for some in blocks]).T

    def filled(self, coefficients: Tensor) -> Tensor:
        """Coefficients for all the products, with zeros for those that are not used."""
        return _filled(coefficients, self.index, math.prod(self.shape))

    @kept()
    def _halves(self) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """The products in use of the first axes and of the last axes, and `index` among the pairs of those."""
        if self.index is None:
            return None, None, None
        count = math.prod(self.shape[len(self.shape) // 2 :])
        first, rows = (self.index // count).unique(return_inverse=True)
        last, columns = (self.index % count).unique(return_inverse=True)
        return first, last, rows * len(last) + columns

    def forward(self, coefficients: Tensor, points: Tensor, derivative: Derivative = ()) -> Tensor:
        def summed(basis: TensorBasis, own: Tensor) -> Linear:
            return lambda coefficients: basis._in_blocks(coefficients, own, derivative)

        return self._by_slabs(points, derivative.count(0), summed)(coefficients)

    def _by_slabs(self, points: Tensor, order: int, onto: Callable[[TensorBasis, Tensor], Linear]) -> Linear:
        """`onto(self, points)`, but through each slab's own basis if the points are enough to repay that."""
        count, pieces = self.shape[0], self.series.shape[2]
        large = self.index is None and pieces == 1 and len(self.shape) > 2 and count >= _FEWEST_IN_SLABS
        if points.requires_grad or not large or len(points) < 2 * _SLABS * count:
            return onto(self, points)
        slab, sorting = _piece(points[:, 0], _SLABS).sort(stable=True)
        parts = zip(self._slabs(order), points[sorting].split(slab.bincount().tolist()), strict=False)
        maps = [(change, onto(basis, own)) for (change, basis), own in parts if len(own)]
        back = sorting.argsort()

        def values(coefficients: Tensor) -> Tensor:
            rows = coefficients.unflatten(1, (count, -1))
            return torch.cat([at((change @ rows).flatten(1)) for change, at in maps], dim=1)[:, back]

        return values

    @kept(3)
    def _slabs(self, order: int) -> list[tuple[Tensor, TensorBasis]]:
        """In a slab across the first axis, far fewer combinations of its factors span them all, to rounding.

        For each slab and this order of derivative: those combinations, and the basis that has them as factors.
        """
        count, slabs = self.shape[0], []
        for slab in range(_SLABS):
            t = self.series.new_tensor((chebyshev.chebpts2(count) + 2 * slab + 1) / _SLABS - 1)
            _, sizes, rows = torch.linalg.svd(self.table(0, t, order))
            change, series = rows[sizes >= count * torch.finfo(t.dtype).eps * sizes[0]], self.series.clone()
            series[0, ..., : len(change)] = self.series[0, ..., :count] @ change.T
            slabs.append((change, self.replace(series=series, shape=[len(change), *self.shape[1:]])))
        return slabs

    def _in_blocks(self, coefficients: Tensor, points: Tensor, derivative: Derivative) -> Tensor:
        many, last = len(coefficients) > FEW, self._halves()[1]
        count = math.prod(self.shape[len(self.shape) // 2 :]) if last is None or many else len(last) + 1
        blocks = points.split(min(max(BLOCK // 2 // count, 256), _POINTS_AT_ONCE))
        return torch.cat([self.at(block, derivative, many)(coefficients) for block in blocks], dim=1)

    def at(self, points: Tensor, derivative: Derivative = (), many: bool = True) -> Linear:
        """The map from coefficients to values at these points, with the points' tables computed once."""
        if many and self.index is not None:
            matrix = self.matrix(points, derivative).T
            return lambda coefficients: coefficients @ matrix
        half, tables = len(self.shape) // 2, self._factors(points, derivative)
        first, last, index = self._halves()  # so that a kept map does not hold its owner
        outer, inner = _products(tables[:half], first), _products(tables[half:], last)

        def contract(coefficients: Tensor) -> Tensor:
            filled = _filled(coefficients, index, len(outer) * len(inner))
            partial = filled.reshape(len(filled) * len(outer), len(inner)) @ inner
            return (partial.view(len(coefficients), *outer.shape) * outer).sum(dim=1)

        rows = max(BLOCK // max(outer.numel(), 1), 1)
        return lambda coefficients: torch.cat([contract(block) for block in coefficients.split(rows)])

    @kept(4)  # the boundary fit's points, and the boundary nodes of this grid and of two finer ones
    def tabulated(self, points: Tensor) -> Linear:
        return self._by_slabs(points, 0, TensorBasis.at)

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


def _piece(t: Tensor, count: int) -> Tensor:
    """Which of so many equal parts of [-1, 1] each t is in."""
    return ((t.detach() + 1) * count / 2).long().clamp(0, count - 1)


def _filled(coefficients: Tensor, index: Tensor | None, size: int) -> Tensor:
    if index is None:
        return coefficients
    return coefficients.new_zeros(len(coefficients), size).index_copy(1, index, coefficients)


def _products(tables: Sequence[Tensor], positions: Tensor | None) -> Tensor:
    """Of one row from each table: all of them, or those at these positions in the flattened array of all."""
    if positions is None:
        return reduce(lambda left, right: (left[:, None] * right).flatten(0, 1), tables)
    rows = []
    for table in reversed(tables):
        rows.append(table.index_select(0, positions % len(table)))
        positions = positions // len(table)
    return reduce(torch.mul, reversed(rows))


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
