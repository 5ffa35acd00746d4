"""One member by Newton's method with LU, written as in the DOLFINx tutorials.

It shares the mesh with the reference and nothing else, so it is both the slow peer in benchmarks and an
independent check of the reference's loads and iteration.
"""

from typing import Any

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem.petsc import NonlinearProblem
from mpi4py import MPI

from fbno_problem import Problem, SolveError, coordinates

from .arrays import Floats
from .mesh.curved import CurvedMesh
from .solver.expressions import FamilyField
from .solver.forms import make_space, measure

UFL_FUNCTIONS = {
    **{
        name: getattr(ufl, name)
        for name in ("sin", "cos", "tan", "exp", "sqrt", "sinh", "cosh", "tanh", "sign")
    },
    "log": ufl.ln,
    "abs": abs,
    "min": ufl.min_value,
    "max": ufl.max_value,
    "pow": lambda base, power: (
        base ** (int(power) if isinstance(power, float) and power.is_integer() else power)
    ),
}


class TutorialNewton:
    """The forms are compiled once; each `solve` assembles and factors in every Newton step."""

    def __init__(self, problem: Problem, curved: CurvedMesh, tolerance: float = 1e-8) -> None:
        space, frame = make_space(curved, MPI.COMM_SELF), curved.frame
        functions, domain = space.functions, space.functions.mesh
        self._nodes = space.nodes
        self._u, self._g = fem.Function(functions), fem.Function(functions)
        self._parameters = [fem.Constant(domain, 0.0) for _ in problem.parameter_names]
        self._fixed = np.flatnonzero(curved.on_boundary[space.nodes]).astype(np.int32)
        boundary = frame.to_space(curved.nodes[space.nodes[self._fixed]])
        self._boundary_values = FamilyField(problem.g, problem.parameter_names, boundary)

        y, x = ufl.SpatialCoordinate(domain), [ufl.as_ufl(at) for at in frame.origin.tolist()]
        for k, axis in enumerate(frame.axes):
            x[axis] += frame.scale * y[k]
        symbols: dict[str, Any] = dict(zip(coordinates(problem.dimension), x, strict=True))
        symbols |= dict(zip(problem.parameter_names, self._parameters, strict=True), u=self._u)
        source = (problem.f0 - problem.alpha).translate(symbols, UFL_FUNCTIONS)
        gamma = fem.Constant(domain, problem.gamma[np.ix_(frame.axes, frame.axes)] / frame.scale**2)
        v, (density, dx) = ufl.TestFunction(functions), measure(curved, space)
        self._problem = NonlinearProblem(
            density * (ufl.inner(gamma * ufl.grad(self._u), ufl.grad(v)) + source * v) * dx,
            self._u,
            bcs=[fem.dirichletbc(self._g, self._fixed)],
            petsc_options_prefix="fbno_tutorial_",
            petsc_options={
                "snes_linesearch_type": "none",
                "snes_rtol": tolerance,
                "ksp_type": "preonly",
                "pc_type": "lu",
                "pc_factor_mat_solver_type": "mumps",
            },
        )

    def solve(self, parameters: Floats) -> Floats:
        """One member's coefficients, from its row of parameters."""
        for constant, value in zip(self._parameters, parameters, strict=True):
            constant.value = value
        self._g.x.array[self._fixed] = self._boundary_values(parameters[None])[0]
        self._u.x.array[:] = 0
        self._problem.solve()
        if (reason := self._problem.solver.getConvergedReason()) <= 0:
            raise SolveError(f"Newton's method from zero did not converge (SNES reason {reason})")
        coefficients = np.empty(len(self._nodes))
        coefficients[self._nodes] = self._u.x.array
        return coefficients
