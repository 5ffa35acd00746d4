"""A batch of solutions, expanded again in small polynomials on the cells of the operator's box.

A point then costs about a hundred terms for each member, where the operator's own bases cost thousands. A grid's
bases are expanded one axis at a time. Poles and the kernel's potentials are fitted cell by cell; where that fails,
as it does next to a pole, they are summed as they stand.
"""

import copy
import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Array

from ..bases import BLOCK, Combination, TensorBasis, along_last_axes, interpolate
from ..green import Poles
from .polynomials import derivative_matrices, fitting_nodes, tabulate, total_degree

_MOST_PRODUCTS = 5 * 10**6  # of one member, before they are cut to the total degree
_MOST_COEFFICIENTS = 6 * 10**7  # of all members: 500 MB
_MOST_FITTED_TERMS = 10**9  # of one basis, at all the cells' nodes: some seconds
_POINTS_AT_ONCE = 2048  # their tables stay in cache


def affordable(dimension: int, members: int, pieces: int, degree: int) -> bool:
    coefficients: int = members * pieces**dimension * math.comb(degree + dimension, dimension)
    products: int = (pieces * (degree + 1)) ** dimension
    return products <= _MOST_PRODUCTS and coefficients <= _MOST_COEFFICIENTS


class Cells:
    """Chebyshev polynomials of one total degree, on `pieces` cells along each axis of [-1, 1]^d."""

    def __init__(self, functions: Combination, d: int, pieces: int, degree: int) -> None:
        self.pieces, self.degree = pieces, degree
        separable = {basis: part for basis, part in functions.terms.items() if isinstance(basis, TensorBasis)}
        self._fitted = {basis: part for basis, part in functions.terms.items() if basis not in separable}
        self._powers = total_degree(d, degree)
        self._corners = np.indices((pieces,) * d).reshape(d, -1)
        products = (degree + 1) * self._corners[..., None] + self._powers.T[:, None]
        positions = torch.from_numpy(np.ravel_multi_index(tuple(products), (pieces * (degree + 1),) * d))
        like = next(iter(functions.terms.values()))
        self._coefficients = like.new_zeros(*positions.shape, len(like))
        for basis, part in separable.items():
            self._coefficients += self._expand(basis, part, positions)
        self._absorbed = {basis: like.new_zeros(pieces**d, dtype=torch.bool) for basis in self._fitted}

    def _expand(self, basis: TensorBasis, coefficients: Tensor, positions: Tensor) -> Tensor:
        """Shape (cells, terms, members)."""

        def local_series(axis: int) -> Tensor:
            def factors(t: Array) -> Array:
                return basis.table(axis, coefficients.new_tensor(t)).cpu().numpy()

            return coefficients.new_tensor(interpolate(factors, self.degree, self.pieces)).flatten(0, 1)

        matrices = [local_series(axis) for axis in range(len(basis.shape))]
        blocks = basis.filled(coefficients).split(max(BLOCK // len(matrices[0]) ** len(matrices), 1))
        return torch.cat([along_last_axes(block, matrices)[positions] for block in blocks], dim=2)

    def absorb(self, t: Tensor, tolerances: Tensor) -> None:
        """Add each fitted basis to the cells of these points, where its fit is within every member's tolerance."""
        wanted, (_, terms, members) = self._locate(t)[0].unique(), self._coefficients.shape
        nodes, fit, misfit = map(tolerances.new_tensor, fitting_nodes(len(self._corners), self.degree))
        middles = tolerances.new_tensor(2 * self._corners.T + 1) / self.pieces - 1
        for basis, part in self._fitted.items():
            if len(wanted) * terms * part.shape[1] > _MOST_FITTED_TERMS:
                continue
            for block in wanted.split(max(_POINTS_AT_ONCE // len(nodes), 1)):
                points = (middles[block, None] + nodes / self.pieces).flatten(0, 1)
                values = basis(part, points).view(members, len(block), -1)
                good = ((values @ misfit.T).abs().amax(dim=2) <= tolerances[:, None]).all(dim=0)
                self._coefficients[block[good]] += (values[:, good] @ fit.T).permute(1, 2, 0)
                self._absorbed[basis][block] = good

    def costly_share(self, t: Tensor) -> float:
        """Of these points, at which more than poles is still summed."""
        owners = self._locate(t)[0]
        left = [~cells[owners] for basis, cells in self._absorbed.items() if not isinstance(basis, Poles)]
        return max((part.double().mean().item() for part in left), default=0)

    def _locate(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's cell, and its coordinates there."""
        scaled = (t + 1) * self.pieces / 2
        corners = scaled.long().clamp(0, self.pieces - 1)
        strides = self.pieces ** torch.arange(t.shape[1] - 1, -1, -1, device=t.device)
        return (corners * strides).sum(dim=1), 2 * (scaled - corners) - 1

    def in_single(self) -> Self:
        """Halves the cost of the products. Results keep the type of the points."""
        rounded = copy.copy(self)
        rounded._coefficients = self._coefficients.float()
        return rounded

    def __call__(self, t: Tensor, mix: Tensor) -> Tensor:
        """`mix` times (value, gradient in box coordinates) at points of the box, shape (points, 1 + d, members)."""
        d, (_, terms, members) = t.shape[1], self._coefficients.shape
        owners, within = self._locate(t)
        local, order = within.cpu().numpy(), owners.argsort()
        slopes = torch.tensordot(mix, t.new_tensor(derivative_matrices(self._powers, self.pieces)), 1)
        slopes = slopes.transpose(0, 1).flatten(0, 1).to(self._coefficients)
        # NumPy asks for huge pages, which makes the first write to a large array several times faster.
        result = torch.from_numpy(np.empty((len(t), (1 + d) * members), local.dtype)).to(t.device)
        for rows in order.split(_POINTS_AT_ONCE):
            table = torch.from_numpy(tabulate(self._powers, local[rows.cpu().numpy()])).to(slopes)
            cells, counts = (part.tolist() for part in owners[rows].unique_consecutive(return_counts=True))
            for cell, run, part in zip(cells, rows.split(counts), table.split(counts), strict=True):
                result.index_copy_(0, run, (part @ (slopes @ self._coefficients[cell]).view(terms, -1)).to(t))
        result = result.view(len(t), 1 + d, members)
        axes = [(), *((axis,) for axis in range(d))]
        for basis, part in self._fitted.items():
            for rows in torch.nonzero(~self._absorbed[basis][owners])[:, 0].split(_POINTS_AT_ONCE):
                sums = torch.stack([basis(part, t[rows], axis) for axis in axes])
                result.index_add_(0, rows, torch.tensordot(mix, sums, 1).permute(2, 0, 1).contiguous())
        return result
