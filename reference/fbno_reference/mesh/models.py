"""For each shape: what gmsh meshes, and how that mesh reaches the true boundary."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import combinations, product
from typing import Any

import numpy as np

from fbno_problem import (
    Ball,
    Capsule,
    Domain,
    Ellipsoid,
    InputError,
    Shell,
    Solid,
    Star,
    Superellipsoid,
    Torus,
)
from fbno_problem.domains import gmsh_session, unit

from ..arrays import Floats, Integers
from .curving import Projection
from .frame import Frame

Entities = list[tuple[int, int]]
# Every model lies within 1 of the origin along each axis.
FAR = 2.0
# A cell of size h at a superellipsoid's seam becomes h to these powers across the seam and in depth.
FLATTENING, THINNING = 1.8, 1.5
# A cylinder shorter than this, in sizes, would be a ring of slivers.
NEGLIGIBLE_LENGTH = 1e-3


class Model:
    """A shape that gmsh builds as it is, in mesh coordinates."""

    coarsest = 0.6
    """The largest useful cell size. gmsh makes cells smaller where the boundary is more curved."""
    finest_by_curvature = 0.0
    tolerance = 0.0
    """How far cells may leave the boundary where none that follow it are valid."""
    trial_degree: int | None = None
    """Where projecting is slow, a mesh must pass at this degree before higher ones are tried."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.frame = Frame(domain.bounds.mean(axis=0), domain.size)
        self.dimension = self.frame.mesh_dimension

    @contextmanager
    def open(self, options: dict[str, float]) -> Iterator[Any]:
        # Pieces are fused without merging their faces: seams stay on the boundary, and only there.
        with gmsh_session({"Geometry.OCCUnionUnify": 0, **options}) as gmsh:
            occ = gmsh.model.occ
            self.build(occ)
            first, *others = occ.getEntities(self.dimension)
            if others:
                occ.fuse([first], others)
            occ.synchronize()
            yield gmsh

    def build(self, occ: Any) -> None:
        raise NotImplementedError

    def place(self, vertices: Floats) -> Floats:
        """Where gmsh's vertices belong in mesh coordinates."""
        return vertices

    def projection(self, gmsh: Any, vertex_of_tag: Integers) -> Projection:
        """For the mesh that gmsh holds."""
        return lambda points, _: self.project(points.reshape(-1, self.dimension)).reshape(points.shape)

    def project(self, points: Floats) -> Floats:
        return self.frame.to_mesh(self.domain.nearest(self.frame.to_space(points)).points)

    def ball(self, occ: Any, radius: float, height: float = 0.0) -> Entities:
        if self.dimension == 2:
            return [(2, occ.addDisk(0, height, 0, radius, radius))]
        return [(3, occ.addSphere(0, 0, height, radius))]

    def box(self, occ: Any, low: Floats, high: Floats) -> Entities:
        """Cut at the axis if the mesh is a half plane."""
        if self.dimension == 3:
            return [(3, occ.addBox(*low, *(high - low)))]
        low = np.maximum(low, [0 if self.frame.axial else -FAR, -FAR])
        return [(2, occ.addRectangle(*low, 0, *(high - low)))]

    def slab(self, occ: Any, bottom: float = -FAR, top: float = FAR, width: float = FAR) -> Entities:
        sides = [width] * (self.dimension - 1)
        return self.box(occ, -np.array([*sides, -bottom]), np.array([*sides, top]))


class RadialModel(Model):
    """The unit ball. For a rough shape it has seams on the coordinate planes, where the roughness is."""

    domain: Ball | Ellipsoid | Superellipsoid | Star

    def build(self, occ: Any) -> None:
        if self.domain.regularity == "smooth":
            occ.intersect(self.ball(occ, 1), self.slab(occ))
            return
        for low in product([0.0, -FAR], repeat=self.dimension):
            if not (self.frame.axial and low[0] < 0):
                occ.intersect(self.ball(occ, 1), self.box(occ, np.array(low), np.array(low) + FAR))

    def place(self, vertices: Floats) -> Floats:
        """x (R0 + (R - R0) r^2), then stretched. The plain x R would crush cells near the centre."""
        stretch = self.domain.stretch[self.frame.axes]
        radii = np.linalg.norm(self.project(unit(vertices) * stretch) / stretch, axis=1, keepdims=True)
        squares = (vertices**2).sum(axis=1, keepdims=True)
        return np.asarray(vertices * (radii.min() + (radii - radii.min()) * squares) * stretch)

    def project(self, points: Floats) -> Floats:
        directions = unit(points)
        if isinstance(self.domain, Ball):
            return directions
        return directions * self.domain.radial(self.frame.embed(directions))[:, None] / self.frame.scale


