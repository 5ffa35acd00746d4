"""Error against rank, along a chain of nested frames."""

from collections.abc import Sequence

import numpy as np

from fbno_operator.blueprint import Chain

from ..fits import Slope, convergence_order
from ..records import Series
from ..study.workbench import Tier
from .rule import inverse

_POINTS = 9
# A bound with a free constant speaks of large ranks, so a curve spans only the chain's top factor.
_SPAN = 12


def top_sizes(sizes: Sequence[int]) -> list[int]:
    top = [size for size in sizes if size * _SPAN >= sizes[-1]]
    return [top[i] for i in np.unique(np.linspace(0, len(top) - 1, _POINTS).round().astype(int))]


def rank_curves(tier: Tier, chain: Chain, norms: Sequence[str], label: str) -> dict[str, Series]:
    """For each norm, the held-out error at converged depth. The chain must be on the tier's grid."""
    yardstick, rows = tier.bench.yardstick, tier.bench.parts["held out"]
    curves = {norm: Series(label, [], []) for norm in norms}
    for size in top_sizes(chain.sizes):
        operator = chain.operator(size)
        values = yardstick.sample(tier.unroll(operator, "held out")(tier.steps))
        for norm, curve in curves.items():
            curve.x.append(float(operator.rank))
            curve.y.append(yardstick.error(values, norm, rows).worst)
    return curves


def rank_exponent(curve: Series) -> Slope | None:
    """The b in rank ~ eps^(-b), without the points on a floor."""
    return inverse(convergence_order(curve.x, curve.y))
