"""The constructed operator, as a torch module: from (f0, g) to u."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fbno_problem import InputError, Problem, SolveError
from fbno_problem.domain import show_point

from .at_points import AtPoints
from .box import Box
from .checker import Checker, Estimate, Samples
from .construction import bias_terms, picard_layers
from .flow import leads_to, stable
from .green import Green
from .inputs import Function, Inputs, Parameters
from .network import CNO
from .picard import Picard, spectral_radius, tangent
from .reaction import Pointwise, Reaction, exact, horner, undefined
from .sizes import ranks, sizes
from .solutions import OTHER_BRANCH, UNDEFINED, Checked, Solutions
from .stored import Stored

_CHECKING_STEPS = 10  # about how often the error estimate and the contraction factor apply G
_PEAK = 10  # the largest error at a point, over the mean one that the estimate gives
_BATCH_ENTRIES = 3 * 10**6  # a family is solved in batches whose samples take this many numbers


class NeuralOperator(Stored):
    """Gamma(f0, S_gamma(g)) for one domain, gamma and alpha. `build` makes one.

    f0 and g are each a number, an expression, a callable from points (count, d) to values, values at
    `source_points` or `boundary_points`, or a list of these. Values have the shape (count,) or
    (members, count). `parameters` gives the expressions' symbols a value for each member. `alpha`, if
    given, replaces the problem's alpha by the polynomial with these coefficients of 1, u, u^2, ...
    """

    problem: Problem
    eps: float
    error_estimate: float
    """The largest among the members that it was built from."""
    unsolved: list[int]
    """The sampled members that were left out, because Picard's iteration diverges for them."""
    box: Box
    green: Green
    checker: Checker
    reaction: Reaction
    steps: int
    damping: float
    lifting: int

    def forward(
        self,
        f0: Function,
        g: Function,
        points: ArrayLike,
        order: int = 0,
        *,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
        check: bool = True,
    ) -> Tensor:
        """u, its gradient or its Hessian, shape (members, points) and then one d for each order.

        `points` is (count, d), or (members, count, d) for each member's own. A member whose estimated
        error is above `eps` raises AccuracyError; `check=False` skips that work and that protection.
        """
        solutions = self.solve(f0, g, alpha=alpha, parameters=parameters, check=check)
        if check:
            solutions.require_accurate()
        return solutions(points, order)

    def solve(
        self,
        f0: Function,
        g: Function,
        *,
        alpha: Sequence[Function] | None = None,
        parameters: Parameters | None = None,
        check: bool = True,
    ) -> Solutions:
        """The solutions as functions, each with its error estimate. A bad member is flagged, not raised."""
        return self.solve_inputs(Inputs(self.problem, f0, g, alpha, parameters), check)

    def solve_members(self, problem: Problem, members: Sequence[int], check: bool = True) -> Solutions:
        """The same for members of a problem with this operator's domain, gamma and alpha."""
        self.require_same_equation(problem)
        size = max(_BATCH_ENTRIES // len(self._source_points(check)), 1)
        batches = [members[start : start + size] for start in range(0, len(members), size)]
        return Solutions.join(
            [self.solve_inputs(Inputs.of_members(problem, batch), check, len(members)) for batch in batches]
        )

    def at(self, points: ArrayLike, members: float = math.inf) -> AtPoints:
        """This operator at fixed points (count, d), set up for solving about `members` members in all."""
        t = torch.atleast_2d(self.to_box(points)).detach()
        if t.ndim != 2:
            raise InputError(f"points have the shape {tuple(t.shape)}, but need (count, d)")
        return AtPoints(operator=self, points=t, members=members)

    def require_same_equation(self, problem: Problem) -> None:
        own = self.problem
        for name, same in (
            ("domain", own.domain.same_set(problem.domain)),
            ("gamma", own.gamma.tolist() == problem.gamma.tolist()),
            ("alpha", own.alpha is problem.alpha),
            ("guess", own.guess is problem.guess),
        ):
            if not same:
                raise InputError(f"the operator was built for another {name}; build one for this problem")

    @property
    def source_points(self) -> Tensor:
        """Where a tensor gives f0: the grid's nodes, then the points that the error estimate reads."""
        return self._source_points(True).clone()

    @property
    def boundary_points(self) -> Tensor:
        """Where a tensor gives g."""
        return self._boundary_points(True).clone()

    def _source_points(self, check: bool) -> Tensor:
        points = self.derived(
            "source", lambda: self.box.physical(torch.cat(self.checker.source_points(self.green)))
        )
        return points if check else points[: len(self.green.grid.nodes)]

    def _boundary_points(self, check: bool) -> Tensor:
        points = self.derived(
            "boundary", lambda: self.box.physical(torch.cat(self.checker.boundary_points(self.green)))
        )
        return points if check else points[: len(self.green.harmonics.points)]

    @property
    def coefficients(self) -> Tensor:
        """The network's c_h at the nodes."""
        nodes = self.green.grid.nodes
        return self.derived("c", lambda: self.reaction.coefficients(self.problem.alpha, self.box, nodes))

    def sample(self, inputs: Inputs, check: bool = False) -> list[Tensor]:
        """f0, g and any coefficients of alpha at this operator's points, a row for each member."""
        sources, offered = self._source_points(check), len(self._source_points(True))
        return inputs.batched(
            inputs.sample("f0", inputs.f0, sources, offered),
            inputs.sample("g", inputs.g, self._boundary_points(check), len(self._boundary_points(True))),
            *(inputs.sample("a coefficient of alpha", a, sources, offered) for a in inputs.alpha or ()),
        )

    def picard(self, f0: Tensor, w_g: Tensor, monomials: Sequence[Tensor] = (), uses: float = 0) -> Picard:
        """The network's step for these data. `uses` counts the sources that G will get, if more than theirs."""
        green, nodes = self.green, len(self.green.grid.nodes)
        if len(
            poles := self.derived(
                "poles", lambda: green.harmonics.poles.inside(self.box, self.problem.domain)
            )
        ):
            raise SolveError(
                f"the operator has a pole inside its domain, at {show_point(poles[0], 3)}, so its answers do not "
                "solve the equation; build it again"
            )
        if monomials:
            constant, varying = (
                monomials[0][:, :nodes],
                horner([None, *(a[:, :nodes] for a in monomials[1:])]),
            )
        else:
            constant, varying = self.coefficients[0], self.reaction.pointwise(self.coefficients)
        apply, harmonic = green.for_uses(max(uses, len(f0) * self.steps)), green.on_nodes(w_g)
        return Picard(apply, varying, constant - f0[:, :nodes], harmonic, self.damping)

    def solve_inputs(self, inputs: Inputs, check: bool, members: float = 0) -> Solutions:
        """One batch, of `members` members in all."""
        green, nodes = self.green, len(self.green.grid.nodes)
        f0, g, *monomials = self.sample(inputs, check)
        w_g, members = green.extend(g[:, : len(green.harmonics.points)]), max(members, len(f0))
        picard = self.picard(f0, w_g, monomials, members * (self.steps + _CHECKING_STEPS * check))
        source = picard.source(self.steps)
        if not check:
            return Solutions(self, source, w_g)

        with torch.no_grad():
            estimate, data = self._estimate(inputs, [f0, g, *monomials], picard, source, w_g, members)
            u, error = estimate.u, estimate.total + self.box.rounding
            causes = [data.unseen.describe(i) if data.unseen else "" for i in range(len(u))]
            equation = Picard(picard.green, data.alpha(slice(nodes)), -f0[:, :nodes], picard.w_g)
            refused = torch.zeros_like(error, dtype=torch.bool)
            if not monomials:
                points = self._source_points(False), self._boundary_points(True)
                slack = (_PEAK * error).clamp(max=1)
                refused = (error <= 1) & undefined(self.problem.alpha, *points, u, g, slack)
                causes = [UNDEFINED if no else cause for no, cause in zip(refused, causes, strict=True)]
            if len(monomials) > 1 or (not monomials and "u" in self.problem.alpha.symbols):
                wanted = (error <= 1) & ~refused
                astray = wanted & ~leads_to(equation, inputs.guess(self._source_points(False)), u, wanted)
                causes = [OTHER_BRANCH if no else cause for no, cause in zip(astray, causes, strict=True)]
                refused |= astray
        apply, alpha = equation.green, equation.alpha
        checked = Checked(
            error.masked_fill(refused, torch.inf),
            causes,
            contraction=partial(spectral_radius, apply, alpha, u),
            stable=lambda: stable(apply, tangent(alpha, u)),
            gradient_error=partial(self._gradient_error, inputs, source.detach(), w_g.detach(), members),
        )
        return Solutions(self, source, w_g, checked)

    def _estimate(
        self,
        inputs: Inputs,
        samples: list[Tensor],
        picard: Picard,
        source: Tensor,
        w_g: Tensor,
        members: float,
    ) -> tuple[Estimate, Samples]:
        f0, g, *monomials = samples

        def alpha(part: slice) -> Pointwise:
            if monomials:
                return horner([a[:, part].detach() for a in monomials])
            return exact(self.problem.alpha, self._source_points(True)[part])

        u = picard.w_g + picard.green(source)
        data = Samples(f0, g, alpha, self.checker.unseen(self.green, inputs, self.box, u))
        return self.checker.estimate(self.green, picard, source, w_g, u, data, members), data

    def _gradient_error(self, inputs: Inputs, source: Tensor, w_g: Tensor, members: float) -> Tensor:
        """It repeats the estimate, whose arrays are too large to keep for every call."""
        samples = self.sample(inputs, check=True)
        picard = self.picard(samples[0], w_g, samples[2:], members * _CHECKING_STEPS)
        estimate = self._estimate(inputs, samples, picard, source, w_g, members)[0]
        return self.checker.gradient_error(self.green, self.box, source, w_g, estimate)

    def unroll(self, f0: Tensor, g: Tensor) -> Callable[[int], Solutions]:
        """For inputs from `sample`, the unchecked output of the network with any number of steps.

        Deeper networks extend shallower ones, so each step is taken once.
        """
        w_g = self.green.extend(g)
        picard = self.picard(f0, w_g)
        sources = [picard.forcing * self.damping]
        following = picard.iterates(sources[0])

        def output(steps: int) -> Solutions:
            sources.extend(source for _, source in islice(following, max(steps - len(sources), 0)))
            return Solutions(self.replace(steps=steps), sources[steps - 1], w_g)

        return output

    def network(self) -> CNO:
        """The layers of Definition 3 that this operator evaluates in fast form, with their weights."""
        layers = picard_layers(self.reaction, self.steps, self.damping)
        network = CNO(self.green, layers)
        network.layers.to(self.green.grid.nodes)
        return network

    def layer_by_layer(
        self,
        f0: Function,
        g: Function,
        points: ArrayLike,
        *,
        parameters: Parameters | None = None,
        network: CNO | None = None,
    ) -> Tensor:
        """u from the layers themselves, unit by unit: those of `network()`, unless others are given."""
        inputs, t = Inputs(self.problem, f0, g, None, parameters), self.to_box(points)
        network = self.network() if network is None else network
        green, everywhere = network.green, torch.cat([self.green.grid.nodes, t])
        source, boundary = inputs.batched(
            inputs.sample("f0", inputs.f0, self.box.physical(everywhere), 0),
            inputs.sample("g", inputs.g, self._boundary_points(False), 0),
        )
        w_g = green.extend(boundary)
        coefficients = self.reaction.coefficients(self.problem.alpha, self.box, everywhere)
        biases = torch.cat([torch.ones_like(coefficients[:1]), coefficients[bias_terms(self.reaction)]])
        u: Tensor = network(
            source, torch.cat([green.on_nodes(w_g), green.harmonics.poles(w_g, t)], dim=1), biases, t
        )
        return u

    def to_box(self, points: ArrayLike) -> Tensor:
        """Points of the closed domain, in the box's coordinates."""
        plain = points.detach().cpu().double() if isinstance(points, Tensor) else points
        checked = self.problem.domain.require_inside(plain)
        given = points if isinstance(points, Tensor) else torch.tensor(checked)
        t: Tensor = self.box(given.to(self.box.centre.device))
        return t

    @property
    def build(self) -> str:
        return "adapted" if self.green.wavelets is None else "paper"

    @property
    def ranks(self) -> dict[str, int]:
        return ranks(self.green, self.reaction)

    @property
    def rank(self) -> int:
        return sum(self.ranks.values())

    @property
    def details(self) -> dict[str, Any]:
        """The network's size, read from its layers, and the discretisation under it."""
        size = self.derived("sizes", lambda: sizes(self.network(), self.reaction))
        return {
            "build": self.build,
            **size,
            "lifting": self.lifting,
            "picard_steps": self.steps,
            "damping": self.damping,
        }

    def __repr__(self) -> str:
        size = f"eps={self.eps:g}, rank={self.rank}, steps={self.steps}"
        return f"NeuralOperator({self.problem.domain.shape}, build={self.build}, {size})"
