"""The heat flow u_t = div(gamma grad u) + alpha - f0 for one member.

It is integrated by the two-step backward differentiation formula with variable steps. The
steps grow as the flow settles, as in pseudo-transient continuation (Kelley and Keyes, 1998), but never beyond
the time in which an unstable mode grows by a factor e: a longer one would damp that mode, or reverse it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from .linearised import STIFFEST
from .newton import Newton

# A step may differ from the straight line by this share of u's range, which gives the path to about 2%.
TOLERANCE = 0.05
# A flow that rises everywhere, or falls, ends at the nearest steady state on that side however fast it is taken.
MONOTONE_TOLERANCE, BACKFLOW = 0.25, 1e-3
# Newton's method ends a step when its correction is this share of the first. If that takes more corrections
# than these, or the second is above the last share, the step is too long.
SETTLED, CORRECTIONS, NONLINEARITY = 0.02, 5, 0.3
KRYLOV_TOLERANCE = 1e-2
# The first step, in units of the shortest time scale, and the most that a step exceeds the last.
FIRST_STEP, GROWTH = 0.1, 2.0
# The flow blows up if its steps become this share of the time gone by, or u this large.
SHORTEST_STEP, LARGEST_U = 1e-7, 1e40
MAX_STEPS = 3000
NEAR_SADDLE = 0.05  # of u's range


class State(NamedTuple):
    u: Floats
    pace: float
    """The greatest speed, in u's ranges for each unit of the time in which alpha's slope lets u grow."""
    past_saddle: bool
    """Whether the flow has been so near an unstable steady state that a small error could choose its way."""
    blur: Floats
    """For each cell, u's highest terms over its range. They count once they have had that time to matter."""


def heat_flow(newton: Newton, u: Floats, tolerance: float = TOLERANCE) -> Iterator[State]:
    """The states after each step from u. They end only if the flow blows up, or does not settle."""
    linearised, system, loads = newton.linearised, newton.linearised.system, newton.linearised.system.loads
    start, velocity, time, last = u, np.zeros_like(u), 0.0, np.inf
    step = FIRST_STEP / (system.greatest(np.abs(loads.chord(u, velocity))) + system.decay_rate)
    allowed, past_saddle = tolerance, False
    for _ in range(MAX_STEPS):
        if not (
            step > max(SHORTEST_STEP * time, 1 / (STIFFEST * system.decay_rate))
            and np.abs(u).max() < LARGEST_U
        ):
            return
        predicted, ratio = u + step * velocity, step / last
        inertia = (1 + 2 * ratio) / (1 + ratio) / step
        slope = loads.chord(predicted, np.zeros_like(u))
        short = linearised.positive(1 / step - slope)
        floor = allowed**2 * max(np.ptp(u), np.abs(u - start).max())
        new = _implicit(newton, predicted, velocity, inertia, floor) if short else None
        if new is not None:
            size, scale = np.abs(new - predicted).max(), max(np.ptp(new), np.abs(new - start).max())
            # The first step has no line to follow, so all of its change counts, against the start's own size.
            unit = allowed * (scale if time else max(np.ptp(start), FIRST_STEP * np.abs(start).max()))
            error = size / unit if unit else 0.0
        if new is None or error > 1 or not _passes_no_peak(newton, u, new, step):
            step /= GROWTH
            continue
        newton.steps += 1
        u, velocity, time, last = new, (new - u) / step, time + step, step
        speed = np.abs(velocity).max()
        monotone = min(velocity.max(), -velocity.min()) <= BACKFLOW * speed
        allowed = MONOTONE_TOLERANCE if monotone else tolerance
        step *= min(GROWTH, 0.8 / np.sqrt(error)) if error else GROWTH
        growth = system.greatest(slope)
        if monotone:
            yield State(u, np.inf, past_saddle, np.zeros(len(system.mesh.cells)))
        else:
            terms = np.abs(u[0, system.mesh.cells] @ system.mesh.element.highest_terms.T).max(axis=1)
            pace = speed / (scale * max(growth, system.decay_rate))
            # A mode that grows at some rate is its speed over that rate away from its steady state.
            rate = speed / (NEAR_SADDLE * scale)
            past_saddle = past_saddle or (rate * last < 1 and not linearised.positive(rate - slope))
            yield State(u, pace, past_saddle, terms / scale * np.clip(time * growth, 0, 1))


def _implicit(
    newton: Newton, predicted: Floats, velocity: Floats, inertia: float, floor: float
) -> Floats | None:
    """The u whose velocity is `velocity` + inertia (u - predicted). Corrections below `floor` are small."""
    system, u, correction = newton.linearised.system, predicted, np.zeros_like(predicted)
    for count in range(CORRECTIONS):
        slope = system.loads.chord(u, correction)
        load = newton.residual(u) - system.weighted(np.ones_like(slope), velocity + inertia * (u - predicted))
        if (found := newton.linearised.solve(inertia - slope, load, KRYLOV_TOLERANCE)) is None:
            return None
        u, correction, size = u + found, found, np.abs(found).max()
        if not count:
            first = max(size, floor)
        elif size <= SETTLED * first:
            return u
        elif size > NONLINEARITY * first:
            return None
    return None


def _passes_no_peak(newton: Newton, u: Floats, new: Floats, step: float) -> bool:
    """Whether the step is also short for any peak of alpha's slope between its ends."""
    system, low, high = newton.linearised.system, np.minimum(u, new), np.maximum(u, new)
    peaks = system.slope_peaks(low, high)
    return not len(peaks) or newton.linearised.positive(
        GROWTH / step - system.loads.steepest(low, high, peaks)
    )
