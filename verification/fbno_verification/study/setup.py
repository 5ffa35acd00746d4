"""What every measurement of one study shares: the members, their ground truth, and the operators' grids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from fbno_operator import NeuralOperator, Solutions as Outputs
from fbno_operator.blueprint import Blueprint, Chain
from fbno_operator.inputs import Inputs
from fbno_operator.wavelets import DEFAULT_ORDER
from fbno_problem import Problem, Progress

from ..measure import Error, ErrorQuadrature, Sampled, timed

if TYPE_CHECKING:
    from fbno_reference import Solutions

QUADRATURE_POINTS = 2500  # an error is wanted to two digits
# The grids' targets, coarse to fine, and the wavelets offered on each. A row uses the coarsest that suits it.
_LEVELS = {"adapted": [(2e-3, 0), (5e-5, 0), (0.0, 0)], "paper": [(1e-3, 800), (5e-5, 2200)]}
_MAX_NODES = {"adapted": 30_000, "paper": 6000}  # a search runs some hundred networks on each grid
_BUILT_FROM = 6  # members; the grid's error hardly differs between them
_SPARE_STEPS = 3  # beyond a blueprint's own, after which Picard's remainder no longer counts


@dataclass(frozen=True)
class Truncation:
    """A network of finite rank: one of a level's chains of nested frames, and a size along it.

    Without a chain, it is the converged operator.
    """

    chain: int | None = None
    size: int = 0


CONVERGED = Truncation()


class StudySetup:
    """The first half of the members chooses the networks, and the second half judges them."""

    def __init__(
        self,
        problem: Problem,
        members: Sequence[int],
        truth: "Solutions",
        least_eps: float,
        progress: Progress,
    ) -> None:
        self.problem, self.members, self.truth, self.progress = problem, members, truth, progress
        self.quadrature = ErrorQuadrature(problem.domain, truth.quadrature(QUADRATURE_POINTS), truth)
        half = len(members) // 2
        self.parts = {"choice": slice(0, half or 1), "held out": slice(half, None)}
        self.levels = {build: self._levels(build, 0.7 * least_eps) for build in _LEVELS}
        self.reference_errors: dict[str, float] = {}

    def _levels(self, build: str, least: float) -> list["StudyLevel"]:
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
    """One build on one grid. It remembers errors, and the latest networks' Picard steps."""

    def __init__(self, setup: StudySetup, build: str, eps: float, dictionary: int) -> None:
        self.setup, self.build, self.eps, self.dictionary = setup, build, eps, dictionary
        self._unrolled = lru_cache(10)(lambda network, part: self.unroll(self.operator(network), part))
        self.values = lru_cache(64)(self._values)
        self.run = cache(self._run)
        self.error, self.operator = cache(self._error), lru_cache(16)(self._operator)

    @cached_property
    def blueprint(self) -> Blueprint:
        setup = self.setup
        members = setup.part("choice")[:_BUILT_FROM]
        return Blueprint(
            setup.problem, members, self.eps, self.build == "adapted", setup.progress, _MAX_NODES[self.build]
        )

    @cached_property
    def steps(self) -> int:
        return self.operator(CONVERGED).steps + _SPARE_STEPS

    @cached_property
    def chains(self) -> list[Callable[[], Chain]]:
        if self.build == "adapted":
            return self.blueprint.harmonic_chains()
        return [cache(partial(self.blueprint.wavelet_chain, self.dictionary, DEFAULT_ORDER, 1))]

    def _operator(self, network: Truncation) -> NeuralOperator:
        if network.chain is None:
            return self.blueprint.converged()
        return self.chains[network.chain]().operator(network.size)

    def largest(self, chain: int) -> Truncation:
        return Truncation(chain, self.chains[chain]().sizes[-1])

    def _run(self, network: Truncation, steps: int) -> tuple[Outputs, Sampled, float]:
        """The held-out members through the operator's public call, with the seconds for each."""
        members, operator = self.setup.part("held out"), self.operator(network).replace(steps=steps)
        solve = partial(operator.solve_members, self.setup.problem, members, check=False)
        solutions, solving = timed(solve, perf_counter)
        values = self.setup.quadrature.sample(solutions)
        _, evaluating = timed(lambda: values(0), perf_counter)
        return solutions, values, (solving + evaluating) / len(members)

    @cached_property
    def _samples(self) -> dict[str, list[Tensor]]:
        setup, sample = self.setup, self.blueprint.converged().sample
        return {name: sample(Inputs.of_members(setup.problem, setup.part(name))) for name in setup.parts}

    def unroll(self, operator: NeuralOperator, part: str) -> Callable[[int], Outputs]:
        """For any operator on this level's grid."""
        return operator.unroll(*self._samples[part])

    def _values(self, network: Truncation, steps: int, part: str) -> Sampled:
        return self.setup.quadrature.sample(self._unrolled(network, part)(steps))

    def _error(self, network: Truncation, steps: int, part: str, norm: str) -> Error:
        return self.setup.quadrature.error(self.values(network, steps, part), norm, self.setup.parts[part])
