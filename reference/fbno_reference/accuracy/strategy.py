"""What to try next when a discretisation falls short: a higher degree, or which cells to shrink."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import brentq

from ..arrays import Floats
from ..discretisation import DEGREES
from ..mesh.curved import CurvedMesh
from .ladder import Assessment

# Meshes are graded at this degree. Higher ones only finish the job: they are wasted on rough solutions.
WORKING_DEGREE = {2: 7, 3: 6}
# The highest that is tried. Above it, assembly costs more than a few members gain, so only a batch goes there.
LAST_DEGREE = {2: 10, 3: 8}
# A degree that shrinks the error by less than this is meeting a singularity or unresolved data.
SMOOTH_RATIO = 0.3
# One that shrinks it by this much, on data without kinks or narrow features, foretells what the next two will do.
REGULAR_RATIO = 0.2
# A degree is passed over if it is foretold to miss by this factor or, below the working degree, where trying
# it costs little and a degree can gain a hundredfold, by the second.
HOPELESS, HOPELESS_IF_CHEAP = 2.5, 10.0
# The time for a cell grows as its nodes to this power.
WORK_EXPONENT = 1.7
# No degree is counted on for more than this.
BEST_RATIO = 0.12
# A new mesh aims this far below eps, because one more round costs more than some spare cells, and further if it
# counts on the highest degree, after which no other can make up for a miss.
AIM, LAST_AIM = 0.5, 0.4
# In one round, indicators can be trusted this far. Meshes of up to CHEAP_CELLS cost too little to hold back.
SMALLEST_FACTOR, GREATEST_GROWTH, CHEAP_CELLS = 0.4, 3.0, 1000
LEAST_GROWTH = 1.15
# When a rung found no solution: the excess that is assumed, and the factor for every cell if nothing locates it.
BLIND_EXCESS, BLIND_FACTOR = 1e4, 0.75


@dataclass(frozen=True)
class Shortfall:
    """Of the members that miss eps."""

    dimension: int
    degree: int
    excess: float
    """The worst member's error over what is aimed at."""
    ratio: float
    """What the last degree did for that member."""
    squares: Floats
    """(members, cells): squared errors over eps^2."""
    plain: bool
    many: bool = False
    """Whether the mesh is for so many members that they repay a dearer set-up."""

    @classmethod
    def of(cls, found: Assessment, mesh: CurvedMesh, eps: float, many: bool = False) -> Self:
        excess = np.where(found.unsolvable, 0, found.excess(eps))
        worst, missing = excess.argmax(), excess > 1
        ratio = max(np.nan_to_num(found.ratio[worst], nan=1.0), BEST_RATIO)
        squares = (
            found.indicators[missing] * np.where(np.isinf(excess), BLIND_EXCESS, excess)[missing, None] ** 2
        )
        dimension = mesh.element.dimension
        return cls(dimension, mesh.degree, float(excess[worst]), float(ratio), squares, found.plain, many)

    @property
    def smooth(self) -> bool:
        return self.ratio < SMOOTH_RATIO

    @property
    def regular(self) -> bool:
        return self.plain and self.ratio < REGULAR_RATIO

    def at(self, degree: int) -> Self:
        """What is expected of another degree on the same cells."""
        gain = min(self.ratio, 1) ** (degree - self.degree)
        return replace(self, degree=degree, excess=self.excess * gain, squares=self.squares * gain**2)


def degree_steps(short: Shortfall) -> int:
    """By how much to raise the degree: not at all if that does not pay, and by two if one cannot be enough."""
    if not degree_pays(short):
        return 0
    following = short.at(short.degree + 1)
    if following.degree < WORKING_DEGREE[short.dimension]:
        return 2 if short.plain and following.excess > HOPELESS_IF_CHEAP else 1
    above = short.degree >= WORKING_DEGREE[short.dimension]
    return 2 if above and short.regular and following.excess > HOPELESS and degree_pays(following) else 1


def degree_pays(short: Shortfall) -> bool:
    if short.degree < WORKING_DEGREE[short.dimension]:
        return True
    patient = short.many and short.regular
    spare = (DEGREES[short.dimension][-1] if patient else LAST_DEGREE[short.dimension]) - short.degree
    # Beyond the working degree, or for many members, a new mesh wastes more, so a higher degree is worth a gamble.
    allowed = 1 if short.degree == WORKING_DEGREE[short.dimension] and not patient else 1 / AIM
    return spare > 0 and short.excess * min(short.ratio, 1) ** (spare if short.smooth else 1) < allowed


def size_factors(short: Shortfall, room: float) -> Floats:
    """Factors on the cell sizes that reach eps with the fewest cells, by spreading the error evenly.

    At the working degree the unknowns may grow by the factor `room`.
    """
    d, squares = short.dimension, short.squares
    growth = min(room, max(GREATEST_GROWTH, CHEAP_CELLS / squares.shape[1]))
    if not np.isfinite(squares).all() or not squares.any():
        return np.full(squares.shape[1], max(BLIND_FACTOR, growth ** (-1 / d)))
    # A smooth solution can count on one more degree, and a regular one on two, if that fits and is less work.
    finish = WORKING_DEGREE[d] + short.smooth
    factors = _factors(short, finish, growth)
    if not short.regular:
        return factors
    coarser = _factors(short, finish + 1, growth)
    more, fewer = np.mean(factors**-d), np.mean(coarser**-d)
    fits = fewer * ((finish + 1) / WORKING_DEGREE[d]) ** d <= room
    # A mesh whose growth is held back would need another round.
    pays = more > growth / LEAST_GROWTH or fewer * (1 + d / (finish + 1)) ** WORK_EXPONENT < more
    return coarser if fits and pays else factors


def _factors(short: Shortfall, finish: int, growth: float) -> Floats:
    """For a mesh on which the degree `finish` meets eps. An error like h^s at a singular edge is like p^(-2s)."""
    d, squares = short.dimension, short.squares
    singular_order = np.log(short.ratio) / (2 * np.log(1 - 1 / short.degree))
    order = short.degree if short.smooth else max(singular_order, 2)
    order = (order + finish) / 2 if short.regular else order
    aim = AIM if finish < LAST_DEGREE[d] else LAST_AIM
    target = aim**2 * min(min(short.ratio, 1) ** (2 * (short.degree - finish)), short.excess**2)
    shape = np.maximum(squares.max(axis=0) / squares.max(), np.finfo(float).tiny) ** (-1 / (2 * order + d))

    def factors(level: float) -> Floats:
        return np.asarray(np.clip(np.exp(level) * shape, SMALLEST_FACTOR, 1))

    def slack(level: float) -> float:
        """Positive while cells may and need to shrink further."""
        error = (squares @ factors(level) ** (2 * order)).max()
        return float(min(error / target - 1, growth / np.mean(factors(level) ** -d) - 1))

    lowest = np.log(SMALLEST_FACTOR / shape.max())
    return factors(lowest if slack(lowest) >= 0 else brentq(slack, lowest, 0, xtol=1e-3))
