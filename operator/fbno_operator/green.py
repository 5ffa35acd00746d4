"""The Green operator G = Phi + Psi, and S_gamma, for sources sampled at a grid's nodes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .box import Geometry
from .convolution import Convolution, make_convolution
from .dense import Linear, kept, repaid
from .grid import Grid, make_grid
from .harmonic import Harmonics
from .split import Split, make_split
from .stored import Stored
from .tensor_basis import BLOCK, Derivative, TensorBasis

_POINTS_AT_ONCE = 512


class Field(NamedTuple):
    """A batch of functions on the whole closed domain, as coefficients. A missing part is None."""

    potential: Tensor | None = None
    polynomial: Tensor | None = None
    wavelets: Tensor | None = None
    harmonic: Tensor | None = None

    def plus(self, strengths: Tensor) -> "Field":
        """With a harmonic function added."""
        return self._replace(harmonic=strengths if self.harmonic is None else self.harmonic + strengths)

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

    def matrix(self, points: Tensor, derivative: Derivative = (), polynomial: bool = True) -> Tensor:
        """That solution for each node's unit source, shape (nodes, points); or only its convolved part."""
        grid, split = self.grid, self.split
        whole = self.convolution.matrix(grid, points, derivative)
        matrix = grid.with_rim(whole)
        if split is None:
            return matrix
        fitted = split.derived(grid, lambda: split.sources.on_grid(split.orthogonal, grid))
        change = -(fitted @ whole)
        if polynomial:
            change.addmm_(split.lift, split.potentials.matrix(points, derivative).T)
        return matrix.index_add_(0, split.rows, split.fit @ change)


def make_volume(geometry: Geometry, resolution: int, degree: int | None, tolerance: float) -> Volume:
    """Compression and regularisation add a relative error of a few times `tolerance`."""
    grid = make_grid(geometry, resolution, degree or 0)
    split = None if degree is None else make_split(geometry, grid, degree, tolerance)
    # A resolved source has so little in the high modes that the compression errs by 1/200 of its tolerance.
    return Volume(
        grid=grid, convolution=make_convolution(geometry, grid.shape, 1000 * tolerance), split=split
    )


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

    def extend(self, g: Tensor) -> Tensor:
        """The poles' strengths in S_gamma(g), from values at the harmonics' points."""
        return self.harmonics.strengths(g @ self.harmonics.analysis)

    def convolve(self, source: Tensor) -> Field:
        """Phi * source."""
        return Field(self.volume.convolution(source, self.grid))

    def field(self, source: Tensor) -> Field:
        """G source."""
        particular: Field = self.volume(source)
        if self.wavelets is not None:
            return particular._replace(wavelets=self.wavelets(source, self.grid))
        return particular.plus(self._cancel(particular))

    def psi(self, source: Tensor) -> Tensor:
        """The poles' strengths in Psi source."""
        return self._cancel(self.convolve(source))

    def _cancel(self, particular: Field) -> Tensor:
        harmonics = self.harmonics
        potential, *polynomial = (
            basis.derived(harmonics, partial(basis.at, harmonics.points))(part) @ harmonics.analysis
            for basis, part in self.tensor_parts(particular)
        )
        return -harmonics.strengths(sum(polynomial, self._cut(potential)))

    def forward(self, source: Tensor) -> Tensor:
        """G source at the nodes."""
        return self._sampled(source, [self.grid])

    def _sampled(self, source: Tensor, targets: Sequence[Grid | Tensor]) -> Tensor:
        """A field is far larger than its source, so few are held at a time."""
        fields = map(self.field, source.split(max(4 * BLOCK // self.volume.convolution.basis.size, 1)))

        def values(field: Field, target: Grid | Tensor) -> Tensor:
            if isinstance(target, Grid):
                return self.on(field, target)
            return self.at(field, target)

        return torch.cat(
            [torch.cat([values(field, target) for target in targets], dim=1) for field in fields]
        )

    def onto(self, targets: Sequence[Grid | Tensor], uses: float, owner: Stored) -> Linear:
        """From a source to G source at some grids' nodes and other points, side by side, for `uses` sources
        in all. `owner` keeps any matrix."""
        points = [target.nodes if isinstance(target, Grid) else target for target in targets]
        if repaid(len(self.grid.nodes), sum(map(len, points)), uses):
            return kept(owner, ("G", *targets), lambda: self.matrix(torch.cat(points)))
        return partial(self._sampled, targets=targets)

    def for_uses(self, count: float) -> Linear:
        """This operator, for `count` sources in all."""
        return self.onto([self.grid], count, self)

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """G of each node's unit source at each point, shape (nodes, points)."""
        psi, wavelets = self.derived("psi", self._psi_matrix), self.wavelets

        def columns(block: Tensor) -> Tensor:
            frame = self.harmonics if wavelets is None else wavelets.frame
            return self.volume.matrix(block, derivative).addmm_(psi, frame.matrix(block, derivative).T)

        return torch.cat([columns(block) for block in points.split(_POINTS_AT_ONCE)], dim=1)

    def _psi_matrix(self) -> Tensor:
        """From the nodes to the coefficients in Psi's frame."""
        grid, harmonics, wavelets = self.grid, self.harmonics, self.wavelets
        if wavelets is not None:
            moments = wavelets.frame.matrix(grid.nodes[: grid.inner]) / math.prod(grid.shape)
            return grid.with_rim(moments @ wavelets.coefficients.T)
        trace = self.volume.matrix(harmonics.points) @ harmonics.analysis
        if self.modes is None:
            return -trace
        convolved = self.volume.matrix(harmonics.points, polynomial=False) @ harmonics.analysis
        return convolved - self._cut(convolved) - trace

    def _cut(self, coefficients: Tensor) -> Tensor:
        return coefficients if self.modes is None else coefficients @ self.modes.T @ self.modes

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

    def gradient(self, field: Field, grid: Grid) -> Tensor:
        """In t, at a grid's inner nodes. Shape (batch, nodes, d)."""

        def along(axis: int) -> Tensor:
            terms = [basis.on_grid(part, grid, (axis,)) for basis, part in self.tensor_parts(field)]
            if field.harmonic is not None:
                terms.append(self.harmonics.poles(field.harmonic, grid.nodes[: grid.inner], (axis,)))
            return torch.stack(terms).sum(dim=0)

        return torch.stack([along(axis) for axis in range(len(grid.shape))], dim=2)

    def on_nodes(self, strengths: Tensor) -> Tensor:
        """A harmonic function at this grid's nodes."""
        return self.on(Field(harmonic=strengths), self.grid)

    def on(self, field: Field, grid: Grid) -> Tensor:
        """A field at all the nodes of a grid, this one or another."""
        terms = [basis.on_nodes(part, grid) for basis, part in self.tensor_parts(field)]
        if field.harmonic is not None:
            uses = math.inf if grid is self.grid else 0
            terms.append(self.harmonics.poles.onto(grid.nodes, uses, self.harmonics)(field.harmonic))
        total: Tensor = sum(terms[1:], terms[0])
        return total
