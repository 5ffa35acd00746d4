"""An isoparametric mesh as plain arrays, numbered alike on every rank."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Flags, Floats, Integers
from .element import Element, element
from .frame import Frame

# Vertices that gmsh puts on the axis lie there up to rounding.
ON_AXIS = 1e-9


def number_entities(cells: Integers, local: list[list[int]]) -> tuple[Integers, Integers]:
    """The distinct edges or faces as rows of vertices, and (cells, len(local)) indices into them."""
    rows = cells[:, local]
    entities, index = np.unique(rows.reshape(-1, rows.shape[-1]), axis=0, return_inverse=True)
    return entities, index.reshape(rows.shape[:2])


def number_nodes(corners: Integers, shape: Element) -> Integers:
    """(cells, element nodes): the vertices come first, then the nodes inside edges, faces and cells."""
    cells, count = np.empty((len(corners), shape.size), dtype=np.int64), 0
    for local, listed in zip(shape.topology, shape.basix.entity_dofs, strict=True):
        dofs = np.array(listed, dtype=np.int64)
        entities, index = number_entities(corners, local)
        cells[:, dofs] = count + dofs.shape[1] * index[..., None] + np.arange(dofs.shape[1])
        count += dofs.shape[1] * len(entities)
    return cells


def neighbours(cells: Integers) -> Integers:
    """(cells, vertices): the cell across the face opposite each vertex, or -1."""
    count = cells.shape[1]
    _, faces = number_entities(cells, [[k for k in range(count) if k != v] for v in range(count)])
    owner = np.arange(len(cells))[:, None]
    owners = np.bincount(faces.ravel(), np.repeat(owner + 1, count)).astype(np.int64)
    return np.asarray(owners[faces] - owner - 2)


def boundary_faces(cells: Integers, vertices: Floats, frame: Frame) -> Flags:
    """(cells, vertices): whether the face opposite each vertex carries boundary data."""
    outer = neighbours(cells) < 0
    if frame.axial:
        off_axis = vertices[cells, 0] > ON_AXIS
        outer &= off_axis.sum(axis=1, keepdims=True) > off_axis
    return outer


def longest_edges(corners: Floats) -> Floats:
    """Of simplices (cells, vertices, d)."""
    return np.asarray(
        np.linalg.norm(corners[:, :, None] - corners[:, None], axis=-1).max(axis=(1, 2), initial=0)
    )


def determinants(matrices: Floats) -> Floats:
    """Of 2 x 2 or 3 x 3 matrices, ten times faster than by LAPACK."""
    a = np.moveaxis(matrices, (-2, -1), (0, 1))
    if len(a) == 2:
        return np.asarray(a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0])
    return np.asarray(
        sum(a[0, k] * (a[1, k - 2] * a[2, k - 1] - a[1, k - 1] * a[2, k - 2]) for k in range(3))
    )


def inverses(matrices: Floats) -> Floats:
    """By cofactors, which never raises: a singular matrix gives huge entries."""
    if matrices.shape[-1] == 2:
        cofactors = matrices[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]])
    else:
        cofactors = np.cross(np.roll(matrices, -1, axis=1), np.roll(matrices, -2, axis=1))
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(cofactors.swapaxes(1, 2) / determinants(matrices)[:, None, None]))


@dataclass(frozen=True)
class CurvedMesh:
    """`nodes[cells[c, i]]` is the image of the element's node i in cell c.

    A solution has one coefficient for each node, which is its value there. Each cell starts with its
    vertices in rising order, so neighbours agree on the order of the nodes that they share.
    """

    frame: Frame
    degree: int
    nodes: Floats
    cells: Integers

    @property
    def element(self) -> Element:
        return element(self.nodes.shape[1], self.degree)

    @property
    def corners(self) -> Integers:
        return self.cells[:, : self.nodes.shape[1] + 1]

    @cached_property
    def boundary_faces(self) -> Flags:
        return boundary_faces(self.corners, self.nodes, self.frame)

    @cached_property
    def on_boundary(self) -> Flags:
        """Whether each node lies on the boundary of the domain."""
        flags = np.zeros(len(self.nodes), dtype=bool)
        for vertex, outer in enumerate(self.boundary_faces.T):
            flags[self.cells[outer][:, self.element.face_nodes(vertex)]] = True
        return flags

    def lowered(self, degree: int) -> CurvedMesh:
        """The same cells, interpolated at a lower degree."""
        shape = element(self.element.dimension, degree)
        cells = number_nodes(self.corners, shape)
        nodes = np.empty((cells.max() + 1, shape.dimension))
        nodes[cells] = self.element.interpolation(degree) @ self.nodes[self.cells]
        return CurvedMesh(self.frame, degree, nodes, cells)

    def map(self, points: Floats, cells: Integers | slice = slice(None)) -> tuple[Floats, Floats]:
        """The images (cells, points, d) of reference points, and the Jacobians dy_i/dxi_k there."""
        table = self.element.table(points)
        tables = np.vstack([table, *(table @ self.element.derivatives)])
        nodes = self.nodes.T[:, self.cells[cells]]
        d, count, size = nodes.shape
        jets = (
            (nodes.reshape(-1, size) @ tables.T).reshape(d, count, d + 1, len(points)).transpose(1, 3, 0, 2)
        )
        return jets[..., 0].copy(), jets[..., 1:]

    def measure(
        self, rule: tuple[Floats, Floats], cells: Integers | slice = slice(None)
    ) -> tuple[Floats, Floats]:
        """A reference quadrature rule in each cell: points (cells, n, d) and weights (cells, n)."""
        points, jacobians = self.map(rule[0], cells)
        return points, rule[1] * np.abs(determinants(jacobians)) * self.frame.density(points)
