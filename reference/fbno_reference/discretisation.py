"""One mesh and one degree, factored once: from parameters to coefficients, without an error estimate."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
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
from .solver.branch import Route, choose_branch, polish, surely_attracts
from .solver.linear import Method
from .solver.linearised import Linearised
from .solver.newton import Newton, Root
from .solver.picard import Iterates, picard, resume
from .solver.system import System
from .symmetry import require_symmetry

# Right-hand sides for one solve. More gain no speed, and cost memory.
BLOCK = 64
# Above these, basix has no compact quadrature rule that is fine enough for the loads.
DEGREES = {2: range(2, 11), 3: range(2, 10)}
# In cell size: the first candidate mesh against the one that `solve` starts from, and each against the last.
FIRST_CANDIDATE, CANDIDATE_STEP = 2.0, 0.92


@dataclass(frozen=True)
class Result:
    """Each array has a row for each member."""

    last: Floats
    """The solution's coefficients or, where there is none, those at the end of the branch from zero data."""
    remainder: Floats
    history: Floats
    newton_steps: Integers
    """With the steps of the heat flow."""
    reached: Floats
    """The share of the data up to which a solution was found: 1 if solved, NaN for undefined data."""
    rate: Floats
    """By which Picard's last steps shrank. NaN if they did not give the solution."""
    stable: Flags
    route: Integers
    blur: Floats
    """(members, cells): how poorly the mesh held the heat flow on its way."""

    @classmethod
    def of(cls, found: Iterates, settled: Flags, blur: Floats) -> Self:
        """Picard's iterates, of which the settled ones are solutions."""
        return cls(
            last=found.u,
            remainder=found.remainder,
            history=found.history,
            newton_steps=np.zeros(len(settled), dtype=np.int64),
            reached=np.where(settled, 1.0, np.nan),
            rate=np.where(settled, found.rate, np.nan),
            stable=settled.copy(),
            route=np.full(len(settled), Route.PICARD),
            blur=blur,
        )

    @property
    def solved(self) -> Flags:
        return np.asarray(self.reached == 1)

    @cached_property
    def coefficients(self) -> Floats:
        """NaN for a member that is not solved."""
        return self.last if self.solved.all() else np.where(self.solved[:, None], self.last, np.nan)

    @property
    def picard_steps(self) -> Integers:
        return np.asarray((~np.isnan(self.history)).sum(axis=1))

    def __getitem__(self, members: slice | Flags) -> Result:
        return Result(*(getattr(self, field.name)[members] for field in fields(self)))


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

    def solve(
        self, parameters: Floats, tolerance: float, below: Result | None = None, careful: bool = False
    ) -> Result:
        """Solve for each row of parameters, to a relative tolerance on the iteration.

        `below` is a lower degree's result on these nodes, whose branches are then kept. Only if `careful`
        is a flow that passed a saddle there followed again.
        """
        groups = (slice(k, k + BLOCK) for k in range(0, len(parameters), BLOCK))
        blocks = [
            vars(
                self._resume(parameters[rows], tolerance, below[rows], careful)
                if below
                else self._solve(parameters[rows], tolerance, None, careful)
            )
            for rows in groups
        ]
        return Result(**{name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]})

    @np.errstate(all="ignore")
    def _resume(self, parameters: Floats, tolerance: float, below: Result, careful: bool) -> Result:
        found = resume(self.system, parameters, tolerance, below.last, below.rate)
        settled = found.converged & ~self.system.crossed(below.last, found.u)
        result = Result.of(found, settled, below.blur.copy())
        if not settled.all():
            others = self._solve(parameters[~settled], tolerance, below[~settled], careful)
            for field in fields(result):
                getattr(result, field.name)[~settled] = getattr(others, field.name)
        return result

    @np.errstate(all="ignore")
    def _solve(self, parameters: Floats, tolerance: float, below: Result | None, careful: bool) -> Result:
        system, count = self.system, len(parameters)
        linear_part, guess = system.linear_part(parameters), system.guess(parameters)
        start = first = linear_part if guess is None else guess
        rates, settled = np.zeros(count), np.zeros(count, dtype=bool)
        if below is not None:
            rates, settled = np.nan_to_num(below.rate), ~np.isnan(below.rate)
            first = np.where(settled[:, None], below.last, start)
        found = picard(system, linear_part, tolerance, first, rates)
        settled &= found.converged & ~system.crossed(start, found.u)
        if (open_ := found.converged & ~settled).any():
            settled[open_] = surely_attracts(system, start[open_], found.u[open_])
        blur = np.zeros((count, len(self.mesh.cells))) if below is None else below.blur.copy()
        result = Result.of(found, settled, blur)
        for k in np.flatnonzero(~settled & np.isfinite(linear_part).all(axis=1)):
            with Linearised(system) as linearised:
                inside = np.where(self.mesh.on_boundary, linear_part[[k]], start[[k]])
                newton, branch = Newton(linearised, linear_part[[k]], inside), None
                if (
                    below is not None
                    and below.solved[k]
                    and not (careful and below.route[k] == Route.PAST_SADDLE)
                ):
                    route = max(Route(below.route[k]), Route.NEWTON)
                    branch = polish(newton, below.last[[k]], tolerance, route, below.stable[k])
                if branch is None:
                    proposed = Root(found.u[[k]], found.remainder[k]) if found.converged[k] else None
                    branch = choose_branch(
                        newton, None if guess is None else guess[[k]], proposed, tolerance, careful
                    )
                    result.blur[k] = branch.blur
            result.last[k], result.remainder[k], result.reached[k] = (
                branch.u,
                branch.remainder,
                branch.reached,
            )
            result.newton_steps[k], result.stable[k], result.route[k] = (
                newton.steps,
                branch.stable,
                branch.route,
            )
            if branch.route == Route.PICARD:
                result.rate[k] = found.rate[k]
        return result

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
    factor, cells, least = FIRST_CANDIDATE, 0, 0
    while least <= max_unknowns:
        straight = generate(model, Sizes.even(model, factor)).straight
        factor *= CANDIDATE_STEP
        if len(straight.cells) <= cells:
            continue
        cells, least = len(straight.cells), straight.unknowns(degrees[0])
        for degree in degrees:
            heappush(waiting, (straight.unknowns(degree), degree, cells, straight))
        # No later mesh has fewer unknowns than `least`, so finer ones are made only when they are asked for.
        while waiting and waiting[0][0] <= min(least, max_unknowns):
            _, degree, _, mesh = heappop(waiting)
            yield mesh.curved(degree)
