"""Harmonic functions fitted on the boundary. One fit gives both S_gamma and the smooth kernel Psi.

They are fundamental solutions with poles outside the domain. The poles follow a spacing that varies along the
boundary, and stand closer where it is finer.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array, Surface

from .box import Geometry
from .dense import Linear, kept, repaid
from .grid import thin
from .stored import Stored, tensor
from .tensor_basis import BLOCK, Derivative

_HOLLOW = 0.8  # in a hollow, a pole goes at most this share of the way to the middle
_OVERSAMPLING = 2.5  # fitted points for each pole
_GRADING = 0.3  # how fast the spacing may change along the boundary
_MAX_POOL = 400_000


class Poles(Stored):
    """The constant function, then a fundamental solution for each pole."""

    positions: Tensor
    """In y."""
    widths: Tensor

    @property
    def size(self) -> int:
        return 1 + len(self.positions)

    def _kernel(self, points: Tensor, derivative: Derivative) -> Tensor:
        y, poles, d = points * self.widths, self.positions, len(self.widths)
        squared = torch.addmm((y**2).sum(dim=1, keepdim=True), y, poles.T, alpha=-2).add_(
            (poles**2).sum(dim=1)
        )
        if not derivative:
            return squared.log() if d == 2 else squared.rsqrt() if d == 3 else squared.rsqrt() ** (d - 2)
        inverse = squared.rsqrt()
        slope = inverse**d * (2 if d == 2 else 2 - d)
        gaps = [y[:, i, None] - poles[:, i] for i in derivative]
        stretch = self.widths[list(derivative)].prod()
        if len(derivative) == 1:
            return slope * gaps[0] * stretch
        return slope * (float(derivative[0] == derivative[1]) - d * gaps[0] * gaps[1] * inverse**2) * stretch

    def _blocks(self, points: Tensor) -> tuple[Tensor, ...]:
        return torch.split(points, max(BLOCK // 8 // self.size, 64))

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Every function at every point, shape (points, size)."""
        values = points.new_full((len(points), self.size), float(not derivative))
        for rows, block in zip(self._blocks(values), self._blocks(points), strict=True):
            rows[:, 1:] = self._kernel(block, derivative)
        return values

    def forward(self, strengths: Tensor, points: Tensor, derivative: Derivative = ()) -> Tensor:
        values = torch.cat(
            [strengths[:, 1:] @ self._kernel(b, derivative).T for b in self._blocks(points)], dim=1
        )
        return values if derivative else values + strengths[:, :1]

    def onto(self, points: Tensor, uses: float, owner: Stored) -> Linear:
        """From strengths to values at these points, for `uses` rows in all. `owner` keeps any matrix."""
        if repaid(self.size, len(points), uses):
            return kept(owner, ("poles", points), lambda: self.matrix(points).T)
        return lambda strengths: self(strengths, points)


class Harmonics(Stored):
    """A frame of harmonic functions that is orthonormal on the boundary."""

    poles: Poles
    points: Tensor
    """The boundary points, in t, at which it is fitted."""
    analysis: Tensor
    """From values at those points to coefficients in the frame."""
    triangle: Tensor
    """From the poles' strengths to those coefficients."""
    checks: Tensor
    """Other boundary points, where the misfit is measured."""
    check_weights: Tensor
    """Their weights, with which the squared misfit sums to the mean square error that it causes inside."""

    def strengths(self, coefficients: Tensor) -> Tensor:
        strengths: Tensor = torch.linalg.solve_triangular(self.triangle, coefficients.T, upper=True).T
        return strengths

    def matrix(self, points: Tensor, derivative: Derivative = ()) -> Tensor:
        """Every orthonormal function at every point, shape (points, size)."""
        poles = self.poles.matrix(points, derivative)
        values: Tensor = torch.linalg.solve_triangular(self.triangle, poles, upper=True, left=False)
        return values

    def smoothest_first(self) -> Tensor:
        """Rows of coefficients, ordered as the spherical harmonics are by degree."""

        def order() -> Tensor:
            left: Tensor = torch.linalg.svd(self.triangle / self.triangle.norm(dim=0))[0]
            return left.T.contiguous()

        return self.derived("order", order)


