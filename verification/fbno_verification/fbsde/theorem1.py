"""Theorem 1's error: the largest, over the members, of E sup_t |error| / E sup_t |Y or Z|, on shared paths."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fbno_operator.fbsde import Simulator
from fbno_problem import AnySolutions, Array, InputError, Problem
from fbno_problem.domains import norm

from ..measure import divisors
from .processes import diffusion

_RESAMPLES = 1000
_CONFIDENCE = 0.95
_FLAT = 1e-11  # a gradient below this, in units of u over the domain's size, is the rounding of a constant u


@dataclass(frozen=True)
class ConfidenceInterval:
    """A relative error, between the ends of its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class PathError:
    y: ConfidenceInterval
    z: ConfidenceInterval


class PathErrors:
    """Simulates `count` paths and evaluates the truth on them, once.

    The supremum is taken over about `times` evenly spaced times of a typical path, and the exit. The
    intervals are the percentile bootstrap's (Efron and Tibshirani, 1993) over the paths, so they allow for
    the maximum and for the ratio.
    """

    def __init__(
        self,
        problem: Problem,
        truth: AnySolutions,
        count: int = 128,
        seed: int = 0,
        *,
        start: ArrayLike | None = None,
        times: int = 32,
    ) -> None:
        if count < 2 or times < 1:
            raise InputError(f"count = {count}, times = {times}: need at least 2 paths and 1 time on each")
        simulator = Simulator(problem)
        paths = simulator.paths(problem.domain.middle if start is None else start, count, seed)
        steps = np.arange(len(paths.t)) - np.repeat(paths.first, paths.lengths)
        kept = steps % max(simulator.typical_steps // times, 1) == 0
        kept[paths.last] = True
        self.count, self.points = count, paths.X[kept]
        self._first, self._diffusion = np.flatnonzero(steps[kept] == 0), diffusion(problem)
        self._truth = self._processes(truth)
        y, z = self._sizes = [self._suprema(process) for process in self._truth]
        z[z.max(axis=1) < _FLAT * y.max(axis=1) * np.abs(self._diffusion).max() / problem.domain.size] = 0
        self._resamples = np.random.default_rng(seed).multinomial(count, [1 / count] * count, _RESAMPLES).T

    def measure(self, solutions: AnySolutions) -> PathError:
        """The solutions must be of the truth's members, in its order. One with NaN values gives infinity."""
        found = self._processes(solutions)
        if len(found[0]) != len(self._truth[0]):
            raise InputError(
                f"the solutions hold {len(found[0])} members, but the truth {len(self._truth[0])}"
            )
        parts = zip(found, self._truth, self._sizes, strict=True)
        return PathError(*(self._relative(self._suprema(a - b), sizes) for a, b, sizes in parts))

    def _processes(self, solutions: AnySolutions) -> tuple[Array, Array]:
        u, gradient = solutions.evaluate(self.points), solutions.evaluate(self.points, 1)
        return u[..., None], gradient @ self._diffusion

    def _suprema(self, process: Array) -> Array:
        return np.maximum.reduceat(norm(process), self._first, axis=1)

    def _relative(self, errors: Array, sizes: Array) -> ConfidenceInterval:
        if not np.isfinite(errors).all():
            return ConfidenceInterval(np.inf, np.inf, np.inf)
        weights = np.column_stack([np.ones(self.count), self._resamples]) / self.count
        ratios = (errors @ weights / divisors(sizes @ weights)).max(axis=0)
        low, high = np.quantile(ratios[1:], [(1 - _CONFIDENCE) / 2, (1 + _CONFIDENCE) / 2])
        return ConfidenceInterval(float(ratios[0]), float(low), float(high))
