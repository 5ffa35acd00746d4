"""u and its gradient for a batch of solutions, at the very many points of paths."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Array

from ..budget import CELL_SHARES
from ..evaluate import OperatorSolutions
from .cells import Cells, affordable

MANY_POINTS = 4000  # for fewer, making and checking the cells costs more than it saves
_CELL_SIZES = ((3, 5), (4, 7), (8, 7), (8, 9), (12, 8), (12, 11), (24, 12))  # pieces and degree
_SINGLE_FROM = 1e-5  # from this eps up, single precision's rounding is well under the cells' shares of eps
# Points on the boundary, with twice as many inside: for checking cells, for trying a size, and to find those in use.
_CHECKED, _TRIED, _SPREAD = 128, 8, 8192
_COSTLY_SHARE = 0.1


class PathEvaluator:
    """Many points go through `cells`. Few points, and solutions that need autograd, go through the operator."""

    def __init__(self, solutions: OperatorSolutions) -> None:
        self.solutions, self._operator = solutions, solutions.operator

    def __call__(self, points: Array, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """u (members, points) and `matrix` times its gradient (members, points, d)."""
        parts = self.solutions.functions.terms.values()
        training = torch.is_grad_enabled() and any(part.requires_grad for part in [*parts, matrix])
        if training or len(points) < MANY_POINTS or self.cells is None:
            return self.solutions(points), self.solutions(points, 1) @ matrix.T
        with torch.no_grad():
            return self._through(self.cells, points, matrix)

    @cached_property
    def cells(self) -> Cells | None:
        """The first cells that agree with the operator in every member's u and gradient, if any do."""
        operator, functions = self._operator, self.solutions.functions
        domain = operator.problem.domain
        points, few, many = (
            np.vstack([domain.interior(2 * count), domain.boundary(count).points])
            for count in (_CHECKED, _TRIED, _SPREAD)
        )
        trials, everywhere = operator.to_box(few), operator.to_box(many)
        identity = torch.eye(domain.dimension).to(operator.box.matrix)

        def agree(cells: Cells, members: slice) -> bool:
            checks = zip(self._through(cells, points, identity), expected, allowed, strict=True)
            return all(
                (_largest(found - exact[members]) <= most[members]).all() for found, exact, most in checks
            )

        with torch.no_grad():
            expected = self.solutions(points), self.solutions(points, 1)
            allowed = [
                share * operator.eps * _largest(e) for share, e in zip(CELL_SHARES, expected, strict=True)
            ]
            for pieces, degree in _CELL_SIZES:
                if not affordable(domain.dimension, len(self.solutions), pieces, degree):
                    break
                # By Markov's inequality, a misfit's slope is at most degree^2 over the cell's half width.
                gain = degree**2 * pieces * torch.linalg.matrix_norm(operator.box.matrix, 2)
                tolerances = torch.minimum(allowed[0], allowed[1] / gain).to(identity)
                # A few cells reject most sizes, at a fraction of the cost. On a grid, so does one member.
                tried = slice(None if "kernel" in operator.ranks else 1)
                cells = Cells(functions[tried], domain.dimension, pieces, degree)
                cells.absorb(trials, tolerances[tried])
                if cells.costly_share(trials) > _COSTLY_SHARE or not agree(cells, tried):
                    continue
                cells = Cells(functions, domain.dimension, pieces, degree)
                cells.absorb(everywhere, tolerances)
                # Where only one of two parts that cancel is absorbed, single precision does not do.
                for trial in [cells.in_single(), cells] if operator.eps >= _SINGLE_FROM else [cells]:
                    if agree(trial, slice(None)):
                        return trial
        return None

    def _through(self, cells: Cells, points: Array, matrix: Tensor) -> tuple[Tensor, Tensor]:
        to_box = self._operator.box.matrix
        mix = torch.block_diag(to_box.new_ones(1, 1), matrix.to(to_box) @ to_box.T)
        values = cells(self._operator.to_box(points), mix).to(matrix)
        return values[:, 0].T, values[:, 1:].permute(2, 0, 1)


def _largest(values: Tensor) -> Tensor:
    return values.abs().flatten(1).amax(dim=1)
