"""Rates from measurements, with 95% confidence intervals."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from fbno_problem import Array

_LEAST_POINTS = 3  # two points give a slope but no interval
_ABOVE_FLOOR = 3  # nearer to a floor than this, an error says little about the rate
# One model of growth is preferred if the other's likelihood is smaller by this factor.
_DECISIVE = 20

Kind = Literal["constant", "logarithmic", "polynomial", "undecided"]


@dataclass(frozen=True)
class Slope:
    value: float
    low: float
    high: float
    points: int

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def slope(x: ArrayLike, y: ArrayLike) -> Slope | None:
    """Of the least-squares line. None if the points are too few to give an interval."""
    xs, ys = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if len(np.unique(xs)) < _LEAST_POINTS:
        return None
    line = stats.linregress(xs, ys)
    half = stats.t.ppf(0.975, len(xs) - 2) * np.nan_to_num(line.stderr)
    return Slope(float(line.slope), float(line.slope - half), float(line.slope + half), len(xs))


def convergence_order(sizes: ArrayLike, errors: ArrayLike) -> Slope | None:
    """The a in error = c size^(-a) + floor, leaving out the points that sit on the floor."""
    x, y = np.log(np.asarray(sizes, dtype=float)), np.log(np.maximum(errors, 1e-300))
    floor = _floor(x, y)
    above = y > floor + np.log(_ABOVE_FLOOR)
    # A bend that leaves no points above it is a slow rate, and not a floor.
    return slope(x[above], -np.log(np.exp(y[above]) - np.exp(floor))) or slope(x, -y)


def _floor(x: Array, y: Array) -> float:
    """The log of f in the fit error = c size^(-a) + f, if an F-test at 1% prefers that to f = 0."""
    if len(x) <= _LEAST_POINTS:
        return -np.inf
    line = np.polynomial.polynomial.polyfit(x, y, 1)
    straight = np.sum((line[0] + line[1] * x - y) ** 2)
    bent = optimize.least_squares(lambda p: np.logaddexp(p[0] + p[1] * x, p[2]) - y, [*line, y.min()])
    spare = len(x) - 3
    significant = (straight - 2 * bent.cost) * spare > stats.f.ppf(0.99, 1, spare) * max(2 * bent.cost, 1e-20)
    return float(bent.x[2]) if significant else -np.inf


@dataclass(frozen=True)
class Growth:
    """How a size grows as eps falls."""

    kind: Kind
    per_log: Slope | None
    """The b in size = a + b log(1/eps)."""
    exponent: Slope | None
    """The b in size = a (1/eps)^b."""


def growth(eps: ArrayLike, sizes: ArrayLike) -> Growth:
    """Fit both laws to the sizes' logarithms, and choose between them by their likelihood ratio."""
    x, y = -np.log(np.asarray(eps, dtype=float)), np.asarray(sizes, dtype=float)
    per_log, exponent = slope(x, y), slope(x, np.log(y))
    if per_log is None or exponent is None:
        return Growth("undecided", None, None)
    if np.ptp(y) == 0:
        return Growth("constant", per_log, exponent)
    start = np.polynomial.polynomial.polyfit(x, y, 1, w=1 / y)
    logarithmic = optimize.least_squares(lambda p: np.log(np.maximum(p[0] + p[1] * x, 1e-9) / y), start).fun
    polynomial = np.log(y) - np.polyval(np.polyfit(x, np.log(y), 1), x)
    # With Gaussian residuals, the likelihood goes as their sum of squares to the power -n/2.
    evidence = len(x) / 2 * np.log((np.sum(polynomial**2) + 1e-20) / (np.sum(logarithmic**2) + 1e-20))
    if abs(evidence) > np.log(_DECISIVE):
        return Growth("logarithmic" if evidence > 0 else "polynomial", per_log, exponent)
    return Growth("undecided", per_log, exponent)
