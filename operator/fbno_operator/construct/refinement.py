"""Refine the grid and the boundary fit until some sample members meet a target. strategy.py says which of the two."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fbno_problem import AccuracyError, Problem, Progress, SolveError

from ..bases import Combination, Geometry, grid_shape
from ..evaluate import (
    OTHER_BRANCH,
    SAFETY,
    UNDEFINED,
    ErrorCheck,
    ErrorEstimator,
    Estimate,
    FixedPoint,
    Inputs,
    Picard,
    Plan,
    SampledInputs,
    UnresolvedFeatures,
    best_damping,
    fixed_point,
    leads_to,
    make_estimator,
    rms,
    seen_width,
    spectral_radius,
    tangent,
    varying_share,
)
from ..green import (
    AdaptedGreen,
    FourierPotential,
    Green,
    HarmonicFit,
    Placement,
    Spacing,
    SubtractedPotential,
    least_spacing,
    make_volume,
    padded_shape,
    term_count,
)
from ..network import undefined
from .strategy import LevelErrors, NextLevel, next_level

# Each about 5/4 of the last, so that its error is at most two thirds even for data with a kink.
_RESOLUTIONS = (6, 8, 10, 12, 14, 18, 22, 28, 36, 46, 58, 72, 90, 114, 144, 180, 226, 284, 356, 446, 560)
# Limits that keep a build within about two minutes and 8 GB.
_MAX_PADDED, _MAX_TERMS, _MAX_POLES = 2.5e7, 2400, 4500
_CHEAP_DEGREE = {2: 24, 3: 16, 4: 10, 5: 7}  # of the polynomial that is subtracted: about a thousand terms
_DEGREE_STEP, _COSTLY_DEGREES = 4, 6
# A source that jumps by 1 at the boundary errs by up to a tenth of a squared cell, and may take a third of the target.
_JUMP_ERROR = 0.3
_FIRST_POLES = {2: 24, 3: 100, 4: 250, 5: 400}
_GRIDS_TO_TRY = 3  # a coarse grid can move a fold past the data, so divergence is believed only on a third
_ROUNDING_FLOOR = 1e-9  # below this, a refinement that does not help means that rounding has taken over
_LAST_DIGITS = 1e-11  # likewise, for an error that is small only beside u's offset
_COARSEST_ERROR = 0.02  # the most that the first boundary fit leaves at a point, relatively
_EXPECTED_STEPS = 10  # of Picard's iteration on one level, for its plan
_CHEAP_POLES = 500  # a fit with fewer takes a fraction of a second
_DIVERGES = (
    "Picard's iteration does not converge, with or without damping. The problem has no solution, or none that "
    "this iteration reaches; smaller data or a weaker alpha would. The reference reaches more"
)


@dataclass(frozen=True)
class RefinementLevel:
    """One level of refinement, and how it did on the samples that converged."""

    volume: FourierPotential
    green: AdaptedGreen
    estimator: ErrorEstimator
    picard: Picard
    fixed_point: FixedPoint
    functions: Combination
    estimate: Estimate
    """Relative to `shares` of the members' norms."""
    shares: Tensor
    errors: LevelErrors
    obstacle: str = ""
    """What stopped the refinement short of the target."""


