"""Choosing the mesh and the degree for eps: raise the degree while that pays, then grade the mesh."""

from dataclasses import dataclass, field, replace

import numpy as np
from mpi4py import MPI

from fbno_problem import AccuracyError, Problem, Progress
from fbno_problem.ranks import on_first_rank

from ..arrays import Floats
from ..discretisation import DEGREES, Result
from ..mesh.curved import CurvedMesh
from ..mesh.curving import quality
from ..mesh.generate import Generated, Sizes, generate
from ..mesh.models import model_of
from ..solver.linear import Method
from ..symmetry import require_symmetry
from .ladder import ROUNDING, RUNGS, Assessment, Ladder
from .strategy import LEAST_GROWTH, WORKING_DEGREE, Shortfall, degree_pays, size_factors

# The default limit for each rank. In three dimensions it takes a few minutes and up to 8 GB.
UNKNOWNS_PER_RANK = 300_000
MAX_ROUNDS = 20


@dataclass(frozen=True)
class Choice:
    """The best discretisation tried, and the members on it. It meets eps unless `limit` says why not."""

    meshes: list[CurvedMesh]
    assessment: Assessment
    linear_solver: str
    contraction: Floats = field(default_factory=lambda: np.zeros(0))
    """Measured only if it meets eps."""
    limit: str = ""


class _Mesher:
    """Meshes on rank 0, and sends each curved mesh to all."""

    def __init__(self, problem: Problem, comm: MPI.Intracomm, budget: int) -> None:
        self.model, self.comm, self.budget = model_of(problem.domain), comm, budget
        self.working_degree = WORKING_DEGREE[self.model.dimension]
        self._mesh: Generated

    def remesh(self, factors: Floats | None) -> None:
        def work() -> None:
            sizes = Sizes(self.model.coarsest) if factors is None else self._mesh.refined_sizes(factors)
            self._mesh = generate(self.model, sizes, self.working_degree)

        on_first_rank(self.comm, work)

    def room(self, degree: int) -> float:
        """By what factor the unknowns of this degree could grow within the budget."""
        return self.budget / on_first_rank(self.comm, lambda: self._mesh.straight.unknowns(degree))

    def curved(self, degree: int) -> CurvedMesh:
        return on_first_rank(self.comm, lambda: self._mesh.straight.curved(degree))

    def allows(self, degree: int) -> bool:
        return self.room(degree) >= 1 and bool(quality(self.curved(degree)).min() > 0)


def adapt(
    problem: Problem,
    parameters: Floats,
    eps: float,
    *,
    comm: MPI.Intracomm = MPI.COMM_SELF,
    progress: Progress | None = None,
    linear_solver: Method = "auto",
    max_unknowns: int | None = None,
    skip_unsolvable: bool = False,
) -> Choice:
    """Refine until every member meets eps, or one is unsolvable and may not be skipped. Collective."""
    on_first_rank(comm, lambda: require_symmetry(problem, parameters))
    say = progress or (lambda _: None)
    mesher = _Mesher(problem, comm, max_unknowns or UNKNOWNS_PER_RANK * comm.size)

    def climb(ladder: Ladder) -> tuple[list[Result], Assessment, Shortfall | None]:
        results = ladder.solve(parameters, eps)
        while True:
            found, mesh = ladder.assess(parameters, results, locate=True), ladder.top.mesh
            error = found.estimate[~found.unsolvable].max(initial=0)
            size = f"degree {mesh.degree}, {len(mesh.cells):,} cells, {len(mesh.nodes):,} unknowns"
            say(f"{size}: error {error:.1e}")
            if error <= eps or (found.unsolvable.any() and not skip_unsolvable):
                return results, found, None
            shortfall = Shortfall.of(found, mesh, eps)
            if not (degree_pays(shortfall) and mesher.allows(mesh.degree + 1)):
                return results, found, shortfall
            ladder.climb(mesher.curved(mesh.degree + 1))
            results = ladder.solve(parameters, eps, results[1:])

    def refine(shortfall: Shortfall, rounds: int) -> str:
        """Make the next mesh, or say why there is none."""
        if shortfall.excess * eps < 10 * ROUNDING:
            return "rounding in double precision allows no better"
        if rounds == MAX_ROUNDS:
            return f"{MAX_ROUNDS} rounds of refinement did not get there"
        if (growth := mesher.room(mesher.working_degree) / LEAST_GROWTH) >= LEAST_GROWTH:
            mesher.remesh(size_factors(shortfall, growth))
            if mesher.allows(mesher.working_degree):
                return ""
        return f"a finer mesh would pass the limit of {mesher.budget:,} unknowns, which grows with MPI ranks"

    say("meshing")
    mesher.remesh(None)
    degree = DEGREES[mesher.model.dimension][RUNGS - 1]
    if (room := mesher.room(degree)) < 1:
        raise AccuracyError(
            f"the coarsest mesh of this domain needs {mesher.budget / room:,.0f} unknowns, and the limit is "
            f"{mesher.budget:,}; remove its smallest features, or use more MPI ranks"
        )
    rounds, least = 0, np.inf
    while True:
        rounds += 1
        meshes = [mesher.curved(p) for p in range(degree - RUNGS + 1, degree + 1)]
        with Ladder(problem, meshes, comm, linear_solver) as ladder:
            results, found, shortfall = climb(ladder)
            choice = Choice([rung.mesh for rung in ladder.rungs], found, ladder.top.system.linear.method)
            if not shortfall:
                return replace(choice, contraction=ladder.contraction(results))
        # The last mesh need not be the best, since it may be too large for the degree that finishes the job.
        if shortfall.excess <= least:
            least, best = shortfall.excess, choice
        if limit := refine(shortfall, rounds):
            return replace(best, limit=limit)
        degree = mesher.working_degree
