"""Which problem has which index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fbno_problem import Array, Problem

from . import charges, geometry, reactions
from .dice import Dice
from .model import Model, NoClearTruth
from .placement import Placement, ordinary, scaled, shifted
from .quadrature import norm, rule

TRUTH_MARGIN = 20  # a truth's two resolutions agree to eps over this
MAX_DRAWS = 50  # a fifth of the draws of a branch or a fold have no clear truth, and hardly any others
GRADIENT_STEP = 1e-7  # of central differences: features of width 1e-3, and rounding, each cost about 1e-8
SPACE_EVERY = 7  # one round in so many is in three dimensions


@dataclass(frozen=True)
class Kind:
    generators: tuple[Callable[[Dice], Model], ...]
    per_round: int = 1
    place: Callable[[Dice, Model], Placement] = ordinary


_ASSORTED = (
    geometry.waves,
    geometry.waves,
    geometry.hole,
    reactions.strong,
    reactions.branch,
    charges.charge,
)
KINDS = {
    "strong": Kind((reactions.strong,)),
    "dead-core": Kind((reactions.dead_core,)),
    "branch": Kind((reactions.branch,), 4),
    "fold": Kind((reactions.fold,)),
    "unstable": Kind((reactions.unstable,)),
    "charge": Kind((charges.charge,), 3),
    "ring": Kind((charges.ring,)),
    "peak": Kind((charges.peak,)),
    "front": Kind((geometry.front,)),
    "layer": Kind((geometry.layer,)),
    "hole": Kind((geometry.hole,), 2),
    "thin": Kind((geometry.thin,)),
    "offset": Kind(_ASSORTED[:-1], place=shifted),  # far from the origin, rounding would blur a narrow charge
    "scale": Kind(_ASSORTED, place=scaled),
}
ROUND = [name for name, kind in KINDS.items() for _ in range(kind.per_round)]


def kind_of(index: int) -> str:
    return ROUND[index % len(ROUND)]


def dimension_of(index: int) -> int:
    return 3 if index // len(ROUND) % SPACE_EVERY == SPACE_EVERY // 2 else 2


@dataclass(frozen=True)
class Case:
    """A problem, the accuracy to ask for, and the truth at the points of a rule."""

    seed: int
    index: int
    eps: float
    model: Model
    placement: Placement

    @cached_property
    def problem(self) -> Problem:
        return self.placement.problem(self.model)

    @cached_property
    def rule(self) -> tuple[Array, Array]:
        """Points in the problem's domain, and their weights up to a common factor."""
        points, weights = rule(self.model)
        return self.placement.centre + self.placement.semi_axes * points, weights

    def norm(self, values: Array) -> float:
        return norm(values, self.rule[1])

    @cached_property
    def _unit_points(self) -> Array:
        """Mapped back, so that the truth is taken where rounding has left the solver's points."""
        return (self.rule[0] - self.placement.centre) / self.placement.semi_axes

    @cached_property
    def variation(self) -> Array:
        """u less the offset."""
        return self.placement.amplitude * self.model.solution(self._unit_points)

    @cached_property
    def gradient(self) -> Array:
        points, solution = self._unit_points, self.model.solution
        steps = GRADIENT_STEP * np.eye(self.model.dimension)
        differences = np.column_stack([solution(points + step) - solution(points - step) for step in steps])
        return self.placement.amplitude * differences / (2 * GRADIENT_STEP * self.placement.semi_axes)

    @cached_property
    def uncertainty(self) -> float:
        """The relative difference between the truth's two resolutions."""
        if self.model.coarser is None:
            return 0.0
        coarser = self.placement.amplitude * self.model.coarser(self._unit_points)
        return self.norm(coarser - self.variation) / self.norm(self.variation)


def draw(seed: int, index: int) -> Case:
    """It depends on nothing but the seed and the index."""
    kind, dice = KINDS[kind_of(index)], Dice(seed, index, dimension_of(index))
    generate = dice.choice(*kind.generators)
    for _ in range(MAX_DRAWS):
        try:
            model = generate(dice)
        except NoClearTruth:
            continue
        case = Case(seed, index, dice.eps, model, kind.place(dice, model))
        if TRUTH_MARGIN * case.uncertainty <= case.eps:
            return case
    raise RuntimeError(f"problem {index} of seed {seed}: none of {MAX_DRAWS} draws has a clear truth")
