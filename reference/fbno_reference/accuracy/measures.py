"""Three measures of a solution's error."""

from functools import cached_property
from math import ceil, factorial, pi

import numpy as np

from fbno_problem.ranks import on_every_rank

from ..arrays import Flags, Floats
from ..mesh.curved import CurvedMesh, inverses
from ..mesh.element import element, product_rule
from ..mesh.tabulation import SumFactorisation, Tabulation
from ..parallel import summed
from ..solver.expressions import FamilyField
from ..solver.loads import Loads
from ..solver.system import System

# The data are inspected at about this many points inside and on the boundary, however coarse the mesh.
# That finds what all three degrees could miss alike, down to the narrow features that unseen.py accounts for.
INNER_SAMPLES = 100_000
BOUNDARY_SAMPLES = 20_000
# In mesh coordinates, by how much rounding moves the nodes of a straight cell.
SAME_PLACE = 4e-15


class Norms:
    """Of functions that are given cell by cell, by nodal values (members, cells, element nodes).

    A function's samples (members, cells, n) are weighted so that their squares add up to its squared norm.
    """

    def __init__(self, mesh: CurvedMesh) -> None:
        self._mesh, self._basis = mesh, Tabulation(mesh.element)
        self._root_weights = np.sqrt(mesh.measure(self._basis.rule)[1])
        self._slopes = np.vstack(list(self._basis.table @ mesh.element.derivatives))

    def samples(self, local: Floats) -> Floats:
        """Where the element's rule is too coarse for a square, they are orthonormal coefficients."""
        shape = self._mesh.element
        if shape.quadrature_degree < 2 * shape.degree:
            return transform(shape.to_orthonormal, local * self._root_densities)
        values = transform(self._basis.table, local)
        values *= self._root_weights
        return values

    @cached_property
    def _root_densities(self) -> Floats:
        nodes = self._mesh.element.nodes
        return np.sqrt(self._mesh.measure((nodes, np.ones(len(nodes))))[1])

    def squared(self, local: Floats) -> Floats:
        return squares(self.samples(local))

    def gradient_samples(self, local: Floats) -> Floats:
        """In mesh coordinates."""
        gradients = np.einsum("mckq,cikq->mciq", self._reference_slopes(local), self._pull_back)
        return np.asarray(gradients.reshape(*local.shape[:2], -1))

    def roughness(self, local: Floats) -> Floats:
        """Of the gradient times the cell size: large where an error is made, not where it spreads to."""
        slopes = self._reference_slopes(local)
        slopes *= self._root_weights[:, None]
        return squares(slopes.reshape(*local.shape[:2], -1))

    def _reference_slopes(self, local: Floats) -> Floats:
        slopes = transform(self._slopes, local - local[..., :1])
        return slopes.reshape(*local.shape[:2], -1, len(self._basis.table))

    @cached_property
    def _pull_back(self) -> Floats:
        jacobians = self._mesh.map(self._basis.rule[0])[1]
        inverse = inverses(jacobians.reshape(-1, *jacobians.shape[2:])).reshape(jacobians.shape)
        return np.ascontiguousarray((inverse * self._root_weights[..., None, None]).transpose(0, 3, 2, 1))


def squares(samples: Floats) -> Floats:
    """(members, cells)."""
    return np.asarray(np.vecdot(samples, samples))


def transform(matrix: Floats, local: Floats) -> Floats:
    """A matrix applied along the last axis, as one product."""
    return (local.reshape(-1, local.shape[-1]) @ matrix.T).reshape(*local.shape[:-1], -1)


def interpolated(mesh: CurvedMesh, u: Floats, other: CurvedMesh) -> Floats:
    """Nodal values as those of another degree on the same cells."""
    table, result = mesh.element.interpolation(other.degree), np.empty((len(u), len(other.nodes)))
    for row, values in zip(result, u, strict=True):
        row[other.cells] = values.take(mesh.cells) @ table.T
    return result


class Difference:
    """Between solutions of two degrees on the same cells, at the same points of space."""

    def __init__(self, coarse: CurvedMesh, fine: CurvedMesh) -> None:
        self.coarse, self.fine = coarse, fine
        self.raise_degree = coarse.element.interpolation(fine.degree)
        points, jacobians = fine.map(fine.element.nodes)
        gap = points - self.raise_degree @ coarse.nodes[coarse.cells]
        inverse = inverses(jacobians.reshape(-1, *jacobians.shape[2:])).reshape(jacobians.shape)
        # The two geometries put a reference point at slightly different places; this undoes that.
        shift = np.einsum("cnki,cni->ckn", inverse, gap)
        self._bent = np.flatnonzero(np.abs(gap).max(axis=(1, 2)) > SAME_PLACE)
        self._shift = shift[self._bent]
        self._slopes = np.vstack(list(self.raise_degree @ coarse.element.derivatives))

    def __call__(self, coarse: Floats, fine: Floats) -> Floats:
        local = coarse.take(self.coarse.cells, axis=1)
        difference = fine.take(self.fine.cells, axis=1)
        difference -= transform(self.raise_degree, local)
        if len(self._bent):
            slopes = transform(self._slopes, local[:, self._bent]).reshape(-1, *self._shift.shape)
            difference[:, self._bent] -= np.einsum("mckn,ckn->mcn", slopes, self._shift)
        return difference


class MissedSource:
    """The change in the loads when they are integrated by a much finer rule.

    On small cells the degrees' differences show that change, unless the last two degrees share a rule, or the
    data are rough: the rules of neighbouring degrees can then err alike.
    """

    def __init__(self, system: System) -> None:
        self.system = system
        shape, volumes = system.mesh.element, system.volumes
        usual = len(system.loads.basis.rule[1])
        shared_rule = element(shape.dimension, shape.degree - 1).quadrature_degree == shape.quadrature_degree
        self._large = large = (volumes > usual * volumes.sum() / INNER_SAMPLES) | shared_rule
        self._side = max(
            shape.degree + 2, ceil((INNER_SAMPLES / max(int(large.sum()), 1)) ** (1 / shape.dimension))
        )
        even = (usual * factorial(shape.dimension)) ** (1 / shape.dimension)
        self.sides = np.where(large, max(self._side, even), even)
        """For each cell, how many samples lie along an edge."""
        self._on_large = self._rules(large, self._side)

    @cached_property
    def _on_small(self) -> list[Loads]:
        return self._rules(~self._large, self.system.mesh.degree + 3)

    def _rules(self, chosen: Flags, side: int) -> list[Loads]:
        system, cells = self.system, self.system.loads.cells[chosen[self.system.loads.cells]]
        problem, mesh, own = system.problem, system.mesh, system.loads

        def rules() -> list[Loads]:
            usual = own if chosen.all() else Loads(problem, mesh, own.basis, cells)
            return [usual, Loads(problem, mesh, SumFactorisation(mesh.element, side), cells)]

        return on_every_rank(system.comm, rules) if chosen.any() else []

    def __call__(self, parameters: Floats, u: Floats, rough: bool) -> Floats:
        change = np.zeros_like(u)
        for usual, fine in filter(None, [self._on_large, self._on_small if rough else []]):
            change += fine.total(parameters, u)
            change -= usual.total(parameters, u)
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
        values -= self._g(parameters).reshape(values.shape)
        by_face = np.vecdot(values * self._weights, values)
        return np.array([np.bincount(self._cells, row, self._count) for row in by_face])
