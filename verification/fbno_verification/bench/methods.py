"""Each method's cheapest setting for an eps. All do the same work: from parameters to u at fixed points."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fbno_problem import Array, Problem, SolveError
from fbno_reference import CurvedMesh, Discretisation, adapt, candidates

Solver = Callable[[Array], Array]
"""From rows of parameters to a row of values for each."""

_SLACKS = (10, 3, 1)  # the operator's estimate is cautious, so a build for a larger eps may do
_ITERATION_SHARE = 1 / 3  # of eps, for the finite element iterations
_MAX_UNKNOWNS = 60_000
_RIVALS = 3  # meshes that meet eps and are timed against each other
_HOPELESS = 3  # a mesh is not tried if its degree's order of convergence predicts this many times eps


class Setting(Protocol):
    """Plain data, so that a fresh process can set the method up and its memory can be measured alone."""

    def solver(self, problem: Problem, points: Array) -> Solver: ...


@dataclass(frozen=True)
class Work:
    problem: Problem
    points: Array
    parameters: Array
    truth: Array
    """For those parameters, at those points."""

    def error(self, solver: Solver, count: int | None = None) -> float:
        truth = self.truth[:count]
        errors = np.linalg.norm(solver(self.parameters[:count]) - truth, axis=1) / np.linalg.norm(
            truth, axis=1
        )
        return float(np.nan_to_num(errors, nan=np.inf).max())


@dataclass(frozen=True)
class Operator:
    eps: float
    specialised: bool = True

    def solver(self, problem: Problem, points: Array) -> Solver:
        import fbno_operator
        from fbno_operator.inputs import Inputs

        operator = fbno_operator.build(problem, self.eps)
        if self.specialised:
            fast = fbno_operator.specialise(operator, points)
            return lambda rows: fast(rows).numpy()
        data = problem.f0, problem.g, points
        return lambda rows: operator(*data, parameters=Inputs.named(problem, rows), check=False).numpy()

    def __str__(self) -> str:
        return f"built for {self.eps:g}"


@dataclass(frozen=True)
class FiniteElements:
    mesh: CurvedMesh
    tolerance: float
    newton: bool = False

    def solver(self, problem: Problem, points: Array) -> Solver:
        if self.newton:
            from fbno_reference.mesh.probe import Locator, Probe
            from fbno_reference.tutorial import TutorialNewton

            newton, at = TutorialNewton(problem, self.mesh, self.tolerance), Probe(Locator(self.mesh), points)
            return lambda rows: np.asarray(
                at.evaluate(np.array([newton.solve(row) for row in rows])), dtype=float
            )
        picard = Discretisation(problem, self.mesh)
        probe = picard.probe(points)
        return lambda rows: np.asarray(
            probe.evaluate(picard.solve(rows, self.tolerance).coefficients), dtype=float
        )

    def __str__(self) -> str:
        return f"degree {self.mesh.degree}, {len(self.mesh.nodes):,} unknowns"


def cheapest_operator(work: Work, eps: float) -> Operator | None:
    for slack in _SLACKS:
        forms = Operator(slack * eps, specialised=False), Operator(slack * eps)
        try:
            if all(work.error(form.solver(work.problem, work.points)) <= eps for form in forms):
                return forms[1]
        except SolveError:
            break
    return None


def _sufficient(work: Work, eps: float) -> Iterator[tuple[FiniteElements, Solver]]:
    latest: dict[int, tuple[int, float]] = {}
    for mesh in candidates(work.problem, _MAX_UNKNOWNS):
        unknowns, error = latest.get(mesh.degree, (1, 0.0))
        if (
            error * (unknowns / len(mesh.nodes)) ** ((mesh.degree + 1) / work.problem.dimension)
            > _HOPELESS * eps
        ):
            continue
        setting = FiniteElements(mesh, _ITERATION_SHARE * eps)
        solver = setting.solver(work.problem, work.points)
        latest[mesh.degree] = len(mesh.nodes), work.error(solver)
        if latest[mesh.degree][1] <= eps:
            yield setting, solver


def cheapest_reference(work: Work, eps: float) -> FiniteElements | None:
    """The fastest of the smallest even meshes that meet eps, or else a mesh graded for it."""
    timed = []
    for setting, solver in _sufficient(work, eps):
        start = time.process_time()
        solver(np.tile(work.parameters, (4, 1)))
        timed.append((time.process_time() - start, setting))
        if len(timed) == _RIVALS or len(setting.mesh.nodes) > 1.3 * len(timed[0][1].mesh.nodes):
            break
    if timed:
        return min(timed, key=lambda pair: pair[0])[1]
    graded = (
        FiniteElements(mesh, _ITERATION_SHARE * eps)
        for mesh in adapt(work.problem, work.parameters, eps).meshes
    )
    return next(
        (setting for setting in graded if work.error(setting.solver(work.problem, work.points)) <= eps), None
    )
