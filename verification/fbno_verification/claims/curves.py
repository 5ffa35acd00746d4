"""Error against rank, along a sequence of nested frames."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from fbno_operator.construct import RankSequence

from ..measure import Sampled, Series, Slope, convergence_order
from ..study import CONVERGED, StudyLevel

_POINTS = 9
# A bound with a free constant speaks of large ranks, so a curve spans only this factor below its largest.
_SPAN = 12
_ABOVE_FLOOR = 4  # errors add in squares, so the grid's then bends a point by 3% at most
_ABOVE_LAST = 1.5  # a finite set of candidates has a floor too: the error with all of them


def top_sizes(sizes: Sequence[int]) -> list[int]:
    top = [size for size in sizes if size * _SPAN >= sizes[-1]]
    return [top[i] for i in np.unique(np.linspace(0, len(top) - 1, _POINTS).round().astype(int))]


def _before(sizes: Sequence[int], on_floor: Callable[[int], bool]) -> list[int]:
    return top_sizes(sizes[: max(bisect_left(sizes, True, key=on_floor), 1)])


def before_saturation(label: str, errors: dict[int, float]) -> Series:
    """The curve over the largest of these sizes that are clear of the last one's error."""
    kept = _before([*errors], lambda size: errors[size] < _ABOVE_LAST * errors[max(errors)])
    return Series(label, kept, [errors[size] for size in kept])


def rank_curves(
    level: StudyLevel, sequence: RankSequence, norms: Sequence[str], label: str
) -> dict[str, Series]:
    """For each norm, the held-out error at converged depth, up to where a floor would bend it."""
    quadrature, rows = level.setup.quadrature, level.setup.parts["held out"]

    @cache
    def output(size: int) -> tuple[float, Sampled]:
        operator = sequence.operator(size)
        return operator.rank, quadrature.sample(level.unrolled["held out"](operator, level.steps))

    def error(size: int, norm: str) -> float:
        return quadrature.error(output(size)[1], norm, rows).worst

    def on_floor(size: int, norm: str = "L2") -> bool:
        grid = level.error(CONVERGED, level.steps, "held out", norm).worst
        return error(size, norm) < max(_ABOVE_FLOOR * grid, _ABOVE_LAST * error(sequence.sizes[-1], norm))

    sizes = _before(sequence.sizes, on_floor)
    kept = {norm: [size for size in sizes if not on_floor(size, norm)] or sizes[:1] for norm in norms}
    return {
        norm: Series(label, [output(size)[0] for size in own], [error(size, norm) for size in own])
        for norm, own in kept.items()
    }


def rank_exponent(curve: Series) -> Slope | None:
    """The b in rank ~ eps^(-b), without the points on a floor."""
    order = convergence_order(curve.x, curve.y)
    if order is None or order.low <= 0:
        return None
    return Slope(1 / order.value, 1 / order.high, 1 / order.low, order.points)
