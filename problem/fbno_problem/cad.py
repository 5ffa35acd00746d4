"""Solids in STEP and BREP files, by way of gmsh, which is imported only when it is needed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Array
from .errors import InputError
from .patches import CORNERS, DEGREE, Indices, Patches, monomials
from .sampling import norm, unit

FORMATS = {".step": "step", ".stp": "step", ".brep": "brep", ".brp": "brep"}
# Quartic patches of this size, in the solid's sizes, follow spheres and cylinders to 4e-7.
PATCH_OPTIONS: dict[str, float] = {
    "Mesh.ElementOrder": DEGREE,
    "Mesh.MeshSizeMax": 0.1,
    "Mesh.MeshSizeMin": 0.005,
    "Mesh.MeshSizeFromCurvature": 32,
    "Mesh.MeshSizeFromPoints": 0,
}
# Radians. Exporters leave tangent faces up to about a degree apart.
KINK = 0.035
# In sizes: well above the patches' error, and below the thickness of a wall.
STEP_OFF = 1e-4


@contextmanager
def _without_stdout() -> Iterator[None]:
    """OpenCASCADE and Netgen print past gmsh's logger, which would spoil a command's JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


@contextmanager
def gmsh_session(options: dict[str, float]) -> Iterator[Any]:
    """gmsh with an empty model, silent and on one thread so that its meshes are reproducible.

    A caller's own session, model and options are left as they were.
    """
    try:
        import gmsh
    except (ImportError, OSError) as error:
        raise InputError(f"this needs gmsh, which did not load ({error}); run: pip install gmsh") from None
    borrowed = gmsh.isInitialized()
    if not borrowed:
        gmsh.initialize(readConfigFiles=False, interruptible=False)
    options = {"General.Terminal": 0, "General.NumThreads": 1, **options}
    before = {name: gmsh.option.getNumber(name) for name in options}
    current = gmsh.model.getCurrent()
    try:
        for name, value in options.items():
            gmsh.option.setNumber(name, value)
        gmsh.model.add("fbno")
        with _without_stdout():
            yield gmsh
    finally:
        if borrowed:
            gmsh.model.remove()
            gmsh.model.setCurrent(current)
            for name, value in before.items():
                gmsh.option.setNumber(name, value)
        else:
            gmsh.finalize()


@contextmanager
def opened_solid(path: Path, middle: Array, size: float, options: dict[str, float]) -> Iterator[Any]:
    """gmsh holding the file's one solid, in the coordinates (x - middle) / size."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"must end in one of {', '.join(FORMATS)}")
    with gmsh_session({"Geometry.OCCScaling": 1 / size, **options}) as gmsh:
        occ = gmsh.model.occ
        try:
            occ.importShapes(str(path), format=FORMATS[path.suffix.lower()])
        except Exception as error:  # gmsh raises no narrower class
            raise InputError(f"is not a readable STEP or BREP file ({error}); export it again") from None
        solids = occ.getEntities(3)
        if len(solids) != 1:
            raise InputError(f"holds {len(solids)} solids; export one, closed and fused")
        occ.translate(solids, *(-middle / size))
        for dimension in (2, 1, 0):  # removes only what is no part of the solid
            occ.remove(occ.getEntities(dimension))
        occ.synchronize()
        yield gmsh


def read_patches(path: Path) -> tuple[Array, bool]:
    """The solid's boundary as coefficients for `Patches`, and whether its normal is continuous."""
    with opened_solid(path, np.zeros(3), 1, {}) as gmsh:
        box = np.reshape(gmsh.model.getBoundingBox(*gmsh.model.getEntities(3)[0]), (2, 3))
    middle, size = box.mean(axis=0), float(np.ptp(box, axis=0).max() / 2)
    with opened_solid(path, middle, size, PATCH_OPTIONS) as gmsh:
        try:
            gmsh.model.mesh.generate(2)
        except Exception as error:
            raise InputError(
                f"has a face that gmsh cannot mesh ({error}); heal it and export again"
            ) from None
        faces = [_face_patches(gmsh, face) for _, face in gmsh.model.getEntities(2)]
    coefficients, vertices, normals = (np.concatenate(arrays) for arrays in zip(*faces, strict=True))
    mean = np.zeros((int(vertices.max()) + 1, 3))
    np.add.at(mean, vertices, normals)
    smooth = norm(normals - unit(mean[vertices])).max() < KINK / 2
    coefficients *= size
    coefficients[:, 0] += middle
    return coefficients, bool(smooth)


def _face_patches(gmsh: Any, face: int) -> tuple[Array, Indices, Array]:
    """A face's outward patches, and the vertex and the unit normal at each of their corners."""
    kind = gmsh.model.mesh.getElementType("Triangle", DEGREE)
    places = np.reshape(gmsh.model.mesh.getElementProperties(kind)[4], (-1, 2))
    tags, nodes, _ = gmsh.model.mesh.getNodesByElementType(kind, face, False)
    if not len(tags):
        raise InputError(f"has a face, number {face}, that gmsh cannot mesh; heal it and export again")
    nodes, vertices = nodes.reshape(-1, len(places), 3), tags.reshape(-1, len(places))[:, :3].astype(np.int64)
    # The file's own orientation of a face cannot be trusted, so step off its largest patch and ask.
    patches = Patches(np.linalg.solve(monomials(places), nodes))
    everywhere = np.arange(len(nodes))
    centres, normals = patches.at(everywhere, np.full((len(nodes), 2), 1 / 3))
    largest = norm(normals).argmax()
    beyond = centres[largest] + STEP_OFF * unit(normals)[largest]
    if gmsh.model.isInside(*gmsh.model.getEntities(3)[0], beyond):
        patches, vertices = (
            Patches(np.linalg.solve(monomials(places[:, ::-1]), nodes)),
            vertices[:, [0, 2, 1]],
        )
    _, at_corners = patches.at(np.repeat(everywhere, 3), np.tile(CORNERS, (len(nodes), 1)))
    return patches.coefficients, vertices.ravel(), unit(at_corners)
