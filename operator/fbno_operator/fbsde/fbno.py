"""Definition 4, the forward-backward neural operator: the neural operator, read along a neural SDE's paths.

    Y = u(X),    Z = sigma grad u(X),    Y_t = g(X_tau) + int_t^tau (alpha(X, Y) - f0(X)) ds - int_t^tau Z . dW

Here sigma is the SDE's diffusion, sqrt(2 gamma) by default. The paper prints Z = grad u and the driver
alpha + f0, with which the backward equation does not hold.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..evaluate import Function, NeuralOperator, OperatorSolutions, Parameters
from .along_paths import PathEvaluator
from .records import Paths
from .sde import NeuralSDE
from .simulator import Simulator


class Backward(NamedTuple):
    """The backward processes at every row of some paths."""

    Y: Tensor
    """(members, rows)"""
    Z: Tensor
    """(members, rows, d)"""


class FBNO(nn.Module):
    """From (f0, g) to (Y, Z), on paths from `simulator` that all the members share."""

    def __init__(
        self,
        operator: NeuralOperator,
        sde: NeuralSDE | None = None,
        *,
        dt: float | None = None,
        horizon: float | None = None,
    ) -> None:
        super().__init__()
        self.simulator = Simulator(operator.problem, sde, dt=dt, horizon=horizon)
        self.operator, self.sde = operator, self.simulator.sde
        if sde is None:
            self.sde.requires_grad_(False)  # Lemma 2's weights are exact

    def forward(
        self, f0: Function, g: Function, paths: Paths, *, parameters: Parameters | None = None
    ) -> Backward:
        """The inputs are the operator's. A member that misses its eps raises AccuracyError."""
        solutions = self.operator.solve(f0, g, parameters=parameters)
        solutions.require_accurate()
        return self.along(solutions, paths)

    def along(self, solutions: OperatorSolutions, paths: Paths) -> Backward:
        """The same for members that the operator has already solved."""
        return next(self.stream(solutions, [paths]))

    def stream(self, solutions: OperatorSolutions, batches: Iterable[Paths]) -> Iterator[Backward]:
        """The same for one batch of paths after another, so that memory stays bounded."""
        self.operator.problem.require_same_equation(solutions.operator.problem)
        evaluate, like = (
            PathEvaluator(solutions),
            solutions.operator.box.matrix.to(solutions.operator.green.dtype),
        )
        for paths in batches:
            t, x = torch.from_numpy(paths.t), torch.from_numpy(paths.X)
            if self.sde.constant and not any(weights.requires_grad for weights in self.sde.parameters()):
                yield Backward(*evaluate(paths.X, self.sde.coefficients(t[0], x[0])[1].to(like)))
            else:
                y, gradient = evaluate(paths.X, torch.eye(self.sde.dimension).to(like))
                diffusions = self.sde.coefficients(t, x)[1].to(like)
                yield Backward(y, torch.einsum("pij,mpj->mpi", diffusions, gradient))
