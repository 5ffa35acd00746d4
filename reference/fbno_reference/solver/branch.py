"""Which solution: the steady state of the heat flow from the solution without alpha, or from the guess.

Picard's and Newton's methods only propose a steady state. It is accepted once the comparison principle shows
that the flow goes there. Until then the flow is followed.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from fbno_problem import derivative

from ..arrays import Flags, Floats
from .flow import TOLERANCE, heat_flow
from .newton import ROUNDING, Newton, Root, continuation
from .system import System

# The flow's distance from a steady state that attracts it may first grow by this factor.
OVERSHOOT = 1.25
# For the quickest test, alpha's slope is enclosed on this many pieces of u's range.
PIECES = 8
# Newton's method is tried after this many steps of the flow, and then each time after half as many again, or
# when the flow has slowed down by the last factor.
FIRST_TRY, PATIENCE, SLOWDOWN = 4, 1.5, 30
SLOW_PACE = 0.01  # the pace from which that factor is first counted
CAREFUL_TOLERANCE = TOLERANCE / 5
# A guess stands for a solution if it meets g to this share of its distance from the solution without alpha,
# and the solution is within that share.
MEETS_G, NEAR_GUESS = 0.1, 0.5


class Route(IntEnum):
    """How a member's branch was settled."""

    PICARD = 0
    NEWTON = 1
    FLOW = 2
    PAST_SADDLE = 3


@dataclass(frozen=True)
class Branch:
    u: Floats
    """The solution or, if there is none, the last one on the way from zero data."""
    remainder: float
    route: Route
    stable: bool = True
    reached: float = 1.0
    """The share of the data at which u solves the problem; 0 if it solves it and the flow does not go there."""
    blur: Floats | float = 0.0
    """For each cell, the greatest along the flow."""


def _gaps(start: Floats, u: Floats) -> tuple[Floats, Floats]:
    """(members, 1): the least and the greatest that the flow's distance from u can be."""
    gap = OVERSHOOT * (start - u)
    return gap.min(axis=1, keepdims=True, initial=0), gap.max(axis=1, keepdims=True, initial=0)


def _steepest(system: System, start: Floats, u: Floats) -> Floats:
    """At the quadrature points, alpha's greatest slope among the values that the flow can take."""
    low, high = _gaps(start, u)
    return system.steepest(u + low, u + high)


@np.errstate(all="ignore")
def surely_attracts(system: System, start: Floats, u: Floats) -> Flags:
    """Two quick tests, for many members, that the flow from `start` ends at the steady state u.

    The difference e obeys e_t = div(gamma grad e) + c e, where c is one of alpha's slopes. It dies out if c is
    below the least rate of decay, or if G c is below 1.
    """
    low, high = _gaps(start, u)
    _, slopes = system.slope_bounds(u.min(axis=1) + low[:, 0], u.max(axis=1) + high[:, 0], PIECES)
    sure = np.asarray((slopes < system.decay_rate).all(axis=0))
    if not sure.all():
        growth = np.maximum(_steepest(system, start[~sure], u[~sure]), 0)
        sure[~sure] = system.linear.solve(system.integrated(growth)).max(axis=1) < 1
    return sure & ~system.crossed(start, u)


def _attracts(newton: Newton, start: Floats, u: Floats) -> bool:
    system = newton.linearised.system
    return not system.crossed(start, u)[0] and newton.linearised.positive(-_steepest(system, start, u))


def _stable(newton: Newton, u: Floats) -> bool:
    return newton.linearised.positive(-newton.linearised.system.loads.chord(u, np.zeros_like(u)))


def _marked(newton: Newton, root: Root, route: Route) -> Branch:
    return Branch(root.u, root.remainder, route, _stable(newton, root.u))


def polish(newton: Newton, near: Floats, tolerance: float, route: Route, stable: bool) -> Branch | None:
    """The same branch as a lower degree found, unless its stability changes."""
    near = np.where(newton.linearised.system.mesh.on_boundary, newton.linear_part, near)
    root = newton.solve(near, tolerance, stable)
    branch = root and _marked(newton, root, route)
    return branch if branch and branch.stable == stable else None


def choose_branch(
    newton: Newton, guess: Floats | None, proposed: Root | None, tolerance: float, careful: bool
) -> Branch:
    """One member's solution, or how far its data can be raised. `proposed` is Picard's limit.

    A `careful` flow takes shorter steps, as one that passes a saddle needs.
    """
    system, linear_part = newton.linearised.system, newton.linear_part
    start = newton.start
    if proposed and _attracts(newton, start, proposed.u):
        return Branch(proposed.u, proposed.remainder, Route.PICARD)
    if (root := newton.solve(start, tolerance)) and _attracts(newton, start, root.u):
        return Branch(root.u, root.remainder, Route.NEWTON)

    linear = "u" not in derivative(system.problem.alpha, "u").symbols
    other = newton.solve(start, tolerance, stable=False) if linear or guess is not None else None
    unstable = None if other is None or _stable(newton, other.u) else _marked(newton, other, Route.NEWTON)
    if unstable and (linear or _stands_for(system, guess, linear_part, unstable.u)):
        return unstable
    if found := _follow(newton, start, tolerance, CAREFUL_TOLERANCE if careful else TOLERANCE) or unstable:
        return found

    # alpha may overflow at the start, and then the flow cannot even begin.
    reached, last = continuation(newton)
    if reached == 1 and (root := newton.solve(last, tolerance)) and _attracts(newton, start, root.u):
        return Branch(root.u, root.remainder, Route.NEWTON)
    return Branch(last, 0.0, Route.FLOW, False, reached % 1)


def _stands_for(system: System, guess: Floats | None, linear_part: Floats, u: Floats) -> bool:
    """Whether the guess was meant as this unstable solution, and not as a start for the flow."""
    if guess is None:
        return False
    away = np.abs(guess - linear_part)
    meets_g = away[:, system.mesh.on_boundary].max() <= MEETS_G * away.max()
    return bool(meets_g and system.norm(u - guess) <= NEAR_GUESS * system.norm(away))


def _follow(newton: Newton, start: Floats, tolerance: float, path_tolerance: float) -> Branch | None:
    """None if the flow blows up."""
    system, due = newton.linearised.system, float(FIRST_TRY)
    if system.norm(system.linear.solve(newton.residual(start))) <= ROUNDING * system.norm(start):
        return _marked(newton, Root(start, 0.0), Route.NEWTON)
    tried_pace, worst = SLOW_PACE, np.zeros(len(system.mesh.cells))
    for count, (u, pace, past_saddle, blur) in enumerate(heat_flow(newton, start, path_tolerance), start=1):
        worst = np.maximum(worst, blur)
        if count < due and SLOWDOWN * pace >= tried_pace:
            continue
        if _stable(newton, u) and (root := newton.solve(u, tolerance)) and _attracts(newton, u, root.u):
            return Branch(
                root.u, root.remainder, Route.PAST_SADDLE if past_saddle else Route.FLOW, blur=worst
            )
        due, tried_pace = PATIENCE * count, min(pace, tried_pace)
    return None
