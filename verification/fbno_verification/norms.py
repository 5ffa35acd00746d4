"""Errors against ground truth, in every norm. A new norm is one entry of NORMS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from fbno_problem import Array, Domain, InputError, Solutions

Sampled = Callable[[int], Array]
"""Some members' u (order 0), gradient (1) or Hessian (2) at a yardstick's points."""

_BOUNDARY_SHARE = 0.2  # boundary points for each quadrature point


@dataclass(frozen=True)
class Norm:
    """The sum of the derivatives up to `order`, each to the power `p`, integrated."""

    meaning: str
    order: int = 0
    p: float | None = 2
    """None for d + 1, the least whole number that the paper's p > d allows."""
    on_boundary: bool = False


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
    """Over some members. A relative error is divided by the largest norm of a solution among them."""

    worst: float
    median: float
    worst_absolute: float
    median_absolute: float
    deviation: float
    """Of the members' relative errors."""


class Yardstick:
    """A quadrature rule, followed by boundary points, and the truth there.

    Integrals are means, and lengths are in domain sizes, so that no norm depends on the units.
    """

    def __init__(self, domain: Domain, quadrature: tuple[Array, Array], truth: Solutions) -> None:
        inner, weights = quadrature
        surface = domain.boundary(round(_BOUNDARY_SHARE * len(inner)))
        self.domain = domain
        self.points = np.vstack([inner, surface.points])
        self.weights = np.pad(weights / weights.sum(), (0, len(surface.points)))
        self._boundary_weights = np.pad(surface.weights / surface.weights.sum(), (len(inner), 0))
        self.truth = self.sample(truth)

    def sample(self, solutions: Solutions) -> Sampled:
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
        if p == np.inf:
            return np.asarray(np.max(sizes, axis=(0, 2)))
        weights = self._boundary_weights if norm.on_boundary else self.weights
        return np.asarray(np.abs(sum(size**p for size in sizes) @ weights) ** (1 / p))

    def error(
        self, values: Sampled, name: str, rows: slice = slice(None), against: Sampled | None = None
    ) -> Error:
        """Of `values`, which are those of the truth's members `rows`, against the truth or other values."""

        def truth(order: int) -> Array:
            return self.truth(order)[rows]

        other = against or truth
        errors = np.nan_to_num(
            self.norms(lambda order: values(order) - other(order), name), nan=np.inf, posinf=np.inf
        )
        # On the boundary u may be zero, so there the error is relative to u inside.
        scale = self.norms(truth, "L2" if NORMS[name].on_boundary else name).max() or 1.0
        worst, median = float(errors.max()), float(np.median(errors))
        deviation = float(errors.std()) if np.isfinite(worst) else np.inf
        return Error(float(worst / scale), float(median / scale), worst, median, float(deviation / scale))