@dataclass(frozen=True)
class Spacing:
    """The distance between poles' feet, in y: each boundary point takes that of its nearest anchor."""

    anchors: Array
    values: Array

    @classmethod
    def even(cls, geometry: Geometry, count: int) -> "Spacing":
        value = (geometry.area / count) ** (1 / (geometry.dimension - 1))
        return cls(np.zeros((1, geometry.dimension)), np.array([value]))

    def at(self, points: Array) -> Array:
        values: Array = self.values[KDTree(self.anchors).query(points)[1]]
        return values

    def refined(self, harmonics: Harmonics, errors: Array, factor: float, power: float) -> "Spacing":
        """Finer by `factor` where the checks' squared errors are largest, and elsewhere less, by their `power`."""
        points = (harmonics.checks * harmonics.poles.widths).numpy()
        anchors = points[thin(points, self.at(points))]
        # A misfit oscillates, so each anchor looks at a whole wave of it.
        near = KDTree(points).query(anchors, k=min(12, len(points)))[1]
        local = errors[near].sum(axis=1) + 1e-300
        values = self.at(anchors) * np.minimum(factor * (local.max() / local) ** power, 1)
        graded = tensor(values) + _GRADING * torch.cdist(tensor(anchors), tensor(anchors))
        return Spacing(anchors, graded.amin(dim=1).numpy())


class Placement:
    """Where a spacing puts the poles and the boundary points. It is cheap, so its size can be checked first."""

    def __init__(self, geometry: Geometry, spacing: Spacing) -> None:
        self.geometry, self.spacing = geometry, spacing
        surface_dimension = geometry.dimension - 1
        self._finer = _OVERSAMPLING ** (-1 / surface_dimension)
        wanted = 8 * geometry.area / (self._finer * spacing.values.min()) ** surface_dimension
        self._pool_size = int(np.clip(wanted, 2000, _MAX_POOL))
        self.feet = self._spread(1.0, seed=0)

    def _spread(self, factor: float, seed: int) -> Surface:
        pool = self.geometry.boundary(self._pool_size, seed)
        kept = thin(pool.points, factor * self.spacing.at(pool.points))
        owners = KDTree(pool.points[kept]).query(pool.points)[1]
        return Surface(pool.points[kept], pool.normals[kept], np.bincount(owners, pool.weights, len(kept)))

    def harmonics(self, ridge: float) -> Harmonics:
        """`ridge` bounds the strengths, and so the rounding error, at the price of a misfit of its size."""
        geometry, feet = self.geometry, self.feet
        fitted, checked = self._spread(self._finer, seed=1), self._spread(self._finer, seed=2)
        # Further poles fit smooth data better, until the shortest wave, exp(-pi standoff / spacing), is lost
        # under the ridge.
        furthest = -math.log(ridge) / math.pi * self.spacing.at(feet.points)
        standoff = np.minimum(furthest, _HOLLOW * _room(feet, fitted.points))
        poles = Poles(
            positions=tensor(feet.points + standoff[:, None] * feet.normals), widths=tensor(geometry.widths)
        )
        points, roots = tensor(fitted.points / geometry.widths), tensor(np.sqrt(fitted.weights))[:, None]
        matrix = poles.matrix(points).mul_(roots)
        q, r = torch.linalg.qr(torch.cat([matrix, torch.diag(ridge * matrix.norm(dim=0))]))
        # A misfit of wavelength 2 s decays inward as exp(-pi depth / s), so its square counts to the depth
        # s / (2 pi). Twice that allows for its longer waves.
        depths = self.spacing.at(checked.points) / math.pi
        return Harmonics(
            poles=poles,
            points=points,
            analysis=q[: len(points)] * roots,
            triangle=r,
            checks=tensor(checked.points / geometry.widths),
            check_weights=tensor(checked.weights * depths / geometry.volume),
        )


def _room(feet: Surface, others: Array) -> Array:
    """The radius of the largest ball that touches the boundary from outside at each foot."""
    points, normals, boundary = tensor(feet.points), tensor(feet.normals), tensor(others)
    curvatures = []
    for block, directions in zip(points.split(256), normals.split(256), strict=True):
        heights = directions @ boundary.T - (directions * block).sum(dim=1, keepdim=True)
        curvatures.append((2 * heights / (torch.cdist(block, boundary) ** 2 + 1e-6)).amax(dim=1))
    radii: Array = 1 / torch.cat(curvatures).clamp(min=1e-3).numpy()
    return radii
