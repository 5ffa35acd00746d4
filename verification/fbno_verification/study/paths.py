"""Theorem 1's rows: the error of (Y, Z) along paths, for the networks that the tables found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

from numpy.typing import ArrayLike

from fbno_problem import Array, Solutions

from ..fbsde import PathError, PathErrors
from ..records import Row
from .search import SEPARATION, Choice, Judge
from .workbench import Network, Workbench

PROCESSES = {"Y": "Linf", "Z": "W1p"}
"""Each process, and the norm in which the reference must be accurate for it."""


@dataclass(frozen=True)
class _Part:
    whole: Solutions
    rows: slice

    def evaluate(self, points: ArrayLike, order: int = 0) -> Array:
        return self.whole.evaluate(points, order)[self.rows]


def path_rows(
    bench: Workbench, judge: Judge, choices: Sequence[Choice], targets: Sequence[float]
) -> list[Row]:
    """For each eps, the first of these ever larger networks whose intervals for Y and Z are both below it."""
    tier = choices[-1].tier
    if tier.build == "paper":  # the W1p table ends before its wavelets do
        choices = [*choices, Choice(tier, Network(0, tier.chains[0]().sizes[-1]), tier.steps)]
    errors = PathErrors(bench.problem, cast(Solutions, _Part(bench.truth, bench.parts["held out"])))

    @cache
    def measure(choice: Choice) -> PathError:
        return errors.measure(judge.run(choice).solutions)

    rows, position = [], 0
    for eps in targets:
        while position + 1 < len(choices) and SEPARATION * bench.reference_errors["W1p"] <= eps:
            if max(measure(choices[position]).y.high, measure(choices[position]).z.high) <= eps:
                break
            position += 1
        choice = choices[position]
        found = measure(choice)
        for (name, norm), interval in zip(PROCESSES.items(), (found.y, found.z), strict=True):
            reference = bench.reference_errors[norm]
            if SEPARATION * reference > eps:
                limit = f"the reference, whose own error is {reference:.0e}"
            else:
                limit = (choice.limit or "the largest network of this study") * (interval.high > eps)
            rows.append(
                replace(
                    judge.row(choice, "W1p", eps),
                    norm=name,
                    reached=not limit,
                    limit=limit,
                    error=interval.value,
                    interval=(interval.low, interval.high),
                    median_error=None,
                    absolute_error=None,
                    median_absolute_error=None,
                    budget=None,
                )
            )
    return rows
