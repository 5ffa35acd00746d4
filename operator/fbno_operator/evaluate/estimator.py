"""An a posteriori error estimator, by defect correction (Stetter, 1978). It needs no reference.

One more Picard step is taken with a finer grid, the full rank and the exact alpha. How far that moves u
is the defect; solving the error's own equation e = defect + G(alpha(u + e) - alpha(u)) then amplifies
it as the problem does. What the finer step cannot see is added: the misfit at other boundary points, the
narrow features that the expressions show, and whatever else of the data probes find.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..bases import FEW, Box, Geometry, Linear
from ..frozen import Frozen, array, kept, tensor
from ..green import AdaptedGreen, Green, LinearMap, SubtractedPotential
from ..network import Pointwise
from .inputs import Inputs, SampledInputs
from .picard import Picard, rms, tangent
from .unresolved import UnresolvedFeatures, find_unresolved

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

    def over(self, shares: Tensor) -> Estimate:
        """Relative to these shares of the members' norms."""
        misfits = self.misfits / shares[:, None] ** 2
        return replace(
            self, interior=self.interior / shares, boundary=self.boundary / shares, misfits=misfits
        )

    @property
    def total(self) -> Tensor:
        return torch.hypot(self.interior, self.boundary).nan_to_num(nan=torch.inf, posinf=torch.inf)


class ErrorEstimator(Frozen, tag="error-estimator"):
    """What is stored for checking: a finer volume potential, and points that no grid holds."""

    volume: SubtractedPotential
    samples: Tensor
    """Where errors are measured."""
    probes: Tensor
    boundary_probes: Tensor

    @kept(2)
    def polynomial_at_probes(self, many: bool) -> list[Linear]:
        """For each block of probes, from the subtracted polynomial to its values there, in single precision."""
        sources = self.volume.subtraction.sources
        single = sources.replace(series=sources.series.float())
        return [single.at(block, many=many) for block in self.probes.float().split(_PROBES_AT_ONCE)]


class CheckMaps[Map](NamedTuple):
    """The linear maps that an estimate applies once to each member, the most rewarding as matrices first."""

    fine_green: Map
    """The finer G: at the coarse nodes, at the boundary checks, and where errors are measured."""
    green_to_fine: Map
    green_to_measured: Map
    poles_to_fine: Map
    poles_to_checks: Map
    poles_to_probes: Map


