"""Errors against ground truth, in every norm. A new norm is one entry of NORMS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fbno_problem import AnySolutions, Array, Domain, InputError

Sampled = Callable[[int], Array]
"""Some members' u (order 0), gradient (1) or Hessian (2) at the points of an ErrorQuadrature."""

_BOUNDARY_SHARE = 0.2  # boundary points for each quadrature point

RELATIVE = (
    "A member's error is divided by the norm of its own solution. If that solution is zero, it is divided by "
    "the largest norm among the members, and if all are zero it is absolute."
)
"""The rule of `divisors`, as the reports state it."""


def divisors(norms: Array) -> Array:
    """What makes each member's error relative, given the solutions' norms with the members on axis 0."""
    largest = norms.max(axis=0)
    return np.where(norms > 0, norms, np.where(largest > 0, largest, 1.0))


def relative_errors(values: Array, truth: Array) -> Array:
    """Each member's L2 error, from values (members, points) at evenly spread points. NaN gives infinity."""
    errors, norms = (np.sqrt(np.mean(v**2, axis=1)) for v in (values - truth, truth))
    return _nan_as_infinity(errors / divisors(norms))


def _nan_as_infinity(errors: Array) -> Array:
    return np.where(np.isnan(errors), np.inf, errors)


@dataclass(frozen=True)
class Norm:
    """The sum of the derivatives up to `order`, each to the power `p`, integrated. p = inf is the maximum."""

    meaning: str
    """For the headings of a report."""
    order: int = 0
    p: float | None = 2
    """None for d + 1, the least whole number that the paper's p > d allows."""
    on_boundary: bool = False

    def applies_on(self, domain: Domain) -> bool:
        """On a boundary that is not smooth, second derivatives may be unbounded."""
        return self.order < 2 or domain.regularity == "smooth"


NORMS = {
    "L2": Norm("root mean square"),
    "Lp": Norm("L^p with p = d + 1", p=None),
    "Linf": Norm("maximum", p=np.inf),
    "W1p": Norm("W^(1,p) with p = d + 1", order=1, p=None),
    "W2p": Norm("W^(2,p) with p = d + 1", order=2, p=None),
    "boundary": Norm("L2 on the boundary", on_boundary=True),
}


def norm_name(typed: str) -> str:
    for name in NORMS:
        if name.lower() == typed.strip().lower():
            return name
    raise InputError(f"norm = {typed!r}: must be one of {', '.join(NORMS)}")


@dataclass(frozen=True)
class Error:
    """Over some members. Each one's relative error is its own: see `divisors`."""

    worst: float
    median: float
    worst_absolute: float
    median_absolute: float
    deviation: float
    """Of the members' relative errors."""
    members: tuple[float, ...]
    """Each one's relative error."""


class ErrorQuadrature:
    """A quadrature rule, followed by boundary points, and the truth there.

    Integrals are means, and lengths are in domain sizes, so that no norm depends on the units.
    """

    def __init__(self, domain: Domain, rule: tuple[Array, Array], truth: AnySolutions) -> None:
        inner, weights = rule
        surface = domain.boundary(round(_BOUNDARY_SHARE * len(inner)))
        self.domain = domain
        self.points = np.vstack([inner, surface.points])
        self.weights = np.pad(weights / weights.sum(), (0, len(surface.points)))
        self._boundary_weights = np.pad(surface.weights / surface.weights.sum(), (len(inner), 0))
        self.truth = self.sample(truth)
        self.scales = cache(self._scales)

    def sample(self, solutions: AnySolutions) -> Sampled:
        return cache(lambda order: solutions.evaluate(self.points, order))

    def norms(self, values: Sampled, name: str) -> Array:
        """One for each member."""
        norm = NORMS[name]
        sizes = []
        for order in range(norm.order + 1):
            derivatives = values(order)
            flat = derivatives.reshape(*derivatives.shape[:2], -1)
            sizes.append(np.sqrt(np.einsum("mpi,mpi->mp", flat, flat)) * self.domain.size**order)
        p = norm.p or self.domain.dimension + 1
        weights = self._boundary_weights if norm.on_boundary else self.weights
        if p == np.inf:  # over the domain, the boundary's points count too
            counted = weights > 0 if norm.on_boundary else slice(None)
            return np.asarray(np.max(sizes, axis=0)[:, counted].max(axis=1))
        return np.asarray(np.abs(sum(size**p for size in sizes) @ weights) ** (1 / p))

    def _scales(self, name: str) -> Array:
        """Each member's divisor. On the boundary u may be zero, so there the error is relative to u inside."""
        return divisors(self.norms(self.truth, "L2" if NORMS[name].on_boundary else name))

    def error(
        self, values: Sampled, name: str, rows: slice = slice(None), against: Sampled | None = None
    ) -> Error:
        """Of `values`, which are those of the truth's members `rows`, against the truth or other values."""
        other = against or (lambda order: self.truth(order)[rows])
        errors = _nan_as_infinity(self.norms(lambda order: values(order) - other(order), name))
        relative = errors / self.scales(name)[rows]
        return Error(
            worst=float(relative.max()),
            median=float(np.median(relative)),
            worst_absolute=float(errors.max()),
            median_absolute=float(np.median(errors)),
            deviation=float(relative.std()) if np.isfinite(relative).all() else np.inf,
            members=tuple(relative.tolist()),
        )
