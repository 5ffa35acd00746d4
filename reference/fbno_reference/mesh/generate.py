"""Straight meshes from gmsh that stay valid when they are curved."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isqrt
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from fbno_problem import AccuracyError, SolveError
from fbno_problem.domains import generate_mesh

from ..arrays import Flags, Floats, Integers
from .curved import boundary_faces, determinants, number_entities
from .curving import EasedMesh, StraightMesh, bending, quality, squeezing
from .element import element
from .models import Model

# The cell size grows by at most this for each unit of distance, which keeps cells well shaped.
GRADING = 0.7
CELLS_PER_TURN = 8
# gmsh leaves inner edges half as long again as it is asked to, and they then carry all the error.
VOLUME_FACTOR = 0.65
# Curving may shrink det J to this share of the straight cell's. Below it, accuracy suffers.
LEAST_QUALITY = 0.2
REPAIRS, STRICT_REPAIRS = 10, 4
REPAIR_FACTOR = 0.7
# At a cusp, det J is below this share of the straight cell's however small the cell is.
CUSP_QUALITY = 0.01
GMSH_SIMPLEX = {2: 2, 3: 4}
FRONTAL, MESH_ADAPT = 6, 1
FALLBACKS = ((1, FRONTAL), (1, MESH_ADAPT), (0.5, FRONTAL))


@dataclass(frozen=True)
class Sizes:
    """Cell sizes in the model's coordinates: at most `largest`, and `values` at `centres`."""

    largest: float
    centres: Floats = field(default_factory=lambda: np.zeros((0, 3)))
    values: Floats = field(default_factory=lambda: np.zeros(0))
    per_turn: int = CELLS_PER_TURN
    """The least number of cells along a full turn of the boundary."""

    @classmethod
    def even(cls, model: Model, factor: float = 1.0) -> Self:
        """The model's usual sizes times this factor. Above 1, it also lets a cell span more of a turn."""
        return cls(factor * model.coarsest, per_turn=round(CELLS_PER_TURN / max(factor, 1)))

    def at(self, point: ArrayLike) -> float:
        """The least size that any centre allows. Only the blocks that could hold that centre are searched."""
        if not len(self.values):
            return self.largest
        centres, values, slack = self._blocks
        leaders = _grown(centres[:, 0], values[:, 0], point)
        near = leaders - slack <= min(leaders.min(), self.largest)
        return float(_grown(centres[near], values[near], point).min(initial=self.largest))

    @cached_property
    def _blocks(self) -> tuple[Floats, Floats, Floats]:
        """About sqrt(n) blocks of neighbouring centres, each led by its least size, and each block's slack.

        By the triangle inequality, no centre allows less than its leader does by more than the slack.
        """
        width = isqrt(len(self.values))
        order = KDTree(self.centres).indices
        blocks = np.pad(order, (0, -len(order) % width), "edge").reshape(-1, width)
        blocks = np.take_along_axis(blocks, self.values[blocks].argsort(axis=1), axis=1)
        centres, values = self.centres[blocks], self.values[blocks]
        return centres, values, _grown(centres, values[:, :1] - values, centres[:, :1]).max(axis=1)


def _grown(centres: Floats, values: Floats, point: ArrayLike) -> Floats:
    offsets = centres - np.asarray(point)
    return np.asarray(values + GRADING * np.sqrt(np.einsum("...i,...i->...", offsets, offsets)))


@dataclass(frozen=True)
class Generated:
    """A mesh, with gmsh's own vertices (n, 3) and the sizes that it was asked for."""

    straight: StraightMesh
    model_vertices: Floats
    sizes: Sizes

    def refined_sizes(self, factors: Floats) -> Sizes:
        """Sizes for a mesh whose cells are smaller than these by a factor for each cell."""
        corners = self.model_vertices[self.straight.cells]
        centres = corners.mean(axis=1)
        longest = _longest_edges(corners)
        asked = np.array([self.sizes.at(centre) for centre in centres])
        values = np.minimum(asked, longest) * factors
        finer = values < asked
        # Sizes grow away from each centre, so a cell's own corners must be held too.
        touched = np.unique(self.straight.cells[finer])
        at_vertices = np.bincount(self.straight.cells.ravel(), np.repeat(np.log(values), corners.shape[1]))
        at_vertices = np.exp(at_vertices[touched] / np.bincount(self.straight.cells.ravel())[touched])
        return Sizes(
            min(self.sizes.largest, values.max()),
            np.vstack([self.sizes.centres, centres[finer], self.model_vertices[touched]]),
            np.concatenate([self.sizes.values, values[finer], at_vertices]),
            self.sizes.per_turn,
        )


