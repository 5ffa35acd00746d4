"""Levels of scattered nodes. Each has its own kernel, as wide as rounding allows, and its own interpolant of g."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fbno_problem import AccuracyError, Array
from fbno_problem.screening import Features

from ..bases import (
    Geometry,
    Interpolation,
    Nodes,
    Patch,
    choose_nodes,
    importance,
    make_kernel,
    narrowed,
    quadrature,
    thin,
    wider,
)
from ..budget import G_SHARES
from ..evaluate import (
    ErrorCheck,
    ErrorEstimator,
    FixedPoint,
    Inputs,
    NestedPoints,
    UnresolvedFeatures,
    rms,
    seen_by_nodes,
)
from ..frozen import array
from ..green import HarmonicFit, KernelGreen, KernelPotential, largest, term_count
from .levels import RefinementLevel
from .patches import find_patches
from .strategy import LevelErrors, next_count

_FINER = 1.45  # the estimator's nodes, over the operator's own
_POOL, _BOUNDARY_POOL, _POOL_PER_PATCH = 2.5, 0.5, 0.5  # points to choose from, for each node
_FIRST_WIDTH = 3.0  # of the kernel, in spacings of the nodes; each level corrects it for the next
_CROWDING = 0.5  # at one remainder, that width falls as this power of the nodes along a line
_FEWEST, _MOST = {2: 100, 3: 200, 4: 200, 5: 200}, {2: 1500, 3: 4000, 4: 4000, 5: 4000}
# For rough data, boundary layers and small holes, and in the plane, a grid is far sooner built than many nodes
# are. Only a large family repays those.
_REPAYING_MEMBERS, _MOST_FOR_FEW = 500, {2: 450, 3: 1000, 4: 2000, 5: 2000}
_MOST_ON_BOUNDARY, _BOUNDARY_GROWTH = 1800, 1.7
_ROUNDING_OF_G = 2e-14
_MOST_SPOTS = 200
_TRIALS = np.linspace(0.45, 0.85, 9)  # shares of the nodes, to which a level may be trimmed
_TRIMMED = 0.85  # of the target: the forecast for a trimmed level


class ScatteredLevels:
    name, max_poles, poles_first = "scattered nodes", 5500, True
    tries, tries_for_branch = 2, 1  # the grid has the last word

    def __init__(self, geometry: Geometry, inputs: Inputs, target: float) -> None:
        """Here and in `refine`, AccuracyError says that such nodes do not suit the data."""
        self.geometry, self.inputs, self.target = geometry, inputs, target
        d = geometry.dimension
        # Whatever the samples are, an operator should also take other data that vary gently.
        degree = round(2 - 1.3 * math.log10(target))
        self._fewest = min(max(term_count(degree, d), _FEWEST[d]), _MOST[d] // 4)
        harmonics = term_count(degree, d) - term_count(degree - 2, d)
        self._fewest_on_boundary = min(harmonics, _MOST_ON_BOUNDARY // 4)
        self._width, self._on_boundary = _FIRST_WIDTH * _FEWEST[d] ** (_CROWDING / d), list[Interpolation]()
        self._coarse = self._choose(_FEWEST[d], []).leading(_FEWEST[d])
        point = geometry.box.physical(self._coarse.nodes[:1])
        self._members = len(inputs.at(point, point))
        self._move_to(self._fewest, None)

    @property
    def resolution(self) -> int:
        return len(self._volume.interpolation)

    def finest(self, history: Sequence[LevelErrors]) -> int:
        return self._next_count(history) or self.resolution

    def green(self, harmonics: HarmonicFit) -> KernelGreen:
        return KernelGreen(
            volume=self._volume,
            harmonics=harmonics,
            boundary=self._boundary,
            precision=harmonics.points.new_empty(0),
        )

    def estimator(self, source: Tensor, u: Tensor) -> ErrorEstimator:
        return self._estimator

    def require_resolvable(
        self, check: ErrorCheck, hidden: UnresolvedFeatures, result: FixedPoint, norms: Tensor
    ) -> None:
        """Left to the grid, which is tried next."""

    def refine(self, history: Sequence[LevelErrors], best: RefinementLevel | None) -> None:
        self._move_to(self._next_count(history) or self.resolution, best)

    def trim(self, level: RefinementLevel) -> bool:
        """The nodes are nested, so one level shows what each of its leading parts would lose."""
        errors, own, source = level.errors, self._volume.interpolation, level.fixed_point.source
        room = (_TRIMMED * self.target) ** 2 - errors.boundary**2
        counts = [count for share in _TRIALS if (count := round(share * len(own))) >= self._fewest]
        if not counts or room < (1.3 * errors.interior) ** 2:
            return False
        residuals = own.residuals(source[level.fixed_point.converged], counts)
        lost = rms(level.picard.green(residuals.flatten(0, 1))).view(len(counts), -1) / level.estimate.norms
        forecasts = torch.hypot(level.estimate.interior, 2.3 * lost).amax(dim=1).tolist()
        enough = [count for count, error in zip(counts, forecasts, strict=True) if error**2 <= room]
        if enough:
            self._stand_at(enough[0], self._fine.leading(math.ceil(_FINER * enough[0])))
        return bool(enough)

    def _next_count(self, history: Sequence[LevelErrors]) -> int | None:
        return next_count(history, self.resolution, self.target, self.geometry.dimension, self._most)

    def _move_to(self, count: int, best: RefinementLevel | None) -> None:
        self._fit_boundary(best)
        patches = self._patches(best)
        fine = self._choose(count, patches)
        d, rough = self.geometry.dimension, not self.inputs.smooth(on_boundary=False)
        steep = best is not None and (best.fixed_point.damping < 1 or self._is_singular(best))
        gridlike = not patches and (rough or steep or d == 2)
        few = self.inputs.problem.size < _REPAYING_MEMBERS
        self._most = (_MOST_FOR_FEW if gridlike and few else _MOST)[d]
        if rough and not patches:
            widest = fine
            fine = narrowed(widest, int(len(widest) / _FINER), self._source(widest.nodes, best, flat=True))
            if fine is not widest:  # the data have a bump, for which a grid needs hardly more nodes
                self._most = min(self._most, _MOST[d] // 2)
        self._points = NestedPoints(self.geometry, patches, self._spots(fine))
        self._stand_at(int(len(fine) / _FINER), fine)

    def _is_singular(self, level: RefinementLevel) -> bool:
        assert isinstance(level.green, KernelGreen)
        return "u" in self.inputs.problem.alpha.symbols and level.green.is_singular_on(self.geometry.domain)

    def _stand_at(self, count: int, fine: Interpolation) -> None:
        self._fine, self._volume = fine, KernelPotential.of(fine.leading(count), self.geometry.box.scale)
        self._estimator = self._points.estimator(fine, self._fine_boundary, self._coarse)

    def _choose(self, count: int, patches: Sequence[Patch]) -> Interpolation:
        """So many nodes, followed by the estimator's."""
        geometry, d, fine = self.geometry, self.geometry.dimension, math.ceil(_FINER * count)
        inner = quadrature(geometry, int(_POOL * fine), patches, int(_POOL_PER_PATCH * fine), seed=4).nodes
        outer = geometry.boundary(int(_BOUNDARY_POOL * fine), seed=4).points / geometry.widths
        pool = torch.cat([inner, geometry.tensor(outer)])
        even = count / 2 if patches else count
        spacing = (geometry.volume / even) ** (1 / d)
        points = array(pool) * geometry.widths
        weights = importance(points, patches, geometry.depths(points) / spacing)
        kernel = make_kernel(geometry, self._width * spacing / even ** (_CROWDING / d), patches)
        chosen = choose_nodes(kernel, pool, fine, weights)
        if not patches:
            self._width *= wider(chosen, count, d)
        elif len(chosen) < fine:
            self._width *= (len(chosen) / fine) ** (1 / d)
        return chosen

    def _patches(self, best: RefinementLevel | None) -> list[Patch]:
        geometry, inputs, box = self.geometry, self.inputs, self.geometry.box
        boundary = box.physical(self._boundary.nodes)
        u = inputs.at(boundary[:1], boundary).g if best is None else best.fixed_point.u
        found = [inputs.data_features(len(u), on_boundary=False)]
        if best is not None:
            found.append(inputs.alpha_features(array(box.physical(best.green.grid.nodes)), array(u)))
        features = Features.join(found, geometry.dimension)
        if not len(features):
            return []
        centres, widths = self._isotropic(features)

        def source(y: Array) -> Array:
            return array(
                self._source(geometry.tensor(y / geometry.widths), best, flat=len(features) == len(found[0]))
            )

        return find_patches(geometry, source, centres, widths, self.target)

    def _spots(self, fine: Interpolation) -> list[Patch]:
        """Where f0 is suspected of features that these nodes are too few to see, so that probes must.

        A resolved peak whose terms cancel has many such suspects.
        """
        features = self.inputs.data_features(self._members, on_boundary=False)
        if not len(features):
            return []
        unseen = features.widths < seen_by_nodes(Nodes(nodes=fine.nodes), self.geometry.box, features.centres)
        centres, widths = self._isotropic(features[unseen])
        return [Patch(centres[i], widths[i], 0) for i in thin(centres, widths)[:_MOST_SPOTS]]

    def _isotropic(self, features: Features) -> tuple[Array, Array]:
        """Their centres and widths, the narrowest first."""
        geometry, features = self.geometry, features[np.argsort(features.widths)]
        matrix = geometry.widths[:, None] * geometry.matrix
        return (features.centres - geometry.centre) @ matrix.T, features.widths * np.linalg.svd(matrix)[
            1
        ].min()

    def _source(self, t: Tensor, best: RefinementLevel | None, flat: bool = False) -> Tensor:
        """The solved samples' sources. If `flat`, or before there is a solution, a constant stands for u."""
        box = self.geometry.box
        data = self.inputs.at(points := box.physical(t), box.physical(self._boundary.nodes))
        if best is None:
            u, f0 = data.g.mean(dim=1, keepdim=True), data.f0
        else:
            good = best.fixed_point.converged
            u, f0 = (
                best.fixed_point.u[good].mean(dim=1, keepdim=True) if flat else best.functions.at(t),
                data.f0[good],
            )
        return (data.alpha(points)(u) - f0).nan_to_num(0, 0, 0)

    def _fit_boundary(self, best: RefinementLevel | None) -> None:
        """On the fewest nodes that interpolate g, beside u's norm or, before that is known, its own variation."""
        good = slice(None) if best is None else best.fixed_point.converged
        for g_share, chosen in ((share, nodes) for share in G_SHARES for nodes in self._boundary_nodes()):
            points = self.geometry.box.physical(chosen.nodes)
            g = self.inputs.at(points[:1], points).g[good]
            varying = g - g.mean(dim=1, keepdim=True)
            allowed = g_share * self.target * (rms(varying) if best is None else best.estimate.norms)
            allowed += _ROUNDING_OF_G * largest(g)[:, 0]
            counts = [round(share * len(chosen) / _FINER) for share in (*_TRIALS, 1)]
            fits = (largest(chosen.residuals(varying, counts))[..., 0] <= allowed).all(dim=1).tolist()
            for count, fit in zip(counts, fits, strict=True):
                if fit and count >= self._fewest_on_boundary:
                    self._boundary, self._fine_boundary = map(chosen.leading, (count, int(_FINER * count)))
                    return
        raise AccuracyError("g is too rough to be interpolated")

    def _boundary_nodes(self) -> Iterator[Interpolation]:
        """Ever more. Each set is chosen once."""
        geometry, d, width = self.geometry, self.geometry.dimension - 1, _FIRST_WIDTH
        for index in itertools.count():
            if (
                count := round(self._fewest_on_boundary * _BOUNDARY_GROWTH ** (index + 1))
            ) > _MOST_ON_BOUNDARY:
                return
            if index == len(self._on_boundary):
                pool = geometry.tensor(geometry.boundary(6 * count + 500, seed=5).points / geometry.widths)
                kernel = make_kernel(geometry, width * (geometry.area / count) ** (1 / d))
                self._on_boundary.append(choose_nodes(kernel, pool, int(_FINER * count)))
            yield self._on_boundary[index]
            width *= wider(self._on_boundary[index], count, d)
