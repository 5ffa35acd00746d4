"""One problem on one mesh: Picard's map T(u) = w_g + G[alpha(., u) - f0] and its derivative."""

import numpy as np
from mpi4py import MPI

from fbno_problem import Problem, SolveError
from fbno_problem.ranks import on_every_rank

from ..arrays import Floats
from ..mesh.curved import CurvedMesh
from ..mesh.curving import quality
from ..mesh.element import quadrature_rule
from ..parallel import summed
from .expressions import FamilyField
from .forms import make_space, stiffness
from .linear import LinearSolver, Method
from .loads import Loads, diffusion_unit


class System:
    """Arrays of nodal values have the shape (members, nodes). Every method is collective."""

    def __init__(self, problem: Problem, mesh: CurvedMesh, comm: MPI.Intracomm, method: Method) -> None:
        if inverted := int((~(quality(mesh) > 0)).sum()):
            raise SolveError(f"{inverted} of {len(mesh.cells)} cells of degree {mesh.degree} are inverted")
        self.problem, self.mesh, self.comm = problem, mesh, comm
        space = make_space(mesh, comm)
        gamma = problem.gamma[np.ix_(mesh.frame.axes, mesh.frame.axes)] / diffusion_unit(problem)
        self.linear = LinearSolver(stiffness(mesh, space, gamma), space.owned_nodes, mesh.on_boundary, method)
        shape = mesh.element
        rule = quadrature_rule(shape.dimension, shape.quadrature_degree)
        self.loads = on_every_rank(comm, lambda: Loads(problem, mesh, rule, np.sort(space.cells)))
        self._g = FamilyField(
            problem.g, problem.parameter_names, mesh.frame.to_space(mesh.nodes[mesh.on_boundary])
        )
        self.volumes = mesh.measure(quadrature_rule(shape.dimension, shape.dimension))[1].sum(axis=1)
        self._lumped = np.bincount(mesh.cells.ravel(), np.repeat(self.volumes / shape.size, shape.size))

    def linear_part(self, parameters: Floats) -> Floats:
        """w_g - G f0."""
        boundary = np.zeros((len(parameters), len(self.mesh.nodes)))
        boundary[:, self.mesh.on_boundary] = self._g(parameters)
        return self.linear.solve(summed(self.comm, -self.loads.source(parameters)), boundary)

    def green(self, loads: Floats) -> Floats:
        """G applied to loads of which each rank holds its own cells' share."""
        return self.linear.solve(summed(self.comm, loads))

    def nonlinear_part(self, u: Floats) -> Floats:
        """G alpha(., u)."""
        return self.green(self.loads.reaction(u))

    def norm(self, u: Floats) -> Floats:
        """Close to the L2 norm, and cheap."""
        return np.asarray(np.sqrt(np.einsum("mn,mn,n->m", u, u, self._lumped)))
