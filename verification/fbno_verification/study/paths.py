"""Theorem 1's rows: the error of (Y, Z) along paths, for the networks that the tables found."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import cast

from numpy.typing import ArrayLike

from fbno_problem import AnySolutions, Array

from ..fbsde import PathError, PathErrors
from ..measure import RateRow
from .search import SEPARATION, ChosenNetwork, limited_by, rate_row
from .setup import StudySetup

PROCESSES = {"Y": "Linf", "Z": "W1p"}
"""Each process, and the norm in which the reference must be accurate for it."""


@dataclass(frozen=True)
class _SomeMembers:
    whole: AnySolutions
    rows: slice

    def evaluate(self, points: ArrayLike, order: int = 0) -> Array:
        return self.whole.evaluate(points, order)[self.rows]


def path_rows(setup: StudySetup, choices: Sequence[ChosenNetwork], targets: Sequence[float]) -> list[RateRow]:
    """For each eps, the first of these ever larger networks whose intervals for Y and Z are both below it."""
    level = choices[-1].level
    if level.build == "paper":  # the W1p table ends before its wavelets do
        choices = [*choices, ChosenNetwork(level, level.largest(0), level.steps)]
    errors = PathErrors(setup.problem, cast(AnySolutions, _SomeMembers(setup.truth, setup.parts["held out"])))

    @cache
    def measure(choice: ChosenNetwork) -> PathError:
        return errors.measure(choice.level.run(choice.network, choice.steps)[0])

    rows, position = [], 0
    for eps in targets:
        while position + 1 < len(choices) and SEPARATION * setup.reference_errors["W1p"] <= eps:
            found = measure(choices[position])
            if max(found.y.high, found.z.high) <= eps:
                break
            position += 1
        choice = choices[position]
        found = measure(choice)
        for (name, norm), interval in zip(PROCESSES.items(), (found.y, found.z), strict=True):
            cause = choice.limit or "the largest network of this study"
            limit = limited_by(setup.reference_errors[norm], interval.high, eps, cause)
            rows.append(
                replace(
                    rate_row(choice, "W1p", eps),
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
