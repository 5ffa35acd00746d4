"""One life of a branching particle.

Let v = u - level, where the level is g's mean, so that the variance does not pay for a constant part of u.
With a clock T of rate beta, and v + (alpha - f0) / beta written as the sum of c_k(x) v^k,

    v(x) = E[g(X_tau) - level if tau <= T, and otherwise the sum of c_k(X_T) v(X_T)^k].
"""

from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fbno_operator.fbsde import Simulator
from fbno_problem import Array, InputError, Problem, polynomial_in
from fbno_problem.expressions import apply, evaluate

from .processes import member_values

_RINGS = 8  # in a typical exit time. More of them lower the variance a little, and cost more
_SAMPLES = 1024
_MOST_RINGS = 1000


class Lives(NamedTuple):
    exited: NDArray[np.bool_]
    g: Array
    """Less the level, for the particles that exited."""
    points: Array
    """Where the others were when their clocks rang."""
    coefficients: Array
    """The c_k there, shape (others, degree + 1)."""


class Clock:
    def __init__(self, problem: Problem, member: int, dt: float | None) -> None:
        terms = polynomial_in(problem.alpha, "u")
        if terms is None:
            raise InputError(
                f"alpha = {problem.equation.alpha!r}: branching diffusion needs a polynomial in u"
            )
        boundary = problem.domain.boundary(_SAMPLES).points
        self.level = float(member_values(problem, member, problem.g, boundary).mean())
        terms = [
            apply("add", *(terms[h] * (comb(h, k) * self.level ** (h - k)) for h in range(k, len(terms))))
            for k in range(len(terms))
        ]
        self.problem, self.member, self.simulator = problem, member, Simulator(problem, dt=dt)
        self._terms = [terms[0] - problem.f0, *terms[1:]]
        linear = np.abs(evaluate(terms[1], problem.domain.interior(_SAMPLES))).max() if terms[1:] else 0
        # This keeps c_1 positive, so that absorption lowers the variance.
        self.rate = max(_RINGS / self.simulator.scales.typical, 2 * linear)
        if self.rate * self.simulator.scales.typical > _MOST_RINGS:
            raise InputError(
                f"alpha's linear term reaches {linear:.3g}, so each path would branch over {_MOST_RINGS} times; "
                "branching diffusion suits weaker reactions"
            )

    def live(self, starts: Array, random: np.random.Generator) -> Lives:
        lifetimes = random.exponential(1 / self.rate, len(starts))
        ends = self.simulator.exits(starts, seed=int(random.integers(2**63)), lifetimes=lifetimes)
        points = ends.exit_points[~ends.finished]
        coefficients = np.zeros((len(points), max(len(self._terms), 2)))
        for k, term in enumerate(self._terms):
            coefficients[:, k] = member_values(self.problem, self.member, term, points) / self.rate
        coefficients[:, 1] += 1
        g = member_values(self.problem, self.member, self.problem.g, ends.exit_points[ends.finished])
        return Lives(ends.finished, g - self.level, points, coefficients)
