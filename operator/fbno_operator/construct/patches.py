"""Where the kernel needs narrower Gaussians: at each peak of the source, one for each scale that it has detail on."""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from fbno_problem import AccuracyError, Array
from fbno_problem.domains import cube, sphere

from ..bases import Geometry, Patch, thin

Source = Callable[[Array], Array]
"""From points in isotropic coordinates to the sample members' sources there, shape (members, points)."""

_RATIO, _WIDEST = 1.6, 0.2  # between a peak's scales, and the largest, beyond which the wide Gaussians do
_RING = (0.85, 2.6)  # the radii between which a scale's detail is measured
_RING_POINTS, _EVEN_POINTS = 400, 1024
_DEGREE = {2: 5, 3: 4, 4: 3, 5: 2}  # detail is what such a polynomial leaves on the ring
_AMPLITUDE = 10  # of a function with that much detail
_CORE = 0.3  # the scales start where the detail is this share of the most that the peak itself has
_INNERMOST = 8  # a feature's width over the least scale that is measured
_MOST_SHIFTS, _SETTLED = 12, 0.03  # on the way to a summit, and the last one's length in widths
_MOST_STARTS, _MOST_PEAKS = 48, 12  # more peaks are a ridge, or one that moves with the members
_APART = 3  # widths, within which features belong to one peak


def find_patches(
    geometry: Geometry, source: Source, centres: Array, widths: Array, target: float
) -> list[Patch]:
    """For these narrow features, the narrowest first. A scale that cannot matter at the `target` is left out."""
    d, rungs = geometry.dimension, []
    for centre, width in _peaks(geometry, source, centres, widths):
        count = math.ceil(math.log(_INNERMOST * _WIDEST / width) / math.log(_RATIO))
        scales = width / _INNERMOST * _RATIO ** np.arange(max(count, 1))
        details = np.array([_detail(geometry, source, centre, scale) for scale in scales])
        largest = details.max(axis=1)
        first = np.argmax(largest >= _CORE * largest[scales <= 2 * width].max())
        rungs += [(centre, *rung) for rung in zip(scales[first:], _AMPLITUDE * details[first:], strict=True)]
    if not rungs:
        return []
    # A source with nothing but peaks is as large as their masses.
    background = np.median(np.abs(source(geometry.interior(_EVEN_POINTS) * geometry.widths)), axis=1)
    sizes = np.max([background, *(amplitudes * scale**d for _, scale, amplitudes in rungs)], axis=0) + 1e-300
    patches = [Patch(centre, scale, float((amplitudes / sizes).max())) for centre, scale, amplitudes in rungs]
    return [patch for patch in patches if patch.amplitude * patch.scale**d > target]


def _within(geometry: Geometry, points: Array) -> Array:
    return np.asarray(points[geometry.domain.inside(geometry.physical(points / geometry.widths))])


def _peaks(geometry: Geometry, source: Source, centres: Array, widths: Array) -> list[tuple[Array, float]]:
    """A slowly falling flank shows as many features, which all climb to one peak. Those on a ridge stay apart."""
    starts = thin(centres, _APART * widths)
    peaks: list[tuple[Array, float]] = []

    def is_new(point: Array) -> bool:
        return all(np.linalg.norm(point - centre) > _APART * width for centre, width in peaks)

    for i in starts[:: math.ceil(len(starts) / _MOST_STARTS)]:
        if is_new(end := _summit(geometry, source, centres[i], widths[i], is_new)):
            peaks.append((end, widths[i]))
        if len(peaks) > _MOST_PEAKS:
            raise AccuracyError("the data have a ridge, or too many peaks")
    return peaks


def _summit(
    geometry: Geometry, source: Source, centre: Array, width: float, is_new: Callable[[Array], bool]
) -> Array:
    """By mean shift, which stops near a peak that is known."""
    offsets = 2 * width * (2 * cube(_EVEN_POINTS, geometry.dimension) - 1)
    for _ in range(_MOST_SHIFTS):
        if not is_new(centre) or not len(points := _within(geometry, centre + offsets)):
            break
        values, before = source(points), centre
        peaks = np.square(values - _floors(values)).sum(axis=0)
        if 0 < peaks.sum() < math.inf:
            centre = peaks @ points / peaks.sum()
        if np.linalg.norm(centre - before) < _SETTLED * width:
            break
    return centre


def _floors(values: Array) -> Array:
    """Each member's extreme value on the side away from its peak, which is the side nearer to the median."""
    low, middle, high = np.quantile(values, [0, 0.5, 1], axis=1, keepdims=True)
    return np.asarray(np.where(middle - low < high - middle, low, high))


def _detail(geometry: Geometry, source: Source, centre: Array, scale: float) -> Array:
    """For each member."""
    d, degree = geometry.dimension, _DEGREE[geometry.dimension]
    radii = np.random.default_rng(0).uniform(*_RING, (_RING_POINTS, 1))
    points = _within(geometry, centre + scale * radii * sphere(_RING_POINTS, d))
    values = source(np.vstack([points, geometry.interior(1) * geometry.widths]))[:, :-1]
    powers = np.array([p for p in np.ndindex((degree + 1,) * d) if sum(p) <= degree])
    if len(points) <= len(powers):
        return np.zeros(len(values))
    factors = chebyshev.chebvander((points - centre) / (_RING[1] * scale), degree)
    basis = np.linalg.qr(factors[:, np.arange(d), powers].prod(axis=2))[0]
    return np.asarray(np.sqrt(np.square(values - values @ basis @ basis.T).mean(axis=1)))
