"""Newton's method (PETSc SNES) where Picard's is too slow, by continuation from a small problem.

It solves u = T_t(u) as t goes from 0 to 1. First t scales alpha, starting from the linear problem's solution
as Picard does. If that branch ends, t scales the data f0, g and alpha(., 0) instead, starting from u = 0.
The Jacobian I - T' is applied without a matrix, so the one factorisation serves here too, and GMRES needs
a number of steps that does not grow with the mesh.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from petsc4py import PETSc

from ..arrays import Floats
from .system import System

NEWTON_STEPS = 12
KRYLOV_STEPS = 1000
KRYLOV_RESTART = 200
KRYLOV_TOLERANCE = 1e-4
# Each Newton step must be this much smaller than the last, or the iterate may be leaving the branch.
LEAST_DECREASE = 0.7
# Solutions on the way need only guide the next step.
WAYPOINT_TOLERANCE = 1e-3
# The branch has ended when a stride this small, relative to t, fails.
SHORTEST_STRIDE = 1e-3
SMALLEST_DATA = 1e-9
MAX_STRIDES = 200
# From a whole stride, Newton's method can land on an unstable solution that the branch does not lead to.
FIRST_STRIDE = 0.1
# Steps stop shrinking at about this size, by rounding.
ROUNDING = 1e-12


@dataclass(frozen=True)
class Branch:
    u: Floats
    reached: float
    """The largest t solved: 1 if u is the solution."""
    remainder: float
    steps: int


class _Homotopy:
    """The callbacks of SNES. Its vectors hold an even share of the nodes on each rank."""

    def __init__(self, system: System, linear_part: Floats, at_zero: Floats | None) -> None:
        """With `at_zero`, which is G alpha(., 0), t scales the data."""
        self.system, self.linear_part, self.at_zero = system, linear_part, at_zero
        self.start = linear_part if at_zero is None else np.zeros_like(linear_part)
        self.t, self.tolerance, self.last_step, self.steps = 0.0, 0.0, np.inf, 0
        self.u = PETSc.Vec().createMPI(linear_part.size, comm=system.comm)
        self.own = slice(*self.u.getOwnershipRange())
        self.jacobian = PETSc.Mat().createPython([self.u.getSizes()] * 2, self, comm=system.comm)
        self.snes = PETSc.SNES().create(system.comm)
        self.snes.setFunction(self.residual, self.u.duplicate())
        self.snes.setJacobian(self.linearise, self.jacobian)
        self.snes.getLineSearch().setType("none")
        self.snes.setTolerances(max_it=NEWTON_STEPS)
        self.snes.setConvergenceTest(self.judge)
        krylov = self.snes.getKSP()
        krylov.setType("gmres")
        krylov.setGMRESRestart(KRYLOV_RESTART)
        krylov.setTolerances(rtol=KRYLOV_TOLERANCE, atol=0, max_it=KRYLOV_STEPS)
        krylov.getPC().setType("none")

    def whole(self, vector: Any) -> Floats:
        return np.concatenate(self.system.comm.allgather(vector.array_r))[None]

    def residual(self, _: Any, vector: Any, out: Any) -> None:
        u, t = self.whole(vector), self.t
        reaction = self.system.nonlinear_part(u)
        if self.at_zero is not None:
            image = t * self.linear_part + reaction - (1 - t) * self.at_zero
        else:
            image = self.linear_part + t * reaction
        out.array[:] = (u - image)[0, self.own]

    def linearise(self, _: Any, vector: Any, *__: Any) -> None:
        self.slope = self.system.loads.slope(self.whole(vector)) * (self.t if self.at_zero is None else 1)
        # A slope that is infinite at single points, as that of sqrt(abs(u)) is, costs only speed.
        self.slope[~np.isfinite(self.slope)] = 0

    def mult(self, _: Any, vector: Any, out: Any) -> None:
        v = self.whole(vector)
        out.array[:] = (v - self.system.green(self.system.loads.weighted(self.slope, v)))[0, self.own]

    def judge(self, snes: Any, iteration: int, norms: tuple[float, float, float]) -> int:
        reasons = PETSc.SNES.ConvergedReason
        size, step, residual = norms
        if iteration == 0:
            self.last_step = np.inf
            return int(reasons.CONVERGED_FNORM_ABS if residual == 0 else reasons.ITERATING)
        self.steps += 1
        shrinking, self.last_step = step < LEAST_DECREASE * self.last_step, step
        if step <= self.tolerance * size or (not shrinking and step <= ROUNDING * size) or residual == 0:
            return int(reasons.CONVERGED_SNORM_RELATIVE)
        return int(reasons.ITERATING if shrinking and iteration < NEWTON_STEPS else reasons.DIVERGED_DTOL)

    def solve(self, t: float, guess: Floats, tolerance: float) -> Floats | None:
        self.t, self.tolerance = t, tolerance
        self.u.array[:] = guess[0, self.own]
        self.snes.solve(None, self.u)
        return self.whole(self.u) if self.snes.getConvergedReason() > 0 else None


@np.errstate(all="ignore")
def continuation(system: System, linear_part: Floats, tolerance: float) -> Branch:
    """One member's solution, or how far its data can be raised."""
    branch = _follow(_Homotopy(system, linear_part[None], None), tolerance)
    at_zero = system.nonlinear_part(np.zeros_like(linear_part[None]))
    if branch.reached < 1 and np.isfinite(at_zero).all():
        return _follow(_Homotopy(system, linear_part[None], at_zero), tolerance)
    return branch


def _follow(homotopy: _Homotopy, tolerance: float) -> Branch:
    """From t = 0 as far towards t = 1 as the branch goes."""
    t, stride, u = 0.0, FIRST_STRIDE, homotopy.start
    velocity = np.zeros_like(u)
    for _ in range(MAX_STRIDES):
        target = min(t + stride, 1.0)
        guess = u + (target - t) * velocity
        found = homotopy.solve(target, guess, tolerance if target == 1 else WAYPOINT_TOLERANCE)
        if found is None:
            stride = (target - t) / 3
        else:
            t, u, velocity, stride = target, found, (found - u) / (target - t), 1.5 * stride
        if t == 1 or stride < max(SHORTEST_STRIDE * t, SMALLEST_DATA):
            break
    for held in (homotopy.snes, homotopy.jacobian, homotopy.u):
        held.destroy()
    last = homotopy.last_step / np.linalg.norm(u) if np.isfinite(homotopy.last_step) else 0.0
    return Branch(u[0], t, float(last * max(last, KRYLOV_TOLERANCE)), homotopy.steps)
