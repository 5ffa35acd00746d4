"""The error of an evaluation, from its own inputs and with no reference.

One more Picard step is taken with a finer grid, the full rank and the exact alpha. How far that moves u
is the defect; solving the error's own equation e = defect + G(alpha(u + e) - alpha(u)) then amplifies
it as the problem does. What the finer step cannot see is added: the misfit at other boundary points, the
narrow features that the expressions show, and whatever else of the data probes find.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from scipy.spatial import KDTree
from torch import Tensor

from .box import Box, Geometry
from .dense import Linear
from .green import Green, Volume
from .harmonic import Harmonics
from .inputs import Inputs
from .narrow import Unseen, unseen
from .picard import Picard, tangent
from .reaction import Pointwise
from .stored import Stored, array, tensor
from .tensor_basis import FEW

# The finer step has an error too, which this factor covers if it is under half of the coarse one.
SAFETY = 2.0
_SAMPLES, _PROBES, _BOUNDARY_PROBES = 1500, 32_768, 8192
_LOW_READING = 4  # the most by which checks are corrected; beyond that, the probes count for themselves
_SAMPLED_NODES = 3000  # on a finer grid, the samples would leave more than two cells between them
_WAVES_PER_GAP = 2.0  # a misfit's gradient over its size, times the distance between two checks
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
    sources: tuple[Tensor, Tensor]
    """The error inside is the finer G of the first, less the operator's own G of the second."""

    def over(self, shares: Tensor) -> "Estimate":
        """Relative to these shares of the members' norms."""
        misfits = self.misfits / shares[:, None] ** 2
        return replace(
            self, interior=self.interior / shares, boundary=self.boundary / shares, misfits=misfits
        )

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
    unseen: Unseen | None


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

    def fine(self, green: Green) -> Green:
        def make() -> Green:
            volume = self.volume.replace(convolution=self.volume.convolution.whole(self.volume.grid))
            return green.replace(volume=volume, modes=None, wavelets=None)

        return green.derived(self, make)

    def unseen(
        self, green: Green, inputs: Inputs, box: Box, u: Tensor, widest: tuple[float, float] | None = None
    ) -> Unseen | None:
        """The narrow features that the estimate's own points can miss."""
        return unseen(inputs, box, green, self.volume.grid, self.boundary_probes, u, widest)

    def estimate(
        self,
        green: Green,
        picard: Picard,
        source: Tensor,
        w_g: Tensor,
        u: Tensor,
        data: Samples,
        members: float = 0,
    ) -> Estimate:
        """The error of u = w_g + G source, which came from `green` by `picard`. `members` are checked in all."""
        harmonics, members = green.harmonics, max(members, len(source))
        fine = self.fine(green)
        coarse_part, fine_part, probe_part = _parts(self.source_points(green))
        _, g_checked, g_probed = (data.g[:, part] for part in _parts(self.boundary_points(green)))
        w_fine, w_checked, w_probed = (
            harmonics.poles.onto(points, members, fine)(w_g)
            for points in (fine.grid.nodes, harmonics.checks, self.boundary_probes)
        )

        # The finer step has the same w_g, which so drops out of each difference.
        potential = u - picard.w_g
        finer = (
            data.alpha(fine_part)(w_fine + green.onto([fine.grid], members, green)(source))
            - data.f0[:, fine_part]
        )
        # The error may be all within a few cells, so a grid with more nodes than there are samples measures it.
        where = fine.grid if len(fine.grid.nodes) > _SAMPLED_NODES else self.samples
        better = fine.onto([green.grid, harmonics.checks, where], members, fine)(finer)
        at_nodes, at_checks, measured = better.tensor_split(
            [u.shape[1], u.shape[1] + len(harmonics.checks)], dim=1
        )
        feedback = _feedback(picard.green, data.alpha(coarse_part), u, at_nodes - potential, picard.damping)
        errors = measured - green.onto([where], members, green)(source - feedback)
        if where is fine.grid:
            errors = errors[:, : fine.grid.inner]

        level = u.mean(dim=1, keepdim=True)
        seen, probed = (data.alpha(part)(level) - data.f0[:, part] for part in (fine_part, probe_part))
        interior = SAFETY * rms(errors) + self._missed_source(fine, seen, probed)

        # Zero data have the solution zero, exactly.
        norm = rms(u[:, : green.grid.inner]).clamp(min=torch.finfo(u.dtype).tiny)
        misfits = self._misfits(
            harmonics, *(m / norm[:, None] for m in (at_checks, w_checked - g_checked, w_probed - g_probed))
        )
        if data.unseen:
            finer = finer + data.unseen.source
            defect = fine.onto([green.grid], 0, fine)(data.unseen.source)
            # Masses are generous, and would take alpha far from u, so its slope stands for it.
            linear = partial(torch.mul, tangent(data.alpha(coarse_part), u))
            unseen_error = defect + picard.green(
                _feedback(picard.green, linear, 0 * u, defect, picard.damping)
            )
            interior = interior + SAFETY * rms(unseen_error)
            misfits = misfits + (data.unseen.boundary.sqrt() / norm[:, None]).square()
        return Estimate(interior / norm, misfits.sum(dim=1).sqrt(), misfits, u, (finer, source - feedback))

    def gradient_error(
        self, green: Green, box: Box, source: Tensor, w_g: Tensor, estimate: Estimate
    ) -> Tensor:
        """The relative L2 error of the gradient of w_g + G source, from the estimate of its own."""
        fine = self.fine(green)

        def norms(finer: Tensor, own: Tensor, source: Tensor, w_g: Tensor) -> Tensor:
            error = fine.gradient(fine.field(finer), fine.grid) - green.gradient(green.field(own), fine.grid)
            whole = green.gradient(green.field(source).plus(w_g), fine.grid)
            return torch.stack([rms((gradient @ box.matrix).flatten(1)) for gradient in (error, whole)])

        blocks = zip(*(rows.split(FEW) for rows in (*estimate.sources, source, w_g)), strict=True)
        inside, whole = torch.cat([norms(*block) for block in blocks], dim=1)
        # A misfit's waves are two spacings of the poles long, and fall off inward as fast as they turn.
        checks = box.physical(green.harmonics.checks)
        gaps = KDTree(array(checks)).query(array(checks), 2)[0][:, 1]
        waves = checks.new_tensor(_WAVES_PER_GAP / gaps)
        boundary = (estimate.misfits @ waves.square() / checks.shape[1]).sqrt() * rms(estimate.u)
        error: Tensor = torch.hypot(SAFETY * inside, boundary) / whole.clamp(
            min=torch.finfo(whole.dtype).tiny
        )
        return error

    def _misfits(self, harmonics: Harmonics, potential: Tensor, checked: Tensor, probed: Tensor) -> Tensor:
        """A term for each check, from the misfits of G's part and of w_g there, and of w_g at the probes.

        The two parts may cancel, so the probes only say how far the checks read low, and what they miss outright.
        """
        weights = harmonics.check_weights
        low = (self._around(harmonics, probed.square()) @ weights) / (checked.square() @ weights)
        missed = self._around(harmonics, _excess(probed, _largest(checked)).square_())
        return (
            (potential + checked).square() * low.nan_to_num(1).clamp(1, _LOW_READING**2)[:, None] + missed
        ) * weights

    def _around(self, harmonics: Harmonics, values: Tensor) -> Tensor:
        """For each check, the mean of values at the boundary probes that are nearest to it."""

        def cells() -> tuple[Tensor, Tensor]:
            nearest = KDTree(array(harmonics.checks)).query(array(self.boundary_probes))[1]
            owners = torch.as_tensor(nearest, device=values.device)
            return owners, owners.bincount(minlength=len(harmonics.checks)).clamp(min=1)

        owners, counts = self.derived(harmonics, cells)
        return values.new_zeros(len(values), len(counts)).index_add_(1, owners, values) / counts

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
        misfits = (torch.addcmul(found, at(scaled), scale, value=-1) for at, found in blocks)
        masses = [_excess(misfit, allowed).mean(dim=1) for misfit in misfits]
        exit_time: Tensor = self.derived("exit time", lambda: fine(torch.ones_like(seen[:1])).max())
        return torch.stack(masses).mean(dim=0) * exit_time


