"""Which solution: the steady state of the heat flow u_t = div(gamma grad u) + alpha - f0.

The flow starts from the solution without alpha, or from the problem's guess. Picard's iteration takes another
path, and may end on another branch. The flow's distance from a solution obeys a linear equation whose
coefficient is a secant of alpha, so it dies out if that equation is stable for the largest secant within that
distance. Until that holds, the flow is followed in small steps.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..bases import Linear
from ..network import Pointwise
from .picard import Picard, nudge, secant, tangent

# The secants that are tried, as shares of the flow's distance. It may grow a little before it falls.
_SECANTS = (0.25, 0.5, 0.85, 1.25)
_POWERS = 4  # of G's product with the slope, which show stability cheaply unless it is marginal
_KRYLOV = 30  # vectors of Arnoldi's method: three digits at any condition that damped Picard can bear
_STEPS_PER_GROWTH = 8  # time steps within the time in which alpha's largest slope multiplies u by e
_STEPS_PER_TEST, _MAX_TESTS = 5, 120
_AT_REST = 1e-3  # a stable flow whose step is this share of its distance has ended somewhere else


def stable(green: Linear, slope: Tensor) -> Tensor:
    """Whether -div(gamma grad) - slope is positive for each member: no eigenvalue of G slope reaches 1."""
    power, rising, shown = torch.ones_like(slope), slope.relu(), (slope <= 0).all(dim=1)
    # G keeps signs, so the largest value of a power's image of 1 is that power's norm.
    for _ in range(_POWERS):
        if shown.all():
            return shown
        power = green(rising * power)
        shown |= power.amax(dim=1) < 1
    tilted = 1 + torch.linspace(-0.5, 0.5, slope.shape[1]).to(slope).expand_as(slope)
    hessenberg = _arnoldi(green, slope, green(tilted * rising.sign()))[1]
    finite = hessenberg.isfinite().all(dim=2).all(dim=1)
    largest: Tensor = torch.linalg.eigvals(hessenberg.nan_to_num(0, 0, 0)).real.amax(dim=1)
    return shown | (finite & (largest < 1))


def leads_to(
    equation: Picard, guess: Tensor | None, u: Tensor, wanted: Tensor, follow: bool = True
) -> Tensor:
    """Whether the flow is shown to end at u, for the `wanted` members. `equation` has the exact alpha and -f0.

    Without `follow`, it must be shown from where the flow starts.
    """
    green, alpha = equation.green, equation.alpha
    flow = equation.u(equation.forcing) if guess is None else guess.expand_as(u)
    arrived, pending = (flow == u).all(dim=1), wanted.clone()
    for _ in range(_MAX_TESTS):
        pending &= ~arrived
        slope = torch.where(pending[:, None], _largest_secant(alpha, u, flow), 0)
        arrived |= pending & stable(green, slope)
        if not (pending := pending & ~arrived).any() or not follow:
            break
        for _ in range(_STEPS_PER_TEST):
            step = _time_step(equation, flow, slope)
            flow = flow + step
        moved = step.norm(dim=1)
        resting = pending & (moved <= _AT_REST * (flow - u).norm(dim=1))
        resting &= stable(green, torch.where(resting[:, None], tangent(alpha, flow), 0))
        pending &= ~resting & (moved > 0) & moved.isfinite()
    return arrived & wanted


def _largest_secant(alpha: Pointwise, u: Tensor, flow: Tensor) -> Tensor:
    """At each node, between u and any value that is as far above or below it as the flow is anywhere."""
    (below, above), least = (flow - u).aminmax(dim=1, keepdim=True), nudge(u) / _SECANTS[0]
    slope = tangent(alpha, u)
    for reach in (torch.minimum(below, -least), torch.maximum(above, least)):
        for share in _SECANTS:
            slope = torch.maximum(slope, secant(alpha, u, u + share * reach))
    return slope


def _time_step(equation: Picard, flow: Tensor, secants: Tensor) -> Tensor:
    """Linearly implicit Euler: (1 + G (1 / dt - slope)) step = Picard's increment, by Arnoldi's method."""
    slope = tangent(equation.alpha, flow)
    rate = _STEPS_PER_GROWTH * torch.maximum(slope, secants).amax(dim=1, keepdim=True).relu()
    increment = equation.u(equation.alpha(flow) + equation.forcing) - flow
    basis, hessenberg = _arnoldi(equation.green, rate - slope, increment)
    matrix = hessenberg + torch.eye(hessenberg.shape[1]).to(hessenberg)
    step: Tensor = (torch.linalg.solve_ex(matrix, basis @ increment[..., None])[0].mT @ basis)[:, 0]
    return step


def _arnoldi(green: Linear, slope: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """For each member, orthonormal rows that span a Krylov space of G slope, and that map's matrix in them."""
    size, tiny = min(_KRYLOV, start.shape[1] // 2), torch.finfo(start.dtype).tiny
    basis, images = start.new_zeros(2, len(start), size, start.shape[1])
    vector = start
    for j in range(size):
        basis[:, j] = normalize(vector, eps=tiny)
        vector = images[:, j] = green(slope * basis[:, j])
        for _ in range(2):  # Gram and Schmidt's method is accurate the second time
            vector = vector - (vector[:, None] @ basis[:, : j + 1].mT @ basis[:, : j + 1])[:, 0]
    return basis, basis @ images.mT
