"""The time for (Y, Z) of 64 members on 1,000 paths, from solutions that each solver has already found.

OMP_NUM_THREADS=1 ./run python benchmarks/fbsde_speed.py [FILE]

"""

import sys
from pathlib import Path

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from mpi4py import MPI

import fbno_operator
import fbno_problem
import fbno_reference
from fbno_operator.fbsde import FBNO
from fbno_problem import Array
from fbno_reference.solver.forms import make_space
from shared import seconds

MEMBERS, PATHS, EPS = 64, 1000, 1e-4
DOLFINX_POINTS = 5000  # its cost is linear in points and in members, and the whole takes many minutes
STUDY = Path(__file__).parents[1] / "fbno/examples/ball.toml"


def dolfinx_seconds(truth: fbno_reference.Solutions, points: Array) -> float:
    """For one member, by `Function.eval` of u and of its gradient. Finding the cells is not charged."""
    part = truth.parts[0]
    mesh, space = part.mesh, make_space(part.mesh, MPI.COMM_SELF)
    domain, inner = space.functions.mesh, mesh.frame.to_mesh(points)
    cells = np.argsort(space.cells)[part.locator.locate(inner)[0]].astype(np.int32)
    element = basix.ufl.element("DG", domain.basix_cell(), mesh.degree, shape=(inner.shape[1],))
    u, gradient = fem.Function(space.functions), fem.Function(fem.functionspace(domain, element))
    u.x.array[:] = part.coefficients[0, space.nodes]
    gradient.interpolate(fem.Expression(ufl.grad(u), gradient.function_space.element.interpolation_points))
    inner = np.pad(inner, ((0, 0), (0, 3 - inner.shape[1])))
    expected = truth.evaluate(points)[0]
    np.testing.assert_allclose(u.eval(inner, cells)[:, 0], expected, atol=EPS * np.abs(expected).max())
    return seconds(lambda: (u.eval(inner, cells), gradient.eval(inner, cells)))


def main() -> None:
    problem = fbno_problem.load(sys.argv[1] if sys.argv[1:] else STUDY)
    problem = problem.replace(family={**dict(problem.family), "size": MEMBERS})
    model = FBNO(fbno_operator.build(problem, EPS, grid=True))
    solutions = model.operator.solve_members(problem, range(MEMBERS))
    truth = fbno_reference.solve(problem, EPS, range(MEMBERS))
    paths = model.simulator.paths(problem.domain.middle, PATHS)
    some = paths.X[:: len(paths.X) // DOLFINX_POINTS]
    print(f"{MEMBERS} members, {len(paths.X):,} points, eps = {EPS:g}; reference: {truth.details}")
    scale = len(paths.X) / len(some)
    times = {
        "FBNO": seconds(lambda: model.along(solutions, paths)),
        "operator without cells (scaled)": scale * seconds(lambda: (solutions(some), solutions(some, 1))),
        "batched reference": seconds(lambda: (truth.evaluate(paths.X), truth.evaluate(paths.X, 1))),
        "DOLFINx eval (scaled)": MEMBERS * scale * dolfinx_seconds(truth, some),
    }
    for name, taken in times.items():
        print(f"{name:32} {taken:8.2f} s {taken / times['FBNO']:8.1f} x")


if __name__ == "__main__":
    main()
