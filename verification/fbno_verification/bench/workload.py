"""The work that every method does: from members' parameters to u at fixed points."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from fbno_problem import Array, Problem
from fbno_problem.families import Rows

from ..measure import relative_errors
from .cache import Cache

BATCH, POINTS = 1024, 1000
BLOCK = 64  # the members that a finite element method takes at once
COMPARED = range(BATCH - 16, BATCH)  # none of the first members, which an operator or a mesh is chosen for
FINER = 5  # the truth's estimate is this many times below the least eps

Solver = Callable[[range], Array]
"""From members to a row of values for each. The row is NaN if the method's own check refuses the member."""


@dataclass(frozen=True)
class Workload:
    problem: Problem
    points: Array
    parameters: Array
    """Of the whole batch. They are drawn beforehand, so that no method is timed on drawing them."""
    truth: Array
    """Of the compared members."""
    contraction: float
    """Their median factor."""

    @classmethod
    def of(cls, problem: Problem, eps: float, cache: Cache) -> Self:
        """With a truth that is good for errors down to eps."""
        points, parameters = problem.domain.interior(POINTS), np.asarray(problem.parameters(range(BATCH)))
        inputs = {"points": points, "parameters": parameters[COMPARED]}
        kept = cache.read("truth", eps)
        if kept is None or not all(np.array_equal(kept.get(name, ()), inputs[name]) for name in inputs):
            from fbno_reference import solve

            truth = solve(problem, eps / FINER, COMPARED)
            kept = {**inputs, "values": truth.evaluate(points), "contraction": truth.contraction}
            cache.write("truth", eps, kept)
        return cls(problem, points, parameters, kept["values"], float(np.median(kept["contraction"])))

    def named(self, members: range) -> Rows:
        """Their parameters, in the form that a user passes."""
        return Rows.of(self.parameters[members], self.problem.parameter_names)

    def error(self, solver: Solver, count: int | None = None, checked: bool = False) -> float:
        """The largest of the first `count` compared members'. A checked method answers for those that it accepts."""
        values = solver(COMPARED[:count])
        errors = relative_errors(values, self.truth[:count])
        accepted = ~np.isnan(values).all(axis=1)
        return float((errors[accepted] if checked and accepted.any() else errors).max())


class Setting(Protocol):
    """Plain data, so that a fresh process can set the method up and its memory can be measured alone."""

    def solver(self, work: Workload) -> AbstractContextManager[Solver]: ...


def in_blocks(solver: Solver) -> Solver:
    return lambda members: np.vstack([solver(members[k : k + BLOCK]) for k in range(0, len(members), BLOCK)])
