"""u and its gradient for a batch of solutions, at the very many points of paths."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Array

from ..green import Field
from ..solutions import Solutions
from .cells import Cells, affordable

MANY_POINTS = 4000  # for fewer, making and checking the cells costs more than it saves
_SHARE_OF_EPS = 0.05  # of the operator's eps: the most that the cells may differ from it at a checked point
_LADDER = ((3, 6), (4, 7), (5, 8), (6, 9), (8, 10), (12, 11), (24, 12))  # pieces and degree
_CHECKED_INSIDE, _CHECKED_ON_BOUNDARY = 256, 128
_POINTS_AT_ONCE = 1024  # their tables stay in cache


class Jets:
    """Many points go through `cells`. Few points, and solutions that need autograd, go through the operator."""

    def __init__(self, solutions: Solutions) -> None:
        self.solutions, self._operator = solutions, solutions.operator

    def __call__(self, points: Array, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """u (members, points) and `matrix` times its gradient (members, points, d)."""
        parts = [part for part in self.solutions.field if part is not None]
        training = torch.is_grad_enabled() and any(part.requires_grad for part in [*parts, matrix])
        if training or len(points) < MANY_POINTS or self.cells is None:
            return self.solutions(points), self.solutions(points, 1) @ matrix.T
        with torch.no_grad():
            return self._through(self.cells, points, matrix)

    @cached_property
    def cells(self) -> Cells | None:
        """The first cells that agree with the operator in every member's u and gradient, if any do."""
        operator, solutions = self._operator, self.solutions
        domain = operator.problem.domain
        points = np.vstack([domain.interior(_CHECKED_INSIDE), domain.boundary(_CHECKED_ON_BOUNDARY).points])
        identity = torch.eye(domain.dimension).to(operator.box.matrix)
        with torch.no_grad():
            expected = solutions(points), solutions(points, 1)
            for pieces, degree in _LADDER:
                if not affordable(domain.dimension, len(solutions), pieces, degree):
                    break
                cells = Cells(operator.green, solutions.field, pieces, degree)
                pairs = zip(self._through(cells, points, identity), expected, strict=True)
                if all(
                    (_largest(a - b) <= _SHARE_OF_EPS * operator.eps * _largest(b)).all() for a, b in pairs
                ):
                    return cells
        return None

    def _through(self, cells: Cells, points: Array, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """The harmonic part is summed as it is: its poles may lie in the cells that the boundary cuts."""
        green, t = self._operator.green, self._operator.to_box(points)
        harmonic = Field(harmonic=self.solutions.field.harmonic)
        mix = torch.block_diag(t.new_ones(1, 1), matrix @ self._operator.box.matrix.T)  # type: ignore[no-untyped-call]
        owners, local = cells.locate(t)
        jets = t.new_empty(len(t), len(mix), len(self.solutions))
        derivatives = [(), *((axis,) for axis in range(t.shape[1]))]
        for rows in owners.argsort().split(_POINTS_AT_ONCE):
            poles = torch.stack([green.at(harmonic, t[rows], derivative) for derivative in derivatives])
            block = cells.jets(owners[rows], local[rows], mix)
            jets.index_copy_(0, rows, block.add_(torch.tensordot(mix, poles, 1).permute(2, 0, 1)))
        return jets[:, 0].T, jets[:, 1:].permute(2, 0, 1)


def _largest(values: Tensor) -> Tensor:
    return values.abs().flatten(1).amax(dim=1)