class Refinement:
    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        target: float,
        subtract: bool,
        progress: Progress,
        max_nodes: int,
        eps: float | None = None,
    ) -> None:
        """`eps` is what a user asked for: then an offset costs no digits, and refinement that cannot reach it stops."""
        self.eps, self._refusal = eps, _DIVERGES
        self.problem, self.inputs, self.target = problem, inputs, target
        self.subtract, self.progress = subtract, progress
        self.geometry = Geometry(problem.domain, problem.gamma)
        self.tolerance = float(np.clip(1e-3 * target, 1e-12, 1e-7))
        offered = _RESOLUTIONS[1:] if problem.dimension <= 3 else _RESOLUTIONS
        resolutions = [r for r in offered if self._affordable(r)]
        # The finest grid only ever checks the one before it.
        self.resolutions = resolutions[: max(sum(self._nodes(r) <= max_nodes for r in resolutions), 1) + 1]
        self._estimator: ErrorEstimator | None = None  # for the present grid, once it has been checked
        # The rest of the source is convolved anyway, so a loose target seldom needs a close fit.
        self._least_degree = min(4 - round(1.5 * math.log10(target)), _CHEAP_DEGREE[problem.dimension])
        self._rest = math.inf
        if len(self.resolutions) < 2:
            raise SolveError(
                "where gamma is the identity the domain is too thin for the operator's grid: its box has the "
                f"sides {np.round(self.geometry.widths, 3).tolist()}. Use the reference"
            )

    def _nodes(self, resolution: int) -> float:
        share = self.geometry.volume / (2 * self.geometry.widths).prod()
        return float(share * math.prod(grid_shape(self.geometry, resolution)))

    def _affordable(self, resolution: int) -> bool:
        padded = math.prod(padded_shape(self.geometry, grid_shape(self.geometry, resolution)))
        return self._nodes(resolution) >= 20 and padded <= _MAX_PADDED

    def _volume(self, level: int, degree: int | None) -> FourierPotential:
        """With a polynomial of that degree, or as near to it as the grid can fit."""
        resolution, d = self.resolutions[level], self.problem.dimension
        if degree is not None:
            room = min(0.75 * self._nodes(resolution), _MAX_TERMS)
            highest = min(degree, max(grid_shape(self.geometry, resolution)))
            degree = max(m for m in range(highest + 1) if term_count(m, d) <= room)
        return make_volume(self.geometry, resolution, degree, self.tolerance)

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
        cheap = _CHEAP_DEGREE[self.problem.dimension]
        highest = cheap + _COSTLY_DEGREES if self._rest < before / 3 else max(cheap, subtraction.degree)
        step = _DEGREE_STEP if _JUMP_ERROR * cell * self._rest > self.target else 0
        return min(max(subtraction.degree + step, self._least_degree), highest)

    def run(self) -> RefinementLevel:
        """The first level that meets the target, or else the best, with its obstacle."""
        index, failures, best = 0, 0, None
        first_degree, finest = self._least_degree if self.subtract else None, self.resolutions[-2]
        history: list[LevelErrors] = []
        placement = self._first_placement()
        harmonics, volume = placement.harmonics(self.tolerance), self._volume(0, first_degree)
        while True:
            if (level := self._try(volume, harmonics, index, best)) is None:
                failures += 1
                if failures == _GRIDS_TO_TRY or self.resolutions[index] == finest:
                    raise SolveError(self._refusal)
                step = NextLevel(grid=True)
            else:
                history.append(errors := level.errors)
                self.progress(
                    f"operator: {errors.nodes} grid nodes and {errors.poles} boundary poles leave an error of "
                    f"{errors.interior:.1e} from the grid and {errors.boundary:.1e} from the boundary"
                )
                step = next_level(history, self.target, finest, self.eps)
                if step.boundary and (finer := self._finer(placement, level)):
                    placement, harmonics = finer, finer.harmonics(self.tolerance)
                elif step.boundary:
                    step = next_level(history, self.target, finest, self.eps, room_for_poles=False)
                # Once rounding has taken over, a slightly smaller error is chance.
                if best is None or (errors.total <= best.errors.total and step.obstacle != "rounding"):
                    best = level
                if not (step.grid or step.boundary):
                    return replace(best, obstacle=step.obstacle)
            if step.grid:
                estimator, self._estimator, index = self._estimator, None, index + 1
                volume = (
                    estimator.volume if estimator and self.subtract else self._volume(index, first_degree)
                )

    def _first_placement(self) -> Placement:
        """Fine in the holes, unless they are so many that no poles would be left for refinement."""
        count = _FIRST_POLES[self.problem.dimension]
        placement = Placement(self.geometry, Spacing.around_holes(self.geometry, count))
        if len(placement.feet.points) > _MAX_POLES / 2:
            return Placement(self.geometry, Spacing.even(self.geometry, count))
        return placement

    def _finer(self, placement: Placement, level: RefinementLevel) -> Placement | None:
        """More poles where the misfit is, unless there is no room for a useful number more."""
        count, d = len(placement.feet.points), self.problem.dimension
        members = len(level.fixed_point.u)
        narrow = count < _CHEAP_POLES and len(self.inputs.data_features(members, on_boundary=True)) > 0
        # They are infinite while u is zero for want of poles at g's only feature.
        misfits = level.estimate.misfits.amax(dim=0).nan_to_num(posinf=1).numpy()
        growth = np.clip((level.errors.boundary / self.target) ** 0.25, 1.8, 3.5)

        def placed(growth: float, reach: float) -> Placement:
            spacing = placement.spacing.refined(
                level.green.harmonics, misfits, growth ** (1 / (1 - d)), reach
            )
            return Placement(self.geometry, spacing)

        # A misfit in one spot calls for few new poles. Then refine more widely, to save levels.
        for reach in (1 / 8, 1 / 16, 1 / 32):
            finer = placed(growth, reach)
            if len(finer.feet.points) > 1.3 * count:
                break
        for _ in range(3):
            if len(finer.feet.points) <= _MAX_POLES:
                # Around a narrow feature, a few new poles are progress.
                return finer if len(finer.feet.points) > (1 if narrow else 1.1) * count else None
            growth **= 0.9 * math.log(_MAX_POLES / count) / math.log(len(finer.feet.points) / count)
            finer = placed(growth, reach)
        return None

    def _try(
        self, volume: FourierPotential, harmonics: HarmonicFit, index: int, earlier: RefinementLevel | None
    ) -> RefinementLevel | None:
        """None if no member has a solution on this level."""
        green, box = AdaptedGreen(volume=volume, harmonics=harmonics), self.geometry.box
        points, boundary = box.physical(green.grid.nodes), box.physical(harmonics.points)
        data = self.inputs.at(points, boundary)
        w_g, plan = green.extend(data.g), Plan(green, len(data), _EXPECTED_STEPS)
        picard = Picard(plan.step, data.alpha(points), -data.f0, plan.extension(w_g))
        end = self._iterate(green, picard, data, earlier)
        if not (good := end.converged).any():
            return None
        end = replace(end, u=torch.where(good[:, None], end.u, 0))
        source, w_g, u = end.source[good], w_g[good], end.u[good]
        picard = replace(picard, forcing=picard.forcing[good], w_g=picard.w_g[good], damping=end.damping)
        shares = varying_share(u, self.eps) if self.eps else torch.ones_like(u[:, 0])

        if self._estimator is None:
            finer = self._volume(index + 1, self._next_degree(volume, source, u * shares[:, None]))
            assert isinstance(finer, SubtractedPotential)
            self._estimator = make_estimator(self.geometry, finer)
        check = ErrorCheck(self._estimator, green, box)
        if hidden := check.unresolved(self.inputs, end.u):
            self._require_resolvable(check, hidden, end, rms(u) * shares)
            hidden = replace(hidden, source=hidden.source[good], boundary=hidden.boundary[good])
        data = self.inputs.at(check.source_points, check.boundary_points)
        data, maps = replace(data, f0=data.f0[good], g=data.g[good]), Plan(green, len(u), 0, check).checking
        assert maps is not None
        estimate = check.estimate(maps, picard, source, w_g, picard.u(source), data, hidden).over(shares)
        total = estimate.total
        errors = LevelErrors(
            self.resolutions[index],
            len(points),
            harmonics.poles.size,
            interior=estimate.interior.max().item(),
            boundary=estimate.boundary.max().item(),
            total=total.max().item(),
            near_rounding=bool(((total < _ROUNDING_FLOOR) | (total * shares < _LAST_DIGITS)).all()),
            unresolved=hidden is not None,
        )
        functions = green.solve(source) + green.harmonic(w_g)
        return RefinementLevel(
            volume, green, self._estimator, picard, end, functions, estimate, shares, errors
        )

    def _iterate(
        self, green: Green, picard: Picard, data: SampledInputs, earlier: RefinementLevel | None
    ) -> FixedPoint:
        """From an earlier level's solutions, which keeps their branch; or else afresh, with the best damping."""
        alpha, box = picard.alpha, self.geometry.box
        tolerance = max(0.05 * self.target, 1e-13)

        def run(damping: float) -> FixedPoint:
            """A start at an equilibrium seems converged at once, so the step must be seen to contract too."""
            end = fixed_point(replace(picard, damping=damping), tolerance, eps=self.eps)
            if not end.converged.any():
                return end
            factors = spectral_radius(picard.green, alpha, end.u, damping)
            converged = end.converged & (factors < 1)
            steps = math.log(tolerance) / math.log(max([1e-9, *factors[converged].tolist()]))
            return replace(end, converged=converged, steps=max(end.steps, int(steps)))

        if earlier is not None and earlier.fixed_point.converged.all():
            start = alpha(earlier.functions.on(green.grid)) + picard.forcing
            end = fixed_point(
                replace(picard, damping=earlier.fixed_point.damping), tolerance, start, self.eps
            )
            if end.converged.all():
                return end
        u = torch.cat([picard.w_g, picard.w_g + green(picard.forcing + alpha(picard.w_g))])
        end = best_damping(run, tolerance, absorbs=bool((tangent(alpha, u) < 0).any()))
        points, boundary = box.physical(green.grid.nodes), box.physical(green.harmonics.points)
        wanted = end.converged & ~undefined(
            self.problem.alpha, points, boundary, end.u, data.g, _COARSEST_ERROR
        )
        if wanted.any():
            self._refusal = OTHER_BRANCH
        else:
            self._refusal = UNDEFINED if end.converged.any() else _DIVERGES
        return replace(end, converged=leads_to(picard, data, points, end.u, wanted))

    def _require_resolvable(
        self, check: ErrorCheck, hidden: UnresolvedFeatures, result: FixedPoint, norms: Tensor
    ) -> None:
        """Refuse at once a feature that matters, and that not even the finest grid or boundary fit will see."""
        geometry, box, good = self.geometry, self.geometry.box, result.converged
        widest = (
            seen_width(box, grid_shape(geometry, self.resolutions[-1])),
            least_spacing(geometry) * self.problem.domain.size,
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
        if errors.max() > (self.eps or self.target):
            feature = never.describe(int(torch.nonzero(good)[errors.argmax()]))
            raise AccuracyError(
                f"{feature}, which the operator's finest grid cannot resolve. Use the reference"
            )
