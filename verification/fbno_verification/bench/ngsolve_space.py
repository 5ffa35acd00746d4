"""NGSolve's curved meshes and high-order elements, as the arrays that a batch needs."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import ngsolve
import numpy as np
from netgen import occ
from numpy.typing import NDArray
from scipy.sparse import csr_array

from fbno_problem import Array, Ball, Capsule, Domain, Ellipsoid, Shell, SolveError, Torus
from fbno_reference.mesh.element import HIGHEST_COMPACT_RULE, quadrature_rule

Integers = NDArray[np.int64]
# Cells to a radius of curvature: on the coarsest mesh, and at most. Netgen's default of 2 is for low degrees.
_LEAST_SAFETY, _MOST_SAFETY = 0.6, 1
_TRIAL_DEGREE = 4
_HEAP_BYTES = 10**8  # for one cell's matrix at the highest order


def _ball(radius: float, height: float = 0) -> Any:
    return occ.Sphere((0, 0, height), radius)


def _torus(torus: Torus) -> Any:
    plane = occ.WorkPlane(occ.Axes((torus.major_radius, 0, 0), n=occ.Y, h=occ.X))
    return plane.Circle(torus.minor_radius).Face().Revolve(occ.Axis((0, 0, 0), occ.Z), 360)


def _capsule(capsule: Capsule) -> Any:
    radius, half = capsule.radius, capsule.length / 2
    if not half:
        return _ball(radius)
    return occ.Cylinder((0, 0, -half), occ.Z, radius, 2 * half) + _ball(radius, half) + _ball(radius, -half)


SHAPES: dict[type[Domain], Callable[[Any], Any]] = {
    Ball: lambda ball: _ball(ball.radius),
    Shell: lambda shell: _ball(shell.outer_radius) - _ball(shell.inner_radius),
    Ellipsoid: lambda ellipsoid: occ.Ellipsoid(occ.Axes((0, 0, 0), n=occ.X, h=occ.Y), *ellipsoid.semi_axes),
    Torus: _torus,
    Capsule: _capsule,
}
"""In three dimensions, about the origin."""


def generate(domain: Domain, size: float) -> Any:
    """A mesh whose cells have at most this size, relative to the domain's."""
    geometry = occ.OCCGeometry(SHAPES[type(domain)](domain))
    safety = min(_LEAST_SAFETY / size, _MOST_SAFETY)
    try:
        mesh = ngsolve.Mesh(geometry.GenerateMesh(maxh=size * domain.size, curvaturesafety=safety))
    except Exception as error:  # Netgen's own class is not public
        raise SolveError(f"Netgen cannot mesh this domain ({error})") from None
    if not mesh.ne:
        raise SolveError("Netgen cannot mesh this domain")
    return mesh


def has_inverted_cells(mesh: Any) -> bool:
    """As several of Netgen's meshes of a torus have. The rule keeps off the edges, where sound cells may fold."""
    mesh.Curve(_TRIAL_DEGREE)
    points = mesh.MapToAllElements(ngsolve.IntegrationRule(ngsolve.ET.TET, 2 * _TRIAL_DEGREE), ngsolve.VOL)
    volumes = np.linalg.det(ngsolve.specialcf.JacobianMatrix(3, 3)(points).reshape(mesh.ne, -1, 3, 3))
    return bool((volumes.min(axis=1) * volumes.max(axis=1) <= 0).any())


def h1_space(mesh: Any, degree: int) -> Any:
    return ngsolve.H1(mesh, order=degree, dirichlet=".*", low_order_space=False)


class Cells:
    """The cells of the volume or of the boundary, with a quadrature rule.

    A cell's basis depends only on the order of its vertices' numbers. The cells are sorted by that, so that
    each run of them shares one table of the basis at the quadrature points.
    """

    def __init__(self, space: Any, domain: Domain, boundary: bool) -> None:
        mesh, kind, dimension = space.mesh, ngsolve.BND if boundary else ngsolve.VOL, 2 if boundary else 3
        # NGSolve's own rules of high degree are products, with three times the points of these.
        degree = max(min(2 * space.globalorder, HIGHEST_COMPACT_RULE[dimension]), 2 * space.globalorder - 3)
        points, weights = quadrature_rule(dimension, degree)
        self.space, self.ids = (
            space,
            sorted(map(ngsolve.ElementId, mesh.Elements(kind)), key=self._order(mesh)),
        )
        self.dofs: Integers = np.array([space.GetDofNrs(cell) for cell in self.ids])
        self.runs: list[tuple[slice, Array]] = []
        start = 0
        for _, (first, *others) in groupby(self.ids, self._order(mesh)):
            table = np.array([space.GetFE(first).CalcShape(*point) for point in points])
            self.runs.append((slice(start, start := start + 1 + len(others)), table))
        rule = ngsolve.IntegrationRule([tuple(point) for point in points], weights.tolist())
        mapped = (
            mesh.MapToAllElements(rule, kind).reshape(len(self.ids), -1)[[c.nr for c in self.ids]].ravel()
        )
        jacobians = ngsolve.specialcf.JacobianMatrix(3, dimension)(mapped).reshape(
            len(self.ids), -1, 3, dimension
        )
        self.weights: Array = weights * np.sqrt(np.linalg.det(jacobians.swapaxes(2, 3) @ jacobians))
        offsets = ngsolve.CF((ngsolve.x, ngsolve.y, ngsolve.z))(mapped)
        self.points: Array = domain.origin + offsets.reshape(len(self.ids), -1, 3)

    @staticmethod
    def _order(mesh: Any) -> Callable[[Any], list[int]]:
        return lambda cell: list(np.argsort([vertex.nr for vertex in mesh[cell].vertices]))

    def stiffness(self, gamma: Array) -> Array:
        """(cells, basis, basis)."""
        space, (u, v) = self.space, self.space.TnT()
        diffusion = ngsolve.CF(tuple(gamma.ravel().tolist()), dims=(3, 3))
        form = ngsolve.SymbolicBFI(diffusion * ngsolve.grad(u) * ngsolve.grad(v), bonus_intorder=2)
        return np.array(
            [
                form.CalcElementMatrix(space.GetFE(cell), space.mesh.GetTrafo(cell), _HEAP_BYTES).NumPy()
                for cell in self.ids
            ]
        )

    def mass(self) -> Array:
        """(cells, basis, basis)."""
        return np.concatenate([(table.T * self.weights[run, None]) @ table for run, table in self.runs])

    def evaluation(self, offsets: Array) -> csr_array:
        """From the cells' coefficients, flattened, to values at these offsets from the domain's origin."""
        found = self.space.mesh(*np.ascontiguousarray(offsets.T))
        if lost := (found["nr"] < 0).sum():
            raise SolveError(f"NGSolve finds {lost} of the points in no cell")
        places = np.argsort([cell.nr for cell in self.ids])[found["nr"]]
        values = [
            self.space.GetFE(self.ids[place]).CalcShape(point["x"], point["y"], point["z"])
            for place, point in zip(places, found, strict=True)
        ]
        size = self.dofs.shape[1]
        columns = places[:, None] * size + np.arange(size)
        starts = size * np.arange(len(found) + 1)
        return csr_array((np.ravel(values), columns.ravel(), starts), (len(found), self.dofs.size))