def _parts(point_sets: list[Tensor]) -> list[slice]:
    ends = torch.tensor([0, *map(len, point_sets)]).cumsum(0).tolist()
    return list(map(slice, ends, ends[1:]))


def _largest(values: Tensor) -> Tensor:
    return values.abs().amax(dim=1, keepdim=True)


def rms(values: Tensor) -> Tensor:
    """Scaled first, since in single precision the squares of small values vanish."""
    largest = _largest(values).clamp(min=torch.finfo(values.dtype).tiny)
    return largest[:, 0] * (values / largest).square().mean(dim=1).sqrt()


def _excess(misfits: Tensor, seen: Tensor) -> Tensor:
    """By how much misfits at the probes exceed twice the largest that the fit itself saw."""
    return misfits.abs_().sub_(2 * seen).relu_()


def _feedback(green: Linear, alpha: Pointwise, u: Tensor, defect: Tensor, damping: float) -> Tensor:
    """alpha(u + e) - alpha(u), where e = defect + G of that. NaN for a member whose e does not settle."""
    base, source, error = alpha(u), torch.zeros_like(u), defect
    # Increments this small are rounding, and their ratio means nothing.
    noise = 1e3 * torch.finfo(u.dtype).eps * rms(u)
    before, settled = rms(defect), torch.zeros(len(u), dtype=torch.bool, device=u.device)
    for step in range(int(400 / damping)):
        source = torch.lerp(source, alpha(u + error) - base, damping)
        previous, error = error, defect + green(source)
        change = rms(error - previous)
        ratio, before = change / before, change
        # The first increment of a rough defect says little about the later ones.
        settled |= (change <= noise) | ((change * ratio <= 0.1 * (1 - ratio) * rms(error)) & (step > 0))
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
