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
from .dense import Linear
from .green import Green, Volume
from .picard import Picard
from .reaction import Pointwise
from .stored import Stored, tensor
from .tensor_basis import FEW

# The finer step has an error too, which this factor covers if it is under half of the coarse one.
SAFETY = 2.0
_SAMPLES, _PROBES, _BOUNDARY_PROBES = 1500, 32_768, 8192
_PROBES_AT_ONCE = 2048  # so that their arrays stay in cache
_SINGLE = 3 * torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Estimate:
    """Relative L2 errors, one for each member."""

    interior: Tensor
    """From Picard's remainder, the grid, the rank and alpha's approximation."""
    boundary: Tensor
    misfits: Tensor
    """The square of `boundary`, as a term for each of the harmonics' checks."""
    u: Tensor
    """What was checked, at the nodes."""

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

    def estimate(
        self, green: Green, picard: Picard, source: Tensor, w_g: Tensor, data: Samples, members: float = 0
    ) -> Estimate:
        """The error of w_g + G source, which came from `green` by `picard`. `members` are checked in all."""
        harmonics, members = green.harmonics, max(members, len(source))
        fine = green.derived(self, lambda: green.replace(volume=self.volume, modes=None, wavelets=None))
        coarse_part, fine_part, probe_part = _parts(self.source_points(green))
        _, g_checked, g_probed = (data.g[:, part] for part in _parts(self.boundary_points(green)))
        w_fine, w_checked, w_probed = (
            harmonics.poles.onto(points, members, fine)(w_g)
            for points in (fine.grid.nodes, harmonics.checks, self.boundary_probes)
        )

        # The finer step has the same w_g, which so drops out of each difference.
        potential = picard.green(source)
        u = picard.w_g + potential
        finer = (
            data.alpha(fine_part)(w_fine + green.onto([fine.grid], members, green)(source))
            - data.f0[:, fine_part]
        )
        better = fine.onto([green.grid, self.samples, harmonics.checks], members, fine)(finer)
        at_nodes, at_samples, at_checks = better.split(
            [u.shape[1], len(self.samples), len(harmonics.checks)], dim=1
        )
        feedback = _feedback(picard.green, data.alpha(coarse_part), u, at_nodes - potential, picard.damping)
        errors = at_samples - green.onto([self.samples], members, green)(source - feedback)

        level = u.mean(dim=1, keepdim=True)
        seen, probed = (data.alpha(part)(level) - data.f0[:, part] for part in (fine_part, probe_part))
        interior = SAFETY * _rms(errors) + self._missed_source(fine, seen, probed)

        # Zero data have the solution zero, exactly.
        norm = _rms(u[:, : green.grid.inner]).clamp(min=torch.finfo(u.dtype).tiny)
        misfits = ((at_checks + w_checked - g_checked) / norm[:, None]).square() * harmonics.check_weights
        missed = _excess(w_probed - g_probed, _largest(w_checked - g_checked))
        misfits = misfits + (missed / norm)[:, None].square() / misfits.shape[1]
        return Estimate(interior / norm, misfits.sum(dim=1).sqrt(), misfits, u)

    def _missed_source(self, fine: Green, seen: Tensor, probed: Tensor) -> Tensor:
        """The potential of what the probes find of the source and no node does, as if spread evenly."""
        split = self.volume.split
        assert split is not None
        coefficients, many = split.polynomial(seen), len(seen) > FEW
        fitted = _largest(seen - split.sources.on_nodes(coefficients, fine.grid))

        def tabulate() -> list[Linear]:
            single = split.sources.replace(series=split.sources.series.float())
            return [single.at(block, many=many) for block in self.probes.float().split(_PROBES_AT_ONCE)]

        # Single precision hides only what is both narrower than a cell and a millionth of the source.
        scale = coefficients.abs().sum(dim=1, keepdim=True).clamp(min=torch.finfo(seen.dtype).tiny)
        scaled, allowed = (coefficients / scale).float(), fitted + _SINGLE * scale
        blocks = zip(self.derived(many, tabulate), probed.split(_PROBES_AT_ONCE, dim=1), strict=True)
        masses = [_excess(torch.addcmul(found, at(scaled), scale, value=-1), allowed) for at, found in blocks]
        exit_time: Tensor = self.derived("exit time", lambda: fine(torch.ones_like(seen[:1])).max())
        return torch.stack(masses).mean(dim=0) * exit_time


def _parts(point_sets: list[Tensor]) -> list[slice]:
    ends = torch.tensor([0, *map(len, point_sets)]).cumsum(0).tolist()
    return list(map(slice, ends, ends[1:]))


def _largest(values: Tensor) -> Tensor:
    return values.abs().amax(dim=1, keepdim=True)


def _rms(values: Tensor) -> Tensor:
    """Scaled first, since in single precision the squares of small values vanish."""
    largest = _largest(values).clamp(min=torch.finfo(values.dtype).tiny)
    return largest[:, 0] * (values / largest).square().mean(dim=1).sqrt()


def _excess(misfits: Tensor, seen: Tensor) -> Tensor:
    """The mean by which misfits at the probes exceed twice the largest that the fit itself saw."""
    return misfits.abs_().sub_(2 * seen).relu_().mean(dim=1)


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
