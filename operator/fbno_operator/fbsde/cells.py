"""A batch of solutions, expanded again in small polynomials on the cells of the operator's box.

A point then costs about a hundred terms for each member, where the operator's own bases cost over ten
thousand. Those bases are expanded one axis at a time, and never evaluated at scattered points. The harmonic
part is fitted cell by cell; where a pole is too near for that, it is summed as it stands.
"""

import math

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Array

from ..bases import BLOCK, Combination, TensorBasis, along_last_axes, interpolate
from .polynomials import derivative_matrices, fitting_nodes, tabulate, total_degree

_MOST_PRODUCTS = 5 * 10**6  # of one member, before they are cut to the total degree
_MOST_COEFFICIENTS = 6 * 10**7  # of all members: 500 MB
_MOST_POLE_TERMS = 10**9  # in fitting the harmonic part: a few seconds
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
        self._harmonic = Combination({b: part for b, part in functions.terms.items() if b not in separable})
        self._powers = total_degree(d, degree)
        self._corners = np.indices((pieces,) * d).reshape(d, -1)
        products = (degree + 1) * self._corners[..., None] + self._powers.T[:, None]
        positions = torch.from_numpy(np.ravel_multi_index(tuple(products), (pieces * (degree + 1),) * d))
        like = next(iter(functions.terms.values()))
        self._coefficients = like.new_zeros(*positions.shape, len(like))
        for basis, part in separable.items():
            self._coefficients += self._expand(basis, part, positions)
        self._whole = torch.zeros(pieces**d, dtype=torch.bool, device=like.device)

    def _expand(self, basis: TensorBasis, coefficients: Tensor, positions: Tensor) -> Tensor:
        """Shape (cells, terms, members)."""

        def local_series(axis: int) -> Tensor:
            def factors(t: Array) -> Array:
                return basis.table(axis, coefficients.new_tensor(t)).cpu().numpy()

            return coefficients.new_tensor(interpolate(factors, self.degree, self.pieces)).flatten(0, 1)

        matrices = [local_series(axis) for axis in range(len(basis.shape))]
        blocks = basis.filled(coefficients).split(max(BLOCK // len(matrices[0]) ** len(matrices), 1))
        return torch.cat([along_last_axes(block, matrices)[positions] for block in blocks], dim=2)

    def absorb_harmonic(self, tolerances: Tensor) -> None:
        """Add the harmonic part to each cell where its fit is within every member's tolerance."""
        cells, terms, members = self._coefficients.shape
        poles = sum(part.shape[1] for part in self._harmonic.terms.values())
        if cells * terms * poles > _MOST_POLE_TERMS:
            return
        nodes, fit, misfit = map(tolerances.new_tensor, fitting_nodes(len(self._corners), self.degree))
        middles = tolerances.new_tensor(2 * self._corners.T + 1) / self.pieces - 1
        for block in torch.arange(cells).split(max(_POINTS_AT_ONCE // len(nodes), 1)):
            points = (middles[block, None] + nodes / self.pieces).flatten(0, 1)
            values = self._harmonic.at(points).view(members, len(block), -1)
            good = ((values @ misfit.T).abs().amax(dim=2) <= tolerances[:, None]).all(dim=0)
            self._coefficients[block[good]] += (values[:, good] @ fit.T).permute(1, 2, 0)
            self._whole[block] = good

    def round_to_single(self) -> None:
        """Halves the cost of the products. Results keep the type of the points."""
        self._coefficients = self._coefficients.float()

    def __call__(self, t: Tensor, mix: Tensor) -> Tensor:
        """`mix` times (value, gradient in box coordinates) at points of the box, shape (points, 1 + d, members)."""
        d, (_, terms, members) = t.shape[1], self._coefficients.shape
        scaled = (t + 1) * self.pieces / 2
        corners = scaled.long().clamp(0, self.pieces - 1)
        owners = (corners * self.pieces ** torch.arange(d - 1, -1, -1, device=t.device)).sum(dim=1)
        local, order = (2 * (scaled - corners) - 1).cpu().numpy(), owners.argsort()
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
        for rows in torch.nonzero(~self._whole[owners])[:, 0].split(_POINTS_AT_ONCE):
            poles = torch.stack([self._harmonic.at(t[rows], axis) for axis in axes])
            result.index_add_(0, rows, torch.tensordot(mix, poles, 1).permute(2, 0, 1).contiguous())
        return result
