"""The error estimate on a grid. The finer step has a grid of its own, and subtracts a polynomial of its own."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial, reduce

import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..bases import FEW, Box, Geometry, Linear, Nodes
from ..frozen import array, kept
from ..green import AdaptedGreen, Green, LinearMap, SubtractedPotential, largest
from .estimator import (
    BOUNDARY_PROBES,
    PROBES,
    SAFETY,
    SAMPLES,
    ErrorCheck,
    ErrorEstimator,
    Estimate,
    Maps,
    feedback,
    probing_levels,
)
from .inputs import Inputs, SampledInputs
from .picard import Picard, rms, tangent
from .unresolved import UnresolvedFeatures, find_unresolved

_LOW_READING = 4  # the most by which checks are corrected; beyond that, the probes count for themselves
_SAMPLED_NODES = 3000  # on a finer grid, the samples would leave more than two cells between them
_CELLS_ACROSS = 1.5  # a feature this many cells wide has nodes on it, wherever it lies
_PROBES_AT_ONCE = 2048  # so that their arrays stay in cache
_SINGLE = 3 * torch.finfo(torch.float32).eps


class GridEstimator(ErrorEstimator, tag="error-estimator"):
    volume: SubtractedPotential

    def applied_to(self, green: Green, box: Box) -> GridCheck:
        return GridCheck(self, green, box)

    @kept(2)
    def polynomial_at_probes(self, many: bool) -> list[Linear]:
        """For each block of probes, from the subtracted polynomial to its values there, in single precision."""
        sources = self.volume.subtraction.sources
        single = sources.replace(series=sources.series.float())
        return [single.at(block, many=many) for block in self.probes.float().split(_PROBES_AT_ONCE)]


class GridCheck(ErrorCheck):
    def __init__(self, estimator: GridEstimator, green: Green, box: Box) -> None:
        self.estimator, self._grid, fit = estimator, estimator.volume.grid, green.harmonics
        inner = [green.grid.nodes, self._grid.nodes, estimator.probes]
        super().__init__(green, box, inner, [fit.points, fit.checks, estimator.boundary_probes])
        # The error may be all within a few cells, so a grid with more nodes than there are samples measures it.
        self._measured_on_grid = len(self._grid.nodes) > _SAMPLED_NODES

    @cached_property
    def fine(self) -> Green:
        volume = self.estimator.volume
        whole = volume.replace(convolution=volume.convolution.whole(volume.grid))
        return AdaptedGreen(volume=whole, harmonics=self.green.harmonics)

    @cached_property
    def maps(self) -> Mapping[str, LinearMap]:
        green, poles, checks = self.green, self.green.harmonics.poles, self.green.harmonics.checks
        measured = self._grid if self._measured_on_grid else self.estimator.samples
        to_fine = green.onto([self._grid])
        return {
            "fine_green": self.fine.onto([green.grid, checks, measured]),
            "green_to_fine": to_fine,
            "green_to_measured": to_fine if self._measured_on_grid else green.onto([measured]),
            "poles_to_fine": poles.onto(self._grid.nodes),
            "poles_to_checks": poles.onto(checks),
            "poles_to_probes": poles.onto(self.estimator.boundary_probes),
        }

    def unresolved(
        self, inputs: Inputs, u: Tensor, widest: tuple[float, float] | None = None
    ) -> UnresolvedFeatures | None:
        """With `widest`, the features below those two widths: inside, and on the boundary."""
        seen, on_boundary = widest or (seen_width(self.box, self._grid.shape), torch.inf)
        watched = torch.cat([self.green.harmonics.checks, self.estimator.boundary_probes])
        return find_unresolved(
            inputs, self.box, self.green, u, lambda _: seen, self._grid, watched, on_boundary
        )

    def estimate(
        self,
        maps: Maps,
        picard: Picard,
        source: Tensor,
        w_g: Tensor,
        u: Tensor,
        data: SampledInputs,
        unresolved: UnresolvedFeatures | None,
        gain: Tensor | None = None,
    ) -> Estimate:
        green, (coarse_part, fine_part, probe_part) = self.green, self._source_parts
        _, g_checked, g_probed = (data.g[:, part] for part in self._boundary_parts)
        alpha = partial(data.alpha, self.source_points)

        # The finer step has the same w_g, which so drops out of each difference.
        potential = u - picard.w_g
        finer = (
            alpha(fine_part)(maps["poles_to_fine"](w_g) + maps["green_to_fine"](source))
            - data.f0[:, fine_part]
        )
        ends = [u.shape[1], u.shape[1] + len(green.harmonics.checks)]
        at_nodes, at_checks, measured = maps["fine_green"](finer).tensor_split(ends, dim=1)
        reacted, _ = feedback(picard.green, alpha(coarse_part), u, at_nodes - potential, picard.damping)
        errors = measured - maps["green_to_measured"](source - reacted)
        if self._measured_on_grid:
            errors = errors[:, : self._grid.inner]

        missed = (
            self._missed_source(*(alpha(part)(level) - data.f0[:, part] for part in (fine_part, probe_part)))
            for level in probing_levels(data, u, u.mean(dim=1, keepdim=True))
        )
        interior = SAFETY * rms(errors) + reduce(torch.maximum, missed)

        # Zero data have the solution zero, exactly.
        norm = rms(u[:, : green.grid.inner]).clamp(min=torch.finfo(u.dtype).tiny)
        at_boundary = (
            at_checks,
            maps["poles_to_checks"](w_g) - g_checked,
            maps["poles_to_probes"](w_g) - g_probed,
        )
        misfits = self._misfits(*(misfit / norm[:, None] for misfit in at_boundary))
        if unresolved:
            finer = finer + unresolved.source
            defect = self.fine.onto([green.grid]).transform(unresolved.source)
            # Masses are generous, and would take alpha far from u, so its slope stands for it.
            linear = partial(torch.mul, tangent(alpha(coarse_part), u))
            interior = interior + SAFETY * rms(
                feedback(picard.green, linear, 0 * u, defect, picard.damping)[1]
            )
            misfits = misfits + (unresolved.boundary.sqrt() / norm[:, None]).square()
        sources = finer, source - reacted
        return Estimate(interior / norm, misfits.sum(dim=1).sqrt(), norm, lambda: misfits, lambda: sources)

    @property
    def _gradient_nodes(self) -> Nodes:
        return self._grid

    def _misfits(self, potential: Tensor, checked: Tensor, probed: Tensor) -> Tensor:
        """A term for each check, from the misfits of G's part and of w_g there, and of w_g at the probes.

        The two parts may cancel, so the probes only say how far the checks read low, and what they miss outright.
        """
        weights = self.green.harmonics.check_weights
        low = (self._around(probed.square()) @ weights) / (checked.square() @ weights)
        missed = self._around(_excess(probed, largest(checked)).square_())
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
        fitted = largest(seen - subtraction.sources.on_nodes(coefficients, self._grid))
        # Single precision hides only what is both narrower than a cell and a millionth of the source.
        scale = coefficients.abs().sum(dim=1, keepdim=True).clamp(min=torch.finfo(seen.dtype).tiny)
        scaled, allowed = (coefficients / scale).float(), fitted + _SINGLE * scale
        blocks = zip(tables, probed.split(_PROBES_AT_ONCE, dim=1), strict=True)
        misfits = (torch.addcmul(found, at(scaled), scale, value=-1) for at, found in blocks)
        masses = [_excess(misfit, allowed).mean(dim=1) for misfit in misfits]
        return torch.stack(masses).mean(dim=0) * self._longest_exit_time


def _excess(misfits: Tensor, seen: Tensor) -> Tensor:
    """By how much misfits at the probes exceed twice the largest that the fit itself saw."""
    return misfits.abs_().sub_(2 * seen).relu_()


def seen_width(box: Box, shape: Sequence[int]) -> float:
    """Of the narrowest feature that a grid is sure to see, in the user's units."""
    sides = 2 * box.matrix.inverse().norm(dim=0) / box.matrix.new_tensor(shape)
    return _CELLS_ACROSS * float(sides.max())


def make_grid_estimator(geometry: Geometry, volume: SubtractedPotential) -> GridEstimator:
    return GridEstimator(
        volume=volume,
        samples=geometry.tensor(geometry.interior(SAMPLES, seed=1)),
        probes=geometry.tensor(geometry.interior(PROBES, seed=2)),
        boundary_probes=geometry.tensor(geometry.boundary(BOUNDARY_PROBES, seed=3).points / geometry.widths),
    )
