"""The plan for a solve: which of its linear maps become dense matrices, within a memory budget.

It follows from sizes alone, and never from what an earlier call has formed, so neither do a call's bits.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from ..bases import Linear
from ..green import Green, KernelGreen, LinearMap, repaid, single_is_exact
from .cascade import Cascade
from .estimator import ErrorCheck

MEMORY_BUDGET = 2 * 10**9
"""Bytes, for the matrices of all the plans of one operator together."""
_FEW, _IN_CACHE = 6, 1500  # members, and nodes
_CHECKING_STEPS = 10  # about how often the error estimate and the contraction factor apply G


class Plan:
    """For `members` members in all, in any number of batches, which each take `steps` Picard steps.

    With a `check` their errors are estimated. `outputs` are maps to the points where u is wanted.
    """

    def __init__(
        self,
        green: Green,
        members: float,
        steps: int,
        check: ErrorCheck | None = None,
        outputs: Sequence[LinearMap] = (),
        budget: float = MEMORY_BUDGET,
        cascade: Cascade | None = None,
    ) -> None:
        self.memory = 0
        """The bytes that are set aside for matrices."""
        self._budget, self._device = budget, green.grid.nodes.device
        self.extension = self._choose(green.extension, math.inf)
        rows = members * (steps + (_CHECKING_STEPS if check else 0))
        # For a few members a large matrix is only read from memory, which takes longer than a grid's transforms.
        starved = members < _FEW and green.step.inputs > _IN_CACHE and not isinstance(green, KernelGreen)
        self.step = self._choose(green.step, members if starved else rows)
        self.many = repaid(green.step.inputs, green.step.outputs, members)
        """Whether the members repay what is set up only for large batches."""
        self.cascade = None
        if cascade and self.memory + cascade.memory <= budget:
            self.memory += cascade.memory
            self.cascade = cascade if self.many and self._single_is_exact else None
        self.checking = None
        if check:
            self.checking = {name: self._choose(map_, members) for name, map_ in check.maps.items()}
        self.outputs = [self._choose(map_, members) for map_ in outputs]

    @cached_property
    def _single_is_exact(self) -> bool:
        return single_is_exact(self._device)

    def _choose(self, linear: LinearMap, rows: float) -> Linear:
        """Room is set aside even if these rows do not repay the matrix, since another plan's may."""
        if self.memory + linear.memory > self._budget:
            return linear.transform
        self.memory += linear.memory
        return linear.for_rows(rows, lambda: self._single_is_exact)
