"""An a posteriori error estimator, by defect correction (Stetter, 1978). It needs no reference.

One more Picard step is taken with finer nodes, the full rank and the exact alpha. How far that moves u
is the defect; solving the error's own equation e = defect + G(alpha(u + e) - alpha(u)) then amplifies
it as the problem does. What the finer step cannot see is added: the misfit at other boundary points, the
narrow features that the expressions show, and whatever else of the data probes find.

This file has what all estimators share. grid_check.py has the one for grids, and nested_check.py the one for
scattered nodes.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..bases import Box, Linear, Nodes
from ..frozen import Frozen, array
from ..green import Green, LinearMap, VolumePotential
from ..network import Pointwise
from .inputs import Inputs, SampledInputs
from .picard import Picard, rms, spectral_radius, tangent
from .unresolved import UnresolvedFeatures

# The finer step has an error too, which this factor covers if it is under half of the coarse one.
SAFETY = 2.0
SAMPLES, PROBES, BOUNDARY_PROBES = 1500, 32_768, 8192
# One step's gain on the smoothest function from which the spectral radius is sought, how far that may read low,
# and its least distance from 1 that is allowed for.
_NEAR_RESONANCE, _RADIUS_MARGIN, _CLOSEST = 0.6, 3e-3, 1e-5
_WAVES_PER_GAP = 2.0  # a misfit's gradient over its size, times the distance between two checks

Maps = Mapping[str, Linear]
"""A check's `maps`, each in the form that a plan has chosen."""


@dataclass(frozen=True)
class Estimate:
    """Relative L2 errors, one for each member."""

    interior: Tensor
    """From Picard's remainder, the nodes, the rank and alpha's approximation."""
    boundary: Tensor
    """From the boundary fit."""
    norms: Tensor
    """What they are relative to."""
    misfits: Callable[[], Tensor]
    """The mean square of the error that the boundary fit causes, as a term for each of its checks."""
    sources: Callable[[], tuple[Tensor, Tensor]]
    """The error inside is the finer G of the first, less the operator's own G of the second."""

    def over(self, shares: Tensor) -> Estimate:
        """Relative to these shares of the members' norms."""
        return replace(
            self,
            interior=self.interior / shares,
            boundary=self.boundary / shares,
            norms=self.norms * shares,
            misfits=lambda: self.misfits() / shares[:, None] ** 2,
        )

    @property
    def total(self) -> Tensor:
        return torch.hypot(self.interior, self.boundary).nan_to_num(nan=torch.inf, posinf=torch.inf)


class ErrorEstimator(Frozen):
    """What is stored for checking: a finer volume potential, and points that no set of nodes holds."""

    volume: VolumePotential
    samples: Tensor
    """Where errors are measured."""
    probes: Tensor
    boundary_probes: Tensor

    def applied_to(self, green: Green, box: Box) -> ErrorCheck:
        raise NotImplementedError


