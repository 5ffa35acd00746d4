"""Which solution: the steady state of the heat flow u_t = div(gamma grad u) + alpha - f0.

The flow starts from the solution without alpha, or from the problem's guess. Picard's iteration takes another
path, and may end on another branch. The flow's distance from a solution obeys a linear equation whose
coefficient is a secant of alpha, so it dies out if that equation is stable for the largest secant within that
distance. Until that holds, the flow is followed in small steps. The secants are bounded by interval arithmetic,
since samples step over a bump of alpha, and over the knee of one that saturates.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fbno_problem import coordinates, derivative
from fbno_problem.expressions import Interval, U, apply, enclose, symbol

from ..bases import Linear
from ..frozen import array
from ..network import Pointwise
from .inputs import SampledInputs
from .picard import Picard, nudge, secant, tangent

GROWTH = 1.25  # the flow's distance may grow by this factor before it falls
_HALVINGS = 10  # of that distance: alpha's slope is bounded between each and the next
_PIECES = 64  # of a member's whole range, for the first and cheapest bound
_MARGIN = 1.25  # a guess must lead to the same solution with its variation this many times as large
_HIDDEN = 1.5  # a guess that goes this many times further from u than at any node has a peak between them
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


class _SlopeBounds:
    """Upper bounds on the derivative of alpha by u, at some points in the user's coordinates."""

    def __init__(self, data: SampledInputs, points: Tensor) -> None:
        alpha = data.inputs.problem.alpha
        self._values = dict(zip(coordinates(points.shape[1]), array(points).T[:, None], strict=True))
        if data.monomials:
            self._values = {f"c{h}": array(c[:, : len(points)]) for h, c in enumerate(data.monomials) if h}
            alpha = apply("add", 0, *(symbol(name) * U**h for h, name in enumerate(self._values, 1)))
        self._slope = derivative(alpha, "u")

    def anywhere(self, low: Tensor, high: Tensor) -> Tensor:
        """For each member, at any of the points and for any u between its `low` and `high`."""
        ranges = {
            name: Interval(values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True))
            for name, values in self._values.items()
        }
        ends = np.linspace(array(low), array(high), _PIECES + 1, axis=1)
        bounds = enclose(self._slope, ranges | {"u": Interval(ends[:, :-1], ends[:, 1:])}).high
        return low.new_tensor(np.broadcast_to(bounds, (len(low), _PIECES)).max(axis=1))

    def between(self, one: Tensor, other: Tensor, members: Tensor) -> Tensor:
        """At each point, for the chosen members. The others get zero."""
        rows, bounds = members.cpu().numpy(), torch.zeros_like(one)
        own = {name: values if len(values) == 1 else values[rows] for name, values in self._values.items()}
        ranges = {name: Interval(values, values) for name, values in own.items()}
        ends = array(one[members]), array(other[members])
        ranges["u"] = Interval(np.minimum(*ends), np.maximum(*ends))
        bounds[members] = one.new_tensor(enclose(self._slope, ranges).high)
        return bounds


def leads_to(
    equation: Picard, data: SampledInputs, nodes: Tensor, u: Tensor, wanted: Tensor, follow: bool = True
) -> Tensor:
    """Whether the flow is shown to end at u, for the `wanted` members. `equation` has the exact alpha and -f0.

    Without `follow`, it must be shown from where the flow starts.
    """
    slopes = _SlopeBounds(data, nodes)
    if (guess := data.inputs.guess(nodes)) is None:
        return _arrives(
            equation, slopes, equation.u(equation.forcing), torch.zeros_like(u[:, :2]), u, wanted, follow
        )
    unsampled = data.inputs.guess_range(nodes) - torch.stack(u.aminmax(dim=1), dim=1)
    arrived = _arrives(equation, slopes, guess.expand_as(u), unsampled, u, wanted, follow)
    # The grid was chosen for u and not for the guess, so it places a basin's edge only roughly.
    doubtful = arrived & (guess != guess[:, :1]).any(dim=1) & (guess != u).any(dim=1)
    if doubtful.any():
        sharper = torch.lerp(guess.mean(dim=1, keepdim=True), guess, _MARGIN).expand_as(u)
        arrived &= ~doubtful | _arrives(equation, slopes, sharper, unsampled, u, doubtful, follow)
    return arrived


