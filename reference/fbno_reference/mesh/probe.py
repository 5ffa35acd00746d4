"""Finite element functions and their derivatives at arbitrary points.

DOLFINx's collision search treats cells as convex, so it misses points in curved cells and most points
of the true boundary, which lie just outside the mesh. Here a k-d tree gives a first cell, Newton's method
pulls the point back, and a walk across faces does the rest.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from ..arrays import Floats, Integers
from .curved import CurvedMesh, inverses, neighbours
from .element import barycentric, quadrature_rule

# A cell's polynomial is as accurate this far outside it, in barycentric coordinates, as inside.
INSIDE = 1e-4
# Far outside its cell the polynomial map means nothing, so Newton's iterates stay this near.
REACH = 0.25
# Newton's next correction is about the square of this one, which is rounding.
LAST_STEP = 1e-8
NEWTON_STEPS = 12
WALK_STEPS = 8
# A walk that ends outside the mesh starts again from these nearest samples; it may have met a gap.
STARTS = (1, 3, 9, 27)
SAMPLE_RULE_DEGREE = 5
# The tables for this many points stay in cache.
CHUNK = 8192


def _polynomials(mesh: CurvedMesh, cells: Integers, points: Floats) -> Iterator[tuple[int, slice, Floats]]:
    """Runs of equal, sorted `cells`, each with its Bernstein table (size, points)."""
    for start in range(0, len(cells), CHUNK):
        table = mesh.element.products(points[start : start + CHUNK])
        distinct, first = np.unique(cells[start : start + CHUNK], return_index=True)
        for cell, low, high in zip(distinct, first, [*first[1:], table.shape[1]], strict=True):
            yield cell, slice(start + low, start + high), table[:, low:high]


class Locator:
    """Finds the cell and the reference coordinates of points of the closed domain."""

    def __init__(self, mesh: CurvedMesh) -> None:
        self.mesh = mesh
        shape = mesh.element
        samples, _ = mesh.map(quadrature_rule(shape.dimension, SAMPLE_RULE_DEGREE)[0])
        self._samples_per_cell = samples.shape[1]
        self._tree = KDTree(samples.reshape(-1, shape.dimension))
        self._neighbours = neighbours(mesh.corners)
        corners = mesh.nodes[mesh.corners]
        self._first_corner = corners[:, 0]
        self._straight_inverse = inverses((corners[:, 1:] - corners[:, :1]).swapaxes(1, 2))
        nodes = mesh.nodes[mesh.cells]
        jets = np.concatenate([nodes, *(d @ nodes for d in shape.derivatives)], axis=2)
        self._jets = np.ascontiguousarray(shape.to_products @ jets)

    def locate(self, points: Floats) -> tuple[Integers, Floats]:
        """For points in mesh coordinates. One outside the mesh gets the cell that it misses by least."""
        found, reference = np.zeros(len(points), dtype=np.int64), np.zeros_like(points)
        miss = np.full(len(points), np.inf)
        for start in STARTS:
            lost = np.flatnonzero(miss > INSIDE)
            cells = self._tree.query(points[lost], k=[start])[1][:, 0] // self._samples_per_cell
            for _ in range(WALK_STEPS):
                if not len(lost):
                    break
                order = np.argsort(cells, kind="stable")
                lost, cells = lost[order], cells[order]
                pulled, unsettled = self._pull_back(cells, points[lost])
                depth = barycentric(pulled)
                outside = np.maximum(-depth.min(axis=1), unsettled)
                better = outside < miss[lost]
                at = lost[better]
                found[at], reference[at], miss[at] = cells[better], pulled[better], outside[better]
                beyond = self._neighbours[cells]
                depth[beyond < 0] = 0
                onward = (depth.min(axis=1) < 0) & (outside > INSIDE)
                lost, cells = lost[onward], beyond[onward, depth[onward].argmin(axis=1)]
        return found, reference

    def _pull_back(self, cells: Integers, points: Floats) -> tuple[Floats, Floats]:
        """Reference coordinates in sorted cells, and the size of Newton's last step."""
        dimension = points.shape[1]
        guess = np.einsum("pki,pi->pk", self._straight_inverse[cells], points - self._first_corner[cells])
        reference, last = _within_reach(guess), np.zeros(len(points))
        moving = np.arange(len(points))
        for _ in range(NEWTON_STEPS):
            before = reference[moving]
            jets = np.empty((len(moving), dimension * (dimension + 1)))
            for cell, run, table in _polynomials(self.mesh, cells[moving], before):
                np.matmul(table.T, self._jets[cell], out=jets[run])
            inverse = inverses(jets[:, dimension:].reshape(-1, dimension, dimension))
            step = np.einsum("pik,pi->pk", inverse, points[moving] - jets[:, :dimension])
            reference[moving] = after = _within_reach(before + step)
            last[moving] = np.abs(step).max(axis=1)
            # A point that is far outside belongs to another cell, and needs no more digits in this one.
            outside = -barycentric(after).min(axis=1)
            moving = moving[last[moving] > np.where(outside > INSIDE, outside, LAST_STEP)]
            if not len(moving):
                break
        return reference, last


