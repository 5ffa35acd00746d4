"""Bounds on how strongly alpha couples u to itself, from the range of u alone.

They are tabulated once for an operator, by interval arithmetic on pieces of the range that it was built for. For a
weak alpha they settle a member's branch and the amplification of its error with no further product by G.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Expression, coordinates, derivative
from fbno_problem.expressions import Interval, enclose

from ..bases import Linear
from ..frozen import array
from ..green import largest
from ..network import Reaction
from .flow import GROWTH

_PIECES, _SPAN = 48, 2  # the table covers this many radii to each side of the polynomial's centre
_POWERS = 4


class Coupling(NamedTuple):
    """For each member."""

    unique: Tensor
    """Whether the heat flow from the solution without alpha is shown to end at u."""
    gain: Tensor | None
    """A bound on the error's L2 norm over the defect's."""


class CouplingTable:
    def __init__(self, alpha: Expression, reaction: Reaction, points: Tensor, green: Linear) -> None:
        """`points` are G's nodes, in the user's coordinates."""
        ends = reaction.centre + reaction.radius * np.linspace(-_SPAN, _SPAN, _PIECES + 1)[:, None]
        box = {
            name: Interval(x, x)
            for name, x in zip(coordinates(points.shape[1]), array(points).T, strict=True)
        }
        slopes = enclose(derivative(alpha, "u"), box | {"u": Interval(ends[:-1], ends[1:])})
        self._low, self._high = (
            points.new_tensor(np.array(np.broadcast_to(end, (_PIECES, len(points))))) for end in slopes
        )
        self._ends, self._green = points.new_tensor(ends[:, 0]), green
        self._bounds: dict[tuple[int, int], tuple[float, float]] = {}
        self._exit_time = green(torch.ones_like(points.T[:1])).max()
        self._norm = self._radius(torch.ones_like(points[:, 0]))

    def __call__(self, u: Tensor, reaction: Tensor) -> Coupling:
        """`reaction` is alpha at u. The flow starts at u less G of that."""
        reach = GROWTH * self._exit_time * largest(reaction)[:, 0]
        ends = torch.stack([u.amin(dim=1) - reach, u.amax(dim=1) + reach], dim=1).nan_to_num(math.inf)
        ranges, which = np.unique(
            array(torch.bucketize(ends, self._ends)) @ [_PIECES + 2, 1], return_inverse=True
        )
        bounds = [self._between(*divmod(int(pieces), _PIECES + 2)) for pieces in ranges]
        rising, whole = u.new_tensor(np.array(bounds)[which]).T
        return Coupling(rising < 1, 1 + whole / (1 - rising).relu())

    def _between(self, first: int, last: int) -> tuple[float, float]:
        """For u in these pieces, counted from 1: the radius of G times the rising slope, and G times the largest."""
        if not 1 <= first <= last <= _PIECES:
            return math.inf, math.inf
        if (first, last) not in self._bounds:
            low, high = self._low[first - 1 : last].min(), self._high[first - 1 : last].amax(dim=0)
            whole = self._norm * torch.maximum(-low, high.max()).item()
            self._bounds[first, last] = self._radius(high.relu()), whole
        return self._bounds[first, last]

    def _radius(self, slope: Tensor) -> float:
        """G keeps signs, so the largest value of a power's image of 1 is that power's norm."""
        power = torch.ones_like(slope[None])
        for _ in range(_POWERS):
            power = self._green(slope * power)
        return float(power.abs().max() ** (1 / _POWERS))
