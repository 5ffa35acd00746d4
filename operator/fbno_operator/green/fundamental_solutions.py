"""The method of fundamental solutions (Fairweather and Karageorghis, 1998), for both S_gamma and Psi.

A harmonic function is a sum of fundamental solutions, fitted to boundary values by least squares. Their *poles*
lie outside the domain, each on the normal through its *foot* on the boundary. The feet follow a spacing that
varies along the boundary, and the poles stand closer where it is finer.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array, Domain, Surface

from ..bases import BLOCK, Basis, Box, Derivative, Geometry, thin
from ..frozen import Frozen, array, kept, tensor
from .linear_map import LinearMap

_HOLLOW = 0.8  # in a hollow, a pole goes at most this share of the way to the middle
_SEAM_STANDOFF = 2.5  # in spacings, where those are fine on a boundary that is not smooth
_OVERSAMPLING = 2.5  # fitted points for each pole
_GRADING = 0.3  # how fast the spacing may change along the boundary
_POOL, _MAX_POOL = 2000, 400_000  # boundary samples, from which the feet and the fitted points are chosen
_POOL_PER_POINT = 8  # so that the chosen ones are evenly spread
_AROUND_HOLES = 0.6  # the spacing at a hole, in its radii: ten poles for a circle
_HOLE_REACH = 4  # around a hole with few poles a misfit decays only as a power, and counts this much more
_FACING = 0.8  # the least cosine between a normal and the way across a hole; a concave edge has less
_RETREATS = 30  # halvings of a pole's standoff, after which it is on the boundary to rounding


class Poles(Basis, tag="poles"):
    """The constant function, then a fundamental solution for each pole."""

    positions: Tensor
    """In isotropic coordinates."""
    widths: Tensor

    @property
    def size(self) -> int:
        return 1 + len(self.positions)

    def inside(self, box: Box, domain: Domain) -> Array:
        """The poles that lie in the domain, in the user's coordinates. With any, the functions are not harmonic."""
        points = array(box.physical(self.positions / self.widths))
        return np.asarray(points[domain.inside(points)])

    def _kernel(self, points: Tensor, derivative: Derivative) -> Tensor:
        y, poles, d = points * self.widths, self.positions, len(self.widths)
        squared = torch.addmm((y**2).sum(dim=1, keepdim=True), y, poles.T, alpha=-2)
        squared.add_((poles**2).sum(dim=1))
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
        blocks = [strengths[:, 1:] @ self._kernel(block, derivative).T for block in self._blocks(points)]
        values = torch.cat(blocks, dim=1)
        return values if derivative else values + strengths[:, :1]

    def onto(self, points: Tensor) -> LinearMap:
        """From strengths to values at these points."""
        return LinearMap(self.size, len(points), self.tabulated(points), lambda: self.matrix(points).T)


class HarmonicFit(Frozen, tag="harmonic-fit"):
    """A frame of harmonic functions that is orthonormal on the boundary."""

    poles: Poles
    points: Tensor
    """The boundary points, in box coordinates, at which it is fitted."""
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

    @kept()
    def smoothest_first(self) -> Tensor:
        """Rows of coefficients, ordered as the spherical harmonics are by degree."""
        left: Tensor = torch.linalg.svd(self.triangle / self.triangle.norm(dim=0))[0]
        return left.T.contiguous()


@dataclass(frozen=True)
class Spacing:
    """The distance between feet, in isotropic coordinates. A boundary point takes its nearest anchor's."""

    anchors: Array
    values: Array

    @classmethod
    def even(cls, geometry: Geometry, count: int) -> Spacing:
        value = (geometry.area / count) ** (1 / (geometry.dimension - 1))
        return cls(np.zeros((1, geometry.dimension)), np.array([value]))

    @classmethod
    def around_holes(cls, geometry: Geometry, count: int) -> Spacing:
        """As `even`, but finer in holes and slots, however small: no misfit shows where no point is checked."""
        even, pool = cls.even(geometry, count), geometry.boundary(_POOL)
        values = np.minimum(_AROUND_HOLES * _room(pool, pool.points, 0, _FACING), even.values)
        if (values == even.values).all():
            return even
        order = np.argsort(values)
        kept = order[thin(pool.points[order], values[order])]
        return cls.graded(pool.points[kept], values[kept])

    @classmethod
    def graded(cls, anchors: Array, values: Array) -> Spacing:
        bounds = tensor(values) + _GRADING * torch.cdist(tensor(anchors), tensor(anchors))
        return cls(anchors, bounds.amin(dim=1).numpy())

    def at(self, points: Array) -> Array:
        values: Array = self.values[KDTree(self.anchors).query(points)[1]]
        return values

    def refined(self, harmonics: HarmonicFit, errors: Array, factor: float, power: float) -> Spacing:
        """Finer by `factor` where the checks' squared errors are largest, and elsewhere less, by their `power`."""
        points = array(harmonics.checks * harmonics.poles.widths)
        anchors = points[thin(points, self.at(points))]
        # A misfit oscillates, so each anchor looks at a whole wave of it.
        near = KDTree(points).query(anchors, k=min(12, len(points)))[1]
        local = errors[near].sum(axis=1) + 1e-100 * errors.max() + 1e-300
        values = self.at(anchors) * np.minimum(factor * (local / local.max()) ** -power, 1)
        return self.graded(anchors, values)