class ErrorCheck:
    """An estimator applied to one Green operator."""

    def __init__(self, estimator: ErrorEstimator, green: Green, box: Box) -> None:
        self.estimator, self.green, self.box, self._grid = estimator, green, box, estimator.volume.grid
        inner = [green.grid.nodes, self._grid.nodes, estimator.probes]
        outer = [green.harmonics.points, green.harmonics.checks, estimator.boundary_probes]
        # Where it reads f0 and g, in the user's coordinates. The operator's own points come first.
        self.source_points, self._source_parts = box.physical(torch.cat(inner)), _parts(inner)
        self.boundary_points, self._boundary_parts = box.physical(torch.cat(outer)), _parts(outer)
        # The error may be all within a few cells, so a grid with more nodes than there are samples measures it.
        self._measured_on_grid = len(self._grid.nodes) > _SAMPLED_NODES

    @cached_property
    def fine(self) -> Green:
        volume = self.estimator.volume
        whole = volume.replace(convolution=volume.convolution.whole(volume.grid))
        return AdaptedGreen(volume=whole, harmonics=self.green.harmonics)

    @cached_property
    def maps(self) -> CheckMaps[LinearMap]:
        green, poles, checks = self.green, self.green.harmonics.poles, self.green.harmonics.checks
        measured = self._grid if self._measured_on_grid else self.estimator.samples
        to_fine = green.onto([self._grid])
        return CheckMaps(
            self.fine.onto([green.grid, checks, measured]),
            to_fine,
            to_fine if self._measured_on_grid else green.onto([measured]),
            *map(poles.onto, (self._grid.nodes, checks, self.estimator.boundary_probes)),
        )

    def unresolved(
        self, inputs: Inputs, u: Tensor, widest: tuple[float, float] | None = None
    ) -> UnresolvedFeatures | None:
        """The narrow features that the estimate's own points can miss."""
        probes = self.estimator.boundary_probes
        return find_unresolved(inputs, self.box, self.green, self._grid, probes, u, widest)

    def estimate(
        self,
        maps: CheckMaps[Linear],
        picard: Picard,
        source: Tensor,
        w_g: Tensor,
        u: Tensor,
        data: SampledInputs,
        unresolved: UnresolvedFeatures | None,
    ) -> Estimate:
        """The error of u = w_g + G source, which came of `picard`, for `data` at this check's points."""
        green, (coarse_part, fine_part, probe_part) = self.green, self._source_parts
        _, g_checked, g_probed = (data.g[:, part] for part in self._boundary_parts)
        alpha = partial(data.alpha, self.source_points)

        # The finer step has the same w_g, which so drops out of each difference.
        potential = u - picard.w_g
        finer = alpha(fine_part)(maps.poles_to_fine(w_g) + maps.green_to_fine(source)) - data.f0[:, fine_part]
        ends = [u.shape[1], u.shape[1] + len(green.harmonics.checks)]
        at_nodes, at_checks, measured = maps.fine_green(finer).tensor_split(ends, dim=1)
        feedback = _feedback(picard.green, alpha(coarse_part), u, at_nodes - potential, picard.damping)
        errors = measured - maps.green_to_measured(source - feedback)
        if self._measured_on_grid:
            errors = errors[:, : self._grid.inner]

        level = u.mean(dim=1, keepdim=True)
        seen, probed = (alpha(part)(level) - data.f0[:, part] for part in (fine_part, probe_part))
        interior = SAFETY * rms(errors) + self._missed_source(seen, probed)

        # Zero data have the solution zero, exactly.
        norm = rms(u[:, : green.grid.inner]).clamp(min=torch.finfo(u.dtype).tiny)
        at_boundary = at_checks, maps.poles_to_checks(w_g) - g_checked, maps.poles_to_probes(w_g) - g_probed
        misfits = self._misfits(*(misfit / norm[:, None] for misfit in at_boundary))
        if unresolved:
            finer = finer + unresolved.source
            defect = self.fine.onto([green.grid]).transform(unresolved.source)
            # Masses are generous, and would take alpha far from u, so its slope stands for it.
            linear = partial(torch.mul, tangent(alpha(coarse_part), u))
            amplified = picard.green(_feedback(picard.green, linear, 0 * u, defect, picard.damping))
            interior = interior + SAFETY * rms(defect + amplified)
            misfits = misfits + (unresolved.boundary.sqrt() / norm[:, None]).square()
        return Estimate(interior / norm, misfits.sum(dim=1).sqrt(), misfits, u, (finer, source - feedback))

    def gradient_error(self, source: Tensor, w_g: Tensor, estimate: Estimate) -> Tensor:
        """The relative L2 error of the gradient of w_g + G source, from the estimate of its own."""
        green, box, grid = self.green, self.box, self._grid

        def norms(finer: Tensor, own: Tensor, source: Tensor, w_g: Tensor) -> Tensor:
            error = self.fine.solve(finer).gradient(grid) - green.solve(own).gradient(grid)
            whole = (green.solve(source) + green.harmonic(w_g)).gradient(grid)
            return torch.stack([rms((gradient @ box.matrix).flatten(1)) for gradient in (error, whole)])

        blocks = zip(*(rows.split(FEW) for rows in (*estimate.sources, source, w_g)), strict=True)
        inside, whole = torch.cat([norms(*block) for block in blocks], dim=1)
        # A misfit's waves are two spacings of the poles long, and fall off inward as fast as they turn.
        checks = box.physical(green.harmonics.checks)
        gaps = KDTree(array(checks)).query(array(checks), 2)[0][:, 1]
        waves = checks.new_tensor(_WAVES_PER_GAP / gaps)
        boundary = (estimate.misfits @ waves.square() / checks.shape[1]).sqrt() * rms(estimate.u)
        return torch.div(
            torch.hypot(SAFETY * inside, boundary), whole.clamp(min=torch.finfo(whole.dtype).tiny)
        )

    def _misfits(self, potential: Tensor, checked: Tensor, probed: Tensor) -> Tensor:
        """A term for each check, from the misfits of G's part and of w_g there, and of w_g at the probes.

        The two parts may cancel, so the probes only say how far the checks read low, and what they miss outright.
        """
        weights = self.green.harmonics.check_weights
        low = (self._around(probed.square()) @ weights) / (checked.square() @ weights)
        missed = self._around(_excess(probed, _largest(checked)).square_())
        correction = low.nan_to_num(1).clamp(1, _LOW_READING**2)[:, None]
        return ((potential + checked).square() * correction + missed) * weights

    @cached_property
    def _nearest_checks(self) -> tuple[Tensor, Tensor]:
        """For each boundary probe its nearest check, and for each check the number of such probes."""
        checks = self.green.harmonics.checks
        nearest = KDTree(array(checks)).query(array(self.estimator.boundary_probes))[1]
        indices = torch.as_tensor(nearest, device=checks.device)
        return indices, indices.bincount(minlength=len(checks)).clamp(min=1)

    @cached_property
    def _longest_exit_time(self) -> Tensor:
        return self.fine.solve(torch.ones_like(self._grid.nodes.T[:1])).on(self._grid).max()

    def _around(self, values: Tensor) -> Tensor:
        """For each check, the mean of values at the boundary probes that are nearest to it."""
        nearest, counts = self._nearest_checks
        return values.new_zeros(len(values), len(counts)).index_add_(1, nearest, values) / counts

    def _missed_source(self, seen: Tensor, probed: Tensor) -> Tensor:
        """The potential of what the probes find of the source and no node does, as if spread evenly."""
        subtraction = self.estimator.volume.subtraction
        coefficients, tables = (
            subtraction.polynomial(seen),
            self.estimator.polynomial_at_probes(len(seen) > FEW),
        )
        fitted = _largest(seen - subtraction.sources.on_nodes(coefficients, self._grid))
        # Single precision hides only what is both narrower than a cell and a millionth of the source.
        scale = coefficients.abs().sum(dim=1, keepdim=True).clamp(min=torch.finfo(seen.dtype).tiny)
        scaled, allowed = (coefficients / scale).float(), fitted + _SINGLE * scale
        blocks = zip(tables, probed.split(_PROBES_AT_ONCE, dim=1), strict=True)
        misfits = (torch.addcmul(found, at(scaled), scale, value=-1) for at, found in blocks)
        masses = [_excess(misfit, allowed).mean(dim=1) for misfit in misfits]
        return torch.stack(masses).mean(dim=0) * self._longest_exit_time


def _parts(point_sets: list[Tensor]) -> list[slice]:
    ends = torch.tensor([0, *map(len, point_sets)]).cumsum(0).tolist()
    return list(map(slice, ends[:-1], ends[1:], strict=True))


def _largest(values: Tensor) -> Tensor:
    return values.abs().amax(dim=1, keepdim=True)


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


def make_estimator(geometry: Geometry, volume: SubtractedPotential) -> ErrorEstimator:
    return ErrorEstimator(
        volume=volume,
        samples=tensor(geometry.interior(_SAMPLES, seed=1)),
        probes=tensor(geometry.interior(_PROBES, seed=2)),
        boundary_probes=tensor(geometry.boundary(_BOUNDARY_PROBES, seed=3).points / geometry.widths),
    )
