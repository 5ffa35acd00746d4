"""Levels of uniform grids, each with the degree of the polynomial that it subtracts."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fbno_problem import AccuracyError, SolveError

from ..bases import Geometry, grid_shape
from ..evaluate import (
    SAFETY,
    ErrorCheck,
    FixedPoint,
    GridCheck,
    GridEstimator,
    Inputs,
    UnresolvedFeatures,
    make_grid_estimator,
    rms,
    seen_width,
)
from ..green import (
    AdaptedGreen,
    FourierPotential,
    HarmonicFit,
    SubtractedPotential,
    least_spacing,
    make_volume,
    padded_shape,
    term_count,
)
from .levels import RefinementLevel
from .strategy import LevelErrors, ridge_for

# Each about 5/4 of the last, so that its error is at most two thirds even for data with a kink.
_RESOLUTIONS = (6, 8, 10, 12, 14, 18, 22, 28, 36, 46, 58, 72, 90, 114, 144, 180, 226, 284, 356, 446, 560)
# Limits that keep a build within about two minutes and 8 GB.
_MAX_PADDED, _MAX_TERMS = 2.5e7, 2400
_CHEAP_DEGREE = {2: 24, 3: 16, 4: 10, 5: 7}  # of the polynomial that is subtracted: about a thousand terms
_DEGREE_STEP, _COSTLY_DEGREES = 4, 6
# A source that jumps by 1 at the boundary errs by up to a tenth of a squared cell, and may take a third of the target.
_JUMP_ERROR = 0.3


class GridLevels:
    name, max_poles, poles_first = "grid nodes", 4500, False
    tries = tries_for_branch = 3

    def __init__(
        self,
        geometry: Geometry,
        inputs: Inputs,
        target: float,
        subtract: bool,
        max_nodes: int,
        eps: float | None,
    ) -> None:
        """Without `subtract`, only the estimators subtract a polynomial."""
        self.geometry, self.inputs, self.target, self.subtract, self.eps = (
            geometry,
            inputs,
            target,
            subtract,
            eps,
        )
        offered = _RESOLUTIONS[1:] if geometry.dimension <= 3 else _RESOLUTIONS
        resolutions = [r for r in offered if self._affordable(r)]
        # The finest grid only ever checks the one before it.
        self.resolutions = resolutions[: max(sum(self._nodes(r) <= max_nodes for r in resolutions), 1) + 1]
        self._estimator: GridEstimator | None = None  # for the present grid, once it has been checked
        # The rest of the source is convolved anyway, so a loose target seldom needs a close fit.
        self._least_degree = min(4 - round(1.5 * math.log10(target)), _CHEAP_DEGREE[geometry.dimension])
        self._rest = math.inf
        if len(self.resolutions) < 2:
            raise SolveError(
                "where gamma is the identity the domain is too thin for the operator's grid: its box has the "
                f"sides {np.round(self.geometry.widths, 3).tolist()}. Use the reference"
            )
        self._index, self._first_degree = 0, self._least_degree if subtract else None
        self._present = self._volume(0, self._first_degree)

    @property
    def resolution(self) -> int:
        return self.resolutions[self._index]

    def finest(self, history: Sequence[LevelErrors]) -> int:
        return self.resolutions[-2]

    def green(self, harmonics: HarmonicFit) -> AdaptedGreen:
        return AdaptedGreen(volume=self._present, harmonics=harmonics)

    def estimator(self, source: Tensor, u: Tensor) -> GridEstimator:
        if self._estimator is None:
            finer = self._volume(self._index + 1, self._next_degree(self._present, source, u))
            assert isinstance(finer, SubtractedPotential)
            self._estimator = make_grid_estimator(self.geometry, finer)
        return self._estimator

    def refine(self, history: Sequence[LevelErrors], best: RefinementLevel | None) -> None:
        estimator, self._estimator, self._index = self._estimator, None, self._index + 1
        reused = estimator and self.subtract and estimator.volume
        self._present = reused or self._volume(self._index, self._first_degree)

    def trim(self, level: RefinementLevel) -> bool:
        return False

    def _nodes(self, resolution: int) -> float:
        share = self.geometry.volume / (2 * self.geometry.widths).prod()
        return float(share * math.prod(grid_shape(self.geometry, resolution)))

    def _affordable(self, resolution: int) -> bool:
        padded = math.prod(padded_shape(self.geometry, grid_shape(self.geometry, resolution)))
        return self._nodes(resolution) >= 20 and padded <= _MAX_PADDED

    def _volume(self, level: int, degree: int | None) -> FourierPotential:
        """With a polynomial of that degree, or as near to it as the grid can fit."""
        resolution, d = self.resolutions[level], self.geometry.dimension
        if degree is not None:
            room = min(0.75 * self._nodes(resolution), _MAX_TERMS)
            highest = min(degree, max(grid_shape(self.geometry, resolution)))
            degree = max(m for m in range(highest + 1) if term_count(m, d) <= room)
        return make_volume(self.geometry, resolution, degree, ridge_for(self.target)).to(self.geometry.device)

    def _next_degree(self, volume: FourierPotential, source: Tensor, u: Tensor) -> int:
        """Higher, if what the polynomial leaves of the source at the boundary is what limits the accuracy."""
        if not isinstance(volume, SubtractedPotential):
            return self._least_degree
        subtraction, grid = volume.subtraction, volume.grid
        rest = (source - subtraction.sources.on_nodes(subtraction.polynomial(source), grid))[:, grid.inner :]
        cell = (2 * self.geometry.widths / grid.shape).max() ** 2 * self.geometry.box.scale
        squares = rest.square().mean(dim=1) / u.square().mean(dim=1)
        before, self._rest = self._rest, squares.nan_to_num(0).max().sqrt().item()
        # High degrees take seconds, and do nothing for data with a kink.
        cheap = _CHEAP_DEGREE[self.geometry.dimension]
        highest = cheap + _COSTLY_DEGREES if self._rest < before / 3 else max(cheap, subtraction.degree)
        step = _DEGREE_STEP if _JUMP_ERROR * cell * self._rest > self.target else 0
        return min(max(subtraction.degree + step, self._least_degree), highest)

    def require_resolvable(
        self, check: ErrorCheck, hidden: UnresolvedFeatures, result: FixedPoint, norms: Tensor
    ) -> None:
        """Refuse at once a feature that matters, and that not even the finest grid or boundary fit will see."""
        if self.eps is None:  # a study takes the best grid that there is, and the reference judges it
            return
        assert isinstance(check, GridCheck)
        geometry, box, good = self.geometry, self.geometry.box, result.converged
        widest = (
            seen_width(box, grid_shape(geometry, self.resolutions[-1])),
            least_spacing(geometry) * geometry.domain.size,
        )
        if not (never := check.unresolved(self.inputs, result.u, widest)):
            return

        def effect(features: UnresolvedFeatures) -> Tensor:
            """Absorption, which the damping measures, screens a source."""
            inside = SAFETY * result.damping * rms(check.fine(features.source[good]))
            return torch.hypot(inside, features.boundary[good].sum(dim=1).sqrt())

        # Those that will be seen may yet be most of u.
        errors = (effect(never) / (norms + effect(hidden))).nan_to_num(0)
        errors[~never.source[good].isfinite().all(dim=1)] = math.inf
        if errors.max() > self.eps:
            feature = never.describe(int(torch.nonzero(good)[errors.argmax()]))
            raise AccuracyError(
                f"{feature}, which the operator's finest grid cannot resolve. Use the reference"
            )