def _longest_edges(corners: Floats) -> Floats:
    return np.asarray(np.linalg.norm(corners[:, :, None] - corners[:, None], axis=-1).max(axis=(1, 2)))


def generate(model: Model, sizes: Sizes, degree: int = 4, repairs: int = REPAIRS) -> Generated:
    """A mesh with at most these sizes, smaller where curving up to this degree would invert cells."""
    for attempt in range(repairs):
        # At a cone's tip no refinement improves the cells, so in the end any valid ones will do.
        least = LEAST_QUALITY if attempt < STRICT_REPAIRS else 0
        mesh = _first_success(model, sizes)
        found = _mend(mesh, min(degree, model.trial_degree or degree), least, model.tolerance)
        if model.trial_degree and isinstance(found, Generated):
            found = _mend(mesh, degree, least, model.tolerance)
        if isinstance(found, Generated):
            return found
        bad, sizes = found
    where = model.frame.to_space(mesh.straight.vertices[mesh.straight.cells[bad.argmax()]].mean(axis=0))
    raise AccuracyError(
        f"{bad.sum()} of {len(bad)} curved cells are still inverted after {repairs} "
        f"refinements, one near {np.round(where, 6).tolist()}; round off or remove the sharp feature there"
    )


def _mend(mesh: Generated, degree: int, least: float, tolerance: float) -> Generated | tuple[Flags, Sizes]:
    """A good mesh on these vertices, or else the bad cells and the sizes for another try."""
    if not (bad := _bad_cells(mesh, degree, least)).any():
        return mesh
    if not _bad_cells(split := _split_chords(mesh, bad), degree, least).any():
        return split
    if not tolerance or not len(cusps := _cusps(split, degree)):
        return bad, mesh.refined_sizes(np.where(bad, REPAIR_FACTOR, 1))
    centres, values = _sizes_for_easing(split, cusps, degree, tolerance)
    still_bad = _bad_cells(eased := _eased(mesh, cusps), degree, least)
    if not len(values):
        if not still_bad.any():
            return eased
        if not _bad_cells(eased := _eased(split, cusps), degree, least).any():
            return eased
    sizes = mesh.refined_sizes(np.where(still_bad, REPAIR_FACTOR, 1))
    return bad, replace(
        sizes, centres=np.vstack([sizes.centres, centres]), values=np.concatenate([sizes.values, values])
    )


def _first_success(model: Model, sizes: Sizes) -> Generated:
    """gmsh can fail on a coarse periodic surface, such as a cone, and succeed with other settings."""
    for factor, algorithm in FALLBACKS:
        with suppress(SolveError):
            return _run_gmsh(model, replace(sizes, largest=factor * sizes.largest), algorithm)
    return _run_gmsh(model, replace(sizes, largest=sizes.largest / 4), MESH_ADAPT)


def _run_gmsh(model: Model, sizes: Sizes, algorithm: int) -> Generated:
    options = {
        "Mesh.MeshSizeMax": sizes.largest,
        "Mesh.MeshSizeFromPoints": 0,
        "Mesh.MeshSizeFromCurvature": sizes.per_turn,
        "Mesh.MeshSizeExtendFromBoundary": 0,
        "Mesh.Algorithm": algorithm,
        "Mesh.MinimumCirclePoints": sizes.per_turn - 1,
        "Mesh.LcIntegrationPrecision": 1e-3,
        "Mesh.OptimizeNetgen": 1,
        "Mesh.Smoothing": 5,
    }

    def size_at(dimension: int, point: tuple[float, ...], size: float) -> float:
        return min(max(size, model.finest_by_curvature), sizes.at(point)) * (
            VOLUME_FACTOR if dimension == 3 else 1
        )

    with model.open(options) as gmsh:
        if failure := generate_mesh(gmsh, model.dimension, size_at):
            raise SolveError(f"gmsh could not mesh the domain: {failure}")
        tags, coordinates, _ = gmsh.model.mesh.getNodes()
        used, cells = np.unique(
            gmsh.model.mesh.getElementsByType(GMSH_SIMPLEX[model.dimension])[1], return_inverse=True
        )
        if not len(used):
            raise SolveError("gmsh made no cells in the domain; check that it is closed")
        by_tag = np.zeros((int(tags.max()) + 1, 3))
        by_tag[tags] = coordinates.reshape(-1, 3)
        vertex_of_tag = np.full(len(by_tag), -1)
        vertex_of_tag[used] = np.arange(len(used))
        project = model.projection(gmsh, vertex_of_tag)
    vertices = model.place(by_tag[used, : model.dimension])
    straight = StraightMesh(model.frame, vertices, np.sort(cells.reshape(-1, model.dimension + 1)), project)
    return Generated(straight, by_tag[used], sizes)


