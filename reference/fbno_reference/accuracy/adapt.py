"""Choosing the mesh and the degree for eps: raise the degree while that pays, then grade the mesh."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np
from mpi4py import MPI

from fbno_problem import AccuracyError, Problem, Progress, SolveError
from fbno_problem.domains import show_point
from fbno_problem.ranks import on_first_rank

from ..arrays import Floats
from ..discretisation import DEGREES, Result
from ..mesh.curved import CurvedMesh
from ..solver.linear import Method
from ..symmetry import require_symmetry
from .ladder import ROUNDING, RUNGS, Assessment, Ladder
from .mesher import Mesher
from .strategy import LEAST_GROWTH, Shortfall, degree_steps, size_factors
from .unseen import SHARED_CELLS, Places, cells_needed

# The default limit for each rank. In three dimensions it takes a few minutes and up to 8 GB.
UNKNOWNS_PER_RANK = 300_000
MAX_ROUNDS = 20
# Unseen features are meshed if they may cause this share of eps. It is small, so that estimates stay sharp.
UNSEEN_SHARE = 0.05
# For many members a high degree on few cells is cheapest, so a forecast first tries cells larger by this factor.
FORECAST_COARSENING = 1.5


@dataclass(frozen=True)
class Choice:
    """The best discretisation tried, and the members on it. It meets eps unless `limit` says why not."""

    meshes: list[CurvedMesh]
    assessment: Assessment
    linear_solver: str
    contraction: Floats = field(default_factory=lambda: np.zeros(0))
    gradient_estimate: Floats = field(default_factory=lambda: np.zeros(0))
    """Both are measured only if it meets eps."""
    limit: str = ""
    exhausted: bool = False
    """Whether refinement ended short of its aim, which for a u with an offset is below eps."""

    @property
    def is_forecast(self) -> bool:
        """Whether the meshes are of higher degrees than were assessed."""
        return len(self.meshes[-1].nodes) > len(self.assessment.result.last.T)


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
    forecast: bool = False,
) -> Choice:
    """Refine until every member meets eps, or one is unsolvable and may not be skipped. Collective.

    `forecast` is for a caller who wants the meshes alone, and checks each member on them. Degrees that regular
    convergence shows to be enough are then returned untried.
    """
    on_first_rank(comm, lambda: require_symmetry(problem, parameters))
    budget = max_unknowns or UNKNOWNS_PER_RANK * comm.size
    say = progress or (lambda _: None)
    usual = _Refinement(
        problem, parameters, eps, Mesher(problem, comm, budget), say, skip_unsolvable, forecast
    )
    say("meshing")
    if forecast:
        coarse = replace(usual, mesher=Mesher(problem, comm, budget, FORECAST_COARSENING), degrees_only=True)
        with suppress(SolveError):  # some domains have no valid mesh of so few cells
            if choice := coarse.raise_degree(linear_solver):
                return choice
    return usual.run(linear_solver)


@dataclass
class _Refinement:
    problem: Problem
    parameters: Floats
    eps: float
    mesher: Mesher
    say: Progress
    skip_unsolvable: bool
    forecast: bool
    degrees_only: bool = False
    """Whether to stay on the first mesh, go up to any degree, and give up on a problem that is not plain."""
    rounds: int = 0

    @property
    def first_degree(self) -> int:
        return DEGREES[self.mesher.model.dimension][RUNGS - 1]

    def ladder(self, top: int, linear_solver: Method) -> Ladder:
        meshes = [self.mesher.curved(p) for p in range(top - RUNGS + 1, top + 1)]
        return Ladder(self.problem, meshes, self.mesher.comm, linear_solver)

    def raise_degree(self, linear_solver: Method) -> Choice | None:
        """On the first mesh alone. None if that is not enough."""
        self.mesher.remesh(None)
        if not self.mesher.allows(self.first_degree):
            return None
        with self.ladder(self.first_degree, linear_solver) as ladder:
            choice = self.climb(ladder, None)
        return choice if choice and (choice.is_forecast or self.done(choice.assessment)) else None

    def run(self, linear_solver: Method) -> Choice:
        mesher, eps = self.mesher, self.eps
        mesher.remesh(None)
        degree, least = self.first_degree, np.inf
        if (room := mesher.room(degree)) < 1:
            raise AccuracyError(
                f"the coarsest mesh of this domain needs {mesher.budget / room:,.0f} unknowns, and the limit is "
                f"{mesher.budget:,}; remove its smallest features, or use more MPI ranks"
            )
        choice = None
        while True:
            self.rounds += 1
            with self.ladder(degree, linear_solver) as ladder:
                if (latest := self.climb(ladder, choice)) is None:
                    continue
            choice, found = latest, latest.assessment
            if self.done(found) or choice.is_forecast:
                return choice
            # The last mesh need not be the best, since it may be too large for the degree that finishes the job.
            shortfall = Shortfall.of(found, choice.meshes[-1], eps)
            stalled = shortfall.excess > least / 2
            if shortfall.excess <= least:
                least, best = shortfall.excess, choice
            # The margin, and the further digits for a u with an offset, are taken only as far as they come.
            meets_eps = self.meets_eps(best.assessment)
            if (meets_eps and stalled) or (limit := self.refine(found, shortfall)):
                return replace(best, limit="" if meets_eps else limit, exhausted=True)
            degree = mesher.working_degree

    def climb(self, ladder: Ladder, earlier: Choice | None) -> Choice | None:
        """Raise the degree while that pays. None on giving up, or if the mesh has been graded to features."""
        parameters, eps = self.parameters, self.eps
        start = ladder.carried_over(earlier.meshes[-1], earlier.assessment) if earlier else None
        results: list[Result] = ladder.solve(parameters, eps, start=start)
        while True:
            found, mesh = ladder.assess(parameters, results, locate=True), ladder.top.mesh
            error = found.estimate[~found.unsolvable].max(initial=0)
            self.say(
                f"degree {mesh.degree}, {len(mesh.cells):,} cells, {len(mesh.nodes):,} unknowns: error {error:.1e}"
            )
            if (self.degrees_only and not found.plain) or self.graded_to_unseen(found):
                return None
            if self.done(found):
                break
            shortfall = Shortfall.of(found, mesh, eps, many=self.degrees_only)
            higher = range(mesh.degree + 1, mesh.degree + 1 + degree_steps(shortfall))
            if not (meshes := [*map(self.mesher.curved, takewhile(self.mesher.allows, higher))]):
                break
            if self.forecast and shortfall.at(meshes[-1].degree).excess <= 1 and shortfall.regular:
                meshes = [*(rung.mesh for rung in ladder.rungs[len(meshes) :]), *meshes]
                self.say(f"degree {meshes[-1].degree}, {len(meshes[-1].nodes):,} unknowns should meet eps")
                return Choice(meshes, found, ladder.top.system.linear.method)
            ladder.climb(meshes)
            results = ladder.solve(
                parameters, eps, results[len(meshes) :] if found.branch_is_sure.all() else ()
            )
        choice = Choice([rung.mesh for rung in ladder.rungs], found, ladder.top.system.linear.method)
        if self.forecast or not self.meets_eps(found):
            return choice
        gradients = ladder.gradient_estimate(results, found)
        return replace(choice, contraction=ladder.contraction(results, found), gradient_estimate=gradients)

    def meets_eps(self, found: Assessment) -> bool:
        return bool((found.unsolvable | (found.estimate <= self.eps)).all())

    def done(self, found: Assessment) -> bool:
        met = found.unsolvable | (found.excess(self.eps) <= 1)
        return bool(met.all() or (found.unsolvable.any() and not self.skip_unsolvable))

    def graded_to_unseen(self, found: Assessment) -> bool:
        """Whether the mesh has just been graded to features that it did not see and that may matter."""
        if self.rounds >= MAX_ROUNDS or len(self.mesher.refused):
            return False
        matter = (found.unseen_error > UNSEEN_SHARE * found.aim(self.eps)) & ~found.unsolvable
        return self.mesher.resolve(found.unseen[matter[found.unseen.members]])

    def refine(self, found: Assessment, shortfall: Shortfall) -> str:
        """Make the next mesh, or say why there is none."""
        mesher = self.mesher
        too_many = f"would pass the limit of {mesher.budget:,} unknowns, which grows with MPI ranks"
        if self.eps < found.estimate[~found.unsolvable].max() < 10 * ROUNDING:
            return "rounding in double precision allows no better"
        if self.rounds >= MAX_ROUNDS:
            return f"{MAX_ROUNDS} rounds of refinement did not get there"
        if len(mesher.refused) and found.unseen_error.max() > self.eps:
            frame, worst = mesher.model.frame, found.unseen.masses.argmax()
            width, place = (
                found.unseen.widths[worst] * frame.scale,
                frame.to_space(found.unseen.centres[worst]),
            )
            return (
                f"a mesh for the data's feature of width {width:.1g} near {show_point(place, 4)} {too_many}"
            )
        # Indicators take several rounds to close in on a peak. Its place and width tell at once.
        peaks = Places.of(self.problem, self.parameters).features
        if cells_needed(peaks) <= SHARED_CELLS[mesher.model.dimension] and mesher.resolve(peaks):
            return ""
        if (growth := mesher.room(mesher.working_degree) / LEAST_GROWTH) >= LEAST_GROWTH:
            mesher.remesh(size_factors(shortfall, growth), insist=shortfall.plain and shortfall.smooth)
            if mesher.allows(mesher.working_degree):
                return ""
        return f"a finer mesh {too_many}"
