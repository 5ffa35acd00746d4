"""The error estimate on scattered nodes, whose finer level is the same nodes and half as many again.

So the finer step needs only the equation's residual, which is small and can be taken in single precision. A norm
over many points is that of a few random projections, a *sketch*, whose matrix has as few columns.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from fbno_problem import Array
from fbno_problem.screening import has_kinks

from ..bases import Box, Geometry, Interpolation, Nodes, Patch, WeightedNodes, quadrature
from ..frozen import array, kept
from ..green import AdaptedGreen, Green, KernelGreen, KernelPotential, LinearMap, largest
from ..network import Pointwise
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

_MISFIT_SKETCH = 64  # columns, so that the norm reads a third too low once in 100,000 times
_SKETCH_MARGIN = 1.15
_PROBE_SKETCH = 32  # likewise, it reads under a half once in 200,000 times
_SAMPLES_PER_PATCH, _PROBES_PER_CLOUD = 100, 512
_PROBES_PER_ORTHANT = 6  # within the width of a feature, whose mass they then measure
_PROBES_AT_ONCE = 1024
# Of g's largest misfit at the further nodes: the share that their interpolant may miss, and how much larger it
# may be between them without any feature there.
_UNSEEN_OF_G, _BETWEEN_NODES = 0.1, 2.0
_WEAK = 1.5  # a bound on the amplification that is no larger stands for the solution of the error's equation


class NestedEstimator(ErrorEstimator, tag="nested-estimator"):
    """The first nodes of `volume` and of `boundary` are the operator's own."""

    volume: KernelPotential
    weights: Tensor
    """Of those nodes."""
    sample_weights: Tensor
    probe_weights: Tensor
    boundary: Interpolation
    coarse: KernelPotential
    """A few even nodes, which suffice to tell how much a source at the probes moves u."""

    @kept()
    def applied_to(self, green: Green, box: Box) -> NestedCheck:
        assert isinstance(green, KernelGreen)
        return NestedCheck(self, green, box)


