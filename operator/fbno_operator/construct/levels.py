"""What the refinement asks of a kind of nodes, and what it records of each level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ..bases import Combination
from ..evaluate import ErrorCheck, ErrorEstimator, Estimate, FixedPoint, Picard, UnresolvedFeatures
from ..green import AdaptedGreen, HarmonicFit
from .strategy import LevelErrors


@dataclass(frozen=True)
class RefinementLevel:
    """One level of refinement, and how it did on the samples that converged."""

    green: AdaptedGreen
    estimator: ErrorEstimator
    picard: Picard
    fixed_point: FixedPoint
    functions: Combination
    estimate: Estimate
    """Relative to `shares` of the members' norms."""
    shares: Tensor
    errors: LevelErrors
    obstacle: str = ""
    """What stopped the refinement short of the target."""


class Levels(Protocol):
    """Ever finer nodes of one kind. It stands at one level, from the coarsest on."""

    name: str
    max_poles: int
    tries: int
    """Coarse nodes can move a fold past the data, so divergence is believed only on so many levels."""
    tries_for_branch: int
    """Likewise for an end on another branch, or where alpha is undefined."""
    poles_first: bool
    """Whether too few poles also raise the nodes' error, and more poles cost a member nothing."""

    @property
    def resolution(self) -> int: ...

    def finest(self, history: Sequence[LevelErrors]) -> int:
        """The largest resolution that is worth a try."""

    def green(self, harmonics: HarmonicFit) -> AdaptedGreen: ...

    def estimator(self, source: Tensor, u: Tensor) -> ErrorEstimator:
        """For this level, on which the samples have these sources, and these parts of u that eps refers to."""

    def require_resolvable(
        self, check: ErrorCheck, hidden: UnresolvedFeatures, result: FixedPoint, norms: Tensor
    ) -> None:
        """Raise AccuracyError for a feature that matters, and that no level will see."""

    def refine(self, history: Sequence[LevelErrors], best: RefinementLevel | None) -> None: ...

    def trim(self, level: RefinementLevel) -> bool:
        """After a level that meets the target, go to a smaller one that should meet it too, if there is one."""
