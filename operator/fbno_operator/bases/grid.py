"""The nodes at which functions on the domain are sampled."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array

from ..frozen import Frozen, array, kept, tensor
from .box import Box, Geometry

_OPPOSED = -0.5  # two normals with a smaller cosine than this belong to different sides


class Nodes(Frozen, tag="nodes"):
    """Scattered nodes, over which a mean stands for an integral."""

    nodes: Tensor

    @property
    def inner(self) -> int:
        """How many of the first nodes lie inside the domain."""
        return len(self.nodes)

    def mean(self, values: Tensor) -> Tensor:
        """Over the domain, for each row of values at the nodes."""
        return values[..., : self.inner].mean(dim=-1)

    def shares(self) -> Array:
        """Of the domain, that each inner node stands for."""
        return np.full(self.inner, 1 / self.inner)

    @kept()
    def tree(self, box: Box) -> KDTree:
        """Of the inner nodes, in the user's coordinates."""
        return KDTree(array(box.physical(self.nodes[: self.inner])))


class Grid(Nodes, tag="grid"):
    """The cell centres of a uniform grid that lie inside the domain, followed by some boundary nodes."""

    shape: list[int]
    index: Tensor
    """Where the inner nodes are in the flattened box."""

    @property
    def inner(self) -> int:
        return len(self.index)

    @property
    @kept()
    def boundary_nodes(self) -> Tensor:
        return self.nodes[self.inner :]

    def ticks(self, axis: int) -> Tensor:
        return self.nodes.new_tensor(ticks(self.shape[axis]))

    def padded(self, matrix: Tensor) -> Tensor:
        """A row for each inner node, followed by zeros for the boundary nodes."""
        return torch.cat([matrix, matrix.new_zeros(len(self.nodes) - self.inner, matrix.shape[1])])

    def scatter(self, values: Tensor) -> Tensor:
        """Values at the nodes, (batch, n), as (box, batch) with zeros outside the domain."""
        box = values.new_zeros(int(np.prod(self.shape)), len(values))
        return box.index_copy(0, self.index, values[:, : self.inner].T)


def ticks(count: int) -> Array:
    return (2 * np.arange(count) + 1.0) / count - 1


def uniform(nodes: Nodes) -> Grid:
    """For the wavelets, whose integrals need a grid."""
    assert isinstance(nodes, Grid), "the paper build needs a uniform grid"
    return nodes


def grid_shape(geometry: Geometry, resolution: int) -> list[int]:
    """About resolution^d cells, as nearly cubic as the data see them."""
    return [max(round(resolution * share), (resolution + 1) // 2) for share in geometry.proportions]


def boundary_cells(geometry: Geometry, resolution: int) -> Array:
    """Boundary points in box coordinates, several to each cell of a grid."""
    d = geometry.dimension
    return (
        geometry.boundary(min(30 * d * resolution ** (d - 1), 200_000), seed=resolution).points
        / geometry.widths
    )


def make_grid(geometry: Geometry, resolution: int, degree: int) -> Grid:
    """The boundary nodes keep a polynomial fit of that degree from extrapolating."""
    shape, d = grid_shape(geometry, resolution), geometry.dimension
    cells = np.stack(np.meshgrid(*map(ticks, shape), indexing="ij"), axis=-1).reshape(-1, d)
    index = np.flatnonzero(geometry.domain.inside(geometry.physical(cells)))
    coarse = min(resolution, (degree + 2) * (3 if d == 2 else 1))
    pool = boundary_cells(geometry, coarse)
    edge = pool[thin(pool * grid_shape(geometry, coarse) / 2, np.full(len(pool), 0.9))]
    return Grid(shape=shape, index=torch.from_numpy(index), nodes=tensor(np.vstack([cells[index], edge])))


def thin(points: Array, spacing: Array, normals: Array | None = None) -> list[int]:
    """The indices of points that keep each one's spacing clear of the later ones.

    With `normals`, a point does not stand for those on the far side of a thin wall or slot, however near.
    """
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    covered = np.zeros(len(points), dtype=bool)
    kept = []
    for i in range(len(points)):
        if not covered[i]:
            kept.append(i)
            near = np.array(tree.query_ball_point(points[i], spacing[i], return_sorted=False))
            covered[near if normals is None else near[normals[near] @ normals[i] > _OPPOSED]] = True
    return kept