def _bad_cells(mesh: Generated, degree: int, least: float) -> Flags:
    """Those that placing the vertices has turned over, or that curving squeezes."""
    straight = mesh.straight
    both = np.stack([straight.vertices, mesh.model_vertices[:, : straight.vertices.shape[1]]])
    corners = both[:, straight.cells]
    turned = determinants(corners[:, :, 1:] - corners[:, :, :1]).prod(axis=0) <= 0
    worst = np.min([quality(straight.curved(p)) for p in range(2, degree + 1)], axis=0)
    return np.asarray(turned | ~(worst > least))


def _cusps(mesh: Generated, degree: int) -> Integers:
    """Vertices where two edges of a face are tangent, as on a chamfered nut. No valid cell follows both."""
    curved = mesh.straight.curved(degree)
    at_corners = squeezing(curved, element(curved.element.dimension, 1).nodes)
    return np.unique(mesh.straight.cells[np.abs(at_corners) < CUSP_QUALITY])


def _eased(mesh: Generated, cusps: Integers) -> Generated:
    exact = mesh.straight
    return replace(
        mesh, straight=EasedMesh(exact.frame, exact.vertices, exact.cells, exact.project, exact, cusps)
    )


def _sizes_for_easing(
    mesh: Generated, cusps: Integers, degree: int, tolerance: float
) -> tuple[Floats, Floats]:
    """The cusps whose cells bend by more than the tolerance, and sizes for them. Bending is quadratic in the size."""
    cells = mesh.straight.cells
    excess = np.linalg.norm(bending(mesh.straight.curved(degree)), axis=2).max(axis=1) / tolerance
    rows, corners = np.nonzero(np.isin(cells, cusps) & (excess[:, None] > 1))
    values = REPAIR_FACTOR * _longest_edges(mesh.model_vertices[cells[rows]]) / np.sqrt(excess[rows])
    return mesh.model_vertices[cells[rows, corners]], values


def _split_chords(mesh: Generated, bad: Flags) -> Generated:
    """Halve the bad cells' inner edges that join two boundary vertices.

    A cell with two faces on a smooth boundary flattens where they meet, however small it is.
    """
    straight = mesh.straight
    cells, dimension = straight.cells, straight.vertices.shape[1]
    local = element(dimension, 1).topology[1]
    edges, index = number_entities(cells, local)
    outer = boundary_faces(cells, straight.vertices, straight.frame)
    on_boundary = np.stack([np.delete(outer, ends, axis=1).any(axis=1) for ends in local], axis=1)
    inner = np.setdiff1d(index[bad], index[on_boundary])
    chords = edges[inner][np.isin(edges[inner], edges[index[on_boundary]]).all(axis=1)]
    for middle, ends in enumerate(chords, start=len(straight.vertices)):
        around = np.isin(cells, ends).sum(axis=1) == 2
        cells = np.vstack([cells[~around], *(np.where(cells == end, middle, cells)[around] for end in ends)])
    return Generated(
        replace(straight, vertices=_with_middles(straight.vertices, chords), cells=np.sort(cells)),
        _with_middles(mesh.model_vertices, chords),
        mesh.sizes,
    )


def _with_middles(vertices: Floats, edges: Integers) -> Floats:
    return np.vstack([vertices, vertices[edges].mean(axis=1)])
