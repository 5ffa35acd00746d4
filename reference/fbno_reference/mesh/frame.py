"""The coordinates that meshes live in."""

from dataclasses import dataclass
from math import gamma, pi

import numpy as np

from ..arrays import Floats

# FEniCSx stops here. Higher dimensions are reduced to a half plane.
HIGHEST_MESH_DIMENSION = 3
# Nearer to the axis than this, u_r / r has lost half of its digits, and its limit u_rr is better.
NEAR_AXIS = 1e-7


@dataclass(frozen=True)
class Frame:
    """x = origin + scale y, so that units and position do not matter.

    Above three dimensions y is (r, z): the distance from the last axis, and the position along it.
    """

    origin: Floats
    scale: float

    @property
    def dimension(self) -> int:
        return len(self.origin)

    @property
    def axial(self) -> bool:
        return self.dimension > HIGHEST_MESH_DIMENSION

    @property
    def mesh_dimension(self) -> int:
        return 2 if self.axial else self.dimension

    @property
    def axes(self) -> list[int]:
        """The axes of space that the mesh's axes lie along."""
        return [0, self.dimension - 1] if self.axial else list(range(self.dimension))

    def embed(self, y: Floats) -> Floats:
        """Mesh vectors as vectors of space."""
        vectors = np.zeros((*y.shape[:-1], self.dimension))
        vectors[..., self.axes] = y
        return vectors

    def to_space(self, y: Floats) -> Floats:
        return self.origin + self.scale * self.embed(y)

    def to_mesh(self, x: Floats) -> Floats:
        y = (x - self.origin) / self.scale
        return np.stack([np.linalg.norm(y[..., :-1], axis=-1), y[..., -1]], axis=-1) if self.axial else y

    def density(self, y: Floats) -> Floats:
        """The factor r^(d-2) of the reduced volume element, or 1."""
        return np.abs(y[..., 0]) ** (self.dimension - 2) if self.axial else np.ones(y.shape[:-1])

    @property
    def volume_unit(self) -> float:
        """The volume in space of a unit of mesh volume of density 1."""
        n = self.dimension - 1
        sphere = 2 * pi ** (n / 2) / gamma(n / 2) if self.axial else 1.0
        return float(sphere * self.scale**self.dimension)

    def derivative_in_space(self, x: Floats, gradient: Floats, hessian: Floats | None = None) -> Floats:
        """The gradient, or the Hessian if one is given, from mesh coordinates to those of space."""
        if not self.axial:
            return gradient / self.scale if hessian is None else hessian / self.scale**2
        radius = self.to_mesh(x)[:, :1]
        tangents = np.zeros((len(x), 2, self.dimension))  # the derivatives of r and z
        across = (x - self.origin)[:, :-1] / self.scale
        np.divide(across, radius, out=tangents[:, 0, :-1], where=radius > 0)
        tangents[:, 1, -1] = 1
        if hessian is None:
            return np.asarray(np.einsum("mpa,pai->mpi", gradient, tangents) / self.scale)
        r = radius[:, 0]
        turning = np.where(r > NEAR_AXIS, gradient[..., 0] / np.maximum(r, NEAR_AXIS), hessian[..., 0, 0])
        around = np.eye(self.dimension) - np.einsum("pai,paj->pij", tangents, tangents)
        along = np.einsum("mpab,pai,pbj->mpij", hessian, tangents, tangents, optimize=True)
        return np.asarray((along + turning[..., None, None] * around) / self.scale**2)
