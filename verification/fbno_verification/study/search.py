"""The smallest network for each eps.

It has the fewest Picard steps that reach eps/2 at converged rank, and then the least rank that reaches
eps with those steps. Both are chosen on one half of the members, and judged on the other.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from fbno_operator import NeuralOperator

from ..measure import ErrorParts, RateRow
from .setup import CONVERGED, StudyLevel, StudySetup, Truncation

# The grid and the reference should each be this many times more accurate than a row's eps.
SEPARATION = 10
_DEVIATIONS = 2  # added to the worst error when choosing, so that the other half's worst is covered too


@dataclass(frozen=True)
class ChosenNetwork:
    """A grid, a rank and a number of Picard steps. `limit` says what kept it from its eps, if anything did."""

    level: StudyLevel
    network: Truncation
    steps: int
    limit: str = field(default="", compare=False)

    def operator(self) -> NeuralOperator:
        return self.level.operator(self.network).replace(steps=self.steps)


_Rows = Sequence[tuple[ChosenNetwork, float]]
"""Other rows' networks, each with its eps."""


def half_decades(least: float) -> list[float]:
    return [float(f"{10 ** (-k / 2):.3g}") for k in range(2, math.floor(-2 * math.log10(least) + 0.05) + 1)]


def least_within(
    sizes: Sequence[int],
    error: Callable[[int], float],
    eps: float,
    least: int = 0,
    trend: Sequence[tuple[int, float]] = (),
) -> int:
    """The first size from `least` on whose falling error is at most eps, or else the last.

    `trend` has sizes with rough errors, which say only where to look first.
    """
    high = len(sizes) - 1
    low, seen = min(bisect_left(sizes, least), high), [(bisect_left(sizes, size), e) for size, e in trend]
    while low < high:
        predicted = _secant(seen[-2:], eps) if seen else low
        tried = (low + high) // 2 if predicted is None else min(max(predicted, low), high - 1)
        seen.append((tried, error(sizes[tried])))
        low, high = (low, tried) if seen[-1][1] <= eps else (tried + 1, high)
    return sizes[low]


def _secant(points: Sequence[tuple[int, float]], eps: float) -> int | None:
    """Where an error that falls geometrically through one or two points reaches eps. None if it does not fall."""
    (i, above), (j, below) = min(points), max(points)
    if i == j:
        return i
    if not math.inf > above > below > 0:
        return None
    return i + math.ceil((j - i) * math.log(above / eps) / math.log(above / below))


def _choose_on(
    level: StudyLevel, norm: str, eps: float, looser: ChosenNetwork | None, others: _Rows
) -> ChosenNetwork:
    def bound(network: Truncation, steps: int) -> float:
        error = level.error(network, steps, "choice", norm)
        return error.worst + _DEVIATIONS * error.deviation

    if bound(CONVERGED, level.steps) > eps:
        best = looser or ChosenNetwork(level, level.largest(len(level.sequences) - 1), level.steps)
        return replace(best, limit=level.factory.level.obstacle or "the finest grid of this study")
    # On a floor eps/2 may be out of reach, and more steps than come close to the floor would buy nothing.
    enough = max(eps / 2, min(1.1 * bound(CONVERGED, level.steps), eps))
    steps = least_within(
        range(1, level.steps + 1),
        lambda j: bound(CONVERGED, j),
        enough,
        looser.steps if looser else 1,
        [(other.steps, met / 2) for other, met in others],
    )
    before = looser.network if looser and looser.level is level else CONVERGED
    sequence = least_within(
        range(len(level.sequences)),
        lambda c: bound(level.largest(c), steps),
        max(0.7 * eps, enough),
        before.sequence or 0,
        [(other.network.sequence or 0, met) for other, met in others[-1:]],
    )
    sizes = level.sequences[sequence]().sizes
    if bound(level.largest(sequence), steps) > eps:
        limit = f"the rank: {sizes[-1]} frame functions are too few"
        return ChosenNetwork(level, level.largest(sequence), level.steps, limit)
    size = least_within(
        sizes,
        lambda n: bound(Truncation(sequence, n), steps),
        eps,
        before.size if before.sequence == sequence else 0,
        [(other.network.size, met) for other, met in others],
    )
    return ChosenNetwork(level, Truncation(sequence, size), steps)


def _choose(
    setup: StudySetup, build: str, norm: str, eps: float, looser: ChosenNetwork | None, others: _Rows
) -> ChosenNetwork:
    levels = setup.levels[build]
    for level in levels[levels.index(looser.level) if looser else 0 : -1]:
        if SEPARATION * level.error(CONVERGED, level.steps, "choice", norm).worst <= eps:
            choice = _choose_on(level, norm, eps, looser, others)
            if not choice.limit:
                return choice
    return _choose_on(levels[-1], norm, eps, looser, others)


def choose(setup: StudySetup, build: str, norm: str, targets: Sequence[float]) -> list[ChosenNetwork]:
    choices: list[ChosenNetwork] = []
    for eps in targets:
        setup.progress(f"{build} build: seeking the smallest network for an error of {eps:.0e} in {norm}")
        looser = choices[-1] if choices else None
        if looser and (looser.limit or SEPARATION * setup.reference_errors[norm] > eps):
            choices.append(looser)
        else:
            choices.append(_choose(setup, build, norm, eps, looser, [*zip(choices, targets, strict=False)]))
    # A finer grid may need a lower rank. Then the looser rows use it too.
    for i in reversed(range(len(choices) - 1)):
        loose, tight = choices[i : i + 2]
        finer = loose.level is not tight.level and not tight.limit
        if finer and loose.operator().rank > tight.operator().rank:
            choices[i] = _choose_on(tight.level, norm, targets[i], None, [(tight, targets[i + 1])])
    return choices


def limited_by(reference_error: float, error: float, eps: float, otherwise: str) -> str:
    """Why a row is not reached, or nothing if it is."""
    if SEPARATION * reference_error > eps:
        return f"the reference, whose own error is {reference_error:.0e}"
    return otherwise if error > eps else ""


def rate_row(choice: ChosenNetwork, norm: str, eps: float) -> RateRow:
    """The network's sizes, and its error on the held-out members."""
    level, setup = choice.level, choice.level.setup
    _, values, seconds = level.run(choice.network, choice.steps)
    rows = setup.parts["held out"]
    error = setup.quadrature.error(values, norm, rows)
    shallow, deep = (level.values(CONVERGED, steps, "held out") for steps in (choice.steps, level.steps))
    budget = ErrorParts(
        depth=setup.quadrature.error(shallow, norm, rows, against=deep).worst,
        rank=setup.quadrature.error(values, norm, rows, against=shallow).worst,
        grid=level.error(CONVERGED, level.steps, "held out", norm).worst,
        reference=setup.reference_errors[norm],
    )
    cause = choice.limit or "a held-out member, which is harder than the others"
    limit = limited_by(budget.reference, error.worst, eps, cause)
    sizes = {k: v for k, v in choice.operator().details.items() if k in RateRow.__dataclass_fields__}
    return RateRow(
        norm=norm,
        eps=eps,
        reached=not limit,
        error=error.worst,
        median_error=error.median,
        absolute_error=error.worst_absolute,
        median_absolute_error=error.median_absolute,
        seconds_per_member=seconds,
        limit=limit,
        on_floor=2 * eps < SEPARATION * max(budget.grid, budget.reference),
        budget=budget,
        **sizes,
    )
