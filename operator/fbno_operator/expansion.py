"""Section 4.5.1: Psi and alpha's coefficients, expanded in the best N wavelets."""

import math
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from .box import Geometry
from .green import Green, WaveletKernel
from .stored import tensor
from .tensor_basis import BLOCK, TensorBasis
from .wavelets import best_terms

Functions = Callable[[Tensor], Tensor]
"""From points in t to some functions' values there, shape (functions, points)."""

_SAMPLES_PER_FUNCTION = 3
_KEPT_SHARE = 0.75  # of the candidates; the last ones barely reach into the domain
_RIDGE = 1e-10  # on the domain, which is only part of their box, the functions are nearly dependent


class Expansion:
    """The L2 projections onto each prefix of the sequence of wavelets that best holds some targets."""

    def __init__(self, geometry: Geometry, green: Green, candidates: TensorBasis, targets: Functions) -> None:
        count = _SAMPLES_PER_FUNCTION * candidates.size
        boundary = geometry.boundary(count // 5).points / geometry.widths
        self._green, self._points = green, torch.cat([tensor(geometry.interior(count)), tensor(boundary)])
        values = candidates.matrix(self._points)
        gram = values.T @ values / len(values) + _RIDGE * torch.eye(candidates.size, dtype=torch.float64)
        moments = (targets(self._points) @ values).T / len(values)
        chosen = best_terms(gram, moments, int(_KEPT_SHARE * candidates.size))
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

    def kernel(self, rank: int) -> WaveletKernel:
        right, psi = self._psi
        half = _solve(right[:rank, :rank].T, psi[:rank, :rank].T, upper=True).T
        return WaveletKernel(
            frame=self.frame(rank), coefficients=_solve(self._left[:rank, :rank].T, half, upper=True)
        )

    @cached_property
    def _psi(self) -> tuple[Tensor, Tensor]:
        """Psi between orthonormal functions: at the samples on the left, and on the right in the grid's own
        quadrature, whose Cholesky factor comes first."""
        green, grid = self._green, self._green.grid
        identity = torch.eye(self.size, dtype=torch.float64)
        gram = _RIDGE * identity
        for block in grid.nodes[: grid.inner].split(4096):
            values = self._frame.matrix(block)
            gram.addmm_(values.T, values, alpha=1 / math.prod(grid.shape))
        right = torch.linalg.cholesky(gram)
        blocks = identity.split(max(4 * BLOCK // green.volume.convolution.basis.size, 1))
        strengths = torch.cat([green.psi(self._frame.on_grid(block, grid)) for block in blocks])
        psi = self._weighted.T @ green.harmonics.poles.matrix(self._points) @ strengths.T
        return right, _solve(self._left, _solve(right, psi.T).T)


def _solve(triangle: Tensor, columns: Tensor, upper: bool = False) -> Tensor:
    solution: Tensor = torch.linalg.solve_triangular(triangle, columns, upper=upper)
    return solution
