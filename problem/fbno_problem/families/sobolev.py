"""Random (f0, g) from the paper's set, Eq. (9): both Sobolev norms are at most delta^2.

    f0 = cutoff^vanishing * sum of a_k cos(k . x + phase),     g = sum of b_k cos(k . x + phase)

The waves are the lowest of the periodic box twice as wide as the domain's, so the fields are ordinary
expressions whose parameters are the coefficients.
"""

import itertools
import math
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from ..arrays import Array
from ..domains import Domain
from ..expressions import Expression, apply, coordinates, derivative, evaluate, offsets_from, symbol
from ..validation import Integer, Real, Validated

# Each norm is scaled to this share of delta^2. The rest covers what the sampled supremum misses.
FILL = 0.8
_NORM_SAMPLES = 4096


class SobolevBall(Validated):
    """f0 lies in W_0^(s,inf)(D) and g in H^(s+(d+1)/2) of the boundary, each with norm below delta^2."""

    s: Annotated[Integer, Field(ge=0, le=8)]
    delta: Annotated[Real, Field(gt=0, le=1e6)]
    modes: Annotated[Integer, Field(ge=1, le=512)] = 64
    decay: Annotated[Real, Field(ge=0, le=50)] = 2.0
    """The coefficient of the wave with integer vector n is drawn with deviation (1 + |n|^2)^(-decay/2)."""
    vanishing: Annotated[Integer, Field(ge=0, le=24)] | None = None
    """The order to which f0 vanishes at the boundary. By default the least that W_0^(s,inf) needs."""

    @property
    def order(self) -> int:
        least = self.s + 1 if self.s else 0
        return least if self.vanishing is None else self.vanishing


class RandomFields:
    """The fields of a Sobolev ball on one domain."""

    def __init__(self, ball: SobolevBall, domain: Domain) -> None:
        self.ball, self.domain = ball, domain
        lattice, self.phases = _lowest_waves(ball.modes, domain.dimension)
        self.waves = np.pi * lattice / np.ptp(domain.bounds, axis=0)
        self.deviations = (1 + (lattice**2).sum(axis=1)) ** (-ball.decay / 2)
        self.middle = domain.bounds.mean(axis=0)
        self.envelope = domain.cutoff**ball.order
        self.names = tuple(f"{field}_{k}" for field in ("f0", "g") for k in range(ball.modes))

    def expression(self, field: str) -> Expression:
        """The random part of "f0" or "g"."""
        offsets, envelope = offsets_from(self.middle), self.envelope if field == "f0" else 1
        terms = []
        for k, (wave, phase) in enumerate(zip(self.waves, self.phases, strict=True)):
            angle = apply("add", float(phase), *(float(w) * x for w, x in zip(wave, offsets, strict=True)))
            terms.append(symbol(f"{field}_{k}") * apply("cos", angle) * envelope)
        return apply("add", *terms)

    def draw(self, random: np.random.Generator) -> Array:
        """One member's coefficients, in the order of `names`."""
        return self.rescale(random.normal(size=(2, self.ball.modes)) * self.deviations)

    def rescale(self, coefficients: Array) -> Array:
        """The same two fields, each with the norm that every member has."""
        source, boundary = coefficients.reshape(2, -1)
        norms = (
            np.abs(self._source_derivatives @ source).max(),
            np.linalg.norm(self._trace_weights * boundary),
        )
        # Three digits, so that a member does not depend on how the linear algebra library rounds.
        source_norm, boundary_norm = (float(f"{norm:.2e}") for norm in norms)
        return FILL * self.ball.delta**2 * np.concatenate([source / source_norm, boundary / boundary_norm])

    @cached_property
    def _trace_weights(self) -> Array:
        """g's norm is the least of its extensions' norms in H^(s+(d+2)/2), so at most this series' norm."""
        smoothness = self.ball.s + (self.domain.dimension + 2) / 2
        weights: Array = (1 + (self.waves**2).sum(axis=1)) ** (smoothness / 2)
        return weights

    @cached_property
    def _source_derivatives(self) -> Array:
        """Every derivative up to order s of every mode of f0 at sample points, by Leibniz's rule."""
        d, s = self.domain.dimension, self.ball.s
        indices = [index for index in itertools.product(range(s + 1), repeat=d) if sum(index) <= s]
        count = min(_NORM_SAMPLES, 100 * _NORM_SAMPLES // len(indices))  # bounds the matrix for large s and d
        points = np.vstack([self.domain.interior(count), self.domain.boundary(count // 4).points])
        envelopes = {indices[0]: self.envelope}
        for index in indices[1:]:
            axis = int(np.flatnonzero(index)[-1])
            lower = tuple(order - (i == axis) for i, order in enumerate(index))
            envelopes[index] = derivative(envelopes[lower], coordinates(d)[axis])
        envelope = np.column_stack([evaluate(envelopes[index], points) for index in indices])
        waves = np.exp(1j * ((points - self.middle) @ self.waves.T + self.phases))
        blocks = []
        for index in indices:
            binomials = np.array([math.prod(map(math.comb, index, lower, strict=True)) for lower in indices])
            powers = np.maximum(np.subtract(index, indices), 0)
            factors = binomials[:, None] * ((1j * self.waves) ** powers[:, None]).prod(axis=2)
            blocks.append((envelope @ factors * waves).real)
        return np.vstack(blocks)


def _lowest_waves(count: int, dimension: int) -> tuple[Array, Array]:
    """Integer vectors and phases: the constant, then a cosine and a sine for each pair of n and -n."""
    reach = math.ceil(count ** (1 / dimension))
    lattice = itertools.product(range(-reach, reach + 1), repeat=dimension)
    half = sorted((n for n in lattice if n > (0,) * dimension), key=lambda n: sum(i * i for i in n))
    vectors = np.array([(0,) * dimension, *(n for n in half[:count] for _ in range(2))][:count], dtype=float)
    return vectors, np.array([0, *[0, -np.pi / 2] * count][:count])
