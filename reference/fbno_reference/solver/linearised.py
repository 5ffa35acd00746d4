"""The equation's derivative for one member: systems -div(gamma grad v) + c v = load, with v = 0 on the boundary.

Conjugate gradients solve them, and find out on the way whether the matrix is positive definite. The
preconditioner is the factored matrix for some earlier c, at first for c = 0. That matrix must be definite itself,
so it has only the positive part of c unless the whole has been shown to be.
"""

from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from ..arrays import Floats
from .system import System

# The preconditioner is factored again when its condition number may exceed the first, or a solve takes more
# steps than the second. A factorisation costs about as much as the steps that are then saved.
STALE, SLOW = 30.0, 25
# Beside a c this many times the least eigenvalue, the diffusion is lost in rounding.
STIFFEST = 1e13
KRYLOV_STEPS, RESTART = 1000, 250
# An unstable mode that holds less than this share of the probing load goes unseen.
PROBE_TOLERANCE = 1e-5


class Linearised:
    """Vectors are (1, nodes), and c is given at this rank's quadrature points. Every method is collective."""

    def __init__(self, system: System) -> None:
        self.system = system
        self._factored, self._factored_for = system.linear, np.zeros((1, len(system.loads.points)))

    def solve(self, c: Floats, load: Floats, tolerance: float) -> Floats | None:
        """None if a direction of negative curvature shows that the matrix is not positive definite."""
        v, steps = self._conjugate_gradients(c, load, tolerance)
        return None if v is not None and steps > SLOW and not self.positive(c) else v

    def _conjugate_gradients(self, c: Floats, load: Floats, tolerance: float) -> tuple[Floats | None, int]:
        if not self._refresh(c):
            return None, 0
        v, residual = np.zeros_like(load), load.copy()
        direction = preconditioned = self._factored.solve(residual)
        first = square = np.vdot(residual, preconditioned)
        for step in range(KRYLOV_STEPS):
            if square <= tolerance**2 * first:
                return v, step
            image = self._times(c, direction)
            if not (curvature := np.vdot(direction, image)) > 0:
                break
            v += square / curvature * direction
            residual -= square / curvature * image
            preconditioned = self._factored.solve(residual)
            before, square = square, np.vdot(residual, preconditioned)
            direction = preconditioned + square / before * direction
        return None, step

    def solve_indefinite(self, c: Floats, load: Floats, tolerance: float) -> Floats | None:
        """By GMRES. None if that does not converge."""
        if not self._refresh(c):
            return None

        def preconditioned(v: Floats) -> Floats:
            return self._factored.solve(self._times(c, v[None]))[0]  # type: ignore[no-any-return]

        matrix, right = (
            LinearOperator((load.size,) * 2, preconditioned, dtype=float),
            self._factored.solve(load)[0],
        )
        if not np.isfinite(right).all():
            return None
        v, failed = gmres(matrix, right, rtol=tolerance, restart=RESTART, maxiter=KRYLOV_STEPS // RESTART)
        return None if failed else np.asarray(v[None])

    def positive(self, c: Floats) -> bool:
        """Whether the least eigenvalue is. Its mode has one sign, so a load of one sign is sure to excite it."""
        system, growth = self.system, np.maximum(-c, 0)
        if (fastest := system.greatest(growth)) < system.decay_rate:
            return True
        if not np.isfinite(fastest):
            return False
        v, steps = self._conjugate_gradients(c, system.integrated(growth), PROBE_TOLERANCE)
        if v is not None and steps > SLOW:
            self._factor(c)
        return v is not None

    def _times(self, c: Floats, v: Floats) -> Floats:
        return self.system.linear.times(v) + self.system.weighted(c, v)

    def _refresh(self, c: Floats) -> bool:
        """Whether there is a preconditioner for c."""
        system, wanted = self.system, np.maximum(c, 0)
        if not system.greatest(np.abs(c)) < STIFFEST * system.decay_rate:
            return False
        ratios = (wanted + system.decay_rate) / (np.maximum(self._factored_for, 0) + system.decay_rate)
        if max(system.greatest(ratios), 1) * max(system.greatest(1 / ratios), 1) > STALE:
            self._factor(wanted)
        return True

    def _factor(self, c: Floats) -> None:
        self._release()
        self._factored, self._factored_for = self.system.linear.plus(self.system.loads.cell_matrices(c[0])), c

    def _release(self) -> None:
        if self._factored is not self.system.linear:
            self._factored.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None or self.system.comm.size == 1:  # as for a Discretisation
            self._release()
