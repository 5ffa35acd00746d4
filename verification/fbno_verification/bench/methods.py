"""Each method's cheapest setting for an eps. All do the same work: from parameters to u at fixed points."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Protocol

import numpy as np

from fbno_problem import Array, Problem
from fbno_reference import CurvedMesh, Discretisation, adapt, candidates
from fbno_reference.mesh.probe import Locator, Probe
from fbno_reference.tutorial import TutorialNewton

from ..measure import relative_errors, timed

Solver = Callable[[Array], Array]
"""From rows of parameters to a row of values for each."""

# Both methods' estimates are cautious, so a build or an iteration for a larger error than eps may do.
_SLACKS, _ITERATION_SLACKS = (10, 5, 2, 1), (30, 10, 3, 1, 1 / 3)
_MAX_UNKNOWNS = 60_000
# This many meshes that meet eps are timed, if they are this near in size to the least.
_RIVALS, _NEAR = 3, 1.3
_HOPELESS = 3  # a mesh is not tried if its degree's order of convergence predicts this many times eps


class Setting(Protocol):
    """Plain data, so that a fresh process can set the method up and its memory can be measured alone."""

    def solver(self, problem: Problem, points: Array) -> Solver: ...


@dataclass(frozen=True)
class Workload:
    problem: Problem
    points: Array
    parameters: Array
    truth: Array
    """For those parameters, at those points."""

    def error(self, solver: Solver, count: int | None = None) -> float:
        return float(relative_errors(solver(self.parameters[:count]), self.truth[:count]).max())


@dataclass(frozen=True)
class OperatorSetting:
    eps: float
    specialised: bool = False

    def solver(self, problem: Problem, points: Array) -> Solver:
        import fbno_operator
        from fbno_operator.evaluate import Inputs

        operator = fbno_operator.build(problem, self.eps)
        if self.specialised:
            fast = fbno_operator.specialise(operator, points)
            return lambda rows: fast(rows).numpy()
        at = operator.at(points)

        def solver(rows: Array) -> Array:
            return at.solve_inputs(Inputs.of_rows(problem, rows), check=False)[0].numpy()

        solver(problem.parameters([0]))  # forms its matrices
        return solver

    def __str__(self) -> str:
        return f"built for {self.eps:g}"


@dataclass(frozen=True)
class FiniteElementSetting:
    mesh: CurvedMesh
    tolerance: float
    newton: bool = False

    def solver(self, problem: Problem, points: Array) -> Solver:
        if self.newton:
            newton, at = TutorialNewton(problem, self.mesh, self.tolerance), Probe(Locator(self.mesh), points)
            return lambda rows: np.asarray(
                at.evaluate(np.array([newton.solve(row) for row in rows])), dtype=float
            )
        return _batched(Discretisation(problem, self.mesh), points, self.tolerance)

    def __str__(self) -> str:
        return f"degree {self.mesh.degree}, {len(self.mesh.nodes):,} unknowns"


def _batched(picard: Discretisation, points: Array, tolerance: float) -> Solver:
    probe = picard.probe(points)
    return lambda rows: np.asarray(probe.evaluate(picard.solve(rows, tolerance).coefficients), dtype=float)


def operators(eps: float) -> list[OperatorSetting]:
    """The builds to try, cheapest first."""
    return [OperatorSetting(slack * eps) for slack in _SLACKS]


def _sufficient(
    work: Workload, eps: float, meshes: Iterable[CurvedMesh]
) -> Iterator[tuple[float, FiniteElementSetting]]:
    """The meshes that meet eps, each with its loosest iteration that does, and the seconds that it takes."""
    latest: dict[int, tuple[int, float]] = {}
    for mesh in meshes:
        unknowns, error = latest.get(mesh.degree, (1, 0.0))
        order = (mesh.degree + 1) / work.problem.dimension
        if error * (unknowns / len(mesh.nodes)) ** order > _HOPELESS * eps:
            continue
        with Discretisation(work.problem, mesh) as picard:
            solver = partial(_batched, picard, work.points)
            latest[mesh.degree] = len(mesh.nodes), work.error(solver(_ITERATION_SLACKS[-1] * eps))
            if latest[mesh.degree][1] <= eps:
                tolerance = next(s * eps for s in _ITERATION_SLACKS if work.error(solver(s * eps)) <= eps)
                _, seconds = timed(partial(solver(tolerance), np.tile(work.parameters, (4, 1))))
                yield seconds, FiniteElementSetting(mesh, tolerance)


def cheapest_reference(work: Workload, eps: float) -> FiniteElementSetting | None:
    """The fastest of the smallest even meshes that meet eps, or else of the degrees on a mesh graded for it."""
    timed: list[tuple[float, FiniteElementSetting]] = []
    for seconds, setting in _sufficient(work, eps, candidates(work.problem, _MAX_UNKNOWNS)):
        timed.append((seconds, setting))
        if len(timed) == _RIVALS or len(setting.mesh.nodes) > _NEAR * len(timed[0][1].mesh.nodes):
            break
    timed = timed or list(_sufficient(work, eps, adapt(work.problem, work.parameters, eps).meshes))
    return min(timed, key=itemgetter(0))[1] if timed else None
