"""One batch through the network: Picard's steps, and then the checks that its plan asks for."""

from functools import partial

import torch
from torch import Tensor

from ..network import undefined
from .constructed import ConstructedNetwork
from .coupling import Coupling
from .flow import leads_to, stable
from .inputs import SampledInputs
from .picard import Picard, rms, spectral_radius, tangent
from .plan import Plan
from .solutions import OTHER_BRANCH, UNDEFINED, Checked, OperatorSolutions

_PEAK = 10  # the largest error at a point, over the mean one that the estimate gives


def solve_batch(network: ConstructedNetwork, data: SampledInputs, plan: Plan) -> OperatorSolutions:
    """A bad member is flagged, not raised."""
    picard, w_g = network.picard(data, plan)
    source = network.last_source(data, picard, plan)
    if plan.checking is None:
        return OperatorSolutions(network, source, w_g)
    with torch.no_grad():
        checked = _check(network, data, plan, picard, source.detach(), w_g.detach())
    return OperatorSolutions(network, source, w_g, checked)


def exact_equation(network: ConstructedNetwork, data: SampledInputs, picard: Picard) -> Picard:
    """The same step with the exact alpha, and without damping."""
    nodes = slice(len(network.green.grid.nodes))
    return Picard(
        picard.green, data.alpha(network.check.source_points, nodes), -data.f0[:, nodes], picard.w_g
    )


def _check(
    network: ConstructedNetwork, data: SampledInputs, plan: Plan, picard: Picard, source: Tensor, w_g: Tensor
) -> Checked:
    inputs, check, alpha, maps = data.inputs, network.check, network.problem.alpha, plan.checking
    assert maps is not None
    # Where the last step could be rounded, so can the u that alpha reads here.
    everywhere = check.solution(maps, picard, source, w_g, rough=bool(plan.cascade) and not data.monomials)
    nodes = network.own_points[0]
    u, coupling = everywhere[:, : len(nodes)], Coupling(source.new_zeros(len(source), dtype=torch.bool), None)
    if plan.many and not data.monomials:
        coupling = network.coupling()(u, source + data.f0[:, : len(nodes)])
    unresolved = check.unresolved(inputs, u)
    error = (
        check.estimate(maps, picard, source, w_g, everywhere, data, unresolved, coupling.gain).total
        + network.box.rounding
        + torch.finfo(network.green.dtype).eps
    )
    causes = [""] * len(u)
    if unresolved:  # over the range of a u that diverges, any alpha looks narrow
        bounded = rms(picard.u(picard.alpha(u) + picard.forcing) - u) <= rms(u)
        causes = [unresolved.describe(i) if blamed else "" for i, blamed in enumerate(bounded.tolist())]

    def refuse(members: Tensor, cause: str) -> None:
        error[members] = torch.inf
        for member in torch.nonzero(members)[:, 0].tolist():
            causes[member] = cause

    if not data.monomials:
        slack = (_PEAK * error).clamp(max=1)
        refuse((error <= 1) & undefined(alpha, nodes, check.boundary_points, u, data.g, slack), UNDEFINED)
    equation = exact_equation(network, data, picard)
    if (lost := error > 1).any():  # the iteration is not to blame where it has settled
        settled = rms(equation.u(equation.alpha(u) + equation.forcing) - u) <= network.eps * rms(u)
        for member in torch.nonzero(lost & settled & u.isfinite().all(dim=1))[:, 0].tolist():
            causes[member] = causes[member] or "the data have detail"
    doubtful = (error <= 1) & ~(coupling.unique & (network.problem.guess is None))
    if data.depends_on_u and doubtful.any():
        refuse(doubtful & ~leads_to(equation, data, nodes, u, doubtful), OTHER_BRANCH)

    def gradient_error() -> Tensor:
        """It repeats the estimate, whose arrays are too large to keep for every call."""
        data = network.sample(inputs, check=True)
        picard, _ = network.picard(data, plan)
        estimate = check.estimate(maps, picard, source, w_g, everywhere, data, check.unresolved(inputs, u))
        return check.gradient_error(source, w_g, estimate)

    green, reaction = equation.green, equation.alpha
    contraction = partial(spectral_radius, green, reaction, u)
    return Checked(error, causes, contraction, lambda: stable(green, tangent(reaction, u)), gradient_error)
