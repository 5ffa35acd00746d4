"""The tensor-product parts of a batch of solutions, expanded again in small polynomials on the box's cells.

A point then costs about a hundred terms for each member, where the operator's own bases cost over ten
thousand. The expansion is made one axis at a time, so it never evaluates those bases at scattered points.
"""

import itertools
import math

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor

from ..green import Field, Green
from ..tensor_basis import BLOCK, TensorBasis, along_last_axes, interpolate, tensor_basis

_MOST_PRODUCTS = 5 * 10**6  # of one member, before they are cut to the total degree
_MOST_COEFFICIENTS = 6 * 10**7  # of all members: 500 MB


def affordable(dimension: int, members: int, pieces: int, degree: int) -> bool:
    coefficients = members * pieces**dimension * math.comb(degree + dimension, dimension)
    return (pieces * (degree + 1)) ** dimension <= _MOST_PRODUCTS and coefficients <= _MOST_COEFFICIENTS


class Cells:
    """Chebyshev polynomials of one total degree, on `pieces` cells along each axis of [-1, 1]^d."""

    def __init__(self, green: Green, field: Field, pieces: int, degree: int) -> None:
        nodes = green.grid.nodes
        d, self.pieces = nodes.shape[1], pieces
        powers = np.array([p for p in itertools.product(range(degree + 1), repeat=d) if sum(p) <= degree])
        index = torch.from_numpy(np.ravel_multi_index(tuple(powers.T), (degree + 1,) * d))
        self._basis = tensor_basis([np.eye(degree + 1)[None]] * d, index).to(nodes)
        self._derivatives = nodes.new_tensor(_derivatives(powers, pieces))
        corners = (degree + 1) * np.indices((pieces,) * d).reshape(d, -1, 1)
        kept = np.ravel_multi_index(tuple(corners + powers.T[:, None]), (pieces * (degree + 1),) * d)
        parts = [
            _expand(basis, part, pieces, degree, torch.from_numpy(kept).to(nodes.device))
            for basis, part in green._tensor_parts(field)
        ]
        self._coefficients = sum(parts[1:], parts[0])

    def locate(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The cell of each point of the box, and the point's coordinates in that cell."""
        scaled = (t + 1) * self.pieces / 2
        corner = scaled.long().clamp(0, self.pieces - 1)
        strides = self.pieces ** torch.arange(t.shape[1] - 1, -1, -1, device=t.device)
        return (corner * strides).sum(dim=1), 2 * (scaled - corner) - 1

    def jets(self, cells: Tensor, local: Tensor, mix: Tensor) -> Tensor:
        """`mix` times (value, gradient in t), shape (points, 1 + d, members). The cells must be sorted."""
        table = self._basis.matrix(local)
        derivatives = torch.tensordot(mix, self._derivatives, 1).transpose(0, 1).flatten(0, 1)
        distinct, counts = cells.unique_consecutive(return_counts=True)
        blocks = [
            rows @ (derivatives @ self._coefficients[cell]).view(table.shape[1], -1)
            for cell, rows in zip(distinct.tolist(), table.split(counts.tolist()), strict=True)
        ]
        return (blocks[0] if len(blocks) == 1 else torch.cat(blocks)).unflatten(1, (len(mix), -1))


def _expand(basis: TensorBasis, coefficients: Tensor, pieces: int, degree: int, kept: Tensor) -> Tensor:
    """Shape (cells, terms, members)."""

    def local_series(axis: int) -> Tensor:
        series = interpolate(
            lambda t: basis.table(axis, coefficients.new_tensor(t)).cpu().numpy(), degree, pieces
        )
        return coefficients.new_tensor(series).flatten(0, 1)

    matrices = [local_series(axis) for axis in range(len(basis.shape))]
    blocks = basis._filled(coefficients).split(max(BLOCK // len(matrices[0]) ** len(matrices), 1))
    return torch.cat([along_last_axes(block, matrices)[kept] for block in blocks], dim=2)


def _derivatives(powers: np.ndarray, pieces: int) -> np.ndarray:
    """The identity and then each d/dt_i, as matrices on the coefficients of these products."""
    size = powers.max() + 1
    slope = np.vstack([chebyshev.chebder(np.eye(size), scl=pieces), np.zeros(size)])
    same = powers[:, None] == powers
    along = (
        slope[np.ix_(power, power)] * np.delete(same, axis, axis=2).all(axis=2)
        for axis, power in enumerate(powers.T)
    )
    return np.stack([np.eye(len(powers)), *along])
