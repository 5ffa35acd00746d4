"""From a straight mesh to a curved one of any degree.

Boundary nodes move onto the true boundary, edges first and then faces. Each shift is carried into the
cells by a polynomial that vanishes on their other faces, which keeps the optimal order.
Each degree starts from the one below, so that the boundary is parametrised as nearly by a polynomial as it
can be. Projecting straight chords instead is 40 times less accurate at degree 8 on a coarse ball.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

import basix
import numpy as np

from ..arrays import Floats, Integers
from .curved import CurvedMesh, boundary_faces, determinants, number_entities, number_nodes
from .element import CELL_TYPES, barycentric, element, quadrature_rule
from .frame import Frame

# Takes points (entities, n, d) near boundary edges or faces, given by their vertices, onto the boundary.
Projection = Callable[[Floats, Integers], Floats]


@dataclass(frozen=True)
class StraightMesh:
    """Simplices whose boundary vertices lie on the true boundary; each row of `cells` rises."""

    frame: Frame
    vertices: Floats
    cells: Integers
    project: Projection
    _curved: dict[int, CurvedMesh] = field(default_factory=dict, init=False, repr=False)

    def curved(self, degree: int) -> CurvedMesh:
        if degree not in self._curved:
            self._curved[degree] = _curve(self, degree)
        return self._curved[degree]

    def unknowns(self, degree: int) -> int:
        """The number of nodes that `curved` would give."""
        shape = element(self.frame.mesh_dimension, degree)
        return sum(
            len(number_entities(self.cells, local)[0]) * dofs[0]
            for local, dofs in zip(shape.topology, shape.basix.num_entity_dofs, strict=True)
        )


@dataclass(frozen=True)
class EasedMesh(StraightMesh):
    """Another mesh, whose curving fades linearly to nothing at some vertices."""

    exact: StraightMesh
    eased: Integers

    def curved(self, degree: int) -> CurvedMesh:
        if degree not in self._curved:
            mesh = self.exact.curved(degree)
            fading = barycentric(mesh.element.nodes) @ np.isin(self.cells, self.eased)[..., None]
            nodes = mesh.nodes.copy()
            nodes[mesh.cells] -= fading * bending(mesh)
            self._curved[degree] = replace(mesh, nodes=nodes)
        return self._curved[degree]


def bending(mesh: CurvedMesh) -> Floats:
    """(cells, nodes, d): how far curving has moved each node."""
    return np.asarray(mesh.nodes[mesh.cells] - barycentric(mesh.element.nodes) @ mesh.nodes[mesh.corners])


def _curve(straight: StraightMesh, degree: int) -> CurvedMesh:
    dimension = straight.frame.mesh_dimension
    shape = element(dimension, degree)
    outer = boundary_faces(straight.cells, straight.vertices, straight.frame)
    if degree == 1:
        positions = straight.vertices[straight.cells]
    else:
        below = straight.curved(degree - 1)
        positions = below.element.interpolation(degree) @ below.nodes[below.cells]
    for rank, local in enumerate(shape.topology):
        dofs = np.array(shape.basix.entity_dofs[rank], dtype=np.int64)
        if not 0 < rank < dimension or not dofs.size:
            continue
        entities, index = number_entities(straight.cells, local)
        on_boundary = np.zeros(len(entities), dtype=bool)
        for k, vertices in enumerate(local):
            on_boundary[index[np.delete(outer, vertices, axis=1).any(axis=1), k]] = True
        shift = np.zeros((len(entities), dofs.shape[1], dimension))
        shift[index] = positions[:, dofs]
        moving = shift[on_boundary]
        shift[on_boundary] = straight.project(moving, entities[on_boundary]) - moving
        shift[~on_boundary] = 0
        for k in range(len(local)):
            positions += _blend(dimension, degree, rank, k) @ shift[index[:, k]]
    cells = number_nodes(straight.cells, shape)
    nodes = np.empty((cells.max() + 1, dimension))
    nodes[cells] = positions
    return CurvedMesh(straight.frame, degree, nodes, cells)


@cache
def _blend(dimension: int, degree: int, rank: int, entity: int) -> Floats:
    """The matrix from the shifts of the nodes inside an edge or face to those of all nodes."""
    shape = element(dimension, degree)
    own = barycentric(shape.nodes)[:, shape.topology[rank][entity]]
    collapsed = own + (1 - own.sum(axis=1, keepdims=True)) / (rank + 1)
    polynomials = basix.tabulate_polynomials(
        basix.PolynomialType.legendre, CELL_TYPES[rank], degree - rank - 1, collapsed[:, 1:].copy()
    )
    bubbles = own.prod(axis=1, keepdims=True) * np.asarray(polynomials).T
    return np.asarray(bubbles @ np.linalg.inv(bubbles[shape.basix.entity_dofs[rank][entity]]))


def quality(mesh: CurvedMesh) -> Floats:
    """For each cell, the least det J over that of the straight cell: at most 0 where it is inverted."""
    shape = mesh.element
    samples = np.vstack([shape.nodes, quadrature_rule(shape.dimension, shape.quadrature_degree)[0]])
    return np.asarray(squeezing(mesh, samples).min(axis=1))


def squeezing(mesh: CurvedMesh, samples: Floats) -> Floats:
    """(cells, samples): det J at these reference points, over that of the straight cell."""
    corners = mesh.nodes[mesh.corners]
    straight = determinants(corners[:, 1:] - corners[:, :1])
    return np.asarray(determinants(mesh.map(samples)[1]) / straight[:, None])
