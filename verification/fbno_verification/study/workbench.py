"""What every measurement of one study shares: the members, their ground truth, and the operators' grids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

import numpy as np
from torch import Tensor

from fbno_operator import NeuralOperator, Solutions as Outputs
from fbno_operator.blueprint import Blueprint, Chain
from fbno_operator.inputs import Inputs
from fbno_operator.wavelets import DEFAULT_ORDER
from fbno_problem import Problem, Progress, Solutions

from ..norms import NORMS, Error, Sampled, Yardstick

QUADRATURE_POINTS = 2500  # an error is wanted to two digits
# The grids' targets, coarse to fine, and the wavelets offered on each. A row uses the coarsest that suits it.
_TIERS = {"adapted": [(2e-3, 0), (5e-5, 0), (0.0, 0)], "paper": [(1e-3, 800), (5e-5, 2200)]}
_MAX_NODES = {"adapted": 30_000, "paper": 6000}  # a search runs some hundred networks on each grid
_BUILT_FROM = 6  # members; the grid's error hardly differs between them
_SPARE_STEPS = 3  # beyond a blueprint's own, after which Picard's remainder no longer counts


@dataclass(frozen=True)
class Network:
    """A place in a tier's chains. Without one, the converged operator."""

    chain: int | None = None
    size: int = 0


CONVERGED = Network()


class Workbench:
    """The first half of the members chooses the networks, and the second half judges them."""

    def __init__(
        self,
        problem: Problem,
        members: Sequence[int],
        truth: Solutions,
        yardstick: Yardstick,
        least_eps: float,
        progress: Progress,
    ) -> None:
        self.problem, self.members, self.truth, self.yardstick, self.progress = (
            problem,
            members,
            truth,
            yardstick,
            progress,
        )
        half = len(members) // 2
        self.parts = {"choice": slice(0, half or 1), "held out": slice(half, None)}
        self.tiers = {build: self._tiers(build, 0.7 * least_eps) for build in _TIERS}
        self.reference_errors: dict[str, float] = {}

    def _tiers(self, build: str, least: float) -> list["Tier"]:
        # A target within a factor of three of the last would only repeat its grid.
        kept = [tier for tier in _TIERS[build][:-1] if tier[0] > 3 * least]
        target, dictionary = _TIERS[build][-1]
        return [Tier(self, build, *tier) for tier in (*kept, (max(target, least), dictionary))]

    def part(self, name: str) -> Sequence[int]:
        return self.members[self.parts[name]]

    @cached_property
    def contraction(self) -> float:
        return float(np.max(self.truth.contraction))

    @property
    def norms(self) -> list[str]:
        """Those that make sense here: on a boundary that is only C1, second derivatives may be unbounded."""
        return [
            name
            for name, norm in NORMS.items()
            if norm.order < 2 or self.problem.domain.regularity == "smooth"
        ]


class Tier:
    """One build on one grid. It remembers errors, and the latest networks' Picard steps."""

    def __init__(self, bench: Workbench, build: str, eps: float, dictionary: int) -> None:
        self.bench, self.build, self.eps, self.dictionary = bench, build, eps, dictionary
        self._unrolled = lru_cache(10)(self._unroll)
        self.values = lru_cache(64)(self._values)
        self.error, self.operator = cache(self._error), lru_cache(16)(self._operator)

    @cached_property
    def blueprint(self) -> Blueprint:
        bench = self.bench
        members = bench.part("choice")[:_BUILT_FROM]
        return Blueprint(
            bench.problem, members, self.eps, self.build == "adapted", bench.progress, _MAX_NODES[self.build]
        )

    @cached_property
    def steps(self) -> int:
        return self.operator(CONVERGED).steps + _SPARE_STEPS

    @cached_property
    def chains(self) -> list[Callable[[], Chain]]:
        if self.build == "adapted":
            return self.blueprint.harmonic_chains()
        return [cache(partial(self.blueprint.wavelet_chain, self.dictionary, DEFAULT_ORDER, 1))]

    def _operator(self, network: Network) -> NeuralOperator:
        return (
            self.blueprint.converged()
            if network.chain is None
            else self.chains[network.chain]().operator(network.size)
        )

    @cached_property
    def _samples(self) -> dict[str, list[Tensor]]:
        inputs = {
            name: Inputs.of_members(self.bench.problem, self.bench.part(name)) for name in self.bench.parts
        }
        return {name: self.blueprint.converged().sample(data) for name, data in inputs.items()}

    def unroll(self, operator: NeuralOperator, part: str) -> Callable[[int], Outputs]:
        """For any operator on this tier's grid."""
        return operator.unroll(*self._samples[part])

    def _unroll(self, network: Network, part: str) -> Callable[[int], Outputs]:
        return self.unroll(self.operator(network), part)

    def _values(self, network: Network, steps: int, part: str) -> Sampled:
        return self.bench.yardstick.sample(self._unrolled(network, part)(steps))

    def _error(self, network: Network, steps: int, part: str, norm: str) -> Error:
        return self.bench.yardstick.error(self.values(network, steps, part), norm, self.bench.parts[part])
