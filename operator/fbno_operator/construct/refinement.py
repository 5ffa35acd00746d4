"""Refine the nodes and the boundary fit until some sample members meet a target. strategy.py says which of the two."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from fbno_problem import Progress, SolveError

from ..bases import Geometry
from ..evaluate import (
    OTHER_BRANCH,
    SLOW,
    UNDEFINED,
    FixedPoint,
    Inputs,
    Picard,
    Plan,
    SampledInputs,
    best_damping,
    fixed_point,
    leads_to,
    rms,
    spectral_radius,
    tangent,
    varying_share,
)
from ..frozen import array
from ..green import Green, HarmonicFit, Placement, Spacing
from ..network import undefined
from .levels import Levels, RefinementLevel
from .strategy import LevelErrors, NextLevel, next_level, ridge_for

_FIRST_POLES = {2: 24, 3: 100, 4: 250, 5: 400}
_AHEAD = {2: 2.5, 3: 3, 4: 2, 5: 1.5}  # times as many, where too few would give G spurious modes
_ROUNDING_FLOOR = 1e-9  # below this, a refinement that does not help means that rounding has taken over
_LAST_DIGITS = 1e-11  # likewise, for an error that is small only beside u's offset
_COARSEST_ERROR = 0.02  # the most that the first boundary fit leaves at a point, relatively
_SAME = 10  # tolerances, within which two fixed points are one
_EXPECTED_STEPS, _SEARCHING_STEPS = 10, 200  # of Picard's iteration on one level, for its plan
_SEAM_GROWTH = 1.4  # the power of the usual growth, by which the spacing falls at seams
_CHEAP_POLES = 500  # a fit with fewer takes a fraction of a second
_DIVERGES = (
    "Picard's iteration does not converge, with or without damping. The problem has no solution, or none that "
    "this iteration reaches; smaller data or a weaker alpha would. The reference reaches more"
)


class Refinement:
    def __init__(
        self,
        levels: Levels,
        geometry: Geometry,
        inputs: Inputs,
        target: float,
        progress: Progress,
        eps: float | None,
    ) -> None:
        """`eps` is what a user asked for: then an offset costs no digits, and refinement that cannot reach it stops."""
        self.levels, self.geometry, self.inputs, self.problem = levels, geometry, inputs, inputs.problem
        self.target, self.progress, self.eps, self._refusal = target, progress, eps, _DIVERGES

    def run(self) -> RefinementLevel:
        """The first level that meets the target, or else the best, with its obstacle."""
        levels, ridge, failures, best = self.levels, ridge_for(self.target), 0, None
        history: list[LevelErrors] = []
        placement = self._first_placement()
        harmonics = placement.harmonics(ridge)
        while True:
            if (level := self._try(harmonics, best)) is None:
                failures += 1
                tries = levels.tries if self._refusal == _DIVERGES else levels.tries_for_branch
                if failures >= tries or levels.resolution == levels.finest(history):
                    raise SolveError(self._refusal)
                if levels.poles_first and not history:
                    placement = self._first_placement(1 + failures)
                    harmonics = placement.harmonics(ridge)
                step = NextLevel(grid=True)
            else:
                history.append(errors := level.errors)
                finest = levels.finest(history)
                decide = partial(next_level, history, self.target, finest, self.eps)
                step = decide(poles_first=levels.poles_first)
                if step.boundary and (finer := self._finer(placement, level)):
                    placement, harmonics = finer, finer.harmonics(ridge)
                elif step.boundary:
                    step = decide(room_for_poles=False)
                # Once rounding has taken over, a slightly smaller error is chance.
                if best is None or (errors.total <= best.errors.total and step.obstacle != "rounding"):
                    best = level
                if step.obstacle:
                    return replace(best, obstacle=step.obstacle)
                if not (step.grid or step.boundary):
                    return self._trimmed(level)
                level.green.forget()
                level.estimator.forget()
            if step.grid:
                levels.refine(history, best)

    def _trimmed(self, level: RefinementLevel) -> RefinementLevel:
        smaller = self._try(level.green.harmonics, level) if self.levels.trim(level) else None
        if smaller and smaller.errors.total <= self.target:
            same = smaller.fixed_point.converged.equal(level.fixed_point.converged)
            return smaller if same else level
        return level

    def _first_placement(self, factor: int = 1) -> Placement:
        """Fine in the holes, unless they are so many that no poles would be left for refinement."""
        d = self.problem.dimension
        count = round(factor * _FIRST_POLES[d] * (_AHEAD[d] if self.levels.poles_first else 1))
        placement = Placement(self.geometry, Spacing.around_holes(self.geometry, count))
        if len(placement.feet.points) > self.levels.max_poles / 2:
            return Placement(self.geometry, Spacing.even(self.geometry, count))
        return placement

    def _finer(self, placement: Placement, level: RefinementLevel) -> Placement | None:
        """More poles where the misfit is, unless there is no room for a useful number more."""
        count, d = len(placement.feet.points), self.problem.dimension
        members = len(level.fixed_point.u)
        narrow = count < _CHEAP_POLES and len(self.inputs.data_features(members, on_boundary=True)) > 0
        # They are infinite while u is zero for want of poles at g's only feature.
        misfits = array(level.estimate.misfits().amax(dim=0).nan_to_num(posinf=1))
        # Part of the misfit is the nodes' own while their error is the larger, and does not call for many poles.
        most = 3.5 if count < _CHEAP_POLES or level.errors.interior < level.errors.boundary else 1.8
        growth = np.clip((level.errors.boundary / self.target) ** 0.25, 1.8, most)

        def placed(growth: float, reach: float) -> Placement:
            spacing = placement.spacing.refined(
                level.green.harmonics, misfits, growth ** (1 / (1 - d)), reach
            )
            return Placement(self.geometry, spacing)

        # A misfit in one spot calls for few new poles. Then refine more widely, to save levels.
        reaches = (1 / 8, 1 / 16, 1 / 32)
        if self.problem.domain.regularity != "smooth":  # the misfit lies along seams and edges
            growth **= _SEAM_GROWTH
            reaches = (0.25, 0.12, 0.06) if count < _CHEAP_POLES else (0.6, 0.3, 0.15)
        for reach in reaches:
            finer = placed(growth, reach)
            if len(finer.feet.points) > 1.3 * count:
                break
        for _ in range(3):
            if len(finer.feet.points) <= self.levels.max_poles:
                # Around a narrow feature, a few new poles are progress.
                return finer if len(finer.feet.points) > (1 if narrow else 1.1) * count else None
            growth **= (
                0.9 * math.log(self.levels.max_poles / count) / math.log(len(finer.feet.points) / count)
            )
            finer = placed(growth, reach)
        return None

    def _try(self, harmonics: HarmonicFit, earlier: RefinementLevel | None) -> RefinementLevel | None:
        """None if no member has a solution on this level."""
        green, box = self.levels.green(harmonics), self.geometry.box
        points, boundary = box.physical(green.grid.nodes), box.physical(green.boundary_nodes)
        data = self.inputs.at(points, boundary)
        quick = earlier and earlier.fixed_point.damping == 1
        w_g, plan = (
            green.extend(data.g),
            Plan(green, len(data), _EXPECTED_STEPS if quick else _SEARCHING_STEPS),
        )
        picard = Picard(plan.step, data.alpha(points), -data.f0, plan.extension(w_g))
        end = self._iterate(green, picard, data, earlier)
        if not (good := end.converged).any():
            return None
        end = replace(end, u=torch.where(good[:, None], end.u, 0))
        source, w_g, u = end.source[good], w_g[good], end.u[good]
        picard = replace(picard, forcing=picard.forcing[good], w_g=picard.w_g[good], damping=end.damping)
        shares = varying_share(u, self.eps) if self.eps else torch.ones_like(u[:, 0])

        estimator = self.levels.estimator(source, u * shares[:, None])
        check = estimator.applied_to(green, box)
        if hidden := check.unresolved(self.inputs, end.u):
            self.levels.require_resolvable(check, hidden, end, rms(u) * shares)
            hidden = replace(hidden, source=hidden.source[good], boundary=hidden.boundary[good])
        maps = Plan(green, len(u), 0, check).checking
        assert maps is not None
        everywhere, sampled = check.solution(maps, picard, source, w_g), 0
        # Probes can only add to the estimate, so they wait for a level that passes without them.
        for probed in (False, True):
            if (data := check.sample(self.inputs, probed)).f0.shape[1] > sampled:
                data, sampled = replace(data, f0=data.f0[good], g=data.g[good]), data.f0.shape[1]
                estimate = check.estimate(maps, picard, source, w_g, everywhere, data, hidden).over(shares)
            if not estimate.interior.max() <= self.target:
                break
        total = estimate.total
        errors = LevelErrors(
            self.levels.resolution,
            len(points),
            harmonics.poles.size,
            interior=estimate.interior.max().item(),
            boundary=estimate.boundary.max().item(),
            total=total.max().item(),
            near_rounding=bool(((total < _ROUNDING_FLOOR) | (total * shares < _LAST_DIGITS)).all()),
            unresolved=hidden is not None,
        )
        self.progress(
            f"operator: {errors.nodes} {self.levels.name} and {errors.poles} boundary poles leave an error of "
            f"{errors.interior:.1e} from the nodes and {errors.boundary:.1e} from the boundary"
        )
        functions = green.solve(source) + green.harmonic(w_g)
        return RefinementLevel(green, estimator, picard, end, functions, estimate, shares, errors)

    def _iterate(
        self, green: Green, picard: Picard, data: SampledInputs, earlier: RefinementLevel | None
    ) -> FixedPoint:
        """From an earlier level's solutions, which keeps their branch; or else afresh, with the best damping."""
        alpha, box = picard.alpha, self.geometry.box
        earlier = earlier if earlier and earlier.fixed_point.converged.all() else None
        start = alpha(earlier.functions.on(green.grid) if earlier else picard.w_g) + picard.forcing
        # On nodes that are too few for the source, rounding may be far above the target.
        potential = picard.green(start)
        noise = rms(picard.green(3 * start) / 3 - potential) / rms(picard.w_g + potential)
        tolerance = max(0.05 * self.target, 1e-13, 3 * noise.nan_to_num(0, 0).max().clamp(max=1e-4).item())

        def run(damping: float) -> FixedPoint:
            """A start at an equilibrium seems converged at once, so the step must be seen to contract too."""
            end = fixed_point(replace(picard, damping=damping), tolerance, eps=self.eps)
            if not end.converged.any():
                return end
            factors = spectral_radius(picard.green, alpha, end.u, damping)
            converged = end.converged & (factors < 1)
            steps = math.log(tolerance) / math.log(max([1e-9, *factors[converged].tolist()]))
            return replace(end, converged=converged, steps=max(end.steps, int(steps)))

        if earlier:
            end = fixed_point(
                replace(picard, damping=earlier.fixed_point.damping), tolerance, start, self.eps
            )
            if end.converged.all():
                # A coarse level may have needed damping only for its own spurious modes.
                if end.damping < 1 and spectral_radius(picard.green, alpha, end.u).max() < SLOW:
                    plain = run(1.0)
                    same = rms(plain.u - end.u) <= _SAME * tolerance * rms(end.u)
                    return plain if (plain.converged & same).all() else end
                return end
        u = torch.cat([picard.w_g, picard.w_g + green(picard.forcing + alpha(picard.w_g))])
        end = best_damping(
            run, tolerance, bool((tangent(alpha, u) < 0).any()), earlier.fixed_point.damping if earlier else 1
        )
        points, boundary = box.physical(green.grid.nodes), box.physical(green.boundary_nodes)
        wanted = end.converged & ~undefined(
            self.problem.alpha, points, boundary, end.u, data.g, _COARSEST_ERROR
        )
        if wanted.any():
            self._refusal = OTHER_BRANCH
        else:
            self._refusal = UNDEFINED if end.converged.any() else _DIVERGES
        return replace(end, converged=leads_to(picard, data, points, end.u, wanted))
