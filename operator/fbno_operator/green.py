"""The Green operator G = Phi + Psi, and S_gamma, for sources sampled at a grid's nodes."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .box import Geometry
from .convolution import Convolution, make_convolution
from .grid import Grid, make_grid
from .harmonic import Harmonics
from .split import Split, make_split
from .stored import Stored
from .tensor_basis import BLOCK, Derivative, TensorBasis

DENSE_NODES = 6000  # up to here one matrix product beats the transforms, and the matrix is under 300 MB
_CACHED_ENTRIES = 10**8  # of the poles' values at the nodes; beyond this they are computed at each use


class Field(NamedTuple):
    """A batch of functions on the whole closed domain, as coefficients. A missing part is None."""

    potential: Tensor | None = None
    polynomial: Tensor | None = None
    wavelets: Tensor | None = None
    harmonic: Tensor | None = None

    def plus(self, other: "Field") -> "Field":
        return Field(
            *(b if a is None else a if b is None else a + b for a, b in zip(self, other, strict=True))
        )

    def map(self, function: Callable[[Tensor], Tensor]) -> "Field":
        return Field(*(None if part is None else function(part) for part in self))


class Volume(Stored):
    """Some solution of div(gamma grad u) = -source, whatever its boundary values."""

    grid: Grid
    convolution: Convolution
    split: Split | None

    def forward(self, source: Tensor) -> Field:
        if self.split is None:
            return Field(self.convolution(source, self.grid))
        polynomial, rest = self.split(source, self.grid)
        return Field(self.convolution(rest, self.grid), polynomial)


def make_volume(geometry: Geometry, resolution: int, degree: int | None, tolerance: float) -> Volume:
    """`tolerance` is the relative error that compression and regularisation may add."""
    grid = make_grid(geometry, resolution, degree or 0)
    split = None if degree is None else make_split(geometry, grid, degree, tolerance)
    # The compression's error is far below its tolerance, since a resolved source has little in the high modes.
    return Volume(grid=grid, convolution=make_convolution(geometry, grid.shape, 100 * tolerance), split=split)


class WaveletKernel(Stored):
    """Psi as Definition 3 has it: the sum of c_nm <phi_m, v> phi_n."""

    frame: TensorBasis
    coefficients: Tensor

    def forward(self, source: Tensor, grid: Grid) -> Tensor:
        return self.frame.moments(source, grid) @ self.coefficients.T


class Green(Stored):
    """Psi v is minus the harmonic function with the boundary values of Phi * v.

    The `adapted` build fits that function, in the directions `modes` if the rank is cut. The `paper`
    build has a `wavelets` kernel instead. S_gamma always uses all of `harmonics`.
    """

    volume: Volume
    harmonics: Harmonics
    modes: Tensor | None
    wavelets: WaveletKernel | None

    @property
    def grid(self) -> Grid:
        return self.volume.grid

    def extend(self, g: Tensor) -> Field:
        """S_gamma(g), from values at the harmonics' points."""
        return Field(harmonic=self.harmonics.strengths(g @ self.harmonics.analysis))

    def convolve(self, source: Tensor) -> Field:
        """Phi * source."""
        return Field(self.volume.convolution(source, self.grid))

    def field(self, source: Tensor) -> Field:
        """G source."""
        particular: Field = self.volume(source)
        if self.wavelets is not None:
            return particular.plus(Field(wavelets=self.wavelets(source, self.grid)))
        return particular.plus(Field(harmonic=self._cancel(particular)))

    def psi(self, source: Tensor) -> Tensor:
        """The poles' strengths in Psi source."""
        return self._cancel(self.convolve(source))

    def _cancel(self, particular: Field) -> Tensor:
        harmonics = self.harmonics
        potential, *polynomial = (
            basis.derived(harmonics, partial(basis.at, harmonics.points))(part) @ harmonics.analysis
            for basis, part in self.tensor_parts(particular)
        )
        if self.modes is not None:
            potential = potential @ self.modes.T @ self.modes
        return -harmonics.strengths(sum(polynomial, potential))

    def forward(self, source: Tensor) -> Tensor:
        """G source at the nodes. Only a polynomial fit reads the rim, so without one it is zero there."""
        blocks = source.split(max(4 * BLOCK // self.volume.convolution.basis.size, 1))
        with_rim = self.volume.split is not None
        return torch.cat([self.on(self.field(block), self.grid, with_rim) for block in blocks])

    def for_uses(self, count: int) -> Callable[[Tensor], Tensor]:
        """This operator, as one dense matrix if applying it to `count` sources repays forming that."""
        nodes = self.grid.nodes
        if not len(nodes) <= min(2 * count, DENSE_NODES):
            return self
        matrix = self.derived(
            "dense", lambda: self(torch.eye(len(nodes), dtype=nodes.dtype, device=nodes.device))
        )
        return lambda source: source @ matrix

    def tensor_parts(self, field: Field) -> list[tuple[TensorBasis, Tensor]]:
        split, wavelets = self.volume.split, self.wavelets
        bases: list[TensorBasis | None] = [
            self.volume.convolution.basis,
            None if split is None else split.potentials,
            None if wavelets is None else wavelets.frame,
        ]
        return [
            (b, part) for b, part in zip(bases, field, strict=False) if b is not None and part is not None
        ]

    def at(self, field: Field, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """A field, or a derivative of it, at points in t. Shape (batch, points)."""
        terms = [basis(part, points, derivative) for basis, part in self.tensor_parts(field)]
        if field.harmonic is not None:
            terms.append(self.harmonics.poles(field.harmonic, points, derivative))
        total: Tensor = sum(terms[1:], terms[0])
        return total

    def on(self, field: Field, grid: Grid, with_rim: bool = True) -> Tensor:
        """A field at all the nodes of a grid, this one or another."""
        count, terms = len(grid.nodes) if with_rim else grid.inner, []
        for basis, part in self.tensor_parts(field):
            rim = [basis.derived(grid, partial(basis.at, grid.nodes[grid.inner :]))(part)] if with_rim else []
            terms.append(torch.cat([basis.on_grid(part, grid), *rim], dim=1))
        if field.harmonic is not None:
            poles = self.harmonics.poles
            if grid is self.grid and len(grid.nodes) * poles.size <= _CACHED_ENTRIES:
                terms.append(
                    field.harmonic @ poles.derived(grid, partial(poles.matrix, grid.nodes))[:count].T
                )
            else:
                terms.append(poles(field.harmonic, grid.nodes[:count]))
        total = sum(terms[1:], terms[0])
        return torch.nn.functional.pad(total, (0, len(grid.nodes) - count))
