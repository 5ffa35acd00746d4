"""Newton's method for one member, and its continuation in the size of the data."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats
from .linearised import Linearised

NEWTON_STEPS = 50
KRYLOV_TOLERANCE = 1e-4
# Steps stop shrinking at about this size, by rounding.
ROUNDING = 1e-12
# Where alpha has a kink or an infinite slope, steps may stall. Below this size they count as a remainder.
ROUGH = 1e-4
# The ratio of the next step to the last is taken as this power of the last ratio: 2 in theory, and 1 at a kink.
ORDER = 1.5
# A line search ends where the energy's slope has fallen to this share of its first value.
FLAT, SEARCH_STEPS = 0.2, 30
# In a continuation: solutions on the way need only guide the next step, and one that takes long is off the branch.
WAYPOINT_TOLERANCE, WAYPOINT_STEPS = 1e-3, 10
# The branch has ended when a stride this small, relative to the share of the data, fails.
FIRST_STRIDE, SHORTEST_STRIDE, SMALLEST_DATA, MAX_STRIDES = 0.1, 1e-3, 1e-9, 200


@dataclass(frozen=True)
class Root:
    u: Floats
    remainder: float
    """An estimate of the relative distance from u to the solution."""


@dataclass
class Newton:
    """For the member with this solution (1, nodes) without alpha."""

    linearised: Linearised
    linear_part: Floats
    start: Floats
    """Where the heat flow starts, which says on which side of alpha's poles u must stay."""
    forcing: Floats | float = 0.0
    """A further load."""
    steps: int = 0
    """Taken so far."""

    def residual(self, u: Floats) -> Floats:
        """The load of div(gamma grad u) + alpha - f0, which is the heat flow's velocity and the energy's descent."""
        system = self.linearised.system
        if system.crossed(self.start, u)[0]:
            return np.full_like(u, np.nan)
        return system.reaction(u) + self.forcing - system.linear.times(u - self.linear_part)

    def solve(
        self, u: Floats, tolerance: float, stable: bool = True, most: int = NEWTON_STEPS
    ) -> Root | None:
        """From u, downhill in energy; None on meeting an unstable state. Unless `stable`, to any solution."""
        system, step, last = self.linearised.system, np.zeros_like(u), np.inf
        solve = self.linearised.solve if stable else self.linearised.solve_indefinite
        residual, first, relative = self.residual(u), float(system.norm(u)[0]), np.inf
        for _ in range(most):
            direction = solve(-system.loads.chord(u, step), residual, KRYLOV_TOLERANCE)
            if direction is None:
                return None
            self.steps += 1
            size = float(system.norm(direction)[0])
            if size and system.norm(u + direction) <= ROUNDING * first:  # no error is small relative to zero
                u = np.where(system.mesh.on_boundary, u, 0)
                residual, first = self.residual(u), 0.0
                continue
            relative = size and float(size / system.norm(u + direction)[0])
            if (
                relative <= tolerance * system.varying_share(u + direction)[0]
                or last / 2 < relative <= ROUNDING
            ):
                return Root(u + direction, relative * min(relative / last, 1) ** ORDER)
            if (found := (self._descend if stable else self._backtrack)(u, direction, residual)) is None:
                break
            step, residual, last = *found, relative
            u = u + step
        return Root(u, 10 * relative) if relative <= ROUGH * system.varying_share(u)[0] else None

    def _descend(self, u: Floats, direction: Floats, residual: Floats) -> tuple[Floats, Floats] | None:
        """A step to near the least energy along the direction, by doubling and bisection, and the residual there."""
        first, short, long, length = np.vdot(direction, residual), 0.0, np.inf, 1.0
        for _ in range(SEARCH_STEPS):
            residual = self.residual(u + length * direction)
            slope = np.vdot(direction, residual)
            if abs(slope) <= FLAT * first:
                return length * direction, residual
            short, long = (length, long) if slope > 0 else (short, length)
            length = min(2 * length, (short + long) / 2)
        return None

    def _backtrack(self, u: Floats, direction: Floats, residual: Floats) -> tuple[Floats, Floats] | None:
        """The longest of the halved steps that lowers Picard's residual."""
        system = self.linearised.system
        first = system.norm(system.linear.solve(residual))
        for length in 0.5 ** np.arange(SEARCH_STEPS // 3):
            residual = self.residual(u + length * direction)
            if system.norm(system.linear.solve(residual)) < first:
                return length * direction, residual
        return None


def continuation(newton: Newton) -> tuple[float, Floats]:
    """The share of f0, g and alpha(., 0) up to which stable solutions go on from u = 0, and the last of them."""
    t, stride, u = 0.0, FIRST_STRIDE, np.zeros_like(newton.linear_part)
    at_zero, velocity = newton.linearised.system.reaction(u), newton.linear_part
    for _ in range(MAX_STRIDES):
        target = min(t + stride, 1.0)
        scaled = Newton(newton.linearised, target * newton.linear_part, u, (target - 1) * at_zero)
        start = u + (target - t) * velocity
        found = scaled.solve(start, WAYPOINT_TOLERANCE, most=WAYPOINT_STEPS)
        newton.steps += scaled.steps
        if found is None:
            stride = (target - t) / 3
        else:
            t, u, velocity, stride = target, found.u, (found.u - u) / (target - t), 1.5 * stride
        if t == 1 or stride < max(SHORTEST_STRIDE * t, SMALLEST_DATA):
            break
    return t, u
