"""How a measurement becomes a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..fits import Slope
from ..records import Assumption, Row, Series, Verdict
from ..study.search import Choice, Judge
from ..study.workbench import Tier, Workbench

FOR_THIS_FAMILY = "Support holds for this family alone: the theorem bounds a supremum over a whole ball."
CONSTRUCTION = "the construction"
"""The scope of a verdict on the network of the paper's proofs, which says nothing of other networks."""


@dataclass(frozen=True)
class Evidence:
    """What a claim's study starts from."""

    bench: Workbench
    judge: Judge
    choices: dict[tuple[str, str], list[Choice]]
    """By build and norm, one for each eps."""
    rows: list[Row]
    assumptions: list[Assumption]
    thorough: bool
    """Whether to run the sweeps too."""

    def table(self, build: str, norm: str) -> list[Row]:
        """The rows that were reached."""
        return [row for row in self.rows if (row.build, row.norm) == (build, norm) and row.reached]

    @property
    def norms(self) -> list[str]:
        return list(dict.fromkeys(norm for _, norm in self.choices))

    def finest(self, build: str, tiers: Sequence[Tier] = ()) -> Choice:
        """The network of the last L2 row that was reached, or else of the first; on these grids, if any is."""
        choices = self.choices[build, "L2"]
        reached = [choice for choice in choices if not choice.limit] or choices[:1]
        return ([choice for choice in reached if choice.tier in tiers] or reached)[-1]

    def verdict(self, holds: bool, fails: bool) -> Verdict:
        """A problem contradicts the paper only if it is shown to meet every assumption. Unchecked is not met."""
        in_class = all(a.status == "met" for a in self.assumptions if a.defines_class)
        return verdict(holds, fails and in_class)


def verdict(holds: bool, fails: bool) -> Verdict:
    return "contradicted" if fails else "supported" if holds else "undecided"


def inverse(order: Slope | None) -> Slope | None:
    """From error ~ rank^(-order) to rank ~ eps^(-1/order)."""
    if order is None or order.low <= 0:
        return None
    return Slope(1 / order.value, 1 / order.high, 1 / order.low, order.points)


def shown(slope: Slope | None) -> str:
    return "too few points" if slope is None else str(slope)


def guide(label: str, through: Series, power: float) -> Series:
    """The power law through a series' last point, over the later half of its range."""
    x = np.array([through.x[len(through.x) // 2], through.x[-1]])
    return Series(label, x.tolist(), (through.y[-1] * (x / x[-1]) ** power).tolist(), guide=True)
