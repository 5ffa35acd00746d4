"""The times that a domain and gamma set, so that the defaults do not depend on units or position."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fbno_problem import Array, Domain

_BOUNDARY_SAMPLES = 512
# A step's deviation is then about 1/7 of volume / area, and the exit time's bias is under 0.1%.
_STEPS_PER_THICKNESS = 100
# A step's deviation is at most this share of the radius of a hole or a groove, which it could jump over.
_SHARE_OF_HOLLOW = 1 / 3
# An edge that points inward is a groove of radius zero, so the refinement must stop somewhere.
_MOST_HALVINGS = 3
_HOLLOW_SAMPLES = 0.02  # the share of the boundary from which a hollow counts
# A path outlives t with a probability of at most 1.3 exp(-lambda t), which is then 1e-13.
_DECAY_TIMES = 30


@dataclass(frozen=True)
class Scales:
    typical: float
    """The mean exit time from the middle: exact on a ball, and within a small factor elsewhere."""
    dt: float
    horizon: float

    @classmethod
    def of(cls, domain: Domain, gamma: Array) -> Self:
        points, normals, weights = domain.boundary(_BOUNDARY_SAMPLES)
        speeds = np.sqrt(np.einsum("pi,ij,pj->p", normals, gamma, normals))
        crossing = float(domain.volume / (weights @ speeds)) ** 2
        dt = crossing / _STEPS_PER_THICKNESS
        for _ in range(_MOST_HALVINGS):
            radii = speeds * np.sqrt(2 * dt) / _SHARE_OF_HOLLOW
            room = -domain.distance(points + radii[:, None] * normals)
            if np.mean(room < 0.9 * radii) < _HOLLOW_SAMPLES:
                break
            dt /= 4
        # The domain lies in a slab across each axis, and has a larger first eigenvalue than any of them.
        eigenvalue = np.pi**2 * (np.diag(gamma) / np.ptp(domain.bounds, axis=0) ** 2).max()
        return cls(crossing * domain.dimension / 2, _rounded(dt), _rounded(_DECAY_TIMES / eigenvalue))


def _rounded(time: float) -> float:
    """Two digits, so that a printed default can be typed back to give the same paths."""
    return float(f"{time:.1e}")
