"""Refine the grid and the boundary fit until the Picard limit of some sample members meets a target."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fbno_problem import AccuracyError, Problem, Progress, SolveError

from .box import Geometry
from .checker import SAFETY, Checker, Estimate, Samples, make_checker, rms
from .convolution import padded_shape
from .flow import leads_to
from .green import Field, Green, Volume, make_volume
from .grid import grid_shape
from .harmonic import Placement, Spacing, least_spacing
from .inputs import Inputs
from .narrow import Unseen, seen_width
from .picard import Limit, Picard, best_damping, limit, spectral_radius, tangent, varying_share
from .reaction import exact, undefined
from .solutions import OTHER_BRANCH, UNDEFINED
from .split import term_count

# Each about 5/4 of the last, so that its error is at most two thirds even for data with a kink.
_RESOLUTIONS = (6, 8, 10, 12, 14, 18, 22, 28, 36, 46, 58, 72, 90, 114, 144, 180, 226, 284, 356, 446, 560)
# Limits that keep a build within about two minutes and 8 GB.
_MAX_PADDED, _MAX_TERMS, _MAX_POLES = 2.5e7, 2400, 4500
_CHEAP_DEGREE = {2: 24, 3: 16, 4: 10, 5: 7}  # of the polynomial that is split off: about a thousand terms
_DEGREE_STEP, _COSTLY_DEGREES = 4, 6
# A source that jumps by 1 at the boundary errs by up to a tenth of a squared cell, and may take a third of the target.
_JUMP_ERROR = 0.3
_FIRST_POLES = {2: 24, 3: 100, 4: 250, 5: 400}
_GRIDS_TO_TRY = 3  # a coarse grid can move a fold past the data, so divergence is believed only on a third
_FUTILE = 12  # if this many times the poles have not halved the misfit, more will not either
_ROUNDING_FLOOR = 1e-9  # below this, a refinement that does not help means that rounding has taken over
_LAST_DIGITS = 1e-11  # likewise, for an error that is small only beside u's offset
_COARSEST_ERROR = 0.02  # the most that the first boundary fit leaves at a point, relatively
_CHEAP_POLES = 500  # a fit with fewer takes a fraction of a second
_COSTLY_NODES = 8000  # a coarser grid takes too little time to be worth a forecast
_OPTIMISM = 1.5  # a forecast allows for an order of convergence this many times the best that was seen
_DIVERGES = (
    "Picard's iteration does not converge, with or without damping. The problem has no solution, or none that "
    "this iteration reaches; smaller data or a weaker alpha would. The reference reaches more"
)


@dataclass(frozen=True)
class Rung:
    """A discretisation, and how it did on the samples that converged."""

    green: Green
    checker: Checker
    picard: Picard
    limit: Limit
    field: Field
    estimate: Estimate
    """Relative to `shares` of the members' norms."""
    shares: Tensor
    unseen: bool
    """Whether the data have features that are too narrow for this rung."""
    obstacle: str = ""
    """What stopped the refinement short of the target."""

    @property
    def error(self) -> float:
        return self.estimate.total.max().item()

    @property
    def near_rounding(self) -> bool:
        errors = self.estimate.total
        return bool(((errors < _ROUNDING_FLOOR) | (errors * self.shares < _LAST_DIGITS)).all())


def _out_of_reach(history: dict[int, float], finest: int, eps: float) -> bool:
    """Whether errors by resolution fall so steadily and slowly that the finest grid will not meet eps.

    Errors that stand still may drop once the data are resolved, so they forecast nothing.
    """
    resolutions, errors = np.log(list(history.items())[-4:]).T
    if len(errors) < 4 or not np.isfinite(errors).all():
        return False
    orders = (errors[:-1] - errors[-1]) / (resolutions[-1] - resolutions[:-1])
    hoped = _OPTIMISM * orders.max()
    return bool(orders[0] > 1 and errors.min() - hoped * (math.log(finest) - resolutions[-1]) > math.log(eps))


