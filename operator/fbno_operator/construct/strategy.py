"""What to refine next, as a pure function of what was measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_ENOUGH = 0.7  # of the target: the interior's and the boundary's errors add as squares
_NEGLIGIBLE = 0.3  # each part disturbs the measurement of the other, so one that is this much smaller waits
# On scattered nodes, too few poles can raise the interior's error to this many times the boundary's. So while they
# are quick to fit, they go on to a small share of the target.
_DISTURBED, _QUICK_POLES, _POLES_AHEAD = 6, 1000, 0.25
_FUTILE = 12  # the poles may grow by this factor without halving the boundary's error, and no further
_COSTLY_NODES = 8000  # a coarser grid takes too little time to be worth a forecast
_UNSETTLED_LEVELS = 6  # in a row, without an estimate
_OPTIMISM = 1.5  # a forecast allows for an order of convergence this many times the best that was seen
_RESOLVED = 0.1  # a larger error says nothing of the rate
_OVERSHOOT = 1.05  # of a forecast count: trimming a level costs less than adding one
_SLOWING, _LATE_OVERSHOOT = 3e-6, 1.12  # below this error the kernel is as wide as rounding lets it be
_NEAR = 3  # times the target: below this, the nodes are doubled whatever the forecast
_BLOWN_UP = 30  # an error that grows so much with more nodes comes of data too rough for the kernel
_CHEAP_SHARE = 0.2  # of the most scattered nodes: fewer are tried whatever the forecast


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


def ridge_for(target: float) -> float:
    """The relative error that regularisation and compression may add."""
    return float(np.clip(1e-3 * target, 1e-12, 1e-7))


def next_level(
    history: Sequence[LevelErrors],
    target: float,
    finest: int,
    eps: float | None,
    room_for_poles: bool = True,
    poles_first: bool = False,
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
    poles = wants_poles and room_for_poles and _poles_help(history)
    ahead = last.boundary > _POLES_AHEAD * target and last.poles < _QUICK_POLES
    # If more poles have left the interior's error as it was, then it is the nodes' own.
    own = any(
        a.resolution == b.resolution and b.interior > _ENOUGH * a.interior for a, b in pairwise(history[-3:])
    )
    disturbed = last.interior <= _DISTURBED * last.boundary and not own
    if poles_first and own and grid:
        return NextLevel(grid=True, boundary=poles and last.poles < _QUICK_POLES)
    if poles_first and (poles or ahead) and (grid or disturbed) and room_for_poles and _poles_help(history):
        return NextLevel(grid and not disturbed, boundary=True)
    if wants_grid and not grid and not (poles and last.boundary > last.interior):
        return NextLevel(obstacle=f"the limit of {last.nodes} nodes")
    costly = last.nodes > _COSTLY_NODES and not last.unresolved and not wants_poles
    if eps and costly and _out_of_reach(history, finest, eps):
        return NextLevel(obstacle="convergence too slow for the finest grid, as at a kink")
    if costly and all(math.isnan(level.interior) for level in history[-_UNSETTLED_LEVELS:]):
        return NextLevel(obstacle="an equation so near to singular that its error cannot be estimated")
    if wants_poles and not poles and not (wants_grid and last.interior > 0.5 * last.boundary):
        return NextLevel(obstacle=f"the boundary fit's limit of {last.poles} poles")
    return NextLevel(grid, poles)


def _poles_help(history: Sequence[LevelErrors]) -> bool:
    poles, error = 0, math.inf
    for level in history:
        if level.boundary <= 0.5 * error:
            poles, error = level.poles, level.boundary
    return history[-1].poles <= _FUTILE * poles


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


def next_count(
    history: Sequence[LevelErrors], count: int, target: float, dimension: int, most: int
) -> int | None:
    """How many scattered nodes to try after `count`. None if the target is forecast to need more than `most`.

    For smooth data the error falls geometrically with the nodes along a line, and for others more slowly.
    """
    if count >= 0.9 * most:
        return None
    by_count = {level.resolution: level.interior for level in history}
    least = min(by_count.values(), default=math.inf)
    if least < _RESOLVED and by_count.get(count, least) > _BLOWN_UP * least:
        return None
    if len(by_count) < 2 or not max(errors := list(by_count.values())[-2:]) < _RESOLVED:
        # The first level has no u yet, and so no nodes at the features of alpha.
        hidden = len(by_count) > 1 and history[-1].unresolved and not history[-1].interior < _RESOLVED
        return 2 * count if count <= (_CHEAP_SHARE if hidden else 0.5) * most else None
    before, now = np.array(list(by_count)[-2:]) ** (1 / dimension)
    rate = math.log(errors[0] / errors[1]) / (now - before) if now > before and errors[1] > 0 else 0
    rest = math.log(max(errors[1] / (_ENOUGH * target), 1))
    if rate <= 0 or (now + rest / (_OPTIMISM * rate)) ** dimension > most:
        # So near the target, two levels that are close together may differ more by chance than by their nodes.
        near = errors[1] < _NEAR * target and 2 * count <= most
        return min(2 * count, most) if near or count < _CHEAP_SHARE * most else None
    overshoot = _LATE_OVERSHOOT if errors[1] < _SLOWING else _OVERSHOOT
    return int(min(np.clip(overshoot * (now + rest / rate) ** dimension, 1.2 * count, 2.5 * count), most))
