"""What every measurement of one study shares: the members, their ground truth, and the operators' grids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from fbno_operator import NeuralOperator, OperatorSolutions
from fbno_operator.bases import DEFAULT_ORDER
from fbno_operator.construct import OperatorFactory, RankSequence
from fbno_operator.evaluate import Inputs
from fbno_operator.frozen import Frozen
from fbno_problem import Problem, Progress

from ..measure import Error, ErrorQuadrature, Sampled, timed
from .unrolled import Unrolled

if TYPE_CHECKING:
    from fbno_reference import Solutions

QUADRATURE_POINTS = 2500  # an error is wanted to two digits
# The grids' targets, coarse to fine, and the wavelets offered on each. A row uses the coarsest that suits it.
_LEVELS = {"adapted": [(2e-3, 0), (5e-5, 0), (0.0, 0)], "paper": [(1e-3, 800), (5e-5, 2200)]}
_MAX_NODES = {"adapted": 30_000, "paper": 6000}  # a search runs some hundred networks on each grid
_BUILT_FROM = 6  # members; the grid's error hardly differs between them
_SPARE_STEPS = 3  # beyond a factory's own, after which Picard's remainder no longer counts


@dataclass(frozen=True)
class Truncation:
    """A network of finite rank: one of a level's sequences of nested frames, and a size along it.

    Without a sequence, it is the converged operator.
    """

    sequence: int | None = None
    size: int = 0


CONVERGED = Truncation()


def _forget(whole: Frozen) -> None:
    """Free the tables that it and its parts have kept."""
    for part in whole.modules():
        if isinstance(part, Frozen):
            part.forget()


class StudySetup:
    """The first half of the members chooses the networks, and the second half judges them."""

    def __init__(
        self,
        problem: Problem,
        members: Sequence[int],
        truth: Solutions,
        least_eps: float,
        progress: Progress,
    ) -> None:
        self.problem, self.members, self.truth, self.progress = problem, members, truth, progress
        self.quadrature = ErrorQuadrature(problem.domain, truth.quadrature(QUADRATURE_POINTS), truth)
        half = len(members) // 2
        self.parts = {"choice": slice(0, half or 1), "held out": slice(half, None)}
        self.levels = {build: self._levels(build, 0.7 * least_eps) for build in _LEVELS}
        self.reference_errors: dict[str, float] = {}

    def _levels(self, build: str, least: float) -> list[StudyLevel]:
        # A target within a factor of three of the last would only repeat its grid.
        kept = [level for level in _LEVELS[build][:-1] if level[0] > 3 * least]
        target, dictionary = _LEVELS[build][-1]
        return [StudyLevel(self, build, *level) for level in (*kept, (max(target, least), dictionary))]

    def part(self, name: str) -> Sequence[int]:
        return self.members[self.parts[name]]

    @cached_property
    def contraction(self) -> float:
        return float(np.max(self.truth.contraction))


class StudyLevel:
    """One build on one grid. It remembers errors, and the latest networks' values."""

    def __init__(self, setup: StudySetup, build: str, eps: float, dictionary: int) -> None:
        self.setup, self.build, self.eps, self.dictionary = setup, build, eps, dictionary
        self.values = lru_cache(64)(self._values)
        self.run = cache(self._run)
        self.error, self.operator = cache(self._error), lru_cache(16)(self._operator)

    @cached_property
    def factory(self) -> OperatorFactory:
        setup = self.setup
        members = setup.part("choice")[:_BUILT_FROM]
        factory = OperatorFactory.on_grid(
            setup.problem, members, self.eps, self.build == "adapted", setup.progress, _MAX_NODES[self.build]
        )
        _forget(factory.level.estimator)  # the search reads no estimate
        return factory

    @cached_property
    def steps(self) -> int:
        return self.operator(CONVERGED).steps + _SPARE_STEPS

    @cached_property
    def sequences(self) -> list[Callable[[], RankSequence]]:
        if self.build == "adapted":
            return self.factory.harmonic_sequences()
        return [cache(partial(self.factory.wavelet_sequence, self.dictionary, DEFAULT_ORDER, 1))]

    def _operator(self, network: Truncation) -> NeuralOperator:
        if network.sequence is None:
            return self.factory.converged()
        return self.sequences[network.sequence]().operator(network.size)

    def largest(self, sequence: int) -> Truncation:
        return Truncation(sequence, self.sequences[sequence]().sizes[-1])

    def _run(self, network: Truncation, steps: int) -> tuple[OperatorSolutions, Sampled, float]:
        """The held-out members through the operator's public call, with the seconds for each."""
        members, operator = self.setup.part("held out"), self.operator(network).replace(steps=steps)
        solve = partial(operator.solve_members, self.setup.problem, members, check=False)
        operator.picard(self.unrolled["held out"].data)  # tabulates the poles, which is not a member's work
        solutions, solving = timed(solve, perf_counter)
        values = self.setup.quadrature.sample(solutions)
        _, evaluating = timed(lambda: values(0), perf_counter)
        operator.green.forget()  # each rank has its own copy of that table, of up to 480 MB
        return solutions, values, (solving + evaluating) / len(members)

    @cached_property
    def unrolled(self) -> dict[str, Unrolled]:
        """For each part of the members."""
        setup, converged = self.setup, self.operator(CONVERGED)
        return {
            name: Unrolled(converged, Inputs.of_members(setup.problem, setup.part(name)), setup.contraction)
            for name in setup.parts
        }

    def _values(self, network: Truncation, steps: int, part: str) -> Sampled:
        return self.setup.quadrature.sample(self.unrolled[part](self.operator(network), steps))

    def _error(self, network: Truncation, steps: int, part: str, norm: str) -> Error:
        return self.setup.quadrature.error(self.values(network, steps, part), norm, self.setup.parts[part])
