"""The narrow features that an expression's own values confirm.

Interval arithmetic also suspects some smooth places. The operator cannot refine locally, so each false suspect
would cost it a finer grid everywhere. A high difference at the feature's own scale tells the two apart.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from fbno_problem import Array, Ball, Domain, Expression, Problem, coordinates, derivative, polynomial_in
from fbno_problem.expressions import Interval, apply, enclose, enclose_on_boxes, evaluate, number, symbol
from fbno_problem.screening import Features, narrow_features

_ORDER = 8  # of the difference: up to 70 times a peak's height, and next to nothing for a smooth function
_STEPS = np.arange(-_ORDER, _ORDER + 1)  # where a line through the feature is sampled
# A step is the feature's width. One that is wider than this share of the domain, and so in sight of the error
# estimate's probes, takes half of that, which keeps the line short.
_WIDE = 1 / 32
_FULL = 0.1  # the least difference over the values' range, for a ridge three times as wide as was said
_CIRCLE = Ball(radius=1, dimension=2)
_DEEP = (
    0.1  # a well whose own potential at its centre is below this cannot decide stability alone: that takes 1
)
_PLACES, _CANDIDATES = 8, 2048  # at which alpha is searched along u, and the points that they are chosen from
_PEAK = 3  # the most by which a peak is higher than the lines show
_SMOOTH = 0.03  # below this share of that, a peak is about 1e-4 of its background's change around it


@np.errstate(all="ignore")
def confirmed_features(
    expression: Expression,
    domain: Domain,
    values: Mapping[str, Array],
    on_boundary: bool = False,
    u: tuple[Array, Array] | None = None,
) -> Features:
    """As `narrow_features`, with each mass cut to the share that is rough."""
    found, d = narrow_features(expression, domain, values, on_boundary, u), domain.dimension
    if not len(found):
        return found
    count = found.members.max() + 1
    own = {name: np.resize(column, count)[found.members] for name, column in values.items()}
    ranges = {name: Interval(column, column) for name, column in own.items()}
    if u is not None:
        ranges["u"] = Interval(*(end[found.members] for end in u))
        own["u"] = np.linspace(*ranges["u"], 3)
    own = {name: column[..., None, None] for name, column in own.items()}

    # Oblique, because data often vanish along the axes.
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(d, d)))[0][:, None] * _STEPS[:, None]

    def feet(points: Array) -> Array:
        return domain.nearest(points.reshape(-1, d)).points.reshape(points.shape)

    def sample(points: Array) -> Array:
        return evaluate(expression, points, own).reshape(-1, *points.shape[:-1])

    centres = np.where(domain.inside(found.centres)[:, None], found.centres, feet(found.centres))
    steps = np.clip(_WIDE * domain.size, found.widths / 2, found.widths)
    points = centres[:, None, None] + np.multiply.outer(steps, directions)  # (features, d, points, d)
    if on_boundary:  # g may be constant there, while its mass was judged by what it does nearby
        around, on = sample(points), sample(feet(points))
    else:
        inside = domain.contains(points.reshape(-1, d)).reshape(points.shape[:-1])
        around = on = np.where(inside, sample(points), np.nan)

    def largest(array: Array) -> Array:
        return np.asarray(np.fmax.reduce(array, axis=(0, 2, 3)))

    rounding = 2**_ORDER * np.finfo(float).eps * largest(np.abs(on))
    rough = largest(np.abs(np.diff(on, _ORDER))) - rounding
    spread = np.fmax(*(largest(v) + largest(-v) for v in (around, on)))
    shares = np.fmin(rough / (_FULL * spread), 1)
    # A mass comes of an enclosure, which is far too wide where terms cancel.
    low, high = enclose_on_boxes(expression, found.centres, found.widths, ranges)
    heights = np.fmin(_PEAK * spread / (high - low), 1)
    # Where the values are undefined or show nothing at all, the suspect stands.
    shares, heights = np.where(spread > 0, shares, 1), np.where((heights > 0) & (not on_boundary), heights, 1)
    return replace(found, masses=found.masses * shares * heights)[shares > _SMOOTH]


def narrow_wells(problem: Problem, low: Array, high: Array) -> Features:
    """Narrow peaks of alpha's slope, for u from `low` to `high`, that are deep enough to make a solution unstable.

    alpha itself may vanish there. Each gets the mass of a source as large as u, so it is resolved or refused.
    """
    slope, domain, d = derivative(problem.alpha, "u"), problem.domain, problem.dimension
    if not len(found := confirmed_features(slope, domain, {}, u=(low, high))):
        return found
    own = {"u": Interval(low[found.members], high[found.members])}
    found = found[enclose_on_boxes(slope, found.centres, 2 * found.widths, own).high > 0]
    kernel = np.log(2 * domain.size / found.widths) if d == 2 else found.widths ** (2.0 - d)
    potentials = found.masses * kernel / (2 * np.pi * np.linalg.eigvalsh(problem.gamma)[0])
    sizes = np.maximum(-low, high)[found.members]
    deep = np.bincount(found.members, potentials, len(low))[found.members] > _DEEP
    return replace(found, masses=found.masses * np.where(sizes > 0, sizes, 1))[deep]


@lru_cache(64)
def _along_u(alpha: Expression, domain: Domain, start: float, end: float) -> Features:
    """alpha's features on a circle whose first coordinate stands for u, from `start` to `end`.

    x is fixed at some point, and then wherever each product of a function of x and one of u varies most with u.
    """
    axes, points = coordinates(domain.dimension), domain.interior(_CANDIDATES)
    ranges = {name: Interval(x, x) for name, x in zip(axes, points.T, strict=True)} | {
        "u": Interval(start, end)
    }
    places = [tuple(domain.interior(3)[1])]
    for node in alpha.nodes:
        mixed = node.op in ("mul", "div") and "u" in node.symbols and len(node.symbols) > 1
        if mixed and polynomial_in(node, "u") is None:
            low, high = enclose(node, ranges)
            places.append(tuple(points[np.argmax(high - low)]))

    def search(place: tuple[float, ...]) -> Features:
        fixed = dict(zip(axes, map(number, place), strict=True))
        fixed["u"] = symbol("x1") * ((end - start) / 2) + (start + end) / 2
        along = alpha.fold(lambda node, args: apply(node.op, *args) if args else fixed.get(node.name, node))
        return confirmed_features(along, _CIRCLE, {}, on_boundary=True)

    return Features.join([search(place) for place in list(dict.fromkeys(places))[:_PLACES]], 2)


def features_in_u(alpha: Expression, domain: Domain, nodes: Array, u: Array) -> Features:
    """A narrow peak of alpha in u makes a thin layer along a level set. Each is placed at the node nearest to it."""
    low, high, d = u.min(axis=1), u.max(axis=1), domain.dimension
    if polynomial_in(alpha, "u") is not None or not (high > low).any():
        return Features.join([], d)
    # The range is rounded, so that it recurs.
    unit = 2.0 ** math.ceil(math.log2(high.max() - low.min()) - 3)
    start, end = math.floor(low.min() / unit) * unit, math.ceil(high.max() / unit) * unit
    middle, half = (start + end) / 2, (end - start) / 2
    found = _along_u(alpha, domain, start, end)
    levels = middle + half * found.centres[:, 0]
    members, which = np.nonzero((low[:, None] < levels) & (levels < high[:, None]))
    found, shares = found[which], half / (high - low)[members]
    nearest = [np.abs(u[m] - level).argmin() for m, level in zip(members, levels[which], strict=True)]
    widths, masses = found.widths * shares * domain.size, found.masses * shares * domain.volume
    return replace(found, members=members, centres=nodes[nearest], widths=widths, masses=masses)
