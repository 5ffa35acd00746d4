"""What to refine next, as a pure function of what was measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_ENOUGH = 0.7  # of the target: the interior's and the boundary's errors add as squares
_NEGLIGIBLE = 0.3  # each part disturbs the measurement of the other, so one that is this much smaller waits
_FUTILE = 12  # the poles may grow by this factor without halving the boundary's error, and no further
_COSTLY_NODES = 8000  # a coarser grid takes too little time to be worth a forecast
_OPTIMISM = 1.5  # a forecast allows for an order of convergence this many times the best that was seen


@dataclass(frozen=True)
class LevelErrors:
    """One discretisation's size, and its largest relative errors among the sample members."""

    resolution: int
    nodes: int
    poles: int
    interior: float
    boundary: float
    total: float
    near_rounding: bool = False
    unresolved: bool = False
    """Whether the data have features that are too narrow for it."""


@dataclass(frozen=True)
class NextLevel:
    """What to refine. If nothing, the target is met, or else `obstacle` says what is in the way."""

    grid: bool = False
    boundary: bool = False
    obstacle: str = ""


def next_level(
    history: Sequence[LevelErrors], target: float, finest: int, eps: float | None, room_for_poles: bool = True
) -> NextLevel:
    """`finest` is the largest resolution. With `eps`, give up early if it is forecast to be out of reach."""
    *earlier, last = history
    best = min(reversed(earlier), key=lambda level: level.total, default=None)
    if best and best.near_rounding and best.total < 1.1 * last.total:
        return NextLevel(obstacle="rounding")
    if last.total <= target:
        return NextLevel()

    wants_grid = not last.interior <= max(_ENOUGH * target, _NEGLIGIBLE * last.boundary)  # true for NaN
    wants_poles = last.boundary > max(_ENOUGH * target, _NEGLIGIBLE * last.interior)
    grid = wants_grid and last.resolution < finest
    poles = wants_poles and room_for_poles and last.poles <= _FUTILE * _poles_when_last_halved(history)
    if wants_grid and not grid and not (poles and last.boundary > last.interior):
        return NextLevel(obstacle=f"the grid's limit of {last.nodes} nodes")
    costly = last.nodes > _COSTLY_NODES and not last.unresolved and not wants_poles
    if eps and costly and _out_of_reach(history, finest, eps):
        return NextLevel(obstacle="convergence too slow for the finest grid, as at a kink")
    if wants_poles and not poles and not (wants_grid and last.interior > 0.5 * last.boundary):
        return NextLevel(obstacle=f"the boundary fit's limit of {last.poles} poles")
    return NextLevel(grid, poles)


def _poles_when_last_halved(history: Sequence[LevelErrors]) -> int:
    poles, error = 0, math.inf
    for level in history:
        if level.boundary <= 0.5 * error:
            poles, error = level.poles, level.boundary
    return poles


def _out_of_reach(history: Sequence[LevelErrors], finest: int, eps: float) -> bool:
    """Whether errors by resolution fall so steadily and slowly that the finest grid will not meet eps.

    Errors that stand still may drop once the data are resolved, so they forecast nothing.
    """
    by_resolution = {level.resolution: level.interior for level in history}
    resolutions, errors = np.log(list(by_resolution.items())[-4:]).T
    if len(errors) < 4 or not np.isfinite(errors).all():
        return False
    orders = (errors[:-1] - errors[-1]) / (resolutions[-1] - resolutions[:-1])
    hoped = _OPTIMISM * orders.max()
    return bool(orders[0] > 1 and errors.min() - hoped * (math.log(finest) - resolutions[-1]) > math.log(eps))
