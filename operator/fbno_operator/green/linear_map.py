"""A linear map in two forms: fast transforms, which suit few rows, and one dense matrix, which suits many."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..bases import Linear

_MAX_INPUTS = 7500  # up to here one matrix product beats the transforms
_MAX_ENTRIES = 6 * 10**7  # 480 MB
_INPUTS_PER_ROW = 5  # forming a matrix costs as much as transforming one row for this many of its inputs
_TRIAL = 64  # rows and columns, with which a library already takes its fast kernels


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
    single: bool = False
    """Whether its matrix is kept in single precision, which halves its cost."""

    @property
    def rough(self) -> LinearMap:
        """The same map to six digits."""
        return replace(self, form_matrix=lambda: self.matrix, single=True)

    @property
    def memory(self) -> int:
        """The bytes that its matrix may come to take."""
        entries = self.inputs * self.outputs if repaid(self.inputs, self.outputs, math.inf) else 0
        return (4 if self.single else 8) * entries

    def for_rows(self, rows: float, may_round: Callable[[], bool] = bool) -> Linear:
        """The cheapest form for so many rows in all. `may_round` says whether single precision can be trusted."""
        if not repaid(self.inputs, self.outputs, rows):
            return self.transform
        if self.single and may_round():
            return lambda values: self._single_product(values)
        return lambda values: values.to(self.matrix) @ self.matrix

    @cached_property
    def matrix(self) -> Tensor:
        with torch.inference_mode(False), torch.no_grad():
            return self.form_matrix()

    @cached_property
    def _single_product(self) -> Linear:
        with torch.inference_mode(False):
            return single_product(self.matrix)


def single_product(matrix: Tensor) -> Linear:
    """Rows times the matrix, in single precision. Both are scaled first, since that has a narrow range."""
    tiny = torch.finfo(matrix.dtype).tiny
    size = matrix.abs().max().clamp(min=tiny)
    single = (matrix / size).float()

    def product(rows: Tensor) -> Tensor:
        sizes = largest(rows).clamp_(min=tiny)
        scaled = torch.div(rows, sizes, out=torch.empty(rows.shape, dtype=single.dtype, device=rows.device))
        return (scaled @ single).to(rows).mul_(sizes * size)

    return product


def largest(rows: Tensor) -> Tensor:
    """Each row's largest absolute value, as a column."""
    return torch.maximum(rows.amax(dim=-1, keepdim=True), -rows.amin(dim=-1, keepdim=True))


def single_is_exact(device: torch.device) -> bool:
    """Whether products in single precision keep all their bits there. TF32, bfloat16 and autocast do not."""
    entries = torch.full((_TRIAL, _TRIAL), 1 + 2**-14, dtype=torch.float32, device=device)
    return bool((entries @ torch.ones_like(entries)).min() > _TRIAL)
