"""Advance one batch of paths until each has left the domain or reached its horizon."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from fbno_problem import Array, Domain, SolveError

from .bridge import Block, Indices, first_crossings
from .clearance import Clearance
from .records import Exits, Paths
from .sde import NeuralSDE

_POINTS_AT_ONCE = 2**16  # enough to hide Python's overhead, and few enough to stay in cache
_FEWEST_STEPS = 8
_SLIVER = 1e-9  # a last step shorter than this share of dt is only the rounding of horizon / dt

Recorder = Callable[[Indices, Array, Array, Array], None]
"""Receives some steps: their paths, and the time, the point and W's increment at the start of each."""


@dataclass(frozen=True)
class Walk:
    domain: Domain
    clearance: Clearance
    sde: NeuralSDE
    dt: float
    most_steps: int
    """In one block. The steps that a block takes after a path's exit are wasted."""

    def exits(
        self,
        starts: Array,
        horizons: Array,
        random: np.random.Generator,
        increments: Array | None,
        record: Recorder | None = None,
    ) -> Exits:
        times, points, finished = np.zeros(len(starts)), starts.copy(), ~self.domain.inside(starts)
        points[finished] = self.domain.nearest(starts[finished]).points
        alive, taken = np.flatnonzero(~finished), 0
        while len(alive):
            steps = max(min(_POINTS_AT_ONCE // len(alive), self.most_steps), _FEWEST_STEPS)
            if increments is not None:
                steps = min(steps, increments.shape[1] - taken)
            t = self.dt * (taken + np.arange(steps + 1, dtype=np.float64))
            left = horizons[alive, None] - t
            left[(left < _SLIVER * self.dt) & (t > 0)] = 0
            durations = np.minimum(left[:, :-1], self.dt)
            if increments is None:
                dw = random.standard_normal((*durations.shape, starts.shape[1]))
                dw *= np.sqrt(durations)[..., None]
            else:
                dw = increments[alive, taken : taken + steps] * np.sqrt(durations / self.dt)[..., None]
            block, drifts = self._advance(t, points[alive], durations, dw)
            rows, last, shares, hits = first_crossings(self.domain, self.clearance, block, random)
            spent = shares * durations[rows, last]
            points[alive], times[alive] = block.points[:, -1], horizons[alive]
            points[alive[rows]], times[alive[rows]], finished[alive[rows]] = hits, t[last] + spent, True
            if record:
                noise = hits - block.points[rows, last] - drifts[rows, last] * spent[:, None]
                dw[rows, last] = np.linalg.solve(block.diffusions[rows, last], noise[..., None])[..., 0]
                used = durations > 0
                used[rows] &= np.arange(steps) <= last[:, None]
                row, step = np.nonzero(used)
                record(alive[row], t[step], block.points[row, step], dw[row, step])
            alive, taken = alive[~finished[alive] & (left[:, -1] > 0)], taken + steps
        return Exits(times, points, finished)

    def paths(
        self, starts: Array, horizons: Array, random: np.random.Generator, increments: Array | None
    ) -> Paths:
        pieces: list[tuple[Indices, Array, Array, Array]] = []
        exits = self.exits(starts, horizons, random, increments, lambda *piece: pieces.append(piece))
        pieces.append((np.arange(len(starts)), exits.exit_times, exits.exit_points, np.zeros_like(starts)))
        owners, *columns = map(np.concatenate, zip(*pieces, strict=True))
        order = np.argsort(owners, kind="stable")
        t, x, dw = (column[order] for column in columns)
        return Paths(exits.exit_times, exits.exit_points, exits.finished, np.bincount(owners), t, x, dw)

    @torch.no_grad()
    def _advance(self, t: Array, starts: Array, durations: Array, dw: Array) -> tuple[Block, Array]:
        """Euler's steps and their drifts. With constant coefficients they are exact, and one running sum."""
        if self.sde.constant:
            drift, diffusion = self._coefficients(t[:1], starts[:1])
            points = np.empty((len(starts), len(t), starts.shape[1]))
            points[:, 0], points[:, 1:] = 0, (dw.reshape(-1, dw.shape[2]) @ diffusion[0]).reshape(dw.shape)
            if drift.any():
                points[:, 1:] += durations[..., None] * drift
            points = starts[:, None] + points.cumsum(axis=1)
        else:
            points = self.sde(*map(torch.from_numpy, (starts, dw, durations)), t[0]).numpy()
            drift, diffusion = self._coefficients(t[:-1], points[:, :-1])
        if not (np.isfinite(points[:, -1]).all() and np.isfinite(diffusion).all()):
            raise SolveError("the neural SDE's coefficients are not finite; check its weights")
        fastest = np.broadcast_to(np.linalg.eigvalsh(diffusion)[..., -1], durations.shape)
        diffusions = np.broadcast_to(diffusion, (*dw.shape, dw.shape[2]))
        return Block(points, durations, diffusions, fastest), np.broadcast_to(drift, dw.shape)

    def _coefficients(self, t: Array, points: Array) -> tuple[Array, Array]:
        drift, diffusion = self.sde.coefficients(torch.from_numpy(t), torch.from_numpy(points))
        return drift.numpy(), diffusion.numpy()
