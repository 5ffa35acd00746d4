"""One mesh and one degree, factored once: from parameters to coefficients, without an error estimate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import Self

import numpy as np
from mpi4py import MPI
from numpy.typing import ArrayLike

from fbno_problem import Problem

from .arrays import Flags, Floats, Integers
from .mesh.curved import CurvedMesh
from .mesh.curving import StraightMesh
from .mesh.generate import Sizes, generate
from .mesh.models import model_of
from .mesh.probe import Locator, Probe
from .solver.linear import Method
from .solver.newton import continuation
from .solver.picard import Guess, picard
from .solver.system import System
from .symmetry import require_symmetry

# Right-hand sides for one solve. More gain no speed, and cost memory.
BLOCK = 64
# Above these, basix has no compact quadrature rule of twice the degree.
DEGREES = {2: range(2, 11), 3: range(2, 9)}
# In cell size: the first candidate mesh against the one that `solve` starts from, and each against the last.
FIRST_CANDIDATE, CANDIDATE_STEP = 1.3, 0.92


@dataclass(frozen=True)
class Result:
    """Each array has a row for each member. The coefficients of an unsolved one are NaN."""

    coefficients: Floats
    remainder: Floats
    history: Floats
    newton_steps: Integers
    reached: Floats
    """The share of the data up to which a solution was found: 1 if solved, NaN for undefined data."""
    rate: Floats
    """By which Picard's last steps shrank. NaN if they did not converge."""

    @property
    def solved(self) -> Flags:
        return np.asarray(self.reached == 1)

    @property
    def picard_steps(self) -> Integers:
        return np.asarray((~np.isnan(self.history)).sum(axis=1))


class Discretisation:
    """Collective over `comm`, among whose ranks the mesh is partitioned. By default one rank works alone."""

    def __init__(
        self,
        problem: Problem,
        mesh: CurvedMesh,
        comm: MPI.Intracomm = MPI.COMM_SELF,
        linear_solver: Method = "auto",
    ) -> None:
        self.problem, self.mesh = problem, mesh
        self.system = System(problem, mesh, comm, linear_solver)

    def solve(self, parameters: Floats, tolerance: float, guess: Guess | None = None) -> Result:
        """Solve for each row of parameters, to a relative tolerance on the iteration."""
        groups = (slice(k, k + BLOCK) for k in range(0, len(parameters), BLOCK))
        blocks = [vars(self._solve(parameters[rows], tolerance, guess and guess[rows])) for rows in groups]
        return Result(**{name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})

    def _solve(self, parameters: Floats, tolerance: float, guess: Guess | None) -> Result:
        linear_part = self.system.linear_part(parameters)
        iterates = picard(self.system, linear_part, tolerance, guess)
        u, remainder = iterates.u, iterates.remainder
        reached = np.where(iterates.converged, 1.0, np.nan)
        newton_steps = np.zeros(len(u), dtype=np.int64)
        for k in np.flatnonzero(~iterates.converged):
            if np.isfinite(linear_part[k]).all():
                branch = continuation(self.system, linear_part[k], tolerance)
                u[k], remainder[k] = branch.u, branch.remainder
                reached[k], newton_steps[k] = branch.reached, branch.steps
        u[reached != 1] = np.nan
        rate = np.where(iterates.converged, iterates.rate, np.nan)
        return Result(u, remainder, iterates.history, newton_steps, reached, rate)

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self.mesh)

    def probe(self, points: ArrayLike) -> Probe:
        """Points (n, d) located once; `probe.evaluate(coefficients)` then gives the values there."""
        return Probe(self._locator, self.problem.domain.require_inside(points))

    def close(self) -> None:
        self.system.linear.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        # Closing is collective, so a rank that failed alone would wait here for the others.
        if error is None or self.system.comm.size == 1:
            self.close()


def candidates(problem: Problem, max_unknowns: int = 100_000) -> Iterator[CurvedMesh]:
    """Evenly sized meshes of every degree, in the order of the work for one member."""
    require_symmetry(problem, problem.parameters([0]))
    model = model_of(problem.domain)
    degrees = DEGREES[model.dimension][2:]
    waiting: list[tuple[int, int, int, StraightMesh]] = []
    size, cells, least = FIRST_CANDIDATE * model.coarsest, 0, 0
    while least <= max_unknowns:
        straight = generate(model, Sizes(size)).straight
        size *= CANDIDATE_STEP
        if len(straight.cells) <= cells:
            continue
        cells, least = len(straight.cells), straight.unknowns(degrees[0])
        for degree in degrees:
            heappush(waiting, (straight.unknowns(degree), degree, cells, straight))
        # No later mesh has fewer unknowns than `least`, so finer ones are made only when they are asked for.
        while waiting and waiting[0][0] <= min(least, max_unknowns):
            _, degree, _, mesh = heappop(waiting)
            yield mesh.curved(degree)
