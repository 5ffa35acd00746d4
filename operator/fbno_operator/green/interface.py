"""The interfaces: the Green operator G = Phi + Psi with S_gamma, and the volume potential that stands for Phi."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..bases import BLOCK, Combination, Derivative, Nodes, add_up
from ..frozen import Frozen, kept
from .fundamental_solutions import HarmonicFit
from .linear_map import LinearMap

_POINTS_AT_ONCE = 512


class VolumePotential(Frozen):
    """Some solution of div(gamma grad u) = -source, whatever its boundary values.

    A new one is a subclass with a tag, `forward` and `matrix`. Its functions may be in a `Basis` of its own.
    """

    grid: Nodes

    def forward(self, source: Tensor) -> Combination:
        """For sources (batch, nodes). The first term is the convolved part, and any others are of finite rank."""
        raise NotImplementedError

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """That solution for each node's unit source, shape (nodes, points)."""
        raise NotImplementedError

    def convolved_matrix(self, points: Tensor) -> Tensor:
        """The same for the first term alone."""
        return self.matrix(points)

    def convolution_only(self) -> VolumePotential:
        """Phi * source, which is Definition 3's convolution, with no finite-rank part."""
        return self

    @property
    def ranks(self) -> dict[str, int]:
        """Of its finite-rank parts, by name."""
        return {}

    @property
    def batch_size(self) -> int:
        """How many sources to take at a time, since a potential can be far larger than its source."""
        return max(4 * BLOCK // len(self.grid.nodes), 1)


class Green(Frozen):
    """G, for sources at the volume potential's nodes. Each subclass, in psi.py, is one form of Psi."""

    volume: VolumePotential
    harmonics: HarmonicFit

    @property
    def grid(self) -> Nodes:
        return self.volume.grid

    @property
    def dtype(self) -> torch.dtype:
        """Of the tensors that a caller is given."""
        return self.grid.nodes.dtype

    @property
    def boundary_nodes(self) -> Tensor:
        """Where g is read."""
        return self.harmonics.points

    def extend(self, g: Tensor) -> Tensor:
        """The coefficients of w_g = S_gamma(g), from values at the boundary nodes. Here, the poles' strengths."""
        return self.harmonics.strengths(g @ self.harmonics.analysis)

    def harmonic(self, w_g: Tensor) -> Combination:
        return Combination({self.harmonics.poles: w_g})

    def extension_onto(self, points: Tensor) -> LinearMap:
        """From w_g's coefficients to its values at these points."""
        return self.harmonics.poles.onto(points)

    def solve(self, source: Tensor) -> Combination:
        """G source, as functions."""
        potential: Combination = self.volume(source)
        return potential + self._psi(source, potential)

    def forward(self, source: Tensor) -> Tensor:
        """G source at the nodes."""
        return torch.cat([self.at_nodes(self.solve(block)) for block in source.split(self.volume.batch_size)])

    def at_nodes(self, functions: Combination) -> Tensor:
        """As `functions.on(grid)`, but with the poles' values at the nodes kept as a matrix."""
        poles, tabulated = self.harmonics.poles, self._poles_at_nodes().for_rows(math.inf)
        return add_up(
            tabulated(part) if basis is poles else basis.on_nodes(part, self.grid)
            for basis, part in functions.terms.items()
        )

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """G of each node's unit source at each point, shape (nodes, points)."""

        def columns(block: Tensor) -> Tensor:
            frame = self._psi_frame(block, derivative)
            return self.volume.matrix(block, derivative).addmm_(self._psi_matrix(), frame.T)

        return torch.cat([columns(block) for block in points.split(_POINTS_AT_ONCE)], dim=1)

    def onto(self, targets: Sequence[Nodes | Tensor]) -> LinearMap:
        """From a source to G source at some grids' nodes and other points, side by side."""

        def values(block: Tensor) -> Tensor:
            u = self.solve(block)
            return torch.cat([u.on(to) if isinstance(to, Nodes) else u.at(to) for to in targets], dim=1)

        def transform(source: Tensor) -> Tensor:
            return torch.cat([values(block) for block in source.split(self.volume.batch_size)])

        points = torch.cat([to.nodes if isinstance(to, Nodes) else to for to in targets])
        return LinearMap(len(self.grid.nodes), len(points), transform, lambda: self.matrix(points))

    @property
    def step(self) -> LinearMap:
        """From the nodes to the nodes: the work of a Picard step."""
        return LinearMap(len(self.grid.nodes), len(self.grid.nodes), self, self._step_matrix)

    @property
    def extension(self) -> LinearMap:
        """From w_g's coefficients to its values at the nodes."""
        return self._poles_at_nodes()

    @kept()
    def _poles_at_nodes(self) -> LinearMap:
        return self.harmonics.poles.onto(self.grid.nodes)

    @kept()
    def _step_matrix(self) -> Tensor:
        return self.matrix(self.grid.nodes)

    @property
    def build(self) -> str:
        """The name of the build that this form of Psi belongs to."""
        raise NotImplementedError

    @property
    def psi_rank(self) -> int:
        raise NotImplementedError

    def _psi(self, source: Tensor, potential: Combination) -> Combination:
        """What turns a source's volume potential into G source."""
        raise NotImplementedError

    def _psi_matrix(self) -> Tensor:
        """The same from the nodes to coefficients in Psi's frame, shape (nodes, frame)."""
        raise NotImplementedError

    def _psi_frame(self, points: Tensor, derivative: Derivative) -> Tensor:
        """That frame's functions, shape (points, frame)."""
        raise NotImplementedError
