"""The fast form of the network: the Picard steps that its layers take, without the ReQU units."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from fbno_problem import OFFSET_RATIO

from ..bases import Linear, Nodes
from ..green import largest
from ..network import Pointwise

MAX_STEPS = 2000
_PATIENCE = 25  # steps without a smaller increment, after which a member counts as not converging
SLOW = 0.6  # damping is tried only if plain Picard contracts more slowly than this
_POWER_STEPS, _SETTLED = 6, 3e-3  # a radius that moves by this share has about three digits
_DAMPING_RATIO, _LEAST_DAMPING = 0.8, 0.003
_LEAST_AIM = 1e-12  # relative to u: what rounding leaves of a constant


@dataclass(frozen=True)
class Picard:
    """s -> (1 - damping) s + damping (alpha(w_g + G s) + forcing), for sources s of shape (batch, nodes)."""

    green: Linear
    alpha: Pointwise
    forcing: Tensor
    w_g: Tensor
    damping: float = 1.0

    @property
    def start(self) -> Tensor:
        """The network's first source."""
        return self.forcing * self.damping

    def u(self, source: Tensor) -> Tensor:
        return self.w_g + self.green(source)

    def iterates(self, source: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each step's u, and the source that it gives to the next step."""
        while True:
            u = self.u(source)
            update = self.alpha(u) + self.forcing
            source = update if self.damping == 1 else torch.lerp(source, update, self.damping)
            yield u, source

    def source(self, steps: int) -> Tensor:
        """The network's last source: u = w_g + G source is then `steps` steps from the start."""
        source = self.start
        for _, following in islice(self.iterates(source), steps - 1):
            source = following
        return source


@dataclass(frozen=True)
class FixedPoint:
    """Where Picard's iteration ends, for the members that are `converged`."""

    source: Tensor
    u: Tensor
    converged: Tensor
    steps: int
    damping: float


def varying_share(u: Tensor, eps: float) -> Tensor:
    """The share of eps to aim at for each member, so that an offset costs its variation no digits."""
    share = OFFSET_RATIO * (u - u.mean(dim=1, keepdim=True)).norm(dim=1) / u.norm(dim=1)
    shares: Tensor = share.nan_to_num(1).clamp(min(_LEAST_AIM / eps, 1), 1)
    return shares


def fixed_point(
    picard: Picard, tolerance: float, start: Tensor | None = None, eps: float | None = None
) -> FixedPoint:
    """Iterate until each member's remainder is below `tolerance`, relatively, or it has stopped shrinking.

    With `eps`, go on to the `varying_share` of that, as far as rounding allows.
    """
    count = len(picard.w_g)
    previous, before = picard.w_g, picard.w_g.new_full((count,), math.inf)
    least, stalled, last = before.clone(), torch.zeros_like(before, dtype=torch.long), 1
    converged, finished = before.new_zeros(2, count, dtype=torch.bool)
    start = torch.zeros_like(picard.forcing) if start is None else start
    for step, (u, source) in enumerate(picard.iterates(start)):  # noqa: B007
        if step:
            change = (u - previous).norm(dim=1)
            # With the ratio r of successive increments, the remainder is the geometric tail, change r / (1 - r).
            ratio = (change / before).nan_to_num(0).clamp(0.5, 0.999)
            remainder, allowed = change * ratio / (1 - ratio), tolerance * u.norm(dim=1)
            converged |= (remainder <= allowed) & allowed.isfinite()
            settled = converged & (remainder <= allowed * (1 if eps is None else varying_share(u, eps)))
            stalled = torch.where(change < least, 0, stalled + 1)
            last = step if (settled & ~finished).any() else last
            finished |= settled
            least, before = torch.fmin(least, change), change
            if step == MAX_STEPS or (finished | (stalled > _PATIENCE) | ~change.isfinite()).all():
                break
        previous = u
    return FixedPoint(source, u, converged & source.isfinite().all(dim=1), last, picard.damping)


def best_damping(
    run: Callable[[float], FixedPoint], tolerance: float, absorbs: bool, most: float = 1.0
) -> FixedPoint:
    """Plain Picard if it does well. Otherwise the damping that solves the most members in the fewest steps.

    Damping helps only where alpha falls with u, which `absorbs` says. The search starts at `most`.
    """
    best, damping = run(most), most
    if not absorbs or (best.converged.all() and best.steps <= math.log(tolerance) / math.log(SLOW)):
        return best
    while (damping := damping * _DAMPING_RATIO) > _LEAST_DAMPING:
        trial = run(damping)
        if (int(trial.converged.sum()), -trial.steps) > (int(best.converged.sum()), -best.steps):
            best = trial
        elif best.converged.any() and trial.converged.sum() >= best.converged.sum():
            break
    return best


def nudge(u: Tensor) -> Tensor:
    """A step for difference quotients in each member's u: small beside its variation, large beside its rounding."""
    (low, high), root = u.aminmax(dim=1, keepdim=True), torch.finfo(u.dtype).eps ** (1 / 3)
    step: Tensor = root * torch.maximum(high - low, root * high.abs()).clamp(min=1e-12)
    return step


def secant(alpha: Pointwise, u: Tensor, other: Tensor) -> Tensor:
    """alpha's slope between two values. Zero where either is undefined."""
    return ((alpha(other) - alpha(u)) / (other - u)).nan_to_num(0)


def tangent(alpha: Pointwise, u: Tensor) -> Tensor:
    step = nudge(u)
    return secant(alpha, u - step, u + step)


def spectral_radius(green: Linear, alpha: Pointwise, u: Tensor, damping: float = 1.0) -> Tensor:
    """Of the step's derivative at u, for each member, by power iteration on its square."""
    slope = tangent(alpha, u)

    def step(e: Tensor) -> Tensor:
        return torch.lerp(e, green(slope * e), damping)

    e = green(1 + torch.linspace(-0.5, 0.5, u.shape[1]).to(u).expand_as(u))
    radius = torch.zeros_like(u[:, 0])
    for _ in range(_POWER_STEPS):
        e = step(step(torch.nn.functional.normalize(e, eps=1e-30)))
        before, radius = radius, e.square().sum(dim=1).pow(1 / 4)
        if not ((radius - before).abs() > _SETTLED * radius).any():
            break
    return radius


def rms(values: Tensor, nodes: Nodes | None = None) -> Tensor:
    """Along the last axis; with `nodes`, over their domain."""
    mean = nodes.mean if nodes else lambda squares: squares.mean(dim=-1)
    roots, limits = mean(values.square()).sqrt(), torch.finfo(values.dtype)
    if (safe := (roots > limits.tiny**0.4) & (roots < limits.max**0.4)).all():
        return roots
    sizes = largest(values).clamp(min=limits.tiny)  # the squares of the others vanish or overflow
    return torch.where(safe, roots, sizes[..., 0] * mean((values / sizes).square()).sqrt())
