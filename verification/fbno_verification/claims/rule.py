"""How a measurement becomes a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..measure import Assumption, Claim, RateRow, Series, Slope, Verdict
from ..study import ChosenNetwork, StudyLevel, StudySetup

FOR_THIS_FAMILY = "Support holds for this family alone: the theorem bounds a supremum over a whole ball."
CONSTRUCTION = "the construction"
"""The scope of a verdict on the network of the paper's proofs, which says nothing of other networks."""


@dataclass(frozen=True)
class Evidence:
    """What a claim's study starts from."""

    setup: StudySetup
    choices: dict[tuple[str, str], list[ChosenNetwork]]
    """By build and norm, one for each eps."""
    rows: list[RateRow]
    assumptions: list[Assumption]
    thorough: bool
    """Whether to run the sweeps too."""

    def table(self, build: str, norm: str) -> list[RateRow]:
        """The rows that were reached."""
        return [row for row in self.rows if (row.build, row.norm) == (build, norm) and row.reached]

    def above_floor(self, build: str, norm: str) -> list[RateRow]:
        """The reached rows that a fit may use."""
        return [row for row in self.table(build, norm) if not row.on_floor]

    def least_eps(self, build: str, norm: str) -> float | None:
        return min((row.eps for row in self.table(build, norm)), default=None)

    def against_eps(self, size: Callable[[RateRow], float]) -> list[Series]:
        """For each build, a size of the networks in L2 against 1 / eps."""
        return [
            Series(build, [1 / row.eps for row in rows], [size(row) for row in rows])
            for build in self.setup.levels
            if (rows := self.table(build, "L2"))
        ]

    def against_parameters(self, norms: Sequence[str]) -> list[Series]:
        """For each build and each of these norms, the error against the number of parameters."""
        return [
            Series(f"{build}, {norm}", [row.parameters for row in rows], [row.error for row in rows])
            for build in self.setup.levels
            for norm in norms
            if (rows := self.table(build, norm))
        ]

    @property
    def norms(self) -> list[str]:
        return list(dict.fromkeys(norm for _, norm in self.choices))

    def finest(self, build: str, levels: Sequence[StudyLevel] = ()) -> ChosenNetwork:
        """The network of the last L2 row that was reached, or else of the first; on these grids, if any is."""
        choices = self.choices[build, "L2"]
        met = [choice for choice in choices if not choice.limit] or choices[:1]
        on_these = [choice for choice in met if choice.level in levels]
        return (on_these or met)[-1]

    def verdict(self, holds: bool, fails: bool) -> Verdict:
        """A problem contradicts the paper only if it is shown to meet every assumption. Unchecked is not met."""
        in_class = all(a.status == "met" for a in self.assumptions if a.defines_class)
        return verdict(holds, fails and in_class)


@dataclass(frozen=True)
class Trial:
    judge: Callable[[Evidence], Claim]
    topic: str
    """For the progress line."""
    plots: Sequence[str] = ()
    """The titles of those that it may draw, so that a user's file of such a name is noticed before the work."""
    thorough_only: bool = False


def verdict(holds: bool, fails: bool) -> Verdict:
    if fails:
        return "contradicted"
    return "supported" if holds else "undecided"


def reached(norm: str, eps: float | None) -> str:
    return f"{norm} to {eps:.0e}" if eps else f"{norm} not reached"


def shown(slope: Slope | None) -> str:
    return "too few points" if slope is None else str(slope)


def guide(label: str, through: Series, power: float) -> Series:
    """The power law through a series' last point, over the later half of its range."""
    x = np.array([through.x[len(through.x) // 2], through.x[-1]])
    return Series(label, x.tolist(), (through.y[-1] * (x / x[-1]) ** power).tolist(), guide=True)
