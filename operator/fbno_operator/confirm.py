"""The narrow features that an expression's own values confirm.

Interval arithmetic also suspects some smooth places. The operator cannot refine locally, so each false suspect
would cost it a finer grid everywhere. A high difference at the feature's own scale tells the two apart.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fbno_problem import Array, Domain, Expression
from fbno_problem.evaluation import evaluate
from fbno_problem.features import Features, narrow_features

_ORDER = 8  # of the difference: up to 70 times a peak's height, and next to nothing for a smooth function
_STEPS = np.arange(-_ORDER, _ORDER + 1)  # where a line through the feature is sampled
# A step is the feature's width. One that is wider than this share of the domain, and so in sight of the error
# estimate's probes, takes half of that, which keeps the line short.
_WIDE = 1 / 32
_FULL = (
    0.1  # the least difference over the values' range, for a ridge three times as wide as it was said to be
)
_SMOOTH = 0.03  # below this share of that, a peak is about 1e-4 of its background's change around it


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
    # Oblique, because data often vanish along the axes.
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(d, d)))[0]
    steps = np.clip(_WIDE * domain.size, found.widths / 2, found.widths)
    outside = ~domain.inside(found.centres)[:, None]
    lines = np.where(outside, domain.nearest(found.centres).points, found.centres)[
        :, None, None
    ] + np.multiply.outer(steps, directions[:, None] * _STEPS[:, None])
    count = found.members.max() + 1
    own = {name: np.resize(column, count)[found.members, None, None] for name, column in values.items()}
    if u is not None:
        own["u"] = np.linspace(*u, 3)[:, found.members, None, None]

    def sample(points: Array) -> Array:
        return evaluate(expression, points, own).reshape(-1, *points.shape[:-1])

    flat = lines.reshape(-1, d)
    if on_boundary:  # g may be constant there, while its mass was judged by what it does nearby
        around, on = sample(lines), sample(domain.nearest(flat).points.reshape(lines.shape))
    else:
        around = on = np.where(domain.contains(flat).reshape(lines.shape[:-1]), sample(lines), np.nan)

    def largest(array: Array) -> Array:
        return np.asarray(np.fmax.reduce(array, axis=(0, 2, 3)))

    with np.errstate(all="ignore"):
        rough = largest(np.abs(np.diff(on, _ORDER))) - 2**_ORDER * np.finfo(float).eps * largest(np.abs(on))
        spread = np.fmax(*(largest(v) + largest(-v) for v in (around, on)))
        # Where the values are undefined or show nothing at all, the suspect stands.
        shares = np.where(spread > 0, np.fmin(rough / (_FULL * spread), 1), 1)
    return replace(found, masses=found.masses * shares)[shares > _SMOOTH]
