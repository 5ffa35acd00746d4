"""The operator at fixed points, for any data."""

from collections.abc import Sequence

from torch import Tensor

from ..frozen import Frozen, kept
from ..green import LinearMap
from .constructed import ConstructedNetwork
from .inputs import Function, Inputs, Parameters
from .solutions import OperatorSolutions
from .solve import solve_batch


class AtPoints(Frozen):
    """`operator.at` makes one. Call it with the operator's data, for u. No gradient flows to its points."""

    operator: ConstructedNetwork
    points: Tensor
    """In box coordinates."""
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
        u, solutions = self.solve_inputs(self.operator.inputs(f0, g, alpha, parameters), check)
        if check:
            solutions.require_accurate()
        return u

    def solve_inputs(self, inputs: Inputs, check: bool = True) -> tuple[Tensor, OperatorSolutions]:
        """u, and the solutions with their estimates. A bad member is flagged, not raised."""
        data = self.operator.sample(inputs, check)
        plan = self.operator.plan(max(self.members, len(data)), check, self._outputs())
        solutions, (volume, boundary) = solve_batch(self.operator, data, plan), plan.outputs
        return solutions.masked(volume(solutions.source).add_(boundary(solutions.w_g))), solutions

    @kept()
    def _outputs(self) -> list[LinearMap]:
        green = self.operator.green
        points = self.points.to(green.grid.nodes)
        return [green.onto([points]), green.extension_onto(points)]
