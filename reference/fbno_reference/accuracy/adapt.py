"""Choosing the mesh and the degree for eps: raise the degree while that pays, then grade the mesh."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from mpi4py import MPI
from scipy.optimize import brentq

from fbno_problem import Problem, Progress

from ..arrays import Floats
from ..discretisation import DEGREES
from ..mesh.curved import CurvedMesh
from ..mesh.curving import quality
from ..mesh.generate import Generated, Sizes, generate
from ..mesh.models import model_of
from ..parallel import on_first_rank
from ..solver.linear import Method
from ..symmetry import require_symmetry
from .ladder import ROUNDING, RUNGS, Assessment, Ladder

# The default limit for each rank. At degree 6 in three dimensions it takes about a minute and 6 GB.
UNKNOWNS_PER_RANK = 300_000
# Meshes are graded at this degree. Higher ones only finish the job: they are wasted on rough solutions.
WORKING_DEGREE = {2: 7, 3: 6}
# A degree that shrinks the error by less than this is meeting a singularity or unresolved data.
SMOOTH_RATIO = 0.25
# A new mesh aims this far below eps, because one more round costs more than some spare cells.
AIM = 0.5
# In one round, indicators can be trusted this far.
SMALLEST_FACTOR, GREATEST_GROWTH = 0.4, 3.0
LEAST_GROWTH = 1.15
BLIND_FACTOR = 0.75
MAX_ROUNDS = 20


@dataclass(frozen=True)
class Choice:
    """The last discretisation tried, and the members on it. It meets eps unless `limit` says why not."""

    meshes: list[CurvedMesh]
    assessment: Assessment
    contraction: Floats
    linear_solver: str
    limit: str


class _Mesher:
    """Meshes on rank 0, and sends each curved mesh to all."""

    def __init__(self, problem: Problem, comm: MPI.Intracomm) -> None:
        self.model, self.comm = model_of(problem.domain), comm
        self._mesh: Generated

    def remesh(self, factors: Floats | None) -> None:
        def work() -> None:
            sizes = Sizes(self.model.coarsest) if factors is None else self._mesh.refined_sizes(factors)
            self._mesh = generate(self.model, sizes, WORKING_DEGREE[self.model.dimension])

        on_first_rank(self.comm, work)

    def curved(self, degree: int) -> CurvedMesh:
        return on_first_rank(self.comm, lambda: self._mesh.straight.curved(degree))

    def unknowns(self, degree: int) -> int:
        return on_first_rank(self.comm, lambda: self._mesh.straight.unknowns(degree))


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
    budget = max_unknowns or UNKNOWNS_PER_RANK * comm.size
    say = progress or (lambda _: None)
    mesher = _Mesher(problem, comm)
    dimension = mesher.model.dimension
    degree = lowest = DEGREES[dimension][RUNGS - 1]
    say(f"meshing the {problem.domain.shape}")
    mesher.remesh(None)
    for attempt in range(1, MAX_ROUNDS + 1):
        meshes = [mesher.curved(p) for p in range(degree - RUNGS + 1, degree + 1)]
        with Ladder(problem, meshes, comm, linear_solver) as ladder:
            results = ladder.solve(parameters, eps)
            while True:
                found, mesh = ladder.assess(parameters, results, locate=True), ladder.top.mesh
                open_ = (found.estimate > eps) & ~found.unsolvable
                worst = int(np.where(found.unsolvable, 0, found.estimate).argmax())
                error, ratio = found.estimate[worst], found.ratio[worst]
                say(
                    f"degree {mesh.degree}, {len(mesh.cells):,} cells, {len(mesh.nodes):,} unknowns: error {error:.1e}"
                )
                finished = not open_.any() or (found.unsolvable.any() and not skip_unsolvable)
                if finished or not _degree_pays(mesh, error / eps, ratio):
                    break
                if (
                    mesher.unknowns(mesh.degree + 1) > budget
                    or not quality(higher := mesher.curved(mesh.degree + 1)).min() > 0
                ):
                    break
                ladder.climb(higher)
                results = ladder.solve(parameters, eps, results[1:])
            limit = ""
            if not finished and not (
                limit := _limit(error, attempt, mesher.unknowns(WORKING_DEGREE[dimension]), budget)
            ):
                room = budget / mesher.unknowns(WORKING_DEGREE[dimension])
                mesher.remesh(
                    _size_factors(found, open_, mesh, eps, ratio, min(room / LEAST_GROWTH, GREATEST_GROWTH))
                )
                fitting = [
                    p for p in range(lowest, WORKING_DEGREE[dimension] + 1) if mesher.unknowns(p) <= budget
                ]
                degree = max(fitting, default=0)
                limit = "" if fitting else _limit(error, attempt, budget, budget)
            if finished or limit:
                meshes = [rung.mesh for rung in ladder.rungs]
                return Choice(
                    meshes, found, ladder.contraction(results), ladder.top.system.linear.method, limit
                )
    raise AssertionError("the last round always has a limit")


def _degree_pays(mesh: CurvedMesh, excess: float, ratio: float) -> bool:
    """Whether to raise the degree, with an error of `excess` times eps."""
    dimension = mesh.element.dimension
    spare = DEGREES[dimension][-1] - mesh.degree
    steps = spare if ratio < SMOOTH_RATIO else min(spare, 1)
    return mesh.degree < WORKING_DEGREE[dimension] or bool(spare and excess * ratio**steps < 1)


def _limit(error: float, attempt: int, unknowns: int, budget: int) -> str:
    if error < 10 * ROUNDING:
        return "rounding in double precision allows no better"
    if unknowns * LEAST_GROWTH**2 > budget:
        return f"a finer mesh would pass the limit of {budget:,} unknowns, which grows with mpiexec's ranks"
    return f"{MAX_ROUNDS} rounds of refinement did not get there" if attempt == MAX_ROUNDS else ""


def _size_factors(
    found: Assessment, open_: Any, mesh: CurvedMesh, eps: float, ratio: float, growth: float
) -> Floats:
    """Factors on the cell sizes that reach eps with the fewest cells, by spreading the error evenly."""
    d, p = mesh.element.dimension, WORKING_DEGREE[mesh.element.dimension]
    squares = found.indicators[open_] * (found.estimate[open_, None] / eps) ** 2
    if not np.isfinite(squares).all():
        return np.full(len(mesh.cells), max(BLIND_FACTOR, growth ** (-1 / d)))
    # An error like h^s near a singular edge falls like p^(-2s). A smooth one can count on another degree.
    order = np.clip(np.log(max(ratio, ROUNDING)) / (2 * np.log(1 - 1 / mesh.degree)), 2, p + 1)
    target = (AIM / (max(ratio, SMOOTH_RATIO / 2) if ratio < SMOOTH_RATIO else 1)) ** 2
    target = min(target, AIM**2 * squares.sum(axis=1).max())
    shape = np.maximum(squares.max(axis=0) / squares.max(), ROUNDING**2) ** (-1 / (2 * order + d))

    def factors(level: float) -> Floats:
        return np.asarray(np.clip(np.exp(level) * shape, SMALLEST_FACTOR, 1))

    def slack(level: float) -> float:
        """Positive while cells may and need to shrink further."""
        error = (squares @ factors(level) ** (2 * order)).max()
        return float(min(error / target - 1, growth / np.mean(factors(level) ** -d) - 1))

    return factors(brentq(slack, np.log(SMALLEST_FACTOR / shape.max()), 0, xtol=1e-3))
