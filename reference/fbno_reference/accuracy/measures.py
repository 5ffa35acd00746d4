"""Three measures of a solution's error."""

from functools import cached_property
from math import ceil, factorial, pi

import numpy as np

from fbno_problem.ranks import on_every_rank

from ..arrays import Flags, Floats
from ..mesh.curved import CurvedMesh, inverses
from ..mesh.element import element, product_rule, quadrature_rule
from ..parallel import summed
from ..solver.expressions import FamilyField
from ..solver.loads import Loads
from ..solver.system import System

# The data are inspected at about this many points inside and on the boundary, however coarse the mesh.
# That finds what all three degrees could miss alike, down to the narrow features that unseen.py accounts for.
INNER_SAMPLES = 100_000
BOUNDARY_SAMPLES = 20_000


class Norms:
    """Of functions that are given cell by cell, by nodal values (members, cells, element nodes)."""

    def __init__(self, mesh: CurvedMesh) -> None:
        self.shape = mesh.element
        rule = quadrature_rule(self.shape.dimension, self.shape.quadrature_degree)
        self._table, self._weights = self.shape.table(rule[0]), mesh.measure(rule)[1]
        self._mesh, self._points = mesh, rule[0]

    def squared(self, local: Floats) -> Floats:
        values = transform(self._table, local)
        return np.asarray(np.einsum("mcq,mcq,cq->mc", values, values, self._weights))

    def gradient_squared(self, local: Floats) -> Floats:
        """In mesh coordinates."""
        local = local - local[..., :1]
        slopes = np.stack([transform(self._table @ d, local) for d in self.shape.derivatives], axis=-1)
        return np.asarray(np.einsum("mcqk,cqkl,mcql->mc", slopes, self._metric, slopes, optimize="greedy"))

    @cached_property
    def _metric(self) -> Floats:
        jacobians = self._mesh.map(self._points)[1]
        inverse = inverses(jacobians.reshape(-1, *jacobians.shape[2:])).reshape(jacobians.shape)
        return np.asarray(inverse @ inverse.swapaxes(2, 3) * self._weights[..., None, None])

    def roughness(self, local: Floats) -> Floats:
        """Of the gradient times the cell size: large where an error is made, not where it spreads to."""
        return np.asarray(sum(self.squared(transform(d, local)) for d in self.shape.derivatives))


def transform(matrix: Floats, local: Floats) -> Floats:
    """A matrix applied along the last axis, as one product."""
    return (local.reshape(-1, local.shape[-1]) @ matrix.T).reshape(*local.shape[:-1], -1)


class Difference:
    """Between solutions of two degrees on the same cells, at the same points of space."""

    def __init__(self, coarse: CurvedMesh, fine: CurvedMesh) -> None:
        self.coarse, self.fine = coarse, fine
        self.raise_degree = coarse.element.table(fine.element.nodes)
        points, jacobians = fine.map(fine.element.nodes)
        gap = points - self.raise_degree @ coarse.nodes[coarse.cells]
        inverse = inverses(jacobians.reshape(-1, *jacobians.shape[2:])).reshape(jacobians.shape)
        # The two geometries put a reference point at slightly different places; this undoes that.
        self._shift = np.einsum("cnki,cni->kcn", inverse, gap)

    def raised(self, coarse: Floats) -> Floats:
        """Nodal values of the lower degree as those of the higher."""
        fine = np.empty((len(coarse), len(self.fine.nodes)))
        for row, values in zip(fine, coarse, strict=True):
            row[self.fine.cells] = values[self.coarse.cells] @ self.raise_degree.T
        return fine

    def __call__(self, coarse: Floats, fine: Floats) -> Floats:
        local = fine.take(self.fine.cells, axis=1)
        difference = local - transform(self.raise_degree, coarse.take(self.coarse.cells, axis=1))
        for shift, derivative in zip(self._shift, self.fine.element.derivatives, strict=True):
            difference -= shift * transform(derivative, local)
        return difference


class MissedSource:
    """The change in the loads when they are integrated by a much finer rule.

    On small cells the degrees' differences show that change, unless the data are rough: the rules of
    neighbouring degrees can then err alike.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        shape, volumes = system.mesh.element, system.volumes
        self._usual = quadrature_rule(shape.dimension, shape.quadrature_degree)
        self._large = large = volumes > len(self._usual[1]) * volumes.sum() / INNER_SAMPLES
        self._side = max(
            shape.degree + 2, ceil((INNER_SAMPLES / max(int(large.sum()), 1)) ** (1 / shape.dimension))
        )
        even = (len(self._usual[1]) * factorial(shape.dimension)) ** (1 / shape.dimension)
        self.sides = np.where(large, max(self._side, even), even)
        """For each cell, how many samples lie along an edge."""
        self._on_large = self._rules(large, self._side)

    @cached_property
    def _on_small(self) -> list[Loads]:
        return self._rules(~self._large, self.system.mesh.degree + 3)

    def _rules(self, chosen: Flags, side: int) -> list[Loads]:
        system, cells = self.system, self.system.loads.cells[chosen[self.system.loads.cells]]
        rules = self._usual, product_rule(system.mesh.element.dimension, side)
        return on_every_rank(
            system.comm, lambda: [Loads(system.problem, system.mesh, r, cells) for r in rules]
        )

    def __call__(self, parameters: Floats, u: Floats, rough: bool) -> Floats:
        change = np.zeros_like(u)
        for rules in [self._on_large, self._on_small] if rough else [self._on_large]:
            usual, fine = (rule.reaction(u) - rule.source(parameters) for rule in rules)
            change += fine - usual
        return summed(self.system.comm, change)


class BoundaryMisfit:
    """For each cell, the square of what u misses of g between the nodes, times the depth to which that reaches."""

    def __init__(self, system: System) -> None:
        mesh, problem, shape = system.mesh, system.problem, system.mesh.element
        faces = mesh.boundary_faces
        side = max(shape.degree + 2, ceil((BOUNDARY_SAMPLES / faces.sum()) ** (1 / (shape.dimension - 1))))
        points, weights = product_rule(shape.dimension - 1, side)
        self.side = side
        self._cells, opposite = np.nonzero(faces)
        self._nodes = mesh.cells[
            self._cells[:, None], np.array([*map(shape.face_nodes, range(faces.shape[1]))])[opposite]
        ]
        self._table = element(shape.dimension - 1, shape.degree).table(points)
        near = mesh.frame.to_space(self._table @ mesh.nodes[self._nodes]).reshape(-1, problem.dimension)
        self._g = FamilyField(problem.g, problem.parameter_names, problem.domain.nearest(near).points)
        # A misfit of wavelength 2h/p fades within h / (2 pi p), and area x height = d x volume.
        layers = system.volumes[self._cells] * shape.dimension / (2 * pi * shape.degree)
        self._weights = layers[:, None] * weights / weights.sum()
        self._count = len(mesh.cells)

    def __call__(self, parameters: Floats, u: Floats) -> Floats:
        values = transform(self._table, u.take(self._nodes, axis=1))
        misfit = values - self._g(parameters).reshape(values.shape)
        squares = np.zeros((len(u), self._count))
        np.add.at(squares.T, self._cells, (misfit**2 * self._weights).sum(axis=2).T)
        return squares
