"""Section 4.5.1: Psi and alpha's coefficients, expanded in the best N wavelets."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..bases import Geometry, TensorBasis, greedy_least_squares, uniform
from .psi import AdaptedGreen, PaperGreen, WaveletKernel

Functions = Callable[[Tensor], Tensor]
"""From points in box coordinates to some functions' values there, shape (functions, points)."""

_SAMPLES_PER_FUNCTION = 3
_KEPT_SHARE = 0.75  # of the candidates; the last ones barely reach into the domain
_RIDGE = 1e-10  # on the domain, which is only part of their box, the functions are nearly dependent


class Expansion:
    """The L2 projections onto each prefix of the sequence of wavelets that best holds some targets."""

    def __init__(
        self, geometry: Geometry, green: AdaptedGreen, candidates: TensorBasis, targets: Functions
    ) -> None:
        count = _SAMPLES_PER_FUNCTION * candidates.size
        boundary = geometry.boundary(count // 5).points / geometry.widths
        self._green, self._points = green, geometry.tensor(np.vstack([geometry.interior(count), boundary]))
        candidates = candidates.replace().to(geometry.device)
        values = candidates.matrix(self._points)
        gram = values.T @ values / len(values) + _RIDGE * torch.eye(candidates.size).to(values)
        moments = (targets(self._points) @ values).T / len(values)
        chosen = greedy_least_squares(gram, moments, int(_KEPT_SHARE * candidates.size))
        self._frame, self._weighted = candidates.subset(chosen), values[:, chosen] / len(values)
        self._left: Tensor = torch.linalg.cholesky(gram[chosen][:, chosen])

    @property
    def size(self) -> int:
        return self._frame.size

    def frame(self, rank: int) -> TensorBasis:
        return self._frame.subset(slice(rank))

    def project(self, functions: Functions) -> Callable[[int], Tensor]:
        """For each rank, the functions' coefficients in that frame, shape (functions, rank)."""
        orthonormal = _solve(self._left, (functions(self._points) @ self._weighted).T)
        return lambda rank: _solve(self._left[:rank, :rank].T, orthonormal[:rank], upper=True).T

    def green(self, rank: int) -> PaperGreen:
        """The Green operator whose Psi is expanded in the first `rank` wavelets."""
        right, psi = self._psi
        half = _solve(right[:rank, :rank].T, psi[:rank, :rank].T, upper=True).T
        coefficients = _solve(self._left[:rank, :rank].T, half, upper=True)
        kernel = WaveletKernel(frame=self.frame(rank), coefficients=coefficients)
        return PaperGreen(volume=self._green.volume, harmonics=self._green.harmonics, wavelets=kernel)

    @cached_property
    def _psi(self) -> tuple[Tensor, Tensor]:
        """Psi between orthonormal functions: at the samples on the left, and on the right in the grid's own
        quadrature, whose Cholesky factor comes first."""
        green, grid, poles = self._green, uniform(self._green.grid), self._green.harmonics.poles
        identity = torch.eye(self.size).to(self._points)
        gram = _RIDGE * identity
        for block in grid.nodes[: grid.inner].split(4096):
            values = self._frame.matrix(block)
            gram.addmm_(values.T, values, alpha=1 / math.prod(grid.shape))
        right = torch.linalg.cholesky(gram)
        blocks = identity.split(green.volume.batch_size)
        strengths = torch.cat([green.psi(self._frame.on_grid(block, grid)).terms[poles] for block in blocks])
        psi = self._weighted.T @ poles.matrix(self._points) @ strengths.T
        return right, _solve(self._left, _solve(right, psi.T).T)


def _solve(triangle: Tensor, columns: Tensor, upper: bool = False) -> Tensor:
    solution: Tensor = torch.linalg.solve_triangular(triangle, columns, upper=upper)
    return solution
