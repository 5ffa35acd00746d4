"""The singular part of the Green function: convolution with the fundamental solution Phi.

Cut off beyond the domain's diameter, Phi has a smooth Fourier transform, so the convolution is spectrally
accurate for sources that vanish at the boundary (Vico, Greengard and Ferrando, 2016).
"""

import math

import numpy as np
import torch
from scipy.special import hyp0f1
from torch import Tensor

from fbno_problem import Array

from ..bases import (
    BLOCK,
    Derivative,
    Geometry,
    Grid,
    TensorBasis,
    along_first_axes,
    along_last_axes,
    interpolate,
    make_tensor_basis,
    ticks,
)
from ..frozen import Frozen, tensor

# An axis keeps this many more factors than nodes. With fewer, every finer grid would lose the same short waves.
_SPARE_FACTORS = 2
_TIGHT = 1e-9  # the least tolerance that a build uses


class Convolution(Frozen, tag="convolution"):
    """From a source at a grid's nodes to the coefficients of its potential in `basis`."""

    analysis: Tensor
    """For each axis, the real Fourier transform of the padded grid. Padded with zeros to one shape."""
    symbol: Tensor
    synthesis: Tensor
    """For each axis, from Fourier modes to the far fewer factors that span them on the box."""
    basis: TensorBasis

    def _transforms(self, grid: Grid) -> tuple[list[Tensor], list[Tensor]]:
        sizes = list(zip(grid.shape, self.symbol.shape, self.basis.shape, strict=True))
        return (
            [matrix[:p, :n] for matrix, (n, p, _) in zip(self.analysis, sizes, strict=True)],
            [matrix[:m, :p] for matrix, (_, p, m) in zip(self.synthesis, sizes, strict=True)],
        )

    def whole(self, grid: Grid) -> Convolution:
        """With every wave that the grid resolves. A saved operator may have dropped some."""
        if all(m >= n for m, n in zip(self.basis.shape, grid.shape, strict=True)):
            return self
        axes = [_axis(n, p, _TIGHT) for n, p in zip(grid.shape, self.symbol.shape, strict=True)]
        _, synthesis, series = zip(*axes, strict=True)
        return self.replace(synthesis=_stack(synthesis), basis=make_tensor_basis(series)).to(self.symbol)

    def forward(self, source: Tensor, grid: Grid) -> Tensor:
        analysis, synthesis = self._transforms(grid)
        blocks = source.split(max(BLOCK // 4 // self.symbol.numel(), 1))
        spectra = (
            along_first_axes(grid.scatter(block), analysis) * self.symbol.flatten() for block in blocks
        )
        return torch.cat([along_last_axes(spectrum, synthesis).T for spectrum in spectra])

    def matrix(self, grid: Grid, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """The potential of each inner node's unit source at each point, shape (inner, points).

        It goes from the points to the nodes, since a point's spectrum is a product of one vector for each axis.
        """
        # A cosine and its sine share their entry of the symbol, so they are summed first.
        symbol = self.symbol[(slice(None, None, 2),) * len(grid.shape)].contiguous()

        def columns(block: Tensor) -> Tensor:
            sums = symbol[None]
            for axis, (analysis, synthesis) in enumerate(zip(*self._transforms(grid), strict=True)):
                modes = self.basis.table(axis, block[:, axis], derivative.count(axis)) @ synthesis
                waves = modes[:, :, None] * analysis
                waves = waves[:, ::2] + torch.nn.functional.pad(waves[:, 1::2], (0, 0, 1, 0))
                sums = sums.reshape(len(sums), symbol.shape[axis], -1).mT @ waves
            return sums.flatten(1).index_select(1, grid.index)

        return torch.cat([columns(block) for block in points.split(max(BLOCK // 2 // symbol.numel(), 1))]).T


def fundamental_solution(distance: float, dimension: int) -> float:
    """Phi for the Laplacian, with -laplace(Phi) = delta."""
    if dimension == 2:
        return -math.log(distance) / (2 * math.pi)
    constant = math.gamma(1 + dimension / 2) / (dimension * (dimension - 2) * math.pi ** (dimension / 2))
    return float(constant * distance ** (2 - dimension))


def padded_shape(geometry: Geometry, shape: list[int]) -> list[int]:
    """Odd periods, long enough that no periodic image of the cut-off Phi reaches the domain."""
    reach = _cutoff_radius(geometry, shape)
    return [math.ceil(n * (1 + reach / (2 * w))) | 1 for n, w in zip(shape, geometry.widths, strict=True)]


def _cutoff_radius(geometry: Geometry, shape: list[int]) -> float:
    """One cell beyond the diameter, since the sampled source spreads that far."""
    return geometry.diameter + float((2 * geometry.widths / shape).max())


def make_convolution(geometry: Geometry, shape: list[int], tolerance: float) -> Convolution:
    d, radius, periods = geometry.dimension, _cutoff_radius(geometry, shape), padded_shape(geometry, shape)
    lengths = 2 * geometry.widths * periods / shape
    waves = [2 * np.pi * np.arange((p + 1) // 2) / length for p, length in zip(periods, lengths, strict=True)]
    squared = np.asarray(sum(k**2 for k in np.meshgrid(*waves, indexing="ij", sparse=True)))
    # Phi - Phi(radius), cut off, is the potential of a point charge inside an opposite spherical shell.
    squared.flat[0] = 1
    symbol = (1 - hyp0f1(d / 2, -squared * radius**2 / 4)) / squared
    symbol.flat[0] = radius**2 / (2 * d) + fundamental_solution(radius, d) * lengths.prod()
    symbol = symbol[np.ix_(*[_frequencies(p) for p in periods])]

    axes = [_axis(n, p, tolerance) for n, p in zip(shape, periods, strict=True)]
    analysis, synthesis, series = zip(*axes, strict=True)
    return Convolution(
        analysis=_stack(analysis),
        symbol=tensor(geometry.box.scale * symbol),
        synthesis=_stack(synthesis),
        basis=make_tensor_basis(series),
    )


def _frequencies(period: int) -> np.typing.NDArray[np.int64]:
    """Of the constant, and then of each cosine and its sine."""
    return (np.arange(period) + 1) // 2


def _axis(count: int, period: int, tolerance: float) -> tuple[Array, Array, Array]:
    frequencies = _frequencies(period)

    def modes(t: Array) -> Array:
        phases = np.pi * count / period * t[:, None] * frequencies - np.pi / 2 * (np.arange(period) % 2)
        return np.cos(phases) * np.sqrt(np.where(frequencies, 2, 1) / period)

    # The box is under half a period, where the modes are nearly dependent. The symbol damps the high ones.
    series = interpolate(modes, math.ceil(np.pi * count / 2 + 8 * count ** (1 / 3)))[0]
    factors, sizes, _ = np.linalg.svd(series / (1 + frequencies**2), full_matrices=False)
    factors = factors[:, : max((sizes > tolerance * sizes[0]).sum(), count + _SPARE_FACTORS)]
    return modes(ticks(count)).T, factors.T @ series, factors[None]


def _stack(matrices: tuple[Array, ...]) -> Tensor:
    rows, columns = np.max([matrix.shape for matrix in matrices], axis=0)
    padded = [np.pad(m, [(0, rows - m.shape[0]), (0, columns - m.shape[1])]) for m in matrices]
    return tensor(np.stack(padded))