class NestedCheck(ErrorCheck):
    green: KernelGreen

    def __init__(self, estimator: NestedEstimator, green: KernelGreen, box: Box) -> None:
        self.estimator, nodes = estimator, estimator.volume.grid.nodes
        self._nodes = WeightedNodes(nodes=nodes, weights=estimator.weights)
        self._probes = WeightedNodes(nodes=estimator.probes, weights=estimator.probe_weights)
        self._watched = torch.cat([green.harmonics.checks, estimator.boundary_probes])
        self._own = len(green.grid.nodes)
        super().__init__(green, box, [nodes, estimator.probes], [estimator.boundary.nodes, self._watched])

    def sample(self, inputs: Inputs, probed: bool = True) -> SampledInputs:
        """Smooth data hide nothing for the probes to find."""
        points, boundary = self.source_points, self.boundary_points
        outer = self._boundary_parts[0] if inputs.smooth(on_boundary=True) else slice(None)
        count = self.samples_for(inputs) if probed else len(self._nodes.nodes)
        return inputs.at(points[:count], boundary[outer], (len(points), len(boundary)))

    def samples_for(self, inputs: Inputs) -> int:
        return len(self._nodes.nodes if inputs.smooth(on_boundary=False) else self.source_points)

    @cached_property
    def fine(self) -> Green:
        return AdaptedGreen(volume=self.estimator.volume, harmonics=self.green.harmonics)

    @cached_property
    def maps(self) -> Mapping[str, LinearMap]:
        green, further = self.green, Nodes(nodes=self._nodes.nodes[self._own :])
        to_further = green.onto([further])
        return {
            "rough_step": green.step.rough,
            "to_further": to_further,
            "rough_to_further": to_further.rough,
            "rough_fine_step": self.fine.step.rough,
            "extension": green.extension_onto(further.nodes),
        }

    def solution(
        self, maps: Maps, picard: Picard, source: Tensor, w_g: Tensor, rough: bool = False
    ) -> Tensor:
        own, further = (
            (maps["rough_step"], maps["rough_to_further"]) if rough else (picard.green, maps["to_further"])
        )
        u = torch.cat([own(source), further(source)], dim=1)
        u[:, : self._own] += picard.w_g
        u[:, self._own :] += maps["extension"](w_g)
        return u

    def unresolved(self, inputs: Inputs, u: Tensor) -> UnresolvedFeatures | None:
        seen, probed = (
            partial(seen_by_nodes, self._nodes, self.box),
            partial(_seen_by_probes, self._probes, self.box),
        )
        return find_unresolved(
            inputs, self.box, self.green, u, seen, self._probes, self._watched, probed=probed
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
        own, nodes, (at_nodes, at_probes) = self._own, self._nodes, self._source_parts
        alpha = partial(data.alpha, self.source_points)
        residual = alpha(at_nodes)(u) - data.f0[:, at_nodes]
        residual[:, :own] -= source
        residual[:, own:].addmm_(source, self._prolongation, alpha=-1)
        errors = maps["rough_fine_step"](residual)
        at_further, of_g, unseen = self._misfit_of_g(w_g, data.g)
        errors.addmm_(at_further, self._further_g_to_nodes)
        # By the maximum principle, the rest of g's misfit does no more than a constant of its largest size.
        errors += unseen.copysign(nodes.mean(errors))[:, None]
        step, reaction, u_own = maps["rough_step"], alpha(slice(own)), u[:, :own]
        interior = rms(errors, nodes) * (1 if gain is None else gain)
        reacted = source.new_zeros(()).expand_as(source)
        strong = torch.ones_like(interior, dtype=torch.bool) if gain is None else ~(gain <= _WEAK)
        if strong.any():  # without `gain`, alpha may have a row for each member, and then all are taken
            own_reacted, at_own = feedback(
                step, reaction, u_own[strong], errors[strong, :own], picard.damping
            )
            at_others = errors[strong, own:] + maps["rough_to_further"](own_reacted)
            interior[strong] = rms(torch.cat([at_own, at_others], dim=1), nodes)
            reacted = reacted.index_put((strong,), own_reacted)

        interior = interior * self._for_slow_convergence(data)
        probed = data.f0.shape[1] > at_nodes.stop
        if probed or unresolved:
            missed = torch.zeros_like(interior)
            for level in probing_levels(data, u, nodes.mean(u)[:, None]) if probed else ():
                of_probes, of_nodes = self._probe_sketch
                seen, found = (alpha(part)(level) - data.f0[:, part] for part in (at_nodes, at_probes))
                missed = torch.maximum(missed, rms(found @ of_probes - seen @ of_nodes))
            if unresolved:
                missed += rms(unresolved.source @ self._probe_sketch[0])
            interior = interior + missed * self._amplification(step, reaction, u_own, picard.damping)

        # Zero data have the solution zero, exactly.
        norms = rms(u, nodes).clamp(min=torch.finfo(u.dtype).tiny)
        of_source, of_w_g = self._misfit_sketch
        sketches = torch.addmm(w_g @ of_w_g, source, of_source).view(len(u), 2, -1)
        boundary = _SKETCH_MARGIN * rms(sketches).amax(dim=1) / norms
        if unresolved:
            boundary = torch.hypot(boundary, unresolved.boundary.sum(dim=1).sqrt() / norms)

        def misfits() -> Tensor:
            fit, green = self.green.harmonics, self.green
            functions = green.solve(source) + green.harmonic(w_g)
            misfit = (functions.at(fit.checks) - w_g @ green.interpolated(fit.checks)) / norms[:, None]
            return (misfit.square() + (of_g / norms).square()[:, None]) * fit.check_weights

        def sources() -> tuple[Tensor, Tensor]:
            return residual, -reacted

        return Estimate(SAFETY * interior / norms, boundary, norms, misfits, sources)

    def _for_slow_convergence(self, data: SampledInputs) -> float:
        """A further safety factor where alpha(u) may be singular, which no probe sees, since none knows u.

        The error then falls only as the square of the nodes' spacing, and the finer level shares most of it.
        """
        problem = data.inputs.problem
        if not data.depends_on_u:
            return 1.0
        kinked = not data.monomials and has_kinks(problem.alpha, "u")
        peaked = any(self.estimator.volume.interpolation.kernel.envelopes)
        if not (kinked or peaked or self.green.is_singular_on(problem.domain)):
            return 1.0
        shared: float = (self._own / len(self._nodes.nodes)) ** (2 / problem.dimension)
        return 1 / (1 - shared)

    @property
    def _gradient_nodes(self) -> Nodes:
        return WeightedNodes(nodes=self.estimator.samples, weights=self.estimator.sample_weights)

    @cached_property
    def _prolongation(self) -> Tensor:
        return self.estimator.volume.interpolation.prolongation(self._own)

    def _misfit_of_g(self, w_g: Tensor, g: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """g less its interpolant: at the further nodes, its largest size, and how much of that they do not show."""
        own, nodes = len(self.green.boundary), len(self.estimator.boundary)
        at_further = torch.addmm(g[:, own:nodes], w_g, self._g_at_further, alpha=-1)
        seen = anywhere = largest(at_further)[:, 0]
        if g.shape[1] > nodes:
            anywhere = seen.maximum(
                largest(torch.addmm(g[:, nodes:], w_g, self._g_at_watched, alpha=-1))[:, 0]
            )
        return at_further, anywhere, _UNSEEN_OF_G * seen + (anywhere - _BETWEEN_NODES * seen).relu()

    @cached_property
    def _further_g_to_nodes(self) -> Tensor:
        """From values at the boundary's further nodes, and zeros at its own, to their harmonic extension."""
        green, fit = self.green, self.green.harmonics
        cardinal = self.estimator.boundary.matrix(fit.points)[len(green.boundary) :]
        return fit.poles.forward(fit.strengths(cardinal @ fit.analysis), self._nodes.nodes)

    @cached_property
    def _g_at_further(self) -> Tensor:
        return self.green.interpolated(self.estimator.boundary.nodes[len(self.green.boundary) :])

    @cached_property
    def _g_at_watched(self) -> Tensor:
        return self.green.interpolated(self._watched)

    @cached_property
    def _misfit_sketch(self) -> tuple[Tensor, Tensor]:
        """Two sketches of the error that the boundary fit causes: by its checks, and by the probes between them."""
        fit, probes = self.green.harmonics, self.estimator.boundary_probes
        probes = probes[:: max(len(probes) // len(fit.checks), 1)]
        nearest = KDTree(array(fit.checks)).query(array(probes))[1]
        weights = array(fit.check_weights)
        shared = (weights / np.maximum(np.bincount(nearest, minlength=len(weights)), 1))[nearest]
        sketches = (
            probes.new_tensor(_signs(len(w), _MISFIT_SKETCH) * np.sqrt(w)[:, None]) for w in (weights, shared)
        )
        return self.green.misfit_moments(torch.cat([fit.checks, probes]), torch.block_diag(*sketches))

    @cached_property
    def _coarse(self) -> Green:
        return AdaptedGreen(volume=self.estimator.coarse, harmonics=self.green.harmonics)

    @cached_property
    def _probe_sketch(self) -> tuple[Tensor, Tensor]:
        """From a source at the probes, and from its interpolant's values at the nodes, to a sketch of G source.

        G is symmetric, so its columns are G of white noise. Noise at the probes stands for the waves that are
        too short for the coarse nodes; G divides those by their wavenumber's square.
        """
        probes, box, coarse = self._probes, self.box, self._coarse
        fine, like, d = self.estimator.volume.interpolation, probes.nodes, len(box.widths)
        cells = probes.gathered(coarse.grid.nodes, box.widths).weights
        noise = (
            like.new_tensor(_signs(len(cells), _PROBE_SKETCH)).T / cells.clamp(min=0.5 / len(cells)).sqrt()
        )
        tests = (coarse.solve(noise).at(like) * probes.weights).T
        spacing = (probes.weights * len(like) / len(fine) * (2 * box.widths).prod()) ** (1 / d)
        short = box.scale * (spacing / (2 * math.pi)) ** 2 * probes.weights.sqrt()
        tests += like.new_tensor(_signs(len(like), _PROBE_SKETCH)) * short[:, None]
        blocks = zip(like.split(_PROBES_AT_ONCE), tests.split(_PROBES_AT_ONCE), strict=True)
        moments = torch.stack([some.T @ fine.kernel(block, fine.nodes) for block, some in blocks]).sum(dim=0)
        return tests, fine.coefficients(moments).T

    @cached_property
    def _exit_time(self) -> Tensor:
        return self._coarse.solve(torch.ones_like(self._coarse.grid.nodes.T[:1])).at(self.green.grid.nodes)

    def _amplification(self, step: Pointwise, alpha: Pointwise, u: Tensor, damping: float) -> Tensor:
        """By how much each member's linearised equation enlarges the smoothest defect; at least 1."""
        smoothest = self._exit_time.expand_as(u)
        error = feedback(step, partial(torch.mul, tangent(alpha, u)), 0 * u, smoothest, damping)[1]
        return (rms(error) / rms(smoothest)).clamp(min=1)


def seen_by_nodes(nodes: Nodes, box: Box, centres: Array) -> Array:
    """The least width of a feature at each centre that holds more nodes than a simplex has corners."""
    return np.asarray(nodes.tree(box).query(centres, [centres.shape[1] + 2])[0][:, 0])


def _seen_by_probes(probes: Nodes, box: Box, centres: Array) -> Array:
    return np.asarray(probes.tree(box).query(centres, [_PROBES_PER_ORTHANT * 2 ** centres.shape[1]])[0][:, 0])


def _signs(rows: int, columns: int) -> Array:
    return np.random.default_rng(rows).choice(np.array([-1.0, 1.0]), (rows, columns))


class NestedPoints:
    """The samples and the probes of one build, which all its levels share."""

    def __init__(self, geometry: Geometry, patches: Sequence[Patch], spots: Sequence[Patch]) -> None:
        """Each patch gets two clouds of probes, and each of the `spots` one."""
        self._geometry = geometry
        self._samples = quadrature(geometry, SAMPLES, patches, _SAMPLES_PER_PATCH, seed=1)
        self._probes = quadrature(geometry, PROBES, [*patches, *patches, *spots], _PROBES_PER_CLOUD, seed=2)
        self._boundary = geometry.tensor(geometry.boundary(BOUNDARY_PROBES, seed=3).points / geometry.widths)

    def estimator(
        self, fine: Interpolation, boundary: Interpolation, coarse: Interpolation
    ) -> NestedEstimator:
        box = self._geometry.box
        return NestedEstimator(
            volume=KernelPotential.of(fine, box.scale),
            weights=self._probes.gathered(fine.nodes, box.widths).weights,
            samples=self._samples.nodes,
            sample_weights=self._samples.weights,
            probes=self._probes.nodes,
            probe_weights=self._probes.weights,
            boundary_probes=self._boundary,
            boundary=boundary,
            coarse=KernelPotential.of(coarse, box.scale),
        )