def _arrives(
    equation: Picard,
    slopes: _SlopeBounds,
    flow: Tensor,
    unsampled: Tensor,
    u: Tensor,
    wanted: Tensor,
    follow: bool,
) -> Tensor:
    """From the start `flow`, whose true least and greatest values differ from u's by the two columns of `unsampled`."""
    green, alpha = equation.green, equation.alpha
    # The nodes cannot follow a peak that they miss, so for those members nothing but the start counts.
    beyond = torch.maximum(-unsampled[:, 0], unsampled[:, 1])
    hidden = beyond > _HIDDEN * (flow - u).abs().amax(dim=1) + nudge(u)[:, 0]
    unsampled = unsampled * hidden[:, None]

    def reaches() -> tuple[Tensor, Tensor]:
        """How far below and above u the flow may get, for each member."""
        (below, above), least = (flow - u).aminmax(dim=1, keepdim=True), 4 * nudge(u)
        below, above = torch.minimum(below, unsampled[:, :1]), torch.maximum(above, unsampled[:, 1:])
        return GROWTH * torch.minimum(below, -least), GROWTH * torch.maximum(above, least)

    below, above = reaches()
    largest = slopes.anywhere((u + below).amin(dim=1), (u + above).amax(dim=1))
    arrived = ((flow == u).all(dim=1) & ~hidden) | _below_first_eigenvalue(green, largest, u, wanted)
    pending = wanted & ~arrived
    for _ in range(_MAX_TESTS):
        if not pending.any():
            break
        bound, sampled = torch.maximum(*(_largest_secant(alpha, slopes, u, to, pending) for to in reaches()))
        arrived |= pending & stable(green, bound)
        if not (pending := pending & ~arrived & ~hidden).any() or not follow:
            break
        for _ in range(_STEPS_PER_TEST):
            # Not the bound: a step far shorter than the grid resolves is unstable.
            step = _time_step(equation, flow, sampled)
            flow = flow + step
        moved = step.norm(dim=1)
        resting = pending & (moved <= _AT_REST * (flow - u).norm(dim=1))
        resting &= stable(green, torch.where(resting[:, None], tangent(alpha, flow), 0))
        pending &= ~resting & (moved > 0) & moved.isfinite()
    return arrived & wanted


def _below_first_eigenvalue(green: Linear, slopes: Tensor, u: Tensor, wanted: Tensor) -> Tensor:
    """As `stable` for one constant slope for each member, which one row shows for them all."""
    power, shown = torch.ones_like(u[:1]), slopes <= 0
    for exponent in range(1, _POWERS + 1):
        if (shown | ~wanted).all():
            break
        power = green(power)
        shown |= slopes * power.max() ** (1 / exponent) < 1
    return shown


def _largest_secant(
    alpha: Pointwise, slopes: _SlopeBounds, u: Tensor, reach: Tensor, members: Tensor
) -> Tensor:
    """At each node of these members, a bound on the secants from u up to u + reach, and the largest sampled one."""
    near, to_near = torch.zeros_like(reach), tangent(alpha, u)
    largest = sampled = to_near
    for halvings in range(_HALVINGS, -1, -1):
        far = reach / 2**halvings
        to_far = secant(alpha, u, u + far)
        # A secant is a mean slope. Where the slope has no bound, as at a root, the sample must do.
        bound = torch.lerp(slopes.between(u + near, u + far, members), to_near, near / far)
        sampled = torch.maximum(sampled, to_far)
        largest = torch.maximum(largest, torch.where(bound.isfinite(), torch.maximum(bound, to_far), to_far))
        near, to_near = far, to_far
    return torch.where(members[:, None], torch.stack([largest, sampled]), 0)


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
