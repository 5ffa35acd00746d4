"""A converged discretisation, and the networks of every depth and rank that can be built on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, product

import numpy as np
import torch
from torch import Tensor

from fbno_problem import Problem, Progress, polynomial_in

from .checker import rms
from .expansion import Expansion
from .green import Green
from .inputs import Inputs
from .ladder import Ladder
from .neural_operator import NeuralOperator
from .picard import MAX_STEPS, limit, spectral_radius
from .reaction import Reaction, make_reaction
from .split import make_split
from .wavelets import make_frame

# How eps is shared out. The estimate counts the first two twice, and a family's other members need room.
_PICARD_SHARE, _ALPHA_SHARE = 0.08, 0.05
_GRID_SHARE, _FAMILY_GRID_SHARE = 0.65, 0.4
_ROUNDING = 1e-13
_RANK_RATIO = 1.12  # between the ranks that a search tries
DICTIONARIES = (200, 800, 2200, 4000)  # how many wavelets the best N are chosen from


@dataclass(frozen=True)
class Chain:
    """Operators whose frames are nested, by a size that rises with their rank."""

    sizes: Sequence[int]
    operator: Callable[[int], NeuralOperator]


class Blueprint:
    def __init__(
        self,
        problem: Problem,
        members: Sequence[int],
        eps: float,
        split: bool,
        progress: Progress,
        max_nodes: int,
        final: bool = False,
    ) -> None:
        """A `final` one is for a user, who needs eps or a quick refusal. A study takes the best that there is."""
        self.problem, self.eps = problem, eps
        share = _FAMILY_GRID_SHARE if len(members) < problem.size else _GRID_SHARE
        self._ladder = Ladder(
            problem,
            Inputs.of_members(problem, members),
            share * eps,
            split,
            progress,
            max_nodes,
            eps if final else None,
        )
        self.geometry = self._ladder.geometry
        self.rung = self._ladder.climb()
        self.members = [
            member for member, good in zip(members, self.rung.limit.converged, strict=True) if good
        ]
        self._unsolved = sorted({*members} - {*self.members})
        # The paper starts from u = 0. Where Picard does not converge from there, start amid the solutions.
        starts = (True, False)[polynomial_in(problem.alpha, "u") is None :]
        # Rounding may keep the network from the digits that an offset asks for, and eps itself comes first.
        aims = [self.rung.shares, torch.ones_like(self.rung.shares)][: 1 + bool((self.rung.shares < 1).any())]
        for shares, from_zero in product(aims, starts):
            self._reaction = self._polynomial(from_zero, shares)
            if (steps := self._fewest_steps(from_zero, shares)) is not None:
                break
        self._steps = steps or self.rung.limit.steps

    def _polynomial(self, from_zero: bool, shares: Tensor) -> Reaction:
        rung, picard = self.rung, self.rung.picard
        u = rung.limit.u[rung.limit.converged]
        nodes = rung.green.grid.nodes
        points = self.geometry.box.physical(nodes[:: len(nodes) // 2000 + 1])
        if from_zero:
            return make_reaction(self.problem.alpha, points, u.min().item(), u.max().item(), None)
        # The network's first step may leave the solutions' range.
        middle = torch.full_like(u, (u.min() + u.max()).item() / 2)
        first = picard.w_g + picard.damping * picard.green(picard.alpha(middle) + picard.forcing)
        low, high = torch.cat([u, first]).aminmax()
        contraction = spectral_radius(picard.green, picard.alpha, u, picard.damping).max().clamp(max=0.99)
        exit_time = rung.green(torch.ones_like(u[:1])).max()
        tolerance = _ALPHA_SHARE * self.eps * (1 - contraction) * (shares * rms(u)).min() / exit_time
        return make_reaction(self.problem.alpha, points, low.item(), high.item(), tolerance.item())

    def _fewest_steps(self, from_zero: bool, shares: Tensor) -> int | None:
        """None if the network's own start does not lead to the solutions."""
        operator = self._assemble(self.rung.green, self._reaction, steps=self.rung.limit.steps)
        f0, g = operator.sample(Inputs.of_members(self.problem, self.members))
        picard = operator.picard(f0, operator.green.extend(g))
        tolerances = (_PICARD_SHARE * self.eps * shares).clamp(min=_ROUNDING)
        tolerance = tolerances.min().item()
        end = limit(picard, 0.2 * tolerance, start=self.rung.limit.source[self.rung.limit.converged]).u
        # Beside a large offset, a polynomial in the powers of u cancels, and has another limit or none.
        found = self.rung.limit.u[self.rung.limit.converged]
        if from_zero and not (rms(end - found) <= tolerances / _PICARD_SHARE * rms(found)).all():
            return None
        previous = torch.full_like(end, torch.inf)
        for step, (u, _) in enumerate(islice(picard.iterates(picard.forcing * picard.damping), MAX_STEPS), 1):
            if ((u - end).norm(dim=1) <= tolerances * end.norm(dim=1)).all():
                return step
            if not (u - previous).norm() > 1e-3 * tolerance * end.norm():  # diverged, or settled elsewhere
                break
            previous = u
        # An offset's digits are wanted as far as rounding and the depth allow, and they cost least from here.
        near = (u - end).norm(dim=1) <= _PICARD_SHARE * self.eps * end.norm(dim=1)
        return step if not from_zero and near.all() else None

    def _assemble(self, green: Green, reaction: Reaction, steps: int = 0, lifting: int = 1) -> NeuralOperator:
        return NeuralOperator(
            problem=self.problem,
            eps=self.eps,
            error_estimate=self.rung.error,
            unsolved=self._unsolved,
            box=self.geometry.box,
            green=green,
            checker=self.rung.checker,
            reaction=reaction,
            steps=steps or self._steps,
            damping=self.rung.limit.damping,
            lifting=lifting,
        )

    def converged(self) -> NeuralOperator:
        """The operator with the whole harmonic frame."""
        return self._assemble(self.rung.green, self._reaction)

    def harmonic_chains(self) -> list[Callable[[], Chain]]:
        """For no polynomial block and then for each even degree, the operators by the rank of Psi."""
        green, ladder = self.rung.green, self._ladder
        split = green.volume.split
        highest = -1 if split is None else split.degree

        def chain(degree: int) -> Chain:
            block = None if degree < 0 else make_split(ladder.geometry, green.grid, degree, ladder.tolerance)
            base, modes = (
                green.replace(volume=green.volume.replace(split=block)),
                green.harmonics.smoothest_first(),
            )
            return Chain(
                [0, *ranks_up_to(len(modes))],
                lambda n: self._assemble(base.replace(modes=modes[:n]), self._reaction),
            )

        degrees = sorted({-1, *range(0, highest, 2), highest})
        return [cache(lambda degree=degree: chain(degree)) for degree in degrees]

    def wavelet_chain(self, dictionary: int, order: int, lifting: int) -> Chain:
        """The `paper` operators by their rank."""
        frame, green = make_frame(self.problem.dimension, dictionary, order, lifting), self.rung.green
        expansion = Expansion(self.geometry, green, frame, self._targets)
        projected = expansion.project(self._coefficients)

        def operator(rank: int) -> NeuralOperator:
            kernel = expansion.kernel(rank)
            reaction = self._reaction.replace(frame=kernel.frame, expansion=projected(rank))
            return self._assemble(green.replace(wavelets=kernel), reaction, lifting=lifting)

        return Chain(ranks_up_to(expansion.size), operator)

    def _coefficients(self, points: Tensor) -> Tensor:
        return self._reaction.coefficients(self.problem.alpha, self.geometry.box, points)

    def _targets(self, points: Tensor) -> Tensor:
        """The functions that the wavelets must hold, each scaled by its share of a solution."""
        green, end, reaction = self.rung.green, self.rung.limit, self._reaction
        u, sources, nodes = end.u[end.converged], end.source[end.converged], green.grid.nodes
        norms = u.square().mean(dim=1, keepdim=True).sqrt().clamp(min=1e-300)
        # Psi of the samples' sources, and of tilted copies, which stand for the family's other members.
        tilts = torch.cat([torch.ones_like(nodes[:, :1]), 0.3 * nodes], dim=1).T
        tilted = (sources[:, None] / norms[:, None] * tilts).flatten(0, 1)
        responses = green.harmonics.poles(green.psi(tilted), points) / len(u) ** 0.5
        # G damps a coefficient's misfit, which oscillates, some ten times more than the coefficient itself.
        powers = ((u - reaction.centre) / reaction.radius)[:, None] ** torch.arange(reaction.degree + 1)[
            :, None
        ]
        shares = (powers.square().mean(dim=2).sqrt() / norms).amax(dim=0) * green(
            torch.ones_like(u[:1])
        ).max()
        return torch.cat([responses, 0.1 * shares[:, None] * self._coefficients(points)])


def ranks_up_to(largest: int) -> list[int]:
    count = math.ceil(math.log(largest) / math.log(_RANK_RATIO)) + 1
    return sorted({*np.geomspace(1, largest, count).round().astype(int).tolist()})