class ErrorCheck:
    """An estimator applied to one Green operator."""

    def __init__(self, green: Green, box: Box, inner: list[Tensor], outer: list[Tensor]) -> None:
        self.green, self.box = green, box
        # Where it reads f0 and g, in the user's coordinates. The operator's own points come first.
        self.source_points, self._source_parts = box.physical(torch.cat(inner)), _parts(inner)
        self.boundary_points, self._boundary_parts = box.physical(torch.cat(outer)), _parts(outer)

    def sample(self, inputs: Inputs, probed: bool = True) -> SampledInputs:
        """At those of its points that these inputs need. Unless `probed`, it may leave the probes out."""
        return inputs.at(self.source_points, self.boundary_points)

    def samples_for(self, inputs: Inputs) -> int:
        """How many values of f0 that takes for each member."""
        return len(self.source_points)

    @property
    def fine(self) -> Green:
        raise NotImplementedError

    @property
    def maps(self) -> Mapping[str, LinearMap]:
        """The linear maps that an estimate applies to each member, the most rewarding as matrices first."""
        raise NotImplementedError

    def solution(
        self, maps: Maps, picard: Picard, source: Tensor, w_g: Tensor, rough: bool = False
    ) -> Tensor:
        """u at the operator's nodes, followed by any others at which `estimate` wants it. Six digits do if `rough`."""
        return picard.u(source)

    def unresolved(self, inputs: Inputs, u: Tensor) -> UnresolvedFeatures | None:
        """The narrow features that the estimate's own points can miss."""
        raise NotImplementedError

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
        """The error of u = w_g + G source, which came of `picard`, for `data` at this check's points.

        `gain` bounds by how much the equation amplifies each member's defect.
        """
        raise NotImplementedError

    @property
    def _gradient_nodes(self) -> Nodes:
        raise NotImplementedError

    def gradient_error(self, source: Tensor, w_g: Tensor, estimate: Estimate) -> Tensor:
        """The relative L2 error of the gradient of w_g + G source, from the estimate of its own."""
        green, box, nodes = self.green, self.box, self._gradient_nodes

        def norms(finer: Tensor, own: Tensor, source: Tensor, w_g: Tensor) -> Tensor:
            coarse, whole = green.solve(torch.cat([own, source])).gradient(nodes).chunk(2)
            error = self.fine.solve(finer).gradient(nodes) - coarse
            whole = whole + green.harmonic(w_g).gradient(nodes)
            return torch.stack([rms(rms(gradient @ box.matrix), nodes) for gradient in (error, whole)])

        rows = (*estimate.sources(), source, w_g)
        blocks = zip(*(part.split(self.fine.volume.batch_size // 4 + 1) for part in rows), strict=True)
        inside, whole = torch.cat([norms(*block) for block in blocks], dim=1)
        # A misfit's waves are two spacings of the poles long, and fall off inward as fast as they turn.
        checks = box.physical(green.harmonics.checks)
        gaps = KDTree(array(checks)).query(array(checks), 2)[0][:, 1]
        waves = checks.new_tensor(_WAVES_PER_GAP / gaps)
        boundary = (estimate.misfits() @ waves.square() / checks.shape[1]).sqrt() * estimate.norms
        return torch.div(
            torch.hypot(SAFETY * inside, boundary), whole.clamp(min=torch.finfo(whole.dtype).tiny)
        )


def _parts(point_sets: list[Tensor]) -> list[slice]:
    ends = torch.tensor([0, *map(len, point_sets)]).cumsum(0).tolist()
    return list(map(slice, ends[:-1], ends[1:], strict=True))


def probing_levels(data: SampledInputs, u: Tensor, mean: Tensor) -> list[Tensor]:
    """The constants that stand for u at the probes, as columns. A peak of alpha may vanish at any one of them."""
    if data.monomials or data.inputs.problem.alpha.symbols - {"u"}:
        return [mean, *u.aminmax(dim=1, keepdim=True)]
    return [mean]


def _slowest_mode(green: Linear, alpha: Pointwise, u: Tensor, damping: float) -> Tensor:
    """The step's contraction factor for members near resonance, and otherwise zero.

    A defect may hold so little of that mode that the increments' ratio does not show it until long after.
    """
    smoothest = green(torch.ones_like(u[:1]))
    near = rms(green(tangent(alpha, u).relu() * smoothest)) > _NEAR_RESONANCE * rms(smoothest)
    if not near.any():
        return torch.zeros_like(u[:, 0])
    factors = spectral_radius(green, alpha, u, damping) + _RADIUS_MARGIN * damping
    return torch.where(near, factors.clamp(max=1 - _CLOSEST * damping), 0)


def feedback(
    green: Linear, alpha: Pointwise, u: Tensor, defect: Tensor, damping: float
) -> tuple[Tensor, Tensor]:
    """alpha(u + e) - alpha(u), and e = defect + G of that. NaN for a member whose e does not settle."""
    base, source, error = alpha(u), torch.zeros_like(u), defect
    # Increments this small are rounding, and their ratio means nothing.
    noise = 1e3 * torch.finfo(u.dtype).eps * rms(u)
    before, settled = rms(defect), torch.zeros(len(u), dtype=torch.bool, device=u.device)
    slowest = _slowest_mode(green, alpha, u, damping)
    for step in range(int(400 / damping)):
        source = torch.lerp(source, alpha(u + error) - base, damping)
        previous, error = error, defect + green(source)
        change = rms(error - previous)
        ratio, before = torch.maximum(change / before, slowest), change
        # The first increment of a rough defect says little about the later ones.
        settled |= (change <= noise) | ((change * ratio <= 0.1 * (1 - ratio) * rms(error)) & (step > 0))
        if (settled | ~change.isfinite()).all():
            break
    source[~settled], error[~settled] = torch.nan, torch.nan
    return source, error
