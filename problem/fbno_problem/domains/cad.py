"""Solids in STEP and BREP files, by way of gmsh, which is imported only when it is needed."""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..arrays import Array
from ..errors import InputError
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
# Silent, on one thread so that meshes are reproducible, and with errors raised as exceptions.
SESSION_OPTIONS = {"General.Terminal": 0, "General.NumThreads": 1, "General.AbortOnError": 2}
# Always set, because OpenCASCADE remembers the last unit that it was given, even from an earlier session.
STEP_UNIT = "MM"
SizeAt = Callable[[int, tuple[float, ...], float], float]
"""The cell size, from an entity's dimension, a point in it and the size that gmsh would take."""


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
    """gmsh with an empty model, and its default options but for these.

    A caller's own session changes nothing here, and its model and options are left as they were.
    """
    try:
        import gmsh
    except (ImportError, OSError) as error:
        raise InputError(f"this needs gmsh, which did not load ({error}); run: pip install gmsh") from None
    with _without_stdout(), ExitStack() as held:
        if gmsh.isInitialized():
            held.enter_context(_borrowed(gmsh))
        else:
            gmsh.initialize(readConfigFiles=False, interruptible=False)
            held.callback(gmsh.finalize)
        for name, value in {**SESSION_OPTIONS, **options}.items():
            gmsh.option.setNumber(name, value)
        gmsh.option.setString("Geometry.OCCTargetUnit", STEP_UNIT)
        gmsh.model.add("fbno")
        held.callback(gmsh.model.remove)
        yield gmsh


@contextmanager
def _borrowed(gmsh: Any) -> Iterator[None]:
    """Put a running session's options aside. Only a file that gmsh writes tells which ones were changed."""
    with TemporaryDirectory() as folder:
        gmsh.write(str(listing := Path(folder, "changed.opt")))
        settings = listing.read_text("latin-1")
    changed = re.findall(r"^([A-Z]\w+(?:\[\d+\])?\.[\w.]+) = (.)", settings, re.MULTILINE)
    kinds = {name: {'"': "String", "{": "Color"}.get(opening, "Number") for name, opening in changed}
    values = {name: getattr(gmsh.option, f"get{kind}")(name) for name, kind in kinds.items()}
    current = gmsh.model.getCurrent()
    try:
        gmsh.option.restoreDefaults()
        yield
    finally:
        gmsh.option.restoreDefaults()
        for name, value in values.items():
            getattr(gmsh.option, f"set{kinds[name]}")(name, *(value if kinds[name] == "Color" else [value]))
        gmsh.model.setCurrent(current)


def generate_mesh(gmsh: Any, dimension: int, size_at: SizeAt = lambda _, __, size: size) -> str:
    """Mesh the model, and return gmsh's complaint if it fails.

    ctypes swallows what a callback raises, Ctrl-C included. So that is kept, and raised once gmsh has stopped.
    """
    raised: list[BaseException] = []

    def keeping(function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except BaseException as error:
            raised.append(error)

    def callback(entity_dimension: int, _: int, x: float, y: float, z: float, size: float) -> float:
        found = keeping(size_at, entity_dimension, (x, y, z), size)
        return 0.0 if raised else float(found)  # gmsh stops at a size that is not positive

    gmsh.model.mesh.setSizeCallback(callback)
    with ExitStack() as held:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is threading.main_thread() and callable(handler):
            held.callback(signal.signal, signal.SIGINT, handler)
            signal.signal(signal.SIGINT, lambda *arguments: keeping(handler, *arguments))
        try:
            gmsh.model.mesh.generate(dimension)
            failure = ""
        except Exception as error:  # gmsh raises no narrower class
            failure = str(error) or "no reason is given"
    if raised:
        raise raised[0]
    return failure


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
        if failure := generate_mesh(gmsh, 2):
            raise InputError(f"has a face that gmsh cannot mesh ({failure}); heal it and export again")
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
    largest = norm(patches.centre_normals).argmax()
    beyond = patches.centres[largest] + STEP_OFF * unit(patches.centre_normals)[largest]
    if gmsh.model.isInside(*gmsh.model.getEntities(3)[0], beyond):
        patches = Patches(np.linalg.solve(monomials(places[:, ::-1]), nodes))
        vertices = vertices[:, [0, 2, 1]]
    _, at_corners = patches.at(np.repeat(np.arange(len(nodes)), 3), np.tile(CORNERS, (len(nodes), 1)))
    return patches.coefficients, vertices.ravel(), unit(at_corners)
