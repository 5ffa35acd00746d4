"""Choosing the mesh and the degree for eps: raise the degree while that pays, then grade the mesh."""

from dataclasses import dataclass, field, replace

import numpy as np
from mpi4py import MPI

from fbno_problem import AccuracyError, Problem, Progress
from fbno_problem.domain import show_point
from fbno_problem.features import Features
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
from .unseen import SHARED_CELLS, Places, cells_needed, sizes_at

# The default limit for each rank. In three dimensions it takes a few minutes and up to 8 GB.
UNKNOWNS_PER_RANK = 300_000
MAX_ROUNDS = 20
# Unseen features are meshed if they may cause this share of eps. It is small, so that estimates stay sharp.
UNSEEN_SHARE = 0.05
# A mesh is graded to features at most this often, each time with their places read from the last one,
# and with sizes that are smaller by this factor.
PLACEMENTS, PLACEMENT_FACTOR = 5, 0.8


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


class _Mesher:
    """Meshes on rank 0, and sends each curved mesh to all."""

    def __init__(self, problem: Problem, comm: MPI.Intracomm, budget: int) -> None:
        self.model, self.comm, self.budget = model_of(problem.domain), comm, budget
        self.working_degree = WORKING_DEGREE[self.model.dimension]
        self._mesh: Generated
        self._sizes = Sizes(self.model.coarsest)
        self._features = self.refused = Features.join([], self.model.dimension)

    def remesh(self, factors: Floats | None) -> None:
        def work() -> None:
            if factors is not None:
                self._sizes = self._mesh.refined_sizes(factors)
            self._mesh = generate(self.model, self._sizes, self.working_degree)

        on_first_rank(self.comm, work)

    def resolve(self, features: Features) -> bool:
        """Whether the mesh has been graded to these features. If that would pass the budget, `refused` has them."""

        def work() -> bool | None:
            before, wanted = self._mesh, Features.join([self._features, features], self.model.dimension)
            per_cell = before.straight.unknowns(self.working_degree) / len(before.straight.cells)
            if cells_needed(wanted) * per_cell > 2 * self.budget:
                return None
            for attempt in range(PLACEMENTS):
                sizes, resolved = sizes_at(wanted, self._mesh)
                if resolved:
                    break
                centres = np.vstack([self._sizes.centres, sizes.centres])
                values = np.concatenate([self._sizes.values, sizes.values * PLACEMENT_FACTOR**attempt])
                self._mesh = generate(
                    self.model, Sizes(self._sizes.largest, centres, values), self.working_degree
                )
                if self._mesh.straight.unknowns(self.working_degree) > self.budget:
                    self._mesh = before
                    return None
            self._features = wanted
            return self._mesh is not before

        changed = on_first_rank(self.comm, work) if len(features) else False
        if changed is None:
            self.refused = features
        return bool(changed)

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

    too_many = f"would pass the limit of {mesher.budget:,} unknowns, which grows with MPI ranks"

    def graded_to_unseen(found: Assessment) -> bool:
        """Whether the mesh has just been graded to features that it did not see and that may matter."""
        unseen, aim = found.unseen, UNSEEN_SHARE * found.aim(eps)
        matter = (np.bincount(unseen.members, unseen.masses, len(parameters)) > aim) & ~found.unsolvable
        return (
            rounds < MAX_ROUNDS and not len(mesher.refused) and mesher.resolve(unseen[matter[unseen.members]])
        )

    def climb(ladder: Ladder) -> tuple[list[Result], Assessment] | None:
        """Raise the degree while that pays. None if the mesh has been replaced."""
        results = ladder.solve(parameters, eps)
        while True:
            found, mesh = ladder.assess(parameters, results, locate=True), ladder.top.mesh
            error = found.estimate[~found.unsolvable].max(initial=0)
            size = f"degree {mesh.degree}, {len(mesh.cells):,} cells, {len(mesh.nodes):,} unknowns"
            say(f"{size}: error {error:.1e}")
            if graded_to_unseen(found):
                return None
            if done(found) or not (
                degree_pays(Shortfall.of(found, mesh, eps)) and mesher.allows(mesh.degree + 1)
            ):
                return results, found
            ladder.climb(mesher.curved(mesh.degree + 1))
            results = ladder.solve(parameters, eps, results[1:])

    def done(found: Assessment) -> bool:
        met = found.unsolvable | (found.excess(eps) <= 1)
        return bool(met.all() or (found.unsolvable.any() and not skip_unsolvable))

    def refine(found: Assessment, shortfall: Shortfall) -> str:
        """Make the next mesh, or say why there is none."""
        if eps < found.estimate[~found.unsolvable].max() < 10 * ROUNDING:
            return "rounding in double precision allows no better"
        if rounds >= MAX_ROUNDS:
            return f"{MAX_ROUNDS} rounds of refinement did not get there"
        if len(mesher.refused) and np.bincount(found.unseen.members, found.unseen.masses, 1).max() > eps:
            frame, worst = mesher.model.frame, found.unseen.masses.argmax()
            width, place = (
                found.unseen.widths[worst] * frame.scale,
                frame.to_space(found.unseen.centres[worst]),
            )
            return (
                f"a mesh for the data's feature of width {width:.1g} near {show_point(place, 4)} {too_many}"
            )
        # Indicators take several rounds to close in on a peak. Its place and width tell at once.
        peaks = Places.of(problem, parameters).features
        if cells_needed(peaks) <= SHARED_CELLS[mesher.model.dimension] and mesher.resolve(peaks):
            return ""
        if (growth := mesher.room(mesher.working_degree) / LEAST_GROWTH) >= LEAST_GROWTH:
            mesher.remesh(size_factors(shortfall, growth))
            if mesher.allows(mesher.working_degree):
                return ""
        return f"a finer mesh {too_many}"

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
            if (climbed := climb(ladder)) is None:
                continue
            results, found = climbed
            choice = Choice([rung.mesh for rung in ladder.rungs], found, ladder.top.system.linear.method)
            if done(found) or (found.estimate[~found.unsolvable] <= eps).all():
                gradients = ladder.gradient_estimate(parameters, results, found)
                choice = replace(choice, contraction=ladder.contraction(results), gradient_estimate=gradients)
            if done(found):
                return choice
        # The last mesh need not be the best, since it may be too large for the degree that finishes the job.
        shortfall = Shortfall.of(found, choice.meshes[-1], eps)
        stalled = shortfall.excess > least / 2
        if shortfall.excess <= least:
            least, best = shortfall.excess, choice
        # The further digits for a u with an offset are taken only as far as they come.
        meets_eps = bool(len(best.contraction))
        if (meets_eps and stalled) or (limit := refine(found, shortfall)):
            return replace(best, limit="" if meets_eps else limit, exhausted=True)
        degree = mesher.working_degree
