"""The narrow features of the data that a mesh does not sample, and the cell sizes that would."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fbno_problem import Problem
from fbno_problem.screening import Features, narrow_features

from ..arrays import Flags, Floats, Integers
from ..mesh.curved import CurvedMesh, longest_edges
from ..mesh.frame import Frame
from ..mesh.generate import Generated, Sizes
from ..mesh.probe import Locator

# A feature is seen if the samples are at most this many of its widths apart. The degrees' differences then show it.
SEEN = 0.7
# So is a ridge or a layer that this many samples hit, if they are at most the second number of widths apart.
ENOUGH_HITS, SEEN_IF_LONG = 50, 4.0
# Cells at a feature are asked to be this many widths across, and it is resolved if they come out below the second.
CELL_WIDTHS, RESOLVED_WIDTHS = 2.5, 5.5
# alpha's features are weighed for values of u that lie further out by this share.
NEARBY = 0.1
# A unit charge in a unit ball or disc makes a potential whose root mean square is below this.
RESPONSE = 0.15
# By dimension, the cells that gmsh spends on each halving of the size around a point.
CELLS_PER_HALVING = {2: 10, 3: 100}
# Members share a mesh if their features ask for at most this many cells, or twice as many as one member's do.
SHARED_CELLS = {2: 1000, 3: 800}


@dataclass(frozen=True)
class Places:
    """Features in mesh coordinates. For masses they have the root mean square of what each adds to u."""

    features: Features
    on_boundary: Flags

    @classmethod
    def of(cls, problem: Problem, parameters: Floats, u: Floats | None = None) -> Places:
        """alpha's features are weighed over the values in each row of u, or as if u were near 1."""
        domain, d = problem.domain, problem.dimension
        frame, values = Frame(domain.bounds.mean(axis=0), domain.size), problem.named(parameters)
        u = np.broadcast_to([-1.0, 1.0], (len(parameters), 2)) if u is None else np.nan_to_num(u)
        # A feature of alpha may vanish at this very u, and yet decide whether it is stable.
        margin = NEARBY * np.where(u.any(axis=1), np.abs(u).max(axis=1), 1)
        span = u.min(axis=1) - margin, u.max(axis=1) + margin
        inner = Features.join(
            [narrow_features(f, domain, values, u=span) for f in (problem.f0, problem.alpha)], d
        )
        # A charge near the boundary is partly cancelled by its image.
        depths = (np.abs(domain.distance(inner.centres)) + inner.widths) / domain.size if len(inner) else 1.0
        response = RESPONSE * domain.size ** (2 - d) / np.linalg.eigvalsh(problem.gamma)[0]
        parts = [replace(inner, masses=inner.masses * response * np.sqrt(np.minimum(2 * depths, 1)))]
        if problem.guess is not None:  # however small, it may decide the branch
            start = narrow_features(problem.guess, domain, values, u=span)
            parts.append(replace(start, masses=np.full(len(start), np.inf)))
        outer = narrow_features(problem.g, domain, values, on_boundary=True, u=span)
        spread = domain.size ** (1 - d) * (domain.size / outer.widths) ** (d / 2 - 1)
        found = Features.join([*parts, replace(outer, masses=outer.masses * spread)], d)
        in_mesh = replace(found, centres=frame.to_mesh(found.centres), widths=found.widths / frame.scale)
        return cls(in_mesh, np.arange(len(found)) >= len(found) - len(outer))


class Unseen:
    """For a mesh whose checks sample each cell, and each cell's boundary faces, at so many points along an edge."""

    def __init__(self, problem: Problem, mesh: CurvedMesh, inner_side: Floats, boundary_side: int) -> None:
        self.problem, self.mesh, self._sides = problem, mesh, (inner_side, boundary_side)

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.mesh)

    def __call__(self, parameters: Floats, u: Floats) -> Features:
        places = Places.of(self.problem, parameters, u)
        if not len(found := places.features):
            return found
        distinct, inverse = np.unique(found.centres, axis=0, return_inverse=True)
        cells = self._locator.locate(distinct)[0][inverse.ravel()]
        sides = np.where(places.on_boundary, self._sides[1], self._sides[0][cells])
        spacing = longest_edges(self.mesh.nodes[self.mesh.corners[cells]]) / sides
        hits = found.extents / (spacing * self.mesh.frame.scale) ** (
            self.problem.dimension - places.on_boundary
        )
        return found[spacing > np.where(hits < ENOUGH_HITS, SEEN, SEEN_IF_LONG) * found.widths]


def cells_needed(features: Features) -> float:
    """Roughly: at each size from a feature's own up, those features count once that share a cube of that size."""
    cubes, size = 0, 0.25
    while len(features := features[CELL_WIDTHS * features.widths < size]):
        cubes += len(np.unique(np.floor(features.centres / (2 * size)), axis=0))
        size /= 2
    return cubes * CELLS_PER_HALVING[features.centres.shape[1]]


def sizes_at(features: Features, mesh: Generated) -> tuple[Sizes, bool]:
    """The sizes in the model's coordinates that resolve the features, and whether this mesh does so already.

    The model's coordinates come from the nearest cell's own affine map, so they improve as the cells shrink.
    """
    straight = mesh.straight
    cells, _ = Locator(straight.curved(2)).locate(features.centres)
    corners, in_model = straight.vertices[straight.cells[cells]], mesh.model_vertices[straight.cells[cells]]
    to_model = np.linalg.solve(corners[:, 1:] - corners[:, :1], in_model[:, 1:] - in_model[:, :1])
    centres = in_model[:, 0] + np.einsum("fi,fij->fj", features.centres - corners[:, 0], to_model)
    values = CELL_WIDTHS * features.widths * np.linalg.svd(to_model, compute_uv=False)[:, -1]
    resolved = (longest_edges(corners) <= RESOLVED_WIDTHS * features.widths).all()
    return Sizes(np.inf, centres, values), bool(resolved)


def mesh_groups(problem: Problem, parameters: Floats) -> list[Integers]:
    """The rows that should share a mesh: all, unless their narrow features lie in many different places."""
    first, last = (Places.of(problem, parameters[[row]]).features.centres for row in (0, -1))
    if len(first) and np.array_equal(first, last):  # no parameter moves them
        return [np.arange(len(parameters))]

    def split(rows: Integers, own: Features) -> list[Integers]:
        if len(rows) == 1 or not len(own):
            return [rows]
        narrowest = own[own.members == own.members[own.widths.argmin()]]
        if cells_needed(own) <= max(SHARED_CELLS[own.centres.shape[1]], 2 * cells_needed(narrowest)):
            return [rows]
        middles = np.zeros((len(parameters), own.centres.shape[1]))
        np.add.at(middles, own.members, own.centres / np.bincount(own.members)[own.members, None])
        order = rows[np.argsort(middles[rows, np.ptp(middles[rows], axis=0).argmax()], kind="stable")]
        halves = (np.sort(half) for half in np.array_split(order, 2))
        return [group for half in halves for group in split(half, own[np.isin(own.members, half)])]

    return split(np.arange(len(parameters)), Places.of(problem, parameters).features)
