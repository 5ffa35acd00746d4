"""The smallest network for each eps.

It has the fewest Picard steps that reach eps/2 at converged rank, and then the least rank that reaches
eps with those steps. Both are chosen on one half of the members, and judged on the other.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from fbno_operator import NeuralOperator, Solutions

from ..norms import Sampled
from ..records import Budget, Row
from .workbench import CONVERGED, Network, Tier, Workbench

# The grid and the reference should each be this many times more accurate than a row's eps.
SEPARATION = 10
_DEVIATIONS = 2  # added to the worst error when choosing, so that the other half's worst is covered too


@dataclass(frozen=True)
class Choice:
    tier: Tier
    network: Network
    steps: int
    limit: str = field(default="", compare=False)

    def operator(self) -> NeuralOperator:
        return self.tier.operator(self.network).replace(steps=self.steps)


def half_decades(least: float) -> list[float]:
    return [float(f"{10 ** (-k / 2):.3g}") for k in range(2, math.floor(-2 * math.log10(least) + 0.05) + 1)]


def first_true(candidates: Sequence[int], holds: Callable[[int], bool], least: int | None = None) -> int:
    """The first candidate for which a monotone condition holds, or else the last.

    `least` is what a looser row needed. The answer is no smaller, and is usually near.
    """
    low, high = 0, len(candidates) - 1
    if least is not None:
        low, stride = min(bisect_left(candidates, least), high), 1
        while low + stride <= high and not holds(candidates[low + stride - 1]):
            low, stride = low + stride, 2 * stride
        high = min(low + stride - 1, high)
    return candidates[bisect_left(candidates, True, low, high, key=holds)]


def _choose_on(tier: Tier, norm: str, eps: float, looser: Choice | None) -> Choice:
    def bound(network: Network, steps: int) -> float:
        error = tier.error(network, steps, "choice", norm)
        return error.worst + _DEVIATIONS * error.deviation

    def largest(chain: int) -> Network:
        return Network(chain, tier.chains[chain]().sizes[-1])

    if bound(CONVERGED, tier.steps) > eps:
        best = looser or Choice(tier, largest(len(tier.chains) - 1), tier.steps)
        return replace(best, limit=tier.blueprint.rung.obstacle or "the finest grid of this study")
    # On a floor eps/2 may be out of reach, and more steps than come close to the floor would buy nothing.
    enough = max(eps / 2, min(1.1 * bound(CONVERGED, tier.steps), eps))
    steps = first_true(
        range(1, tier.steps + 1), lambda j: bound(CONVERGED, j) <= enough, looser.steps if looser else 1
    )
    before = looser.network if looser and looser.tier is tier else CONVERGED
    chain = first_true(
        range(len(tier.chains)),
        lambda c: bound(largest(c), steps) <= max(0.7 * eps, enough),
        before.chain or 0,
    )
    sizes = tier.chains[chain]().sizes
    if bound(largest(chain), steps) > eps:
        return Choice(tier, largest(chain), tier.steps, f"the rank: {sizes[-1]} frame functions are too few")
    size = first_true(
        sizes,
        lambda n: bound(Network(chain, n), steps) <= eps,
        before.size if before.chain == chain else None,
    )
    return Choice(tier, Network(chain, size), steps)


def _choose(bench: Workbench, build: str, norm: str, eps: float, looser: Choice | None) -> Choice:
    tiers = bench.tiers[build]
    for tier in tiers[tiers.index(looser.tier) if looser else 0 : -1]:
        if SEPARATION * tier.error(CONVERGED, tier.steps, "choice", norm).worst <= eps:
            choice = _choose_on(tier, norm, eps, looser)
            if not choice.limit:
                return choice
    return _choose_on(tiers[-1], norm, eps, looser)


def choose(bench: Workbench, build: str, norm: str, targets: Sequence[float]) -> list[Choice]:
    choices: list[Choice] = []
    for eps in targets:
        bench.progress(f"{build}, {norm}: the smallest network for {eps:.0e}")
        looser = choices[-1] if choices else None
        if looser and (looser.limit or SEPARATION * bench.reference_errors[norm] > eps):
            choices.append(looser)
        else:
            choices.append(_choose(bench, build, norm, eps, looser))
    # A finer grid may need a lower rank. Then the looser rows use it too.
    for i in reversed(range(len(choices) - 1)):
        loose, tight = choices[i : i + 2]
        if loose.tier is not tight.tier and not tight.limit and loose.operator().rank > tight.operator().rank:
            choices[i] = _choose_on(tight.tier, norm, targets[i], None)
    return choices


class Run(NamedTuple):
    operator: NeuralOperator
    solutions: Solutions
    values: Sampled
    seconds_per_member: float


class Judge:
    """Runs chosen networks on the held-out members, through the operator's public call."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench
        self.run = cache(self._run)

    def _run(self, choice: Choice) -> Run:
        bench, operator = self.bench, choice.operator()
        start = time.perf_counter()
        solutions = operator.solve_members(bench.problem, bench.part("held out"), check=False)
        values = bench.yardstick.sample(solutions)
        members = len(values(0))
        return Run(operator, solutions, values, (time.perf_counter() - start) / members)

    def row(self, choice: Choice, norm: str, eps: float) -> Row:
        bench, tier = self.bench, choice.tier
        operator, _, values, seconds = self.run(choice)
        rows = bench.parts["held out"]
        error = bench.yardstick.error(values, norm, rows)
        shallow, deep = (tier.values(CONVERGED, steps, "held out") for steps in (choice.steps, tier.steps))
        budget = Budget(
            depth=bench.yardstick.error(shallow, norm, rows, against=deep).worst,
            rank=bench.yardstick.error(values, norm, rows, against=shallow).worst,
            grid=tier.error(CONVERGED, tier.steps, "held out", norm).worst,
            reference=bench.reference_errors[norm],
        )
        if SEPARATION * budget.reference > eps:
            limit = f"the reference, whose own error is {budget.reference:.0e}"
        else:
            limit = (choice.limit or "a held-out member, which is harder than the others") * (
                error.worst > eps
            )
        details = operator.details
        return Row(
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
            **{key: value for key, value in details.items() if key in Row.__dataclass_fields__},
        )
