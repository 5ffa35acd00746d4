"""The error of an evaluation, from its own inputs and with no reference.

One more Picard step is taken with a finer grid, the full rank and the exact alpha. How far that moves u
is the defect; solving the error's own equation e = defect + G(alpha(u + e) - alpha(u)) then amplifies
it as the problem does. What the finer step cannot see, the boundary misfit and data too narrow for
either grid, is measured at other points.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .box import Geometry
from .green import Field, Green, Volume
from .picard import Linear
from .reaction import Pointwise
from .stored import Stored, tensor

# The finer step has an error too, which this factor covers if it is under half of the coarse one.
SAFETY = 2.0
_SAMPLES, _PROBES, _BOUNDARY_PROBES = 1500, 32_768, 8192


@dataclass(frozen=True)
class Estimate:
    """Relative L2 errors, one for each member."""

    interior: Tensor
    """From Picard's remainder, the grid, the rank and alpha's approximation."""
    boundary: Tensor
    misfits: Tensor
    """The square of `boundary`, as a term for each of the harmonics' checks."""

    @property
    def total(self) -> Tensor:
        return torch.hypot(self.interior, self.boundary).nan_to_num(nan=torch.inf, posinf=torch.inf)


@dataclass(frozen=True)
class Samples:
    """Inputs at the points of `Checker.source_points` and `Checker.boundary_points`."""

    f0: Tensor
    g: Tensor
    alpha: Callable[[slice], Pointwise]
    """The exact alpha on a part of the source points."""


class Checker(Stored):
    volume: Volume
    samples: Tensor
    """Where errors are measured."""
    probes: Tensor
    boundary_probes: Tensor

    def source_points(self, green: Green) -> list[Tensor]:
        return [green.grid.nodes, self.volume.grid.nodes, self.probes]

    def boundary_points(self, green: Green) -> list[Tensor]:
        return [green.harmonics.points, green.harmonics.checks, self.boundary_probes]

    def estimate(self, green: Green, apply: Linear, field: Field, data: Samples, damping: float) -> Estimate:
        """The error of `field`, which came from `green`. `apply` is `green`, perhaps as a dense matrix."""
        harmonics = green.harmonics
        fine = green.derived(
            self, lambda: Green(volume=self.volume, harmonics=harmonics, modes=None, wavelets=None)
        )
        coarse_part, fine_part, probe_part = _parts(self.source_points(green))
        g_fitted, g_checked, g_probed = (data.g[:, part] for part in _parts(self.boundary_points(green)))

        w_g = fine.extend(g_fitted)
        source = data.alpha(fine_part)(green.on(field, fine.grid)) - data.f0[:, fine_part]
        better = fine.field(source).plus(w_g)
        u, sampled = green.on(field, green.grid), green.at(field, self.samples)
        defect = fine.on(better, green.grid) - u
        feedback = _feedback(apply, data.alpha(coarse_part), u, defect, damping)
        errors = fine.at(better, self.samples) - sampled + green.at(green.field(feedback), self.samples)

        level = u.mean(dim=1, keepdim=True)
        seen, probed = (
            data.alpha(p)(level.expand_as(data.f0[:, p])) - data.f0[:, p] for p in (fine_part, probe_part)
        )
        interior = SAFETY * _rms(errors) + self._missed_source(fine, seen, probed)

        norm = _rms(sampled).clamp(min=torch.finfo(u.dtype).tiny)  # zero data have the solution zero, exactly
        misfits = (
            (fine.at(better, harmonics.checks) - g_checked) / norm[:, None]
        ).square() * harmonics.check_weights
        missed = _excess(
            fine.at(w_g, self.boundary_probes) - g_probed, fine.at(w_g, harmonics.checks) - g_checked
        )
        misfits = misfits + (missed / norm)[:, None].square() / misfits.shape[1]
        return Estimate(interior / norm, misfits.sum(dim=1).sqrt(), misfits)

    def _missed_source(self, fine: Green, seen: Tensor, probed: Tensor) -> Tensor:
        """The potential of what the probes find of the source and no node does, as if spread evenly."""
        split, grid = self.volume.split, self.volume.grid
        assert split is not None
        coefficients = split.polynomial(seen)
        mass = _excess(
            probed - split.sources(coefficients, self.probes), seen - split.sources(coefficients, grid.nodes)
        )
        exit_time: Tensor = self.derived("exit time", lambda: fine(seen.new_ones(1, len(grid.nodes))).max())
        return mass * exit_time


def _parts(point_sets: list[Tensor]) -> list[slice]:
    ends = torch.tensor([0, *map(len, point_sets)]).cumsum(0).tolist()
    return list(map(slice, ends, ends[1:]))


def _rms(values: Tensor) -> Tensor:
    """Scaled first, since in single precision the squares of small values vanish."""
    largest = values.abs().amax(dim=1, keepdim=True).clamp(min=torch.finfo(values.dtype).tiny)
    return largest[:, 0] * (values / largest).square().mean(dim=1).sqrt()


def _excess(probed: Tensor, seen: Tensor) -> Tensor:
    """The mean by which misfits at the probes exceed twice the largest that the fit itself saw."""
    return (probed.abs() - 2 * seen.abs().amax(dim=1, keepdim=True)).relu().mean(dim=1)


def _feedback(green: Linear, alpha: Pointwise, u: Tensor, defect: Tensor, damping: float) -> Tensor:
    """alpha(u + e) - alpha(u), where e = defect + G of that. NaN for a member whose e does not settle."""
    base, source, error = alpha(u), torch.zeros_like(u), defect
    # Increments this small are rounding, and their ratio means nothing.
    noise = 1e3 * torch.finfo(u.dtype).eps * _rms(u)
    before, settled = _rms(defect), torch.zeros(len(u), dtype=torch.bool, device=u.device)
    for step in range(int(400 / damping)):
        source = torch.lerp(source, alpha(u + error) - base, damping)
        previous, error = error, defect + green(source)
        change = _rms(error - previous)
        ratio, before = change / before, change
        # The first increment of a rough defect says little about the later ones.
        settled |= (change <= noise) | ((change * ratio <= 0.1 * (1 - ratio) * _rms(error)) & (step > 0))
        if (settled | ~change.isfinite()).all():
            break
    return torch.where(settled[:, None], source, torch.nan)


def make_checker(geometry: Geometry, volume: Volume) -> Checker:
    return Checker(
        volume=volume,
        samples=tensor(geometry.interior(_SAMPLES, seed=1)),
        probes=tensor(geometry.interior(_PROBES, seed=2)),
        boundary_probes=tensor(geometry.boundary(_BOUNDARY_PROBES, seed=3).points / geometry.widths),
    )
