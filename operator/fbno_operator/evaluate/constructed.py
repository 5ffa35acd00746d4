"""What a constructed operator consists of: its parts, its sample points, its Picard step, its layers and its size."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fbno_problem import Array, InputError, Problem, SolveError
from fbno_problem.domains import show_point

from ..bases import Box
from ..frozen import Frozen, array, kept
from ..green import Green, KernelGreen, LinearMap, single_is_exact
from ..network import CNO, Reaction, horner, picard_layers
from .cascade import Cascade
from .coupling import CouplingTable
from .estimator import ErrorCheck, ErrorEstimator
from .inputs import Function, Inputs, Parameters, SampledInputs
from .picard import Picard
from .plan import Plan


class ConstructedNetwork(Frozen, keys={"estimator": "checker"}):
    """`NeuralOperator` adds the calls."""

    problem: Problem
    eps: float
    error_estimate: float
    """The largest among the members that it was built from."""
    unsolved: list[int]
    """The sampled members that were left out, because Picard's iteration diverges for them."""
    box: Box
    green: Green
    estimator: ErrorEstimator
    reaction: Reaction
    steps: int
    damping: float
    lifting: int
    cascade: list[int]
    """How many leading nodes each step needs, from the last step but one backwards. Empty if all need all."""

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        """On scattered nodes sums cancel by six digits, so another type changes only what a caller is given."""
        if not isinstance(self.green, KernelGreen):
            return super()._apply(fn, *args, **kwargs)

        def move(values: Tensor) -> Tensor:
            moved = fn(values)
            return moved if moved.dtype == values.dtype or not values.numel() else values.to(moved.device)

        return super()._apply(move, *args, **kwargs)

    def inputs(
        self, f0: Function, g: Function, alpha: Sequence[Function] | None, parameters: Parameters | None
    ) -> Inputs:
        return Inputs(self.problem, f0, g, alpha, parameters, self.green.dtype)

    @property
    @kept()
    def check(self) -> ErrorCheck:
        return self.estimator.applied_to(self.green, self.box)

    @property
    def source_points(self) -> Tensor:
        """Where a tensor gives f0: the nodes, then the points that the error estimate reads."""
        return self.check.source_points.to(self.green.dtype, copy=True)

    @property
    def boundary_points(self) -> Tensor:
        """Where a tensor gives g."""
        return self.check.boundary_points.to(self.green.dtype, copy=True)

    @property
    def own_points(self) -> tuple[Tensor, Tensor]:
        """The first of those two, which the network itself reads."""
        nodes, fitted = len(self.green.grid.nodes), len(self.green.boundary_nodes)
        return self.check.source_points[:nodes], self.check.boundary_points[:fitted]

    @property
    @kept()
    def coefficients(self) -> Tensor:
        """The network's c_h at the nodes."""
        return self.reaction.coefficients(self.problem.alpha, self.box, self.green.grid.nodes)

    def to_box(self, points: ArrayLike) -> Tensor:
        """Points of the closed domain, in box coordinates."""
        if not isinstance(points, Tensor):
            points = torch.tensor(self.problem.domain.require_inside(points))
        elif points.is_complex():
            raise InputError("points are complex, but the domain is real; give real numbers")
        else:
            self.problem.domain.require_inside(array(points))
        return self.box.forward(points.to(self.box.centre.device))

    def sample(self, inputs: Inputs, check: bool = False) -> SampledInputs:
        """At the network's own points, and for a check at the estimator's too."""
        if check:
            return self.check.sample(inputs)
        return inputs.at(*self.own_points, (len(self.check.source_points), len(self.check.boundary_points)))

    def plan(self, members: float, check: bool = False, outputs: Sequence[LinearMap] = ()) -> Plan:
        """Raises InputError if torch would round this operator's products."""
        like = self.green.grid.nodes
        if like.dtype != torch.float64 and not single_is_exact(like.device):
            raise InputError(
                "the operator is in single precision, and torch is set to round its products further (TF32, "
                'bfloat16 or autocast); use operator.double(), or torch.set_float32_matmul_precision("highest")'
            )
        checker = self.check if check else None
        return Plan(self.green, members, self.steps, checker, outputs, cascade=self._cascade())

    @kept()
    def _cascade(self) -> Cascade | None:
        if not (
            self.cascade and self.steps > 1 and self.damping == 1 and isinstance(self.green, KernelGreen)
        ):
            return None
        return Cascade(self.green, (self.cascade + self.cascade[-1:] * self.steps)[: self.steps - 1])

    @kept()
    def coupling(self) -> CouplingTable:
        step = self.green.step.for_rows(math.inf)
        return CouplingTable(self.problem.alpha, self.reaction, self.own_points[0], step)

    def last_source(self, data: SampledInputs, picard: Picard, plan: Plan) -> Tensor:
        """Of the network's last step."""
        if not plan.cascade or data.monomials or picard.forcing.requires_grad or picard.w_g.requires_grad:
            return picard.source(self.steps)
        return plan.cascade.source(
            picard, lambda count: self.reaction.pointwise(self.coefficients[:, :count])
        )

    def picard(self, data: SampledInputs, plan: Plan | None = None) -> tuple[Picard, Tensor]:
        """The network's step for these data, and the coefficients of their w_g."""
        if len(poles := self._poles_inside()):
            raise SolveError(
                f"the operator has a pole inside its domain, at {show_point(poles[0], 3)}, so its answers do not "
                "solve the equation; build it again"
            )
        plan, nodes = plan or self.plan(len(data)), len(self.green.grid.nodes)
        if data.monomials:
            constant, *higher = (a[:, :nodes] for a in data.monomials)
            varying = horner([None, *higher])
        else:
            constant, varying = self.coefficients[0], self.reaction.pointwise(self.coefficients)
        w_g = self.green.extend(data.g[:, : len(self.green.boundary_nodes)])
        return Picard(
            plan.step, varying, constant - data.f0[:, :nodes], plan.extension(w_g), self.damping
        ), w_g

    @kept()
    def _poles_inside(self) -> Array:
        return self.green.harmonics.poles.inside(self.box, self.problem.domain)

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
        inputs, t = self.inputs(f0, g, None, parameters), self.to_box(points)
        network = self.network() if network is None else network
        green, everywhere = network.green, torch.cat([self.green.grid.nodes, t])
        data = inputs.at(self.box.physical(everywhere), self.own_points[1])
        w_g = green.harmonic(green.extend(data.g))
        coefficients = self.reaction.coefficients(self.problem.alpha, self.box, everywhere)
        biases = torch.cat([torch.ones_like(coefficients[:1]), coefficients[self.reaction.bias_terms]])
        u: Tensor = network(data.f0, torch.cat([green.at_nodes(w_g), w_g.at(t)], dim=1), biases, t)
        return u.to(self.green.dtype)

    @property
    def build(self) -> str:
        return self.green.build

    @property
    def ranks(self) -> dict[str, int]:
        """The frame functions in each part."""
        return {
            "psi": self.green.psi_rank,
            "polynomial": 0,
            **self.green.volume.ranks,
            "bias": self.reaction.bias_rank,
        }

    @property
    def rank(self) -> int:
        return sum(self.ranks.values())

    @kept()
    def _layer_sizes(self) -> tuple[int, int, int]:
        network = self.network()
        return network.depth, network.width, sum(weights.numel() for weights in network.layers.parameters())

    @property
    def details(self) -> dict[str, Any]:
        """The network's size, read from its layers, and the discretisation under it."""
        (depth, width, weights), green = self._layer_sizes(), self.green
        # The kernel's c_nm and the biases' expansions are the same in every layer, and count once.
        shared = (
            sum(r**2 for r in (green.psi_rank, *green.volume.ranks.values())) + self.reaction.bias_parameters
        )
        return {
            "build": self.build,
            "depth": depth,
            "width": width,
            "rank": self.rank,
            "parameters": shared + weights,
            "ranks": self.ranks,
            "alpha_degree": self.reaction.degree,
            "nodes": len(green.grid.nodes),
            "s_gamma_rank": green.harmonics.poles.size,
            "lifting": self.lifting,
            "picard_steps": self.steps,
            "damping": self.damping,
        }