def _within_reach(points: Floats) -> Floats:
    clipped = np.clip(barycentric(points), -REACH, 1 + REACH)
    return np.asarray(clipped[:, 1:] / clipped.sum(axis=1, keepdims=True))


class Probe:
    """A point set, located once, at which any coefficients on the mesh can be evaluated."""

    def __init__(self, locator: Locator, points: Floats) -> None:
        self.mesh, self.points = locator.mesh, points
        cells, reference = locator.locate(self.mesh.frame.to_mesh(points))
        self._order = np.argsort(cells, kind="stable")
        self._cells, self._reference = cells[self._order], reference[self._order]

    def evaluate(self, coefficients: Floats, order: int = 0) -> Floats:
        """(members, nodes) to (members, points), with one more axis of length d for each order."""
        if order == 0:
            return self._reference_derivative(coefficients, 0)
        if order not in (1, 2):
            raise ValueError(f"order must be 0, 1 or 2; got {order}")
        geometry = self.mesh.nodes.T
        inverse = inverses(self._reference_derivative(geometry, 1).swapaxes(0, 1))
        slope = self._reference_derivative(coefficients, 1)
        gradient = (slope.swapaxes(0, 1) @ inverse).swapaxes(0, 1)
        if order == 1:
            return self.mesh.frame.derivative_in_space(self.points, gradient)
        bending = np.einsum("mpi,ipkl->mpkl", gradient, self._reference_derivative(geometry, 2))
        curvature = self._reference_derivative(coefficients, 2) - bending
        return self.mesh.frame.derivative_in_space(
            self.points, gradient, inverse.swapaxes(1, 2) @ curvature @ inverse
        )

    @cached_property
    def _kept_tables(self) -> list[tuple[Integers, slice, Floats]]:
        """Lagrange tables. For a small point set that is used again they save most of the work."""
        to_products = self.mesh.element.to_products
        return [
            (self.mesh.cells[cell], run, table.T @ to_products)
            for cell, run, table in _polynomials(self.mesh, self._cells, self._reference)
        ]

    def _reference_derivative(self, coefficients: Floats, order: int) -> Floats:
        shape = self.mesh.element
        by_node = np.ascontiguousarray(coefficients.T)
        result = np.empty((len(self.points), shape.dimension**order * len(coefficients)))
        if order == 0 and len(self.points) <= CHUNK:
            for nodes, run, table in self._kept_tables:
                result[self._order[run]] = table @ by_node[nodes]
        else:
            for cell, run, table in _polynomials(self.mesh, self._cells, self._reference):
                local = by_node[self.mesh.cells[cell]]
                if order:  # an offset would leave its rounding in the derivative
                    local -= local[0].copy()
                for _ in range(order):
                    local = np.hstack(list(shape.derivatives @ local))
                result[self._order[run]] = table.T @ (shape.to_products @ local)
        by_point = result.reshape(len(self.points), *[shape.dimension] * order, len(coefficients))
        return np.moveaxis(by_point, -1, 0)
