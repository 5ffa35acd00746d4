"""Three consecutive degrees on the same cells. The highest gives the answer, and the others its error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from mpi4py import MPI

from fbno_problem import Problem

from ..arrays import Flags, Floats
from ..discretisation import BLOCK, Discretisation, Result
from ..mesh.curved import CurvedMesh
from ..solver.contraction import contraction
from ..solver.linear import Method
from ..solver.newton import SHORTEST_STRIDE
from ..solver.picard import Guess
from .measures import BoundaryMisfit, Difference, MissedSource, Norms, transform

RUNGS = 3
# If each degree multiplies the difference by q, the error is q times the last one where differences
# oscillate, and q / (1 - q) times where they add up; their cosine tells which. Twice that is taken,
# within these bounds: a small q can be luck, and a large one means that convergence has not begun.
SAFETY, LEAST_FACTOR, GREATEST_FACTOR = 2.0, 0.5, 4.0
# The iteration's share of eps.
ITERATION_SHARE = 0.01
# No estimate is smaller: rounding in assembly and factorisation is alike on all three rungs.
ROUNDING = 1e-13
# Members are assessed in groups of about this many nodal values, to bound the memory.
GROUP_VALUES = 2**19


def tolerance_for(eps: float) -> float:
    return ITERATION_SHARE * max(eps, ROUNDING)


@dataclass(frozen=True)
class Assessment:
    """Each array has a row for each member."""

    result: Result
    estimate: Floats
    """Of the relative L2 error. Infinite where a rung found no solution."""
    ratio: Floats
    """By how much the last degree shrank the difference between degrees."""
    unsolvable: Flags
    """Whether the data are undefined, or the branch ends so clearly that no finer mesh would help."""
    indicators: Floats
    """(members, cells): the shares of the squared estimate; no columns unless they were asked for."""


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
        self._prepare()

    def climb(self, mesh: CurvedMesh) -> None:
        """Drop the lowest degree and add a higher one."""
        self.rungs.pop(0).close()
        self.rungs.append(Discretisation(self.problem, mesh, *self._settings))
        self._prepare()

    def _prepare(self) -> None:
        low, middle, self.top = self.rungs
        self._norms = Norms(self.top.mesh)
        self._differences = Difference(low.mesh, middle.mesh), Difference(middle.mesh, self.top.mesh)
        self._missed, self._misfit = MissedSource(self.top.system), BoundaryMisfit(self.top.system)

    def solve(self, parameters: Floats, eps: float, known: Sequence[Result] = ()) -> list[Result]:
        """The result of each rung, of which the first may be known.

        Only the lowest takes all of Picard's steps. Each other goes on from the one below, and keeps its history.
        """
        tolerance = tolerance_for(eps)
        results = [*known] or [self.rungs[0].solve(parameters, tolerance)]
        for rung, step in zip(self.rungs[len(results) :], self._differences[len(results) - 1 :], strict=True):
            below = results[-1]
            result = rung.solve(parameters, tolerance, Guess(step.raised(below.coefficients), below.rate))
            history = np.where(np.isnan(below.rate + result.rate)[:, None], result.history, below.history)
            results.append(replace(result, history=history))
        return results

    def contraction(self, results: Sequence[Result]) -> Floats:
        """From the middle rung, which is accurate enough and cheaper."""
        u, system = results[1].coefficients, self.rungs[1].system
        return np.concatenate([contraction(system, u[k : k + BLOCK]) for k in range(0, len(u), BLOCK)])

    @np.errstate(all="ignore")
    def assess(self, parameters: Floats, results: Sequence[Result], locate: bool = False) -> Assessment:
        size = max(1, GROUP_VALUES // self.top.mesh.cells.size)
        groups = [slice(k, k + size) for k in range(0, len(parameters), size)]
        parts = [self._measure(parameters[g], [r.coefficients[g] for r in results], locate) for g in groups]
        estimate, ratio, indicators = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        _, middle, top = results
        estimate = np.nan_to_num(np.maximum(estimate + top.remainder, ROUNDING), nan=np.inf, posinf=np.inf)
        disagreement = np.abs(top.reached - middle.reached)
        ends = ~top.solved & ~middle.solved & (3 * (disagreement - SHORTEST_STRIDE) < 1 - top.reached)
        # Within a few strides of the fold, only a high degree can tell.
        clear = (1 - top.reached > 10 * SHORTEST_STRIDE) | (self.top.mesh.degree > 2 * RUNGS - 1)
        return Assessment(top, estimate, ratio, np.isnan(top.reached) | (ends & clear), indicators)

    def _measure(self, parameters: Floats, u: list[Floats], locate: bool) -> tuple[Floats, Floats, Floats]:
        norms, step = self._norms, self._differences[1]
        before = transform(step.raise_degree, self._differences[0](u[0], u[1]))
        parts = step(u[1], u[2]), self._missed(parameters, u[2])
        earlier, last, missed, both = (
            norms.squared(f).sum(axis=1) for f in (before, *parts, before + parts[0])
        )
        ratio = np.sqrt(_divide(last, earlier))
        cosine = np.nan_to_num((both - earlier - last) / (2 * np.sqrt(earlier * last))).clip(0, 1)
        factor = np.clip(SAFETY * ratio / np.maximum(1 - cosine * ratio, 0), LEAST_FACTOR, GREATEST_FACTOR)
        squares, misfit = (factor**2 * last, SAFETY**2 * missed), self._misfit(parameters, u[2])
        size = norms.squared(u[2].take(self.top.mesh.cells, axis=1)).sum(axis=1)
        total = sum(squares) + misfit.sum(axis=1)
        estimate = np.sqrt(_divide(total, size))
        if not locate:
            return estimate, ratio, misfit[:, :0]
        for square, roughness in zip(squares, map(norms.roughness, parts), strict=True):
            misfit += _divide(square, roughness.sum(axis=1))[:, None] * roughness
        return estimate, ratio, _divide(misfit, total[:, None])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for rung in self.rungs:
            rung.__exit__(*error)


def _divide(top: Floats, bottom: Floats) -> Floats:
    """With 0 / 0 = 0: a solution that is zero on every rung is exact."""
    return np.where(top == 0, 0, top / bottom)
