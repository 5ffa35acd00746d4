"""A converged discretisation, and the networks of every depth and rank that can be built on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Problem, Progress, polynomial_in

from ..bases import Geometry, make_frame
from ..budget import ALPHA_SHARE, FAMILY_GRID_SHARE, GRID_SHARE, PICARD_SHARE
from ..evaluate import MAX_STEPS, Inputs, NeuralOperator, fixed_point, plan_cascade, rms, spectral_radius
from ..green import Expansion, FourierPotential, Green, KernelGreen, SubtractedPotential
from ..network import Reaction, WaveletReaction, make_reaction
from .grid_levels import GridLevels
from .levels import RefinementLevel
from .refinement import Refinement
from .strategy import ridge_for

_ROUNDING = 1e-13
_RANK_RATIO = 1.12  # between the ranks that a search tries
DICTIONARIES = (200, 800, 2200, 4000)  # how many wavelets the best N are chosen from


@dataclass(frozen=True, eq=False)
class RankSequence:
    """Operators whose frames are nested, by a size that rises with their rank."""

    sizes: Sequence[int]
    operator: Callable[[int], NeuralOperator]


class OperatorFactory:
    """It fixes alpha's polynomial and the depth on a refined level."""

    def __init__(
        self,
        problem: Problem,
        members: Sequence[int],
        eps: float,
        level: RefinementLevel,
        geometry: Geometry,
    ) -> None:
        """From the level that a refinement for these members ended at."""
        self.problem, self.eps, self.geometry, self.level = problem, eps, geometry, level
        end = self.level.fixed_point
        self.members = [member for member, good in zip(members, end.converged, strict=True) if good]
        self._unsolved = sorted({*members} - {*self.members})
        self._u, self.sources = end.u[end.converged], end.source[end.converged]  # of those members
        # The paper starts from u = 0. Where Picard does not converge from there, start amid the solutions.
        starts = [False] if polynomial_in(problem.alpha, "u") is None else [True, False]
        # Rounding may keep the network from the digits that an offset asks for, and eps itself comes first.
        aims = [self.level.shares]
        if (self.level.shares < 1).any():
            aims.append(torch.ones_like(self.level.shares))
        for shares, from_zero in product(aims, starts):
            self._reaction = self._polynomial(from_zero, shares)
            if (steps := self._fewest_steps(from_zero, shares)) is not None:
                break
        self._steps = steps or self.level.fixed_point.steps

    @classmethod
    def on_grid(
        cls,
        problem: Problem,
        members: Sequence[int],
        eps: float,
        subtract: bool,
        progress: Progress,
        max_nodes: int,
    ) -> OperatorFactory:
        """For a study, which takes the best grid that there is, and then seeks the least rank on it."""
        geometry, inputs = Geometry(problem.domain, problem.gamma), Inputs.of_members(problem, members)
        target = target_for(problem, members, eps)
        levels = GridLevels(geometry, inputs, target, subtract, max_nodes, None)
        return cls(
            problem,
            members,
            eps,
            Refinement(levels, geometry, inputs, target, progress, None).run(),
            geometry,
        )

    def _polynomial(self, from_zero: bool, shares: Tensor) -> Reaction:
        green, picard, u = self.level.green, self.level.picard, self._u
        nodes = green.grid.nodes
        points = self.geometry.box.physical(nodes[:: len(nodes) // 2000 + 1])
        if from_zero:
            return make_reaction(self.problem.alpha, points, u.min().item(), u.max().item(), None)
        # The network's first step may leave the solutions' range.
        middle = torch.full_like(u, (u.min() + u.max()).item() / 2)
        first = picard.w_g + picard.damping * picard.green(picard.alpha(middle) + picard.forcing)
        low, high = torch.cat([u, first]).aminmax()
        contraction = spectral_radius(picard.green, picard.alpha, u, picard.damping).max().clamp(max=0.99)
        exit_time = green(torch.ones_like(u[:1])).max()
        tolerance = ALPHA_SHARE * self.eps * (1 - contraction) * (shares * rms(u)).min() / exit_time
        return make_reaction(self.problem.alpha, points, low.item(), high.item(), tolerance.item())

    def _fewest_steps(self, from_zero: bool, shares: Tensor) -> int | None:
        """None if the network's own start does not lead to the solutions."""
        operator = self._assemble(self.level.green, self._reaction, steps=self.level.fixed_point.steps)
        picard, _ = operator.picard(operator.sample(Inputs.of_members(self.problem, self.members)))
        tolerances = (PICARD_SHARE * self.eps * shares).clamp(min=_ROUNDING)
        tolerance = tolerances.min().item()
        end = fixed_point(picard, 0.2 * tolerance, start=self.sources).u
        # Beside a large offset, a polynomial in the powers of u cancels, and has another limit or none.
        if from_zero and not (rms(end - self._u) <= tolerances / PICARD_SHARE * rms(self._u)).all():
            return None
        previous = torch.full_like(end, torch.inf)
        for step, (u, _) in enumerate(islice(picard.iterates(picard.start), MAX_STEPS), 1):
            if ((u - end).norm(dim=1) <= tolerances * end.norm(dim=1)).all():
                return step
            if not (u - previous).norm() > 1e-3 * tolerance * end.norm():  # diverged, or settled elsewhere
                break
            previous = u
        # An offset's digits are wanted as far as rounding and the depth allow, and they cost least from here.
        near = (u - end).norm(dim=1) <= PICARD_SHARE * self.eps * end.norm(dim=1)
        return step if not from_zero and near.all() else None

    def _assemble(self, green: Green, reaction: Reaction, steps: int = 0, lifting: int = 1) -> NeuralOperator:
        return NeuralOperator(
            problem=self.problem,
            eps=self.eps,
            error_estimate=self.level.errors.total,
            unsolved=self._unsolved,
            box=self.geometry.box,
            green=green,
            estimator=self.level.estimator,
            reaction=reaction,
            steps=steps or self._steps,
            damping=self.level.fixed_point.damping,
            lifting=lifting,
            cascade=[],
        )

    def converged(self) -> NeuralOperator:
        """The operator with the whole harmonic frame."""
        level = self.level
        operator = self._assemble(level.green, self._reaction)
        if not isinstance(level.green, KernelGreen):
            return operator
        counts = plan_cascade(
            level.green, level.picard, self.sources, self.eps * level.shares, operator.steps
        )
        return operator.replace(cascade=counts)

    def harmonic_sequences(self) -> list[Callable[[], RankSequence]]:
        """For no polynomial subtraction and then for each even degree, the operators by the rank of Psi."""
        volume = self.level.green.volume
        assert isinstance(volume, FourierPotential), "the search for the least rank needs a grid"
        ridge = ridge_for(FAMILY_GRID_SHARE * self.eps)
        highest = volume.subtraction.degree if isinstance(volume, SubtractedPotential) else -1

        def sequence(degree: int) -> RankSequence:
            plain = volume.convolution_only()
            own = plain if degree < 0 else plain.subtracting(self.geometry, degree, ridge)
            green = self.level.green.replace(volume=own)
            sizes = [0, *ranks_up_to(green.psi_rank)]
            return RankSequence(sizes, lambda rank: self._assemble(green.truncated(rank), self._reaction))

        return [cache(partial(sequence, degree)) for degree in sorted({-1, *range(0, highest, 2), highest})]

    def wavelet_sequence(self, dictionary: int, order: int, lifting: int) -> RankSequence:
        """The `paper` operators by their rank."""
        frame = make_frame(self.problem.dimension, dictionary, order, lifting)
        expansion = Expansion(self.geometry, self.level.green, frame, self._targets)
        projected, fields = expansion.project(self._coefficients), self._reaction.fields()

        def operator(rank: int) -> NeuralOperator:
            green = expansion.green(rank)
            reaction = WaveletReaction(**fields, frame=green.wavelets.frame, expansion=projected(rank))
            return self._assemble(green, reaction, lifting=lifting)

        return RankSequence(ranks_up_to(expansion.size), operator)

    def _coefficients(self, points: Tensor) -> Tensor:
        return self._reaction.coefficients(self.problem.alpha, self.geometry.box, points)

    def _targets(self, points: Tensor) -> Tensor:
        """The functions that the wavelets must hold, each scaled by its share of a solution."""
        green, reaction, u, nodes = self.level.green, self._reaction, self._u, self.level.green.grid.nodes
        norms = u.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-300)
        # Psi of the samples' sources, and of tilted copies, which stand for the family's other members.
        tilts = torch.cat([torch.ones_like(nodes[:, :1]), 0.3 * nodes], dim=1).T
        tilted = (self.sources[:, None] / norms[:, None] * tilts).flatten(0, 1)
        responses = green.psi(tilted).at(points) / len(u) ** 0.5
        # G damps a coefficient's misfit, which oscillates, some ten times more than the coefficient itself.
        exponents, exit_time = (
            torch.arange(reaction.degree + 1).to(u.device)[:, None],
            green(torch.ones_like(u[:1])).max(),
        )
        powers = ((u - reaction.centre) / reaction.radius)[:, None] ** exponents
        shares = (powers.square().mean(dim=2).sqrt() / norms).amax(dim=0) * exit_time
        return torch.cat([responses, 0.1 * shares[:, None] * self._coefficients(points)])


def target_for(problem: Problem, members: Sequence[int], eps: float) -> float:
    """For the nodes and the boundary fit. A family's other members need room."""
    return eps * (FAMILY_GRID_SHARE if len(members) < problem.size else GRID_SHARE)


def ranks_up_to(largest: int) -> list[int]:
    count = math.ceil(math.log(largest) / math.log(_RANK_RATIO)) + 1
    return sorted({*np.geomspace(1, largest, count).round().astype(int).tolist()})
