"""The spectral radius of T'(u) v = G[(d alpha / du) v], by Lanczos's method.

T' is symmetric in the energy product. Each vector is kept with its load K v, so K is never applied.
"""

import numpy as np

from ..arrays import Floats
from .system import System

# The eigenvalues of a compact operator fall away quickly, so this many steps give three digits.
STEPS = 10
# The estimate only rises. A step that raises it by less than this share is the last.
SETTLED = 1e-4


@np.errstate(all="ignore")
def contraction(system: System, u: Floats) -> Floats:
    """For each member; NaN where u is not finite."""
    if "u" not in system.problem.alpha.symbols:
        return np.where(np.isfinite(u).all(axis=1), 0.0, np.nan)
    slope = system.loads.chord(u, np.zeros_like(u))

    def apply(v: Floats) -> Floats:
        return system.weighted(slope, v)

    # Mostly the lowest mode, with enough of the others for a slope of either sign and any symmetry.
    nodes = system.mesh.nodes
    start = 1 + nodes @ np.sqrt([0.7, 0.5, 0.3])[: nodes.shape[1]] + nodes.prod(axis=1)
    load, previous = apply(np.broadcast_to(start, u.shape)), np.zeros_like(u)
    tridiagonal, radius = np.zeros((len(u), STEPS, STEPS)), np.zeros(len(u))
    for k in range(STEPS):
        v = system.linear.solve(load)
        length = np.sqrt(np.maximum(np.einsum("mn,mn->m", v, load), 0))[:, None]
        inverse = np.where(length > 0, 1 / length, 0)
        v, load = v * inverse, load * inverse
        image = apply(v)
        diagonal = np.einsum("mn,mn->m", v, image)[:, None]
        tridiagonal[:, k, k] = diagonal[:, 0]
        if k:
            tridiagonal[:, k, k - 1] = length[:, 0]
        before, radius = radius, _radius(tridiagonal)
        if not (radius - before > SETTLED * radius).any():
            break
        load, previous = image - diagonal * load - length * previous, load
    return np.where(np.isfinite(u).all(axis=1), radius, np.nan)


def _radius(matrices: Floats) -> Floats:
    finite = np.isfinite(matrices).all(axis=(1, 2))
    values = np.linalg.eigvalsh(np.where(finite[:, None, None], matrices, 0))
    return np.where(finite, np.abs(values).max(axis=1), np.nan)
