"""The backward equation, path by path: Y_0 - g(X_tau) - int (alpha - f0) dt + int Z . dW should vanish."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from fbno_operator.fbsde import Paths, Simulator
from fbno_problem import AnySolutions, Array, InputError, Problem
from fbno_problem.expressions import evaluate

from .processes import diffusion, member_values, one_member

_MULTIPLES = (4, 1, 1 / 4, 1 / 16)  # of the default dt
_DEVIATIONS = float(stats.norm.ppf(0.975))


class Sums(NamedTuple):
    """The terms of the backward equation from time 0, for each path."""

    terminal: Array
    """g at the exit, or Y at the horizon for a path that has not left."""
    alpha: Array
    f0: Array
    martingale: Array


def backward_sums(problem: Problem, member: int, paths: Paths, y: Array, z: Array) -> Sums:
    """The time integrals use the trapezoidal rule, and Ito's integral the left end of each step."""
    durations = np.diff(paths.t, append=0)
    durations[paths.last] = 0
    weights = (durations + np.roll(durations, 1)) / 2
    terminal = y[paths.last]
    terminal[paths.finished] = member_values(problem, member, problem.g, paths.exit_points[paths.finished])
    rates = evaluate(problem.alpha, paths.X, {"u": y}), member_values(problem, member, problem.f0, paths.X)
    alpha, f0 = (np.add.reduceat(rate * weights, paths.first) for rate in rates)
    return Sums(terminal, alpha, f0, _ito(paths, z))


def _ito(paths: Paths, z: Array) -> Array:
    return np.add.reduceat((z * paths.dW).sum(axis=1), paths.first)


@dataclass(frozen=True)
class Decay:
    """The root mean square residual at each dt, over the largest |Y|, and its power of dt."""

    residuals: tuple[float, ...]
    slope: float
    """NaN if a residual is zero."""
    slope_margin: float
    """Half the width of the slope's 95% confidence interval, from the sampling of the paths."""


@dataclass(frozen=True)
class Residuals:
    dts: tuple[float, ...]
    corrected: Decay
    printed_sign: Decay
    """With the driver alpha + f0."""
    printed_z: Decay
    """With Z = grad u."""


def residual_study(
    problem: Problem,
    solution: AnySolutions,
    member: int = 0,
    *,
    start: ArrayLike | None = None,
    dts: Sequence[float] | None = None,
    count: int = 128,
    seed: int = 0,
) -> Residuals:
    """`solution` holds that one member. It is the only thing here that comes from a solver."""
    start = problem.domain.middle if start is None else start
    default = Simulator(problem).dt
    dts = tuple(default * multiple for multiple in _MULTIPLES) if dts is None else tuple(dts)
    if len(set(dts)) < 2 or count < 2:
        raise InputError(f"dts = {dts}, count = {count}: a slope needs two different steps and two paths")
    paths = Paths.join([Simulator(problem, dt=dt).paths(start, count, seed + i) for i, dt in enumerate(dts)])
    y, z = one_member(problem, solution, paths.X)
    sums = backward_sums(problem, member, paths, y, z)
    drift = y[paths.first] - sums.terminal - sums.alpha
    variants = (
        drift + sums.f0 + sums.martingale,
        drift - sums.f0 + sums.martingale,
        drift + sums.f0 + _ito(paths, z @ np.linalg.inv(diffusion(problem))),
    )
    scale = np.abs(y).max() or 1.0
    return Residuals(dts, *(_decay(dts, residuals.reshape(-1, count) / scale) for residuals in variants))


def _decay(dts: Sequence[float], residuals: Array) -> Decay:
    squares = residuals**2
    rms = np.sqrt(squares.mean(axis=1))
    if not rms.all():
        return Decay(tuple(rms.tolist()), np.nan, np.nan)
    centred = np.log(dts) - np.log(dts).mean()
    weights = centred / (centred @ centred)
    deviations = stats.sem(squares, axis=1) / (2 * rms**2)  # of log(rms)
    margin = _DEVIATIONS * np.linalg.norm(weights * deviations)
    return Decay(tuple(rms.tolist()), float(weights @ np.log(rms)), float(margin))
