"""When a linear map is better kept as one dense matrix."""

from collections.abc import Callable

from torch import Tensor

from .stored import Stored

Linear = Callable[[Tensor], Tensor]
"""From (batch, inputs) to (batch, outputs)."""

_MAX_INPUTS = 7500  # up to here one matrix product beats the transforms
_MAX_ENTRIES = 6 * 10**7  # 480 MB
_INPUTS_PER_USE = 5  # forming a matrix costs as much as one use of the map for this many of its inputs


def repaid(inputs: int, outputs: int, uses: float) -> bool:
    """Whether `uses` rows repay a matrix. What is already formed does not count, so a call's bits never change."""
    return inputs <= min(_INPUTS_PER_USE * uses, _MAX_INPUTS) and 0 < inputs * outputs <= _MAX_ENTRIES


def kept(owner: Stored, key: object, form: Callable[[], Tensor]) -> Linear:
    """The product with a matrix (inputs, outputs), which is formed at the first use and then kept by `owner`."""

    def product(rows: Tensor) -> Tensor:
        matrix = owner.derived(key, form)
        return rows.to(matrix) @ matrix

    return product
