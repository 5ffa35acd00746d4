"""Three consecutive degrees on the same cells. The highest gives the answer, and the others its error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from mpi4py import MPI

from fbno_problem import Problem
from fbno_problem.screening import Features, has_kinks

from ..arrays import Flags, Floats
from ..discretisation import BLOCK, Discretisation, Result
from ..mesh.curved import CurvedMesh
from ..mesh.curving import quality
from ..mesh.probe import Locator, Probe
from ..solver.branch import Route
from ..solver.contraction import contraction
from ..solver.linear import Method
from ..solver.linearised import Linearised
from ..solver.newton import SHORTEST_STRIDE
from ..solver.system import System
from .measures import BoundaryMisfit, Difference, MissedSource, Norms, interpolated, squares, transform
from .unseen import Places, Unseen

RUNGS = 3
# If each degree multiplies the difference by q, the error is q times the last one where differences
# oscillate, and q / (1 - q) times where they add up; their cosine tells which. Twice that is taken,
# within these bounds: a small q can be luck, and a large one means that convergence has not begun.
# At a layer every other degree may gain little, and the error is then as large as the last difference.
SAFETY, LEAST_FACTOR, GREATEST_FACTOR = 2.0, 1.0, 4.0
# The estimate can be a tenth short, so refinement aims at this share of eps.
MARGIN = 0.75
# On rough data two degrees can agree by luck, so the error is at least this share of the earlier difference.
LUCK = 0.06
# The iteration's share of eps.
ITERATION_SHARE = 0.01
# No estimate is smaller: rounding in assembly and factorisation is alike on all three rungs.
ROUNDING = 1e-13
# Members are assessed in groups of about this many nodal values, which stay in the processor's cache.
GROUP_VALUES = 2**16
# An eigenvalue's error is the square of its mode's, so about half the degree, or this, gives the contraction.
CONTRACTION_DEGREE = 3
# No estimate meets eps if the last two degrees differ at their nodes by more than this many times eps.
NEARLY_MET = 20
# A coarse mesh can hold a front in place. Below this error none is held, and the flow is trusted.
SURE_BRANCH = 2e-3
# The lowest rung must hold the flow's states to this share of their range, and the guess to that share in L2.
GREATEST_BLUR, BLURRED_GUESS = 0.1, 0.05
# By how much the error at a point usually exceeds the mean error, and the most by which it is believed to.
USUAL_DIP, GREATEST_DIP = 30, 1000
# For the sake of an offset, no smaller relative error is aimed at.
LAST_DIGITS = 1e-14
# A coarse mesh can have a fold of its own. One is believed if two degrees place it alike to this share, and the
# highest degree's terms are at most the second share of the last solution.
SAME_FOLD, RESOLVED_FOLD = 0.03, 0.01


def tolerance_for(eps: float) -> float:
    return ITERATION_SHARE * max(eps, ROUNDING)


@dataclass(frozen=True)
class Assessment:
    """Each array has a row for each member."""

    result: Result
    measured: Floats
    """The relative L2 error, without the rounding that all rungs share. Infinite where one found no solution."""
    ratio: Floats
    """By how much the last degree shrank the difference between degrees."""
    unsolvable: Flags
    """Whether the data are undefined, or the branch ends so clearly that no finer mesh would help."""
    indicators: Floats
    """(members, cells): the shares of the squared estimate; no columns unless they were asked for."""
    varying_share: Floats
    """By which an offset in u tightens eps."""
    unseen: Features
    """The features that the mesh does not sample, with the relative errors that they may cause for masses."""
    missed: Floats
    """(members, nodes): the change in u that a finer quadrature makes."""
    rough: bool
    """Whether the data have kinks or narrow features."""

    @property
    def estimate(self) -> Floats:
        return np.maximum(self.measured, ROUNDING)

    @property
    def plain(self) -> bool:
        """Whether the data are smooth, and Picard's iteration solved every member."""
        return not self.rough and bool((self.result.solved & (self.result.route == Route.PICARD)).all())

    @property
    def unseen_error(self) -> Floats:
        return np.bincount(self.unseen.members, self.unseen.masses, len(self.measured)).astype(float)

    @property
    def branch_is_sure(self) -> Flags:
        """Whether a finer discretisation need not follow the heat flow again."""
        resolved = self.measured <= SURE_BRANCH * self.varying_share
        return np.asarray((self.result.solved & (self.result.route == Route.PICARD)) | resolved)

    def aim(self, eps: float) -> Floats:
        """A little below eps, or far below where u has an offset and rounding allows it."""
        return MARGIN * np.maximum(eps * self.varying_share, min(eps, LAST_DIGITS))

    def excess(self, eps: float) -> Floats:
        return np.maximum(self.measured / self.aim(eps), ROUNDING / eps)


