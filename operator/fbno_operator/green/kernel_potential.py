"""The Green operator on scattered nodes.

The source is interpolated by a kernel whose translates have known potentials, so no grid is needed and nothing is
cut off at the boundary. The boundary fit cancels their boundary values. g is interpolated likewise, on far fewer
points than that fit has, so for many members the poles cost nothing after the set-up.
"""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Domain

from ..bases import Combination, Derivative, Interpolation, Nodes, Potentials, add_up
from ..frozen import array, kept
from .fundamental_solutions import Poles
from .interface import VolumePotential
from .linear_map import LinearMap
from .psi import AdaptedGreen

_POINTS_AT_ONCE = 1024


class KernelPotential(VolumePotential, tag="kernel-potential"):
    """Phi * the source's interpolant. That reaches beyond the domain, which is a kernel of the nodes' rank."""

    potentials: Potentials

    @classmethod
    def of(cls, interpolation: Interpolation, scale: float) -> KernelPotential:
        potentials = Potentials(interpolation=interpolation, scale=scale)
        return cls(grid=Nodes(nodes=interpolation.nodes), potentials=potentials)

    @property
    def interpolation(self) -> Interpolation:
        return self.potentials.interpolation

    def forward(self, source: Tensor) -> Combination:
        return Combination({self.potentials: self.interpolation.coefficients(source)})

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        return self.interpolation.coefficients(self.potentials.matrix(points, derivative)).T

    @property
    def ranks(self) -> dict[str, int]:
        return {"kernel": len(self.interpolation)}


class KernelGreen(AdaptedGreen, tag="kernel-green"):
    """The coefficients of w_g are g's mean, and the rest of g at the boundary's nodes. So an offset costs no digits."""

    volume: KernelPotential
    boundary: Interpolation
    precision: Tensor
    """Empty. Its type is the caller's, since the operator keeps everything else in double precision."""

    @property
    def dtype(self) -> torch.dtype:
        return self.precision.dtype

    @property
    def boundary_nodes(self) -> Tensor:
        return self.boundary.nodes

    def extend(self, g: Tensor) -> Tensor:
        mean = g.mean(dim=1, keepdim=True)
        return torch.cat([mean, g - mean], dim=1)

    def harmonic(self, w_g: Tensor) -> Combination:
        return super().harmonic(self.harmonics.strengths(w_g @ self._to_frame()))

    def extension_onto(self, points: Tensor) -> LinearMap:
        def matrix() -> Tensor:
            return self.harmonic(torch.eye(len(self.boundary) + 1).to(points)).at(points)

        inputs = len(self.boundary) + 1
        return LinearMap(inputs, len(points), lambda w_g: self.harmonic(w_g).at(points), matrix)

    @property
    @kept()
    def extension(self) -> LinearMap:
        return self.extension_onto(self.grid.nodes)

    @kept()
    def is_singular_on(self, domain: Domain) -> bool:
        """Whether u may vary on a far finer scale than the nodes do, as it does at a small hole or an edge.

        Poles are near at a C1 boundary's seams too, but there u is nearly twice differentiable.
        """
        fit, widths = self.harmonics, self.harmonics.poles.widths
        nodes = array(self.grid.nodes * widths)
        spacing = np.median(KDTree(nodes).query(nodes, [2])[0])
        nearest = KDTree(array(fit.points * widths)).query(array(fit.poles.positions))[0].min()
        return bool(nearest < spacing and domain.regularity != "C1")

    def interpolated(self, points: Tensor) -> Tensor:
        """The matrix from w_g's coefficients to the interpolant of g at some boundary points."""
        return torch.cat([torch.ones_like(points.T[:1]), self.boundary.matrix(points)])

    @kept()
    def _to_frame(self) -> Tensor:
        return self.interpolated(self.harmonics.points) @ self.harmonics.analysis

    def misfit_moments(self, points: Tensor, tests: Tensor) -> tuple[Tensor, Tensor]:
        """The matrices from a source and from w_g's coefficients to the boundary fit's misfit times `tests`.

        `tests` has a row for each of the boundary points, and few columns. They are applied first, which is cheap.
        """
        fit, potentials = self.harmonics, self.volume.potentials

        def moments(basis: Potentials | Poles, points: Tensor, tests: Tensor) -> Tensor:
            blocks = zip(points.split(_POINTS_AT_ONCE), tests.split(_POINTS_AT_ONCE), strict=True)
            return add_up(some.T @ basis.matrix(block) for block, some in blocks)

        poles = moments(fit.poles, points, tests)
        frame = torch.linalg.solve_triangular(fit.triangle, poles, upper=True, left=False)
        fitted = moments(potentials, fit.points, fit.analysis @ frame.T)
        of_source = self.volume.interpolation.coefficients(moments(potentials, points, tests) - fitted)
        return of_source.T, self._to_frame() @ frame.T - self.interpolated(points) @ tests