class Ladder:
    def __init__(
        self,
        problem: Problem,
        inputs: Inputs,
        target: float,
        split: bool,
        progress: Progress,
        max_nodes: int,
        eps: float | None = None,
    ) -> None:
        """`eps` is what a user asked for: then an offset costs no digits, and refinement that cannot reach it stops."""
        self.eps, self._refusal = eps, _DIVERGES
        self.problem, self.inputs, self.target, self.split, self.progress = (
            problem,
            inputs,
            target,
            split,
            progress,
        )
        self.geometry = Geometry(problem.domain, problem.gamma)
        self.tolerance = float(np.clip(1e-3 * target, 1e-12, 1e-7))
        resolutions = [r for r in _RESOLUTIONS[problem.dimension <= 3 :] if self._affordable(r)]
        # The finest grid only ever checks the one before it.
        self.resolutions = resolutions[: max(sum(self._nodes(r) <= max_nodes for r in resolutions), 1) + 1]
        self._checkers: dict[int, Checker] = {}  # the latest, by the level that it checks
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

    def _volume(self, level: int, degree: int | None) -> Volume:
        """With a polynomial of that degree, or as near to it as the grid can fit."""
        resolution, d = self.resolutions[level], self.problem.dimension
        if degree is not None:
            room = min(0.75 * self._nodes(resolution), _MAX_TERMS)
            highest = min(degree, max(grid_shape(self.geometry, resolution)))
            degree = max(m for m in range(highest + 1) if term_count(m, d) <= room)
        return make_volume(self.geometry, resolution, degree, self.tolerance)

    def _next_degree(self, green: Green, source: Tensor, u: Tensor) -> int:
        """Higher, if what the polynomial leaves of the source at the boundary is what limits the accuracy."""
        split, grid = green.volume.split, green.grid
        if split is None:
            return self._least_degree
        rest = (source - split.sources.on_nodes(split.polynomial(source), grid))[:, grid.inner :]
        cell = (2 * self.geometry.widths / grid.shape).max() ** 2 * self.geometry.box.scale
        squares = rest.square().mean(dim=1) / u.square().mean(dim=1)
        before, self._rest = self._rest, squares.nan_to_num(0).max().sqrt().item()
        # High degrees take seconds, and do nothing for data with a kink.
        cheap = _CHEAP_DEGREE[self.problem.dimension]
        highest = cheap + _COSTLY_DEGREES if self._rest < before / 3 else max(cheap, split.degree)
        step = _DEGREE_STEP if _JUMP_ERROR * cell * self._rest > self.target else 0
        return min(max(split.degree + step, self._least_degree), highest)

    def climb(self) -> Rung:
        """The first rung that meets the target, or else the best, with its obstacle."""
        level, failures, best, halved = 0, 0, None, (0, math.inf)
        first_degree = self._least_degree if self.split else None
        history: dict[int, float] = {}
        placement = self._first_placement()
        harmonics, volume = placement.harmonics(self.tolerance), self._volume(0, first_degree)
        while True:
            green = Green(volume=volume, harmonics=harmonics, modes=None, wavelets=None)
            rung = self._try(green, level, best)
            can_refine_grid = level + 2 < len(self.resolutions)
            if rung is None:
                failures += 1
                if failures == _GRIDS_TO_TRY or not can_refine_grid:
                    raise SolveError(self._refusal)
                finer_grid, finer_boundary = True, None
            else:
                interior, boundary = rung.estimate.interior.max().item(), rung.estimate.boundary.max().item()
                self.progress(
                    f"operator: {len(green.grid.nodes)} nodes and {harmonics.poles.size} poles give "
                    f"{interior:.1e} inside and {boundary:.1e} from the boundary"
                )
                if best and best.near_rounding and best.error < 1.1 * rung.error:
                    return replace(best, obstacle="rounding")
                best = rung if best is None or rung.error <= best.error else best
                if rung.error <= self.target:
                    return rung
                # Each part disturbs the measurement of the other, so one that is far smaller waits.
                finer_grid = not interior <= max(0.7 * self.target, 0.3 * boundary)
                wants_boundary = boundary > max(0.7 * self.target, 0.3 * interior)
                if boundary <= 0.5 * halved[1]:
                    halved = harmonics.poles.size, boundary
                futile = harmonics.poles.size > _FUTILE * halved[0]
                finer_boundary = self._finer(placement, rung) if wants_boundary and not futile else None
                if finer_grid and not can_refine_grid and not (finer_boundary and boundary > interior):
                    return replace(best, obstacle=f"the grid's limit of {len(green.grid.nodes)} nodes")
                history[self.resolutions[level]] = interior
                costly = len(green.grid.nodes) > _COSTLY_NODES and not rung.unseen and not wants_boundary
                if self.eps and costly and _out_of_reach(history, self.resolutions[-2], self.eps):
                    return replace(best, obstacle="convergence too slow for the finest grid, as at a kink")
                if wants_boundary and not finer_boundary and not (finer_grid and interior > 0.5 * boundary):
                    return replace(best, obstacle=f"the boundary fit's limit of {harmonics.poles.size} poles")
            if finer_grid and can_refine_grid:
                checker, level = self._checkers.get(level), level + 1
                volume = checker.volume if checker and self.split else self._volume(level, first_degree)
            if finer_boundary:
                placement, harmonics = finer_boundary, finer_boundary.harmonics(self.tolerance)

    def _first_placement(self) -> Placement:
        """Fine in the holes, unless they are so many that no poles would be left for refinement."""
        count = _FIRST_POLES[self.problem.dimension]
        placement = Placement(self.geometry, Spacing.around_holes(self.geometry, count))
        if len(placement.feet.points) > _MAX_POLES / 2:
            return Placement(self.geometry, Spacing.even(self.geometry, count))
        return placement

    def _finer(self, placement: Placement, rung: Rung) -> Placement | None:
        """More poles where the misfit is, unless there is no room for a useful number more."""
        count, d = len(placement.feet.points), self.problem.dimension
        narrow = (
            count < _CHEAP_POLES and len(self.inputs.data_features(len(rung.limit.u), on_boundary=True)) > 0
        )
        # They are infinite while u is zero for want of poles at g's only feature.
        misfits = rung.estimate.misfits.amax(dim=0).nan_to_num(posinf=1).numpy()
        growth = np.clip((rung.estimate.boundary.max().item() / self.target) ** 0.25, 1.8, 3.5)

        def placed(growth: float, reach: float) -> Placement:
            spacing = placement.spacing.refined(rung.green.harmonics, misfits, growth ** (1 / (1 - d)), reach)
            return Placement(self.geometry, spacing)

        # A misfit in one spot calls for few new poles. Then refine more widely, to save rungs.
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

    def _sample(self, inner: list[Tensor], outer: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The inner and outer points in the user's coordinates, and f0 and g there."""
        inputs = self.inputs
        points, boundary = (self.geometry.box.physical(torch.cat(sets)) for sets in (inner, outer))
        f0, g = inputs.batched(
            inputs.sample("f0", inputs.f0, points, 0), inputs.sample("g", inputs.g, boundary, 0)
        )
        return points, boundary, f0, g

    def _try(self, green: Green, level: int, earlier: Rung | None) -> Rung | None:
        points, boundary, f0, g = self._sample([green.grid.nodes], [green.harmonics.points])
        w_g, alpha = green.extend(g), exact(self.problem.alpha, points)
        picard = Picard(green.for_uses(10 * len(f0)), alpha, -f0, green.on_nodes(w_g))
        tolerance = max(0.05 * self.target, 1e-13)

        def run(damping: float) -> Limit:
            """A start at an equilibrium seems converged at once, so the step must be seen to contract too."""
            end = limit(replace(picard, damping=damping), tolerance, eps=self.eps)
            if not end.converged.any():
                return end
            factors = spectral_radius(picard.green, alpha, end.u, damping)
            converged = end.converged & (factors < 1)
            steps = math.log(tolerance) / math.log(max([1e-9, *factors[converged].tolist()]))
            return replace(end, converged=converged, steps=max(end.steps, int(steps)))

        result = None
        if earlier is not None and earlier.limit.converged.all():
            start = alpha(earlier.green.on(earlier.field, green.grid)) + picard.forcing
            result = limit(replace(picard, damping=earlier.limit.damping), tolerance, start, self.eps)
        if result is None or not result.converged.all():
            u = torch.cat([picard.w_g, picard.w_g + green(picard.forcing + alpha(picard.w_g))])
            result = best_damping(run, tolerance, absorbs=bool((tangent(alpha, u) < 0).any()))
            # Later rungs start from this one's solutions, and so stay on their branch.
            outside = undefined(self.problem.alpha, points, boundary, result.u, g, _COARSEST_ERROR)
            wanted = result.converged & ~outside
            kept = leads_to(picard, self.inputs.guess(points), result.u, wanted)
            self._refusal = (
                OTHER_BRANCH if wanted.any() else UNDEFINED if result.converged.any() else _DIVERGES
            )
            result = replace(result, converged=kept)
        good = result.converged
        if not good.any():
            return None
        result = replace(result, u=torch.where(good[:, None], result.u, 0))
        source, w_g, u = result.source[good], w_g[good], result.u[good]
        picard = replace(picard, forcing=picard.forcing[good], w_g=picard.w_g[good], damping=result.damping)
        shares = varying_share(u, self.eps) if self.eps else torch.ones_like(u[:, 0])
        if level not in self._checkers:
            volume = self._volume(level + 1, self._next_degree(green, source, u * shares[:, None]))
            self._checkers = {level: make_checker(self.geometry, volume)}
        checker = self._checkers[level]
        hidden = checker.unseen(green, self.inputs, self.geometry.box, result.u)
        if hidden:
            self._require_resolvable(green, checker, hidden, result, rms(u) * shares)
            hidden = replace(hidden, source=hidden.source[good], boundary=hidden.boundary[good])
        points, _, f0, g = self._sample(checker.source_points(green), checker.boundary_points(green))
        data = Samples(f0[good], g[good], lambda part: exact(self.problem.alpha, points[part]), hidden)
        estimate = checker.estimate(green, picard, source, w_g, picard.w_g + picard.green(source), data)
        field = green.field(source).plus(w_g)
        return Rung(green, checker, picard, result, field, estimate.over(shares), shares, hidden is not None)

    def _require_resolvable(
        self, green: Green, checker: Checker, hidden: Unseen, result: Limit, norms: Tensor
    ) -> None:
        """Refuse at once a feature that matters, and that not even the finest grid or boundary fit will see."""
        geometry, box, good = self.geometry, self.geometry.box, result.converged
        widest = (
            seen_width(box, grid_shape(geometry, self.resolutions[-1])),
            least_spacing(geometry) * self.problem.domain.size,
        )
        if not (never := checker.unseen(green, self.inputs, box, result.u, widest)):
            return

        def effect(features: Unseen) -> Tensor:
            """Absorption, which the damping measures, screens a source."""
            inside = SAFETY * result.damping * rms(checker.fine(green)(features.source[good]))
            return torch.hypot(inside, features.boundary[good].sum(dim=1).sqrt())

        # Those that will be seen may yet be most of u.
        errors = (effect(never) / (norms + effect(hidden))).nan_to_num(0)
        errors[~never.source[good].isfinite().all(dim=1)] = math.inf
        if errors.max() > (self.eps or self.target):
            feature = never.describe(int(torch.nonzero(good)[errors.argmax()]))
            raise AccuracyError(
                f"{feature}, which the operator's finest grid cannot resolve. Use the reference"
            )
