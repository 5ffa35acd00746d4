"""The constructed operator, as a torch module: from (f0, g) to u. Every call ends in `solve_batch`."""

import math
from collections.abc import Sequence

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fbno_problem import InputError, Problem

from .at_points import AtPoints
from .constructed import ConstructedNetwork
from .inputs import Function, Inputs, Parameters
from .solutions import OperatorSolutions
from .solve import solve_batch

_BATCH_ENTRIES = 3 * 10**6  # a family is solved in batches whose samples take this many numbers


class NeuralOperator(ConstructedNetwork, tag="operator"):
    """Gamma(f0, S_gamma(g)) for one domain, gamma and alpha. `build` makes one.

    f0 and g are each a number, an expression, a callable from points (count, d) to values, values at
    `source_points` or `boundary_points`, or a list of these. Values have the shape (count,) or
    (members, count). `parameters` gives the expressions' symbols a value for each member. `alpha`, if
    given, replaces the problem's alpha by the polynomial with these coefficients of 1, u, u^2, ...
    """

    def forward(
        self,
        f0: Function,
        g: Function,
        points: ArrayLike,
        order: int = 0,
        *,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
        check: bool = True,
    ) -> Tensor:
        """u, its gradient or its Hessian, shape (members, points) and then one d for each order.

        `points` is (count, d), or (members, count, d) for each member's own. A member whose estimated
        error is above `eps` raises AccuracyError; `check=False` skips that work and that protection.
        """
        solutions = self.solve(f0, g, alpha=alpha, parameters=parameters, check=check)
        if check:
            solutions.require_accurate()
        return solutions(points, order)

    def solve(
        self,
        f0: Function,
        g: Function,
        *,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
        check: bool = True,
    ) -> OperatorSolutions:
        """The solutions as functions, each with its error estimate. A bad member is flagged, not raised."""
        data = self.sample(self.inputs(f0, g, alpha, parameters), check)
        return solve_batch(self, data, self.plan(len(data), check))

    def solve_members(
        self, problem: Problem, members: Sequence[int], check: bool = True
    ) -> OperatorSolutions:
        """The same for members of a problem with this operator's domain, gamma and alpha."""
        self.problem.require_same_equation(problem)
        samples = len(self.green.grid.nodes)
        if check and len(members):
            samples = self.check.samples_for(Inputs.of_members(problem, members))
        size, plan = max(_BATCH_ENTRIES // samples, 1), self.plan(len(members), check)
        batches = (Inputs.of_members(problem, members[i : i + size]) for i in range(0, len(members), size))
        return OperatorSolutions.join(
            [solve_batch(self, self.sample(batch, check), plan) for batch in batches]
        )

    def at(self, points: ArrayLike, members: float = math.inf) -> AtPoints:
        """This operator at fixed points (count, d), set up for solving about `members` members in all."""
        t = torch.atleast_2d(self.to_box(points)).detach()
        if t.ndim != 2:
            raise InputError(f"points have the shape {tuple(t.shape)}, but need (count, d)")
        return AtPoints(operator=self, points=t, members=members)

    def __repr__(self) -> str:
        size = f"eps={self.eps:g}, rank={self.rank}, steps={self.steps}"
        return f"NeuralOperator({self.problem.domain.shape}, build={self.build}, {size})"
