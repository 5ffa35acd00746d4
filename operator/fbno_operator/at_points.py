"""The operator at fixed points, for any data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from .inputs import Function, Inputs, Parameters
from .solutions import Solutions
from .stored import Stored

if TYPE_CHECKING:
    from .neural_operator import NeuralOperator


class AtPoints(Stored):
    """`operator.at` makes one. Call it with the operator's data, for u. No gradient flows to its points."""

    operator: NeuralOperator
    points: Tensor
    """In t."""
    members: float
    """How many will be solved in all. The more, the more of the operator's maps become dense matrices."""

    def forward(
        self,
        f0: Function,
        g: Function,
        *,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
        check: bool = True,
    ) -> Tensor:
        """u with the shape (members, points)."""
        u, solutions = self.solve_inputs(Inputs(self.operator.problem, f0, g, alpha, parameters), check)
        if check:
            solutions.require_accurate()
        return u

    def solve_inputs(self, inputs: Inputs, check: bool = True) -> tuple[Tensor, Solutions]:
        """u, and the solutions with their estimates. A bad member is flagged, not raised."""
        solutions, green = self.operator.solve_inputs(inputs, check, self.members), self.operator.green
        volume = green.onto([self.points], self.members, self)
        boundary = green.harmonics.poles.onto(self.points, self.members, self)
        return solutions.masked(volume(solutions.source) + boundary(solutions.w_g)), solutions
