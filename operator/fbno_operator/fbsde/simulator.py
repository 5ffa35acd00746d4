"""Seeded paths of a neural SDE, stopped where they first leave a domain."""

import math
from collections.abc import Iterator
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from fbno_problem import Array, InputError, Problem

from .clearance import clearance
from .lemma2 import forward_process
from .records import Exits, Paths
from .scales import Scales
from .sde import NeuralSDE
from .walk import Walk

DEFAULT_COUNT = 1000
MAX_COUNT = 10**7  # each path's exit is kept, in about 50 bytes
MAX_STEPS = 3 * 10**9  # of all paths together: about ten minutes on a ball
MAX_STEPS_PER_PATH = 10**6
MAX_KEPT_ROWS = 2 * 10**7  # about 1 GB in three dimensions
_BATCH_ROWS = 10**6
_MOST_PATHS_IN_BATCH = 8192
_BLOCKS_PER_PATH = 4

Batch = tuple[Array, Array, np.random.Generator, Array | None]
"""The arguments of `Walk.paths`: starts, horizons, a generator, and any given increments."""


class Simulator:
    """Paths in a problem's domain: of X = x + sqrt(2 gamma) W, unless another `sde` is given.

    By default `dt` resolves the domain, and no path is likely ever to reach the `horizon`.

    In each method, `start` is one point or one for each path. The same arguments give the same paths in
    all three. `increments` (count, steps, d) are your own for W, each of variance `dt`; they set the count,
    and a path that uses them all up is unfinished. What happens between two steps still comes from `seed`.
    """

    def __init__(
        self,
        problem: Problem,
        sde: NeuralSDE | None = None,
        *,
        dt: float | None = None,
        horizon: float | None = None,
    ) -> None:
        self.domain, self.scales = problem.domain, Scales.of(problem.domain, problem.gamma)
        self.sde = forward_process(problem.gamma) if sde is None else sde
        self.dt = self.scales.dt if dt is None else dt
        self.horizon = self.scales.horizon if horizon is None else horizon
        if self.sde.dimension != problem.dimension:
            raise InputError(
                f"the SDE has {self.sde.dimension} dimensions, but the domain {problem.dimension}"
            )
        if not 0 < self.horizon < math.inf:
            raise InputError(f"horizon = {horizon}: must be a positive time, such as {self.scales.horizon:g}")
        duration = min(self.scales.typical, self.horizon)
        if not duration / MAX_STEPS_PER_PATH <= self.dt <= self.scales.typical:
            raise InputError(
                f"dt = {self.dt}: must lie between {duration / MAX_STEPS_PER_PATH:.2g} and "
                f"{self.scales.typical:.2g}, a typical exit time here; the default is {self.scales.dt:g}"
            )
        self.typical_steps = math.ceil(duration / self.dt)
        block = self.typical_steps // _BLOCKS_PER_PATH
        self._walk = Walk(self.domain, clearance(self.domain), self.sde, self.dt, block)

    def exits(
        self,
        start: ArrayLike,
        count: int | None = None,
        seed: int = 0,
        *,
        increments: ArrayLike | None = None,
        lifetimes: Array | None = None,
    ) -> Exits:
        """Only where and when the paths stop. `lifetimes` gives each path an earlier horizon of its own."""
        batches = self._batches(start, count, seed, increments, lifetimes)
        return Exits.join([self._walk.exits(*batch) for batch in batches])

    def batches(
        self,
        start: ArrayLike,
        count: int | None = None,
        seed: int = 0,
        *,
        increments: ArrayLike | None = None,
    ) -> Iterator[Paths]:
        """Whole paths, about a million rows at a time."""
        return (self._walk.paths(*batch) for batch in self._batches(start, count, seed, increments))

    def paths(
        self,
        start: ArrayLike,
        count: int | None = None,
        seed: int = 0,
        *,
        increments: ArrayLike | None = None,
    ) -> Paths:
        """Whole paths, all at once."""
        batches = self._batches(start, count, seed, increments, kept=True)
        return Paths.join([self._walk.paths(*batch) for batch in batches])

    def require_affordable(self, count: int, seed: int, kept: bool = False) -> None:
        """Refuse a simulation before it starts. Paths that are `kept` whole have a lower limit."""
        most_steps = MAX_KEPT_ROWS if kept else MAX_STEPS
        if not isinstance(count, Integral) or not 1 <= count <= MAX_COUNT:
            raise InputError(f"count = {count}: must be a whole number of paths from 1 to {MAX_COUNT:,}")
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed = {seed}: must be a whole number, and not negative")
        if (steps := count * self.typical_steps) > most_steps:
            raise InputError(
                f"{count:,} paths with dt = {self.dt:g} take about {steps:.1e} steps, and the limit is "
                f"{most_steps:.0e}{' for paths that are kept' if kept else ''}; "
                "ask for fewer paths or a larger dt"
            )

    def _batches(
        self,
        start: ArrayLike,
        count: int | None,
        seed: int,
        increments: ArrayLike | None,
        lifetimes: Array | None = None,
        kept: bool = False,
    ) -> list[Batch]:
        starts, horizon = self.domain.require_inside(start), self.horizon
        own = None if increments is None else self._checked(increments)
        if own is not None:
            horizon = min(horizon, own.shape[1] * self.dt)
            count = len(own) if count is None else count
        if count is None:
            count = len(starts) if starts.ndim > 1 else DEFAULT_COUNT
        self.require_affordable(count, seed, kept)
        if starts.shape[:-1] not in ((), (1,), (count,)):
            raise InputError(
                f"start has the shape {starts.shape}: give one point, or {count} for {count} paths"
            )
        if own is not None and len(own) != count:
            raise InputError(f"there are increments for {len(own)} paths, but count = {count}; leave it out")
        starts = np.broadcast_to(starts, (count, self.domain.dimension))
        horizons = np.broadcast_to(horizon if lifetimes is None else np.minimum(lifetimes, horizon), count)
        size = min(max(_BATCH_ROWS // self.typical_steps, 1), _MOST_PATHS_IN_BATCH)
        batches: list[Batch] = []
        for i, first in enumerate(range(0, count, size)):
            part, random = slice(first, first + size), np.random.default_rng([seed, i])
            batches.append((starts[part], horizons[part], random, None if own is None else own[part]))
        return batches

    def _checked(self, increments: ArrayLike) -> Array:
        array, d = np.asarray(increments, dtype=float), self.domain.dimension
        if array.ndim != 3 or array.shape[2] != d or not array.size:
            raise InputError(f"increments have the shape {array.shape}, but need (count, steps, {d})")
        if not np.isfinite(array).all():
            raise InputError(f"increments must be finite numbers, each of variance dt = {self.dt:g}")
        return array
