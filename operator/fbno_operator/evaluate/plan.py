"""The plan for a solve: which of its linear maps become dense matrices, within a memory budget.

It follows from sizes alone, and never from what an earlier call has formed, so neither do a call's bits.
"""

import math
from collections.abc import Sequence

from ..bases import Linear
from ..green import Green, LinearMap
from .estimator import CheckMaps, ErrorCheck

MEMORY_BUDGET = 2 * 10**9
"""Bytes, for the matrices of all the plans of one operator together."""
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
    ) -> None:
        self.memory = 0
        """The bytes that are set aside for matrices."""
        self._budget = budget
        self.extension = self._choose(green.extension, math.inf)
        self.step = self._choose(green.step, members * (steps + (_CHECKING_STEPS if check else 0)))
        self.checking = CheckMaps(*(self._choose(map_, members) for map_ in check.maps)) if check else None
        self.outputs = [self._choose(map_, members) for map_ in outputs]

    def _choose(self, linear: LinearMap, rows: float) -> Linear:
        """Room is set aside even if these rows do not repay the matrix, since another plan's may."""
        if self.memory + linear.memory > self._budget:
            return linear.transform
        self.memory += linear.memory
        return linear.for_rows(rows)
