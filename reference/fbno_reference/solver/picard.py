"""Picard's iteration for many members at once, each stopping for itself."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Flags, Floats
from .system import System

# Newton's method costs about this many linear solves, so a slower member goes there.
MAX_STEPS = 120
# The first ratios of steps say little about the rate at the solution.
SETTLING_STEPS = 6
FIRST_RATE = 0.9
# Steps this small, relative to the solution, are rounding.
ROUNDING = 2e-15
STALLED = 1e-12
# From a lower degree's solution the first step is about that degree's error, and so about the estimate. The
# iteration may leave this share of it, and is given so many steps to get there.
SHARE_OF_FIRST_STEP, RESUMED_STEPS = 0.2, 3


@dataclass(frozen=True)
class Iterates:
    u: Floats
    converged: Flags
    remainder: Floats
    """An estimate of the relative distance from u to the fixed point."""
    history: Floats
    """(members, MAX_STEPS): the relative size of each step, then NaN."""
    rate: Floats
    """By which the last steps shrank."""


@np.errstate(all="ignore")
def picard(system: System, linear_part: Floats, tolerance: float, start: Floats, rates: Floats) -> Iterates:
    """Iterate until the geometric series of the steps to come is small.

    `rates` are those of a coarser discretisation, or 0. Its error is rough, so from its solution the first steps
    shrink faster than the later ones will.
    """
    count = len(linear_part)
    u, converged, remainder = linear_part.copy(), np.zeros(count, dtype=bool), np.zeros(count)
    history = np.full((count, MAX_STEPS), np.nan)
    history[:, 0] = 1
    rates = rates.copy()
    alpha = system.problem.alpha
    if "u" not in alpha.symbols:
        if alpha.symbols or alpha.value:
            u += system.nonlinear_part(u[:1])
        return Iterates(u, np.isfinite(u).all(axis=1), remainder, history, rates)
    active, current, fixed = np.arange(count), start, linear_part
    last, last_ratio = system.norm(u), np.zeros(count)
    for step in range(1, MAX_STEPS):
        new = system.nonlinear_part(current)
        new += fixed
        size, norm = system.norm(new - current), system.norm(new)
        relative = np.where(size == 0, 0, size / norm)
        history[active, step] = relative
        ratio = size / last
        # The first step's ratio compares with the data, not with a step, and may be far too small.
        rate = np.maximum(np.maximum(ratio, last_ratio), rates[active] if step > 1 else FIRST_RATE)
        to_come = np.where(rate < 1, relative * rate / (1 - rate), np.inf)
        rounding = (relative <= ROUNDING) | ((relative < STALLED) & (ratio >= 1))
        done = (to_come <= tolerance * system.varying_share(new, norm)) | rounding
        hopeless = ~np.isfinite(size) | ~np.isfinite(norm)
        if step >= SETTLING_STEPS:
            best = np.minimum(ratio, last_ratio)
            hopeless |= (best >= 1) | (relative * best ** (MAX_STEPS - step) > max(tolerance, STALLED))
        done &= np.isfinite(norm)
        if (leaving := done | hopeless).any():
            u[active[leaving]], converged[active[done]] = new[leaving], True
            rates[active[done]] = np.where(rate < 1, rate, FIRST_RATE)[done]
            remainder[active[done]] = np.where(rounding, relative, to_come)[done]
            active = active[~leaving]
            new, fixed, size, ratio = (array[~leaving] for array in (new, fixed, size, ratio))
        if not len(active):
            break
        current, last, last_ratio = new, size, ratio * (step > 1)
    return Iterates(u, converged, remainder, history, rates)


@np.errstate(all="ignore")
def resume(system: System, parameters: Floats, tolerance: float, start: Floats, rates: Floats) -> Iterates:
    """The few steps, often one, that are left from a lower degree's solutions. Those with a NaN rate take none."""
    count = len(start)
    u, converged, remainder = start.copy(), np.zeros(count, dtype=bool), np.zeros(count)
    history, rates = np.full((count, MAX_STEPS), np.nan), rates.copy()
    active = np.flatnonzero(rates < 1)
    for step in range(RESUMED_STEPS):
        if not len(active):
            break
        current = u[active]
        u[active] = new = system.picard_map(parameters[active], current)
        size, norm = system.norm(new - current), system.norm(new)
        history[active, step] = relative = np.where(size == 0, 0, size / norm)
        rate = np.maximum(rates[active], relative / history[active, step - 1] if step else 0)
        to_come = np.where(rate < 1, relative * rate / (1 - rate), np.inf)
        allowed = tolerance * system.varying_share(new, norm)
        done = np.isfinite(norm) & (to_come <= np.maximum(allowed, SHARE_OF_FIRST_STEP * history[active, 0]))
        converged[active[done]], remainder[active[done]], rates[active[done]] = (
            True,
            to_come[done],
            rate[done],
        )
        active = active[~done]
    return Iterates(u, converged, remainder, history, rates)
