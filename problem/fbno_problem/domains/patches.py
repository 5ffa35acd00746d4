"""A closed surface of curved triangles, and the nearest point on it. Needs only NumPy and SciPy."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import KDTree

from ..arrays import Array
from . import sampling
from .sampling import norm, unit

Indices = NDArray[np.int64]
DEGREE = 4
_POWERS = np.array([(i, j) for i in range(DEGREE + 1) for j in range(DEGREE + 1 - i)])
CORNERS = np.array([[0.0, 0], [1, 0], [0, 1]])
_ORDERS = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
_SAMPLES = 150_000  # a search starts from the patches of the nearest of these
_CANDIDATES = 8
_NEWTON_STEPS = 12
_AT_ONCE = 4096
_VOXELS = 128  # along the longest side; a voxel is wider than the gaps between samples


def monomials(at: Array, order: tuple[int, int] = (0, 0)) -> Array:
    """(points, 15): a derivative of each monomial s^i t^j."""
    table = np.ones((len(at), len(_POWERS)))
    for axis, times in enumerate(order):
        powers = _POWERS[:, axis]
        table *= np.vander(at[:, axis], DEGREE + 1, increasing=True)[:, np.maximum(powers - times, 0)]
        table *= np.prod([powers - k for k in range(times)], axis=0)
    return table


class Patches:
    """Each patch maps the triangle s, t >= 0, s + t <= 1 by a polynomial; x_s cross x_t points outward."""

    def __init__(self, coefficients: Array) -> None:
        self.coefficients = coefficients
        count = len(coefficients)
        self.centres, self.centre_normals = self.at(np.arange(count), np.full((count, 2), 1 / 3))
        self._areas = norm(self.centre_normals) / 2

    def at(self, patches: Indices, where: Array) -> tuple[Array, Array]:
        """Points, and outward normals whose length is the area element."""
        x, along_s, along_t = self._derivatives(patches, where, 3)
        return x, np.cross(along_s, along_t)

    def _derivatives(self, patches: Indices, where: Array, count: int) -> Array:
        """The first `count` of x, x_s, x_t, x_ss, x_st and x_tt."""
        table = np.stack([monomials(where, order) for order in _ORDERS[:count]], axis=1)
        return (table @ self.coefficients[patches]).swapaxes(0, 1)

    def spread(self, count: int, seed: int) -> tuple[Indices, Array, Array]:
        """Evenly spread places: the patch, the position in it, and the share of the triangle for each."""
        lattice = sampling.cube(count, 2, seed)
        edges = np.concatenate([[0], np.cumsum(self._areas)]) / self._areas.sum()
        patches = np.minimum(np.searchsorted(edges, lattice[:, 0], side="right"), len(self._areas)) - 1
        widths = np.diff(edges)[patches]
        radius = np.sqrt((lattice[:, 0] - edges[patches]) / widths)
        where = radius[:, None] * np.column_stack([lattice[:, 1], 1 - lattice[:, 1]])
        return patches, where, 1 / (2 * count * widths)

    @cached_property
    def _samples(self) -> tuple[Indices, KDTree]:
        patches, where, _ = self.spread(_SAMPLES, 0)
        points = np.vstack([self.at(patches, where)[0], self.centres])
        owners = np.concatenate([patches, np.arange(len(self.centres))])
        return owners, KDTree(points, balanced_tree=False, compact_nodes=False)

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """The nearest points, and unit normals. On an edge, that of the face that most faces the point."""
        feet, normals = np.empty_like(points), np.empty_like(points)
        for start in range(0, len(points), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            feet[part], normals[part], on_border = self._search(points[part], points[part], _CANDIDATES)
            # A foot on a patch's border may belong to a neighbour that had no sample near enough.
            again = start + np.flatnonzero(on_border)
            if len(again):
                feet[again], normals[again], _ = self._search(points[again], feet[again], 4 * _CANDIDATES)
        return feet, normals

    def _search(self, points: Array, near: Array, count: int) -> tuple[Array, Array, NDArray[np.bool_]]:
        owners, tree = self._samples
        candidates = np.sort(owners[tree.query(near, k=count)[1]], axis=1)
        rows, columns = np.nonzero(np.diff(candidates, axis=1, prepend=-1))
        patches = candidates[rows, columns]
        where = self._descend(patches, points[rows])
        feet, normals = self.at(patches, where)
        away, normals = points[rows] - feet, unit(normals)
        # Faces that tie at an edge can disagree on the side, and the one that faces the point is right.
        score = norm(away) - 1e-3 * np.abs((away * normals).sum(axis=1))
        best = np.lexsort((score, rows))[np.searchsorted(rows, np.arange(len(points)))]
        inner = np.minimum(where.min(axis=1), 1 - where.sum(axis=1))
        return feet[best], normals[best], inner[best] < 1e-9

    def _descend(self, patches: Indices, points: Array) -> Array:
        """Newton's method for the least distance, kept within each patch."""
        where, moving = np.full((len(points), 2), 1 / 3), np.arange(len(points))
        for _ in range(_NEWTON_STEPS):
            x = self._derivatives(patches[moving], where[moving], 6)
            away = x[0] - points[moving]
            metric = np.einsum("api,bpi->pab", x[1:3], x[1:3])
            bending = np.einsum("api,pi->pa", x[3:], away)[:, [[0, 1], [1, 2]]]
            test = 0.9 * metric + bending
            convex = (test[:, 0, 0] > 0) & (test[:, 0, 0] * test[:, 1, 1] > test[:, 0, 1] ** 2)
            slope = np.einsum("api,pi->pa", x[1:3], away)
            new = _least_in_triangle(where[moving], slope, metric + bending * convex[:, None, None])
            moved = np.abs(new - where[moving]).max(axis=1) > 1e-7
            where[moving], moving = new, moving[moved]
            if not len(moving):
                break
        return where

    @cached_property
    def _voxels(self) -> tuple[Array, float, NDArray[np.int8]]:
        """A grid's corner and spacing, and for each voxel 1 inside, 0 outside or -1 near the surface."""
        points = self._samples[1].data
        spacing = max(np.ptp(points, axis=0).max() / _VOXELS, 1.5 * np.sqrt(self._areas.sum() / _SAMPLES))
        corner = points.min(axis=0) - 3 * spacing
        near = np.zeros((np.ptp(points, axis=0) / spacing).astype(int) + 7, dtype=bool)
        near[tuple(((points - corner) / spacing).astype(int).T)] = True
        regions, _ = ndimage.label(~ndimage.maximum_filter(near, size=3))
        _, first = np.unique(regions, return_index=True)
        centres = corner + spacing * (np.column_stack(np.unravel_index(first, regions.shape)) + 0.5)
        sides = np.array([-1, *self._behind(centres[1:])], dtype=np.int8)
        return corner, float(spacing), sides[regions]

    def _behind(self, points: Array) -> NDArray[np.bool_]:
        feet, normals = self.nearest(points)
        return np.asarray(((points - feet) * normals).sum(axis=1) < 0)

    def inside(self, points: Array) -> NDArray[np.bool_]:
        corner, spacing, sides = self._voxels
        index = np.clip((points - corner) / spacing, 0, np.array(sides.shape) - 1).astype(int)
        side = sides[tuple(index.T)]
        side[side < 0] = self._behind(points[side < 0])
        return np.asarray(side > 0)


def _least_in_triangle(start: Array, slope: Array, hessian: Array) -> Array:
    """Where a convex quadratic, given by its derivatives at `start`, is least in the triangle."""
    (a, b), (_, c) = hessian.transpose(1, 2, 0)
    step = np.column_stack([b * slope[:, 1] - c * slope[:, 0], b * slope[:, 0] - a * slope[:, 1]])
    best = start + step / np.maximum(a * c - b * b, np.finfo(float).tiny)[:, None]
    least = np.where((best.min(axis=1) >= 0) & (best.sum(axis=1) <= 1), -np.inf, np.inf)
    for corner, edge in zip(CORNERS, np.roll(CORNERS, -1, axis=0) - CORNERS, strict=True):
        pull = hessian @ edge
        along = -(slope @ edge + ((corner - start) * pull).sum(axis=1)) / (pull @ edge)
        step = corner + along.clip(0, 1)[:, None] * edge - start
        value = (step * (slope + np.einsum("pab,pb->pa", hessian, step) / 2)).sum(axis=1)
        better = value < least
        best[better], least[better] = (start + step)[better], value[better]
    return np.asarray(best)
