"""A linear map in two forms: fast transforms, which suit few rows, and one dense matrix, which suits many."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..bases import Linear

_MAX_INPUTS = 7500  # up to here one matrix product beats the transforms
_MAX_ENTRIES = 6 * 10**7  # 480 MB
_INPUTS_PER_ROW = 5  # forming a matrix costs as much as transforming one row for this many of its inputs


def repaid(inputs: int, outputs: int, rows: float) -> bool:
    """Whether so many rows repay a matrix. What is already formed does not count, so a call's bits never change."""
    return inputs <= min(_INPUTS_PER_ROW * rows, _MAX_INPUTS) and 0 < inputs * outputs <= _MAX_ENTRIES


@dataclass(frozen=True)
class LinearMap:
    """Its matrix is formed at the first product, and lives as long as this object."""

    inputs: int
    outputs: int
    transform: Linear
    form_matrix: Callable[[], Tensor]

    @property
    def memory(self) -> int:
        """The bytes that its matrix may come to take."""
        return 8 * self.inputs * self.outputs if repaid(self.inputs, self.outputs, math.inf) else 0

    def for_rows(self, rows: float) -> Linear:
        """The cheaper form for so many rows in all."""
        return self._product if repaid(self.inputs, self.outputs, rows) else self.transform

    @cached_property
    def _matrix(self) -> Tensor:
        with torch.inference_mode(False), torch.no_grad():
            return self.form_matrix()

    def _product(self, rows: Tensor) -> Tensor:
        return rows.to(self._matrix) @ self._matrix
