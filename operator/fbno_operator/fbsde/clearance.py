"""Cheap bounds on the distance to the boundary, which spare most steps a search for the nearest point."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fbno_problem import Array, Domain
from fbno_problem.domains import Starlike, Tube, norm, unit

Clearance = Callable[[Array], Array]
"""At points (count, d): positive only inside, negative only outside, and never beyond the distance."""

_SUPPORT_SAMPLES = 8192
_BETWEEN_SAMPLES = 0.9  # for what the samples miss
_VOXELS = 96  # along the longest side
_SAMPLES_PER_FACE = 4  # boundary points for each voxel face's worth of area


def clearance(domain: Domain) -> Clearance:
    if isinstance(domain, Tube):
        return domain.distance
    if isinstance(domain, Starlike):
        return _by_gauge(domain)
    return _by_voxels(domain)


def _by_gauge(domain: Starlike) -> Clearance:
    """The gauge |x| / radial(x) is 1 on the boundary, and its slope is at most 1 / min(point . normal)."""
    points, normals, _ = domain.boundary(_SUPPORT_SAMPLES)
    support = _BETWEEN_SAMPLES * float(((points - domain.origin) * normals).sum(axis=1).min())

    def bound(points: Array) -> Array:
        offsets = points - domain.origin
        return support * (1 - norm(offsets) / domain.radial(unit(offsets)))

    return bound


def _by_voxels(domain: Domain) -> Clearance:
    spacing = 2 * domain.size / _VOXELS
    corner = domain.bounds[0] - 4 * spacing
    shape = (np.ptp(domain.bounds, axis=0) / spacing).astype(int) + 9

    def voxels(points: Array) -> tuple[NDArray[np.int64], ...]:
        return tuple(np.clip((points - corner) / spacing, 0, shape - 1).astype(int).T)

    faces = domain.boundary(_SUPPORT_SAMPLES).weights.sum() / spacing ** (domain.dimension - 1)
    free = np.ones(shape, dtype=bool)
    free[voxels(domain.boundary(int(_SAMPLES_PER_FACE * faces)).points)] = False
    # A point and a sample each lie up to half a diagonal from their voxel's centre.
    table = spacing * np.maximum(ndimage.distance_transform_edt(free) - np.sqrt(domain.dimension) - 0.5, 0)
    table[table > 0] *= np.where(domain.inside(corner + spacing * (np.argwhere(table > 0) + 0.5)), 1, -1)
    return lambda points: np.asarray(table[voxels(points)])