class SuperellipsoidModel(RadialModel):
    """Cells are flattened against the seams and the boundary, which takes far fewer than small ones."""

    domain: Superellipsoid

    def place(self, vertices: Floats) -> Floats:
        if self.domain.exponent >= 2:
            return super().place(vertices)
        lengths = np.linalg.norm(vertices, axis=1, keepdims=True)
        powers = 1 + (FLATTENING - 1) * lengths**2
        return super().place(
            (1 - np.maximum(1 - lengths, 0) ** THINNING)
            * unit(np.sign(vertices) * np.abs(vertices) ** powers)
        )


class ShellModel(Model):
    domain: Shell

    def __init__(self, domain: Shell) -> None:
        super().__init__(domain)
        self.inner = domain.inner_radius / domain.outer_radius
        # A chord of length h sags by h^2 / 8, which must stay well below the wall's thickness.
        self.coarsest = min(Model.coarsest, 1.1 * (1 - self.inner) ** 0.5)

    def build(self, occ: Any) -> None:
        shell, _ = occ.cut(self.ball(occ, 1), self.ball(occ, self.inner))
        if self.frame.axial:
            occ.intersect(shell, self.slab(occ))


class TorusModel(Model):
    domain: Torus

    def build(self, occ: Any) -> None:
        radii = self.domain.major_radius, self.domain.minor_radius
        occ.addTorus(0, 0, 0, *(radius / self.frame.scale for radius in radii))


class CapsuleModel(Model):
    """In three pieces, so that cells end where the curvature jumps."""

    domain: Capsule

    def build(self, occ: Any) -> None:
        radius, half = self.domain.radius / self.frame.scale, self.domain.length / 2 / self.frame.scale
        if half < NEGLIGIBLE_LENGTH:
            occ.intersect(self.ball(occ, radius + half), self.slab(occ))
            return
        occ.intersect(self.ball(occ, radius, half), self.slab(occ, bottom=half))
        occ.intersect(self.ball(occ, radius, -half), self.slab(occ, top=-half))
        if self.dimension == 2:
            self.slab(occ, -half, half, radius)
        else:
            occ.addCylinder(0, 0, -half, 0, 0, 2 * half, radius)

    def place(self, vertices: Floats) -> Floats:
        """Moves the vertices of a capsule that was meshed as a ball, and no others, onto the boundary."""
        if self.domain.length / 2 / self.frame.scale >= NEGLIGIBLE_LENGTH:
            return vertices
        return self.project(unit(vertices)) * np.linalg.norm(vertices, axis=1, keepdims=True)


class SolidModel(Model):
    """A user's solid. Each boundary edge and face is projected onto the curve or surface it came from."""

    domain: Solid
    finest_by_curvature = 0.03  # the curvature at a cone's tip is infinite
    tolerance = 1e-4  # in the few small cells at a cusp, this changes u by about 1e-7 in L2
    trial_degree = 3

    def open(self, options: dict[str, float]) -> AbstractContextManager[Any]:  # type: ignore[override]
        return self.domain.open(options)

    def projection(self, gmsh: Any, vertex_of_tag: Integers) -> Projection:
        owners: dict[tuple[int, ...], tuple[int, int]] = {}
        for entity in gmsh.model.getEntities(2) + gmsh.model.getEntities(1):
            for tags in gmsh.model.mesh.getElements(*entity)[2]:
                for row in np.sort(vertex_of_tag[tags].reshape(-1, entity[0] + 1)).tolist():
                    owners.update(dict.fromkeys([tuple(row), *combinations(row, 2)], entity))

        # A point takes milliseconds on a spline, and a mesh whose inner edges are split asks for the same ones.
        known: dict[tuple[Any, ...], Floats] = {}

        def project(points: Floats, entities: Integers) -> Floats:
            keys = [(points.shape[1], *row) for row in entities.tolist()]
            groups = defaultdict(list)
            for index, key in enumerate(keys):
                if key not in known:
                    groups[owners[key[1:]]].append(index)
            if groups:
                with self.open({}) as cad:
                    for entity, rows in groups.items():
                        feet, _ = cad.model.getClosestPoint(*entity, points[rows].ravel())
                        known.update(
                            zip(
                                [keys[row] for row in rows], np.reshape(feet, (len(rows), -1, 3)), strict=True
                            )
                        )
            return np.array([known[key] for key in keys])

        return project


MODELS: dict[type[Domain], type[Model]] = {
    Ball: RadialModel,
    Ellipsoid: RadialModel,
    Superellipsoid: SuperellipsoidModel,
    Star: RadialModel,
    Shell: ShellModel,
    Torus: TorusModel,
    Capsule: CapsuleModel,
    Solid: SolidModel,
}


def model_of(domain: Domain) -> Model:
    if (shape := type(domain)) not in MODELS:
        raise InputError(
            f"the reference cannot mesh a {shape.__name__}; use the operator, or list the shape in MODELS, "
            "in fbno_reference/mesh/models.py"
        )
    return MODELS[shape](domain)