class _Changes(NamedTuple):
    """Cell by cell: the two differences between the degrees, and the one that a finer quadrature makes."""

    before: Floats
    last: Floats
    missed: Floats
    rough: bool


class Ladder:
    """Collective over `comm`, like a Discretisation."""

    def __init__(
        self,
        problem: Problem,
        meshes: Sequence[CurvedMesh],
        comm: MPI.Intracomm = MPI.COMM_SELF,
        linear_solver: Method = "auto",
    ) -> None:
        self.problem, self._settings = problem, (comm, linear_solver)
        self.rungs = [Discretisation(problem, mesh, *self._settings) for mesh in meshes]
        self._coarse: System | None = None
        self._prepare()

    def climb(self, meshes: Sequence[CurvedMesh]) -> None:
        """Drop the lowest degrees and add as many higher ones."""
        for mesh in meshes:
            self.rungs.pop(0).close()
            self.rungs.append(Discretisation(self.problem, mesh, *self._settings))
        self._prepare()

    def _prepare(self) -> None:
        low, middle, self.top = self.rungs
        self._norms = Norms(self.top.mesh)
        self._differences = Difference(low.mesh, middle.mesh), Difference(middle.mesh, self.top.mesh)
        self._missed, self._misfit = MissedSource(self.top.system), BoundaryMisfit(self.top.system)
        self._unseen = Unseen(self.problem, self.top.mesh, self._missed.sides, self._misfit.side)

    def solve(
        self, parameters: Floats, eps: float, known: Sequence[Result] = (), start: Result | None = None
    ) -> list[Result]:
        """The result of each rung, of which the first may be known, or may keep the branches of `start`.

        Only the lowest takes all of Picard's steps, or follows the heat flow. Each other goes on from the one
        below, and keeps its history.
        """
        tolerance = tolerance_for(eps)
        results = self._raise(
            parameters, tolerance, known or [self.rungs[0].solve(parameters, tolerance, start)], False
        )
        # Past a saddle the mesh's own error may choose the branch. Once the degrees agree, each must find it alone.
        doubtful = np.max([result.route for result in results], axis=0) == Route.PAST_SADDLE
        if not (doubtful.any() and (doubtful & self._agree(results, eps)).any()):
            return results
        marked = replace(results[0], route=np.where(doubtful, Route.PAST_SADDLE, results[0].route))
        results = self._raise(parameters, tolerance, [marked], True)
        confirmed = doubtful & self._agree(results, eps)
        return [replace(result, route=np.where(confirmed, Route.NEWTON, result.route)) for result in results]

    def _agree(self, results: Sequence[Result], eps: float) -> Flags:
        norm, (_, middle, top) = self.top.system.norm, results
        gap = norm(top.coefficients - interpolated(self.rungs[1].mesh, middle.coefficients, self.top.mesh))
        return np.asarray(gap <= NEARLY_MET * eps * norm(top.coefficients))

    def carried_over(self, mesh: CurvedMesh, found: Assessment) -> Result | None:
        """Another mesh's solutions on the lowest rung's nodes. Only those whose branch is sure count as solved."""
        result, nodes = found.result, self.rungs[0].mesh.nodes
        if not (sure := found.branch_is_sure & (result.route > Route.PICARD)).any():
            return None
        values = Probe(Locator(mesh), mesh.frame.to_space(nodes)).evaluate(np.nan_to_num(result.last))
        blur = np.zeros((len(sure), len(self.top.mesh.cells)))
        return replace(
            result, blur=blur, last=values, reached=sure.astype(float), rate=np.full(len(sure), np.nan)
        )

    def _raise(
        self, parameters: Floats, tolerance: float, known: Sequence[Result], careful: bool
    ) -> list[Result]:
        results = [*known]
        for lower, rung in pairwise(self.rungs[len(results) - 1 :]):
            below = results[-1]
            result = rung.solve(
                parameters,
                tolerance,
                replace(below, last=interpolated(lower.mesh, below.last, rung.mesh)),
                careful,
            )
            history = np.where(np.isnan(below.rate + result.rate)[:, None], result.history, below.history)
            results.append(replace(result, history=history))
        return results

    def contraction(self, results: Sequence[Result], found: Assessment) -> Floats:
        """At a low degree for smooth data, and otherwise on the middle rung."""
        u, system = results[1].coefficients, self.rungs[1].system
        mesh, degree = system.mesh, max(CONTRACTION_DEGREE, (self.top.mesh.degree - 1) // 2)
        if degree < mesh.degree and not found.rough and (found.result.route == Route.PICARD).all():
            if self._coarse is None and quality(lowered := mesh.lowered(degree)).min() > 0:
                self._coarse = System(self.problem, lowered, *self._settings)
            if self._coarse is not None:
                system, u = self._coarse, interpolated(mesh, u, self._coarse.mesh)
        return np.concatenate([contraction(system, u[rows]) for rows in _slices(len(u), BLOCK)])

    def _groups(self, count: int) -> list[slice]:
        return _slices(count, max(1, GROUP_VALUES // self.top.mesh.cells.size))

    @np.errstate(all="ignore")
    def assess(self, parameters: Floats, results: Sequence[Result], locate: bool = False) -> Assessment:
        groups, (_, middle, top), system = self._groups(len(parameters)), results, self.top.system
        problem = self.problem
        rough = any(map(has_kinks, (problem.f0, problem.alpha))) or bool(
            len(Places.of(problem, parameters).features)
        )
        changed = np.concatenate(
            [
                self._quadrature_change(parameters[b], results, b, rough)
                for b in _slices(len(parameters), BLOCK)
            ]
        )
        parts = [
            self._measure(
                parameters[g], top.coefficients[g], self._changes(results, g, changed, rough), locate
            )
            for g in groups
        ]
        estimate, ratio, indicators = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        unseen = self._relative_unseen(parameters, top.last)
        missed = np.bincount(unseen.members, unseen.masses, len(parameters))
        estimate = np.nan_to_num(estimate + top.remainder + missed, nan=np.inf, posinf=np.inf)
        # A root's argument may dip below zero by the error of u. If it goes further, alpha is undefined there.
        depth = np.where(top.solved, system.clamped(top.last), 0)
        undefined = depth > GREATEST_DIP * np.maximum(estimate, ROUNDING)
        estimate = np.where(undefined, np.inf, np.maximum(estimate, depth / USUAL_DIP))
        top = replace(top, reached=np.where(undefined, 0, top.reached)) if undefined.any() else top

        disagreement = np.abs(top.reached - middle.reached) - SHORTEST_STRIDE * top.reached
        ends = (
            ~top.solved
            & ~middle.solved
            & (disagreement <= np.minimum((1 - top.reached) / 3, SAME_FOLD * top.reached))
        )
        # Within a few strides of the fold, only a high degree can tell.
        ends &= (1 - top.reached > 10 * SHORTEST_STRIDE) | (self.top.mesh.degree > 2 * RUNGS - 1)
        for k in np.flatnonzero(np.isinf(estimate)):
            terms = self._highest_terms(top.last[[k]])[0]
            ends[k] &= np.sqrt(terms.sum()) + missed[k] <= RESOLVED_FOLD
            if locate:
                indicators[k] = _divide(terms, terms.sum())
        blur = np.concatenate([self._blur(parameters[g], top[g]) for g in groups])
        # A solution that may be on another branch has no correct digit.
        if (blurred := top.solved & (estimate < 1) & blur.any(axis=1)).any():
            estimate[blurred] = 1
            if locate:
                indicators[blurred] = (blur / blur.sum(axis=1, keepdims=True))[blurred]
        share = np.nan_to_num(system.varying_share(top.last), nan=1)
        unsolvable = np.isnan(top.reached) | ends | undefined
        return Assessment(top, estimate, ratio, unsolvable, indicators, share, unseen, changed, rough)

    def _relative_unseen(self, parameters: Floats, u: Floats) -> Features:
        system, guess = self.top.system, self.top.system.guess(parameters)
        unseen = self._unseen(parameters, u if guess is None else np.hstack([u, guess]))
        size = system.norm(u) / np.sqrt(system.volumes.sum())
        return replace(unseen, masses=unseen.masses / size[unseen.members])

    def _highest_terms(self, u: Floats) -> Floats:
        """(members, cells): relative to u, the squares of what the degree below cannot hold of it."""
        terms = transform(self.top.mesh.element.highest_terms, u.take(self.top.mesh.cells, axis=1))
        return _divide(self._norms.squared(terms), self.top.system.norm(u)[:, None] ** 2)

    def _blur(self, parameters: Floats, top: Result) -> Floats:
        """(members, cells): where the mesh is too coarse for the flow, or for its start, to choose the branch."""
        blur = np.where(top.blur > GREATEST_BLUR, top.blur, 0) ** 2
        coarse, fine = self.rungs[0].system.guess(parameters), self.top.system.guess(parameters)
        if coarse is None or fine is None:
            return blur
        raised = interpolated(self.rungs[0].mesh, coarse, self.rungs[1].mesh)
        misses = self._norms.squared(self._differences[1](raised, fine))
        sizes = self.top.system.norm(fine) * np.maximum(self.top.system.varying_share(fine), LAST_DIGITS**0.5)
        blurred = misses.sum(axis=1) > (BLURRED_GUESS * sizes) ** 2
        return np.asarray(blur + np.where(blurred[:, None], misses / sizes[:, None] ** 2, 0))

    def _quadrature_change(
        self, parameters: Floats, results: Sequence[Result], rows: slice, rough: bool
    ) -> Floats:
        system, (_, middle, top) = self.top.system, (result[rows] for result in results)
        loads = self._missed(parameters, top.coefficients, rough)
        missed = system.linear.solve(loads) if loads.any() else loads
        # A strong alpha damps or amplifies that change, which matters where it is the larger part.
        for k in np.flatnonzero(top.stable & (top.route > Route.PICARD)):
            last = self._differences[1](middle.coefficients[[k]], top.coefficients[[k]])
            if SAFETY * np.abs(missed[k]).max() > LEAST_FACTOR * np.abs(last).max():
                with Linearised(system) as linearised:
                    slope = system.loads.chord(top.coefficients[[k]], missed[[k]])
                    response = linearised.solve(-slope, loads[[k]], ITERATION_SHARE)
                missed[k] = missed[k] if response is None else response
        return missed

    def _changes(self, results: Sequence[Result], rows: slice, missed: Floats, rough: bool) -> _Changes:
        (first, second), u = self._differences, [result.coefficients[rows] for result in results]
        before = transform(second.raise_degree, first(u[0], u[1]))
        return _Changes(before, second(u[1], u[2]), missed[rows].take(self.top.mesh.cells, axis=1), rough)

    def _measure(
        self, parameters: Floats, u: Floats, changes: _Changes, locate: bool
    ) -> tuple[Floats, Floats, Floats]:
        norms = self._norms
        errors, ratio = _extrapolated(norms.samples, changes)
        misfit = self._misfit(parameters, u)
        size = norms.squared(u.take(self.top.mesh.cells, axis=1)).sum(axis=1)
        total = sum(errors) + misfit.sum(axis=1)
        estimate = np.sqrt(_divide(total, size))
        if not locate:
            return estimate, ratio, misfit[:, :0]
        for square, roughness in zip(
            errors, map(norms.roughness, (changes.last, changes.missed)), strict=True
        ):
            misfit += _divide(square, roughness.sum(axis=1))[:, None] * roughness
        return estimate, ratio, _divide(misfit, total[:, None])

    @np.errstate(all="ignore")
    def gradient_estimate(self, results: Sequence[Result], found: Assessment) -> Floats:
        """Of the gradient's relative L2 error, by the same differences. It is at least that of u's variation."""
        system, samples, unseen = self.top.system, self._norms.gradient_samples, found.unseen
        u = results[2].coefficients
        errors, sizes = np.zeros((2, len(u)))
        for group in self._groups(len(u)):
            changes = self._changes(results, group, found.missed, found.rough)
            errors[group] = np.sqrt(sum(_extrapolated(samples, changes)[0]))
            sizes[group] = np.sqrt(squares(samples(u[group].take(self.top.mesh.cells, axis=1))).sum(axis=1))
        # The gradient of a narrow charge's potential is larger by the root of its narrowness.
        narrow = np.bincount(unseen.members, unseen.masses / np.sqrt(unseen.widths), len(u))
        norms = system.norm(found.result.coefficients)
        errors += (found.measured + LAST_DIGITS + narrow) * norms
        # A constant u has no gradient to be relative to. There u over the domain's size stands for it.
        return _divide(errors, np.where(sizes > 10 * ROUNDING * norms, sizes, norms))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for rung in self.rungs:
            rung.__exit__(*error)
        if self._coarse and (error[0] is None or self._coarse.comm.size == 1):  # as for a Discretisation
            self._coarse.linear.close()


def _slices(count: int, size: int) -> list[slice]:
    return [slice(k, k + size) for k in range(0, count, size)]


def _extrapolated(
    samples: Callable[[Floats], Floats], changes: _Changes
) -> tuple[tuple[Floats, Floats], Floats]:
    """In some norm, the squared errors of the degree and of the quadrature, and the ratio of the differences."""
    before, last, missed, rough = changes
    before, last, missed = (samples(f).reshape(len(f), -1) for f in (before, last, missed))
    earlier, later, quadrature = map(squares, (before, last, missed))
    ratio = np.sqrt(_divide(later, earlier))
    cosine = np.nan_to_num(np.vecdot(before, last) / np.sqrt(earlier * later)).clip(0, 1)
    factor = np.clip(SAFETY * ratio / np.maximum(1 - cosine * ratio, 0), LEAST_FACTOR, GREATEST_FACTOR)
    return (np.maximum(factor**2 * later, LUCK**2 * earlier if rough else 0), SAFETY**2 * quadrature), ratio


def _divide(top: Floats, bottom: Floats) -> Floats:
    """With 0 / 0 = 0: a solution that is zero on every rung is exact."""
    return np.where(top == 0, 0, top / bottom)