def least_spacing(geometry: Geometry) -> float:
    """Of checks, in isotropic coordinates, on a boundary that is sampled evenly."""
    return float((_POOL_PER_POINT * geometry.area / _MAX_POOL) ** (1 / (geometry.dimension - 1)))


class Placement:
    """Where a spacing puts the poles and the boundary points. It is cheap, so its size can be checked first."""

    def __init__(self, geometry: Geometry, spacing: Spacing) -> None:
        self.geometry, self.spacing = geometry, spacing
        surface_dimension = geometry.dimension - 1
        self._finer = _OVERSAMPLING ** (-1 / surface_dimension)
        # A small hole may have more than its share of the samples, and then needs no large pool.
        pool = geometry.boundary(_POOL)
        needs = pool.weights * _POOL / spacing.at(pool.points) ** surface_dimension
        need = min(needs.max(), geometry.area / spacing.values.min() ** surface_dimension)
        self._pool_size = int(np.clip(_POOL_PER_POINT * _OVERSAMPLING * need, _POOL, _MAX_POOL))
        self.feet = self._spread(1.0, seed=0)

    def _spread(self, factor: float, seed: int) -> Surface:
        pool = self.geometry.boundary(self._pool_size, seed)
        kept = thin(pool.points, factor * self.spacing.at(pool.points), pool.normals)
        owners = KDTree(pool.points[kept]).query(pool.points)[1]
        return Surface(pool.points[kept], pool.normals[kept], np.bincount(owners, pool.weights, len(kept)))

    def harmonics(self, ridge: float) -> HarmonicFit:
        """`ridge` bounds the strengths, and so the rounding error, at the price of a misfit of its size."""
        geometry, feet = self.geometry, self.feet
        fitted, checked = self._spread(self._finer, seed=1), self._spread(self._finer, seed=2)
        # Further poles fit smooth data better, until the shortest wave, exp(-pi standoff / spacing), is lost
        # under the ridge.
        spacing = self.spacing.at(feet.points)
        room = _room(feet, fitted.points, spacing)
        spacings: Array | float = -math.log(ridge) / math.pi
        # On a rough boundary the spacing is fine at a singularity, which wants poles near it.
        if geometry.domain.regularity != "smooth":
            spacings = np.where(spacing > spacing.max() / 2, spacings, _SEAM_STANDOFF)
        standoff = np.minimum(spacings * spacing, _HOLLOW * room)
        # The room is known only from samples of the boundary, so the domain has the last word.
        for _ in range(_RETREATS):
            positions = feet.points + standoff[:, None] * feet.normals
            if not (inside := geometry.domain.inside(geometry.physical(positions / geometry.widths))).any():
                break
            standoff[inside] /= 2
        poles = Poles(positions=geometry.tensor(positions[~inside]), widths=geometry.box.widths)
        points, roots = map(
            geometry.tensor, (fitted.points / geometry.widths, np.sqrt(fitted.weights)[:, None])
        )
        matrix = poles.matrix(points).mul_(roots)
        penalties = ridge * matrix.norm(dim=0)
        penalties[0] = 0  # so that a constant in g is fitted exactly, and costs the rest no digits
        q, r = torch.linalg.qr(torch.cat([matrix, torch.diag(penalties)]))
        # A misfit of wavelength 2 s decays inward as exp(-pi depth / s), so its square counts to the depth
        # s / (2 pi). Twice that allows for its longer waves.
        depths = self.spacing.at(checked.points) / math.pi
        nearest_feet = KDTree(feet.points).query(checked.points)[1]
        # In the plane, the square of a dipole's field sums to the logarithm of the domain's size over the hole's.
        reach = _HOLE_REACH * (np.maximum(-np.log(2 * room), 1) if geometry.dimension == 2 else 1)
        depths *= 1 + (reach * np.minimum(spacing / room, 1))[nearest_feet]
        return HarmonicFit(
            poles=poles,
            points=points,
            analysis=q[: len(points)] * roots,
            triangle=r,
            checks=geometry.tensor(checked.points / geometry.widths),
            check_weights=geometry.tensor(checked.weights * depths / geometry.volume),
        )


def _room(feet: Surface, others: Array, spacing: Array | float, facing: float = 0) -> Array:
    """The radius of the largest ball that touches the boundary from outside at each foot.

    It counts the points whose direction from the foot has at least the cosine `facing` with the normal. Those
    within a small share of the `spacing` count less, since they show only the boundary's own noise.
    """
    blurs = np.broadcast_to(np.clip(0.02 * spacing, 1e-7, 1e-3), len(feet.points))[:, None]
    boundary, curvatures = tensor(others), []
    blocks = (tensor(np.array(part)).split(256) for part in (feet.points, feet.normals, blurs))
    for block, directions, blur in zip(*blocks, strict=True):
        heights = directions @ boundary.T - (directions * block).sum(dim=1, keepdim=True)
        squares = torch.cdist(block, boundary) ** 2 + blur**2
        curvatures.append((2 * heights / squares * (heights >= facing * squares.sqrt())).amax(dim=1))
    radii: Array = 1 / torch.cat(curvatures).clamp(min=1e-3).numpy()
    return radii
