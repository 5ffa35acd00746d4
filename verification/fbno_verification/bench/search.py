"""The search for a finite element method's fastest mesh, degree and iteration that meet eps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Self

import numpy as np

from fbno_problem import SolveError

from ..measure import least_seconds, timed
from .cache import Arrays
from .workload import BLOCK, Solver, Workload

MAX_UNKNOWNS = 120_000
_SIZE_STEP = 0.92  # from one level's cell size to the next's
_FAILURES = 20  # sizes in a row that a mesher may refuse, as it does those that are too coarse for the domain
# Tolerances of the iteration, over eps. Its estimate is cautious, so a larger one than eps may do.
_SLACKS = (0.1, 0.3, 1, 3, 10, 30)
_HOPE = 2  # a mesh is tried if its degree's order of convergence predicts at most this many times eps
_LEAP = 4  # a prediction is trusted up to this many times the unknowns that have been tried
_NEAR = 1.5  # a lower degree is cheaper for each unknown, but by less than this
_SLOWER = 1.3  # a mesh whose first trial takes this many times the least is not tuned and timed
_PATIENCE = 2  # the search ends when so many degrees in a row have no mesh that is small enough
_TIMING_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True)
class FiniteElements(ABC):
    """The setting of a method that iterates on one factorisation."""

    tolerance: float = 0.0

    @classmethod
    @abstractmethod
    def offer(cls, search: Search) -> None:
        """Have the search try this method's meshes."""

    @abstractmethod
    def solvers(self, work: Workload) -> AbstractContextManager[Callable[[float], Solver]]:
        """A solver for any tolerance of the iteration."""

    @abstractmethod
    def arrays(self) -> Arrays: ...

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Self: ...

    @contextmanager
    def solver(self, work: Workload) -> Iterator[Solver]:
        with self.solvers(work) as solver:
            yield solver(self.tolerance)


class Levels[Mesh](ABC):
    """Ever finer even meshes of one domain, numbered from 0. Each is made when it is first asked for."""

    def __init__(self, dimension: int, degrees: Sequence[int], coarsest: float) -> None:
        self.dimension, self.degrees = dimension, degrees
        self._sizes, self._failures = (coarsest * _SIZE_STEP**k for k in count()), 0
        self._meshes: list[Mesh] = []

    @abstractmethod
    def generate(self, size: float) -> Mesh: ...

    @abstractmethod
    def unknowns(self, mesh: Mesh, degree: int) -> int: ...

    @abstractmethod
    def setting(self, mesh: Mesh, degree: int) -> FiniteElements: ...

    def __getitem__(self, level: int) -> Mesh:
        meshes, degree = self._meshes, self.degrees[0]
        while len(meshes) <= level:
            try:
                mesh = self.generate(next(self._sizes))
            except SolveError:
                self._failures += 1
                if self._failures > _FAILURES:
                    raise
                continue
            self._failures = 0
            if not meshes or self.unknowns(mesh, degree) > self.unknowns(meshes[-1], degree):
                meshes.append(mesh)
        return meshes[level]


def next_level(unknowns: Iterable[int], errors: dict[int, tuple[int, float]], order: float) -> int | None:
    """The least level that is predicted to meet eps, or else the last that might. None if the search is over.

    `unknowns` are those of the levels that are small enough. `errors` has the unknowns and the error over eps
    of each level that has been tried. The error is taken to fall as the unknowns to the power `order`.
    """
    hopeful = None
    for level, size in enumerate(unknowns):
        if level in errors:
            if errors[level][1] <= 1:
                break
            continue
        near, error = min(errors.values(), key=lambda e: abs(math.log(e[0] / size)), default=(size, _HOPE))
        predicted = error * (near / size) ** order
        if predicted <= 1 or (size > _LEAP * near and level > max(errors)):
            return level
        if predicted <= _HOPE:
            hopeful = level
    return hopeful


@dataclass
class Search:
    work: Workload
    eps: float
    log: list[str] = field(default_factory=list)
    fastest: FiniteElements | None = None
    least_seconds: float = math.inf
    least_unknowns: float = math.inf
    least_trial: float = math.inf
    """These four are of the settings that meet eps."""

    @property
    def most_unknowns(self) -> float:
        """With more, no mesh could be the fastest."""
        return min(_NEAR * self.least_unknowns, MAX_UNKNOWNS)

    def attempt(self, setting: FiniteElements, unknowns: int) -> float:
        """Its error over eps. One that meets eps and may be the fastest is timed with its loosest iteration."""
        work, eps = self.work, self.eps
        try:
            with setting.solvers(work) as solver:
                error, trial = timed(lambda: work.error(solver(_SLACKS[0] * eps)))
                if error > eps or trial > _SLOWER * self.least_trial:
                    self.log.append(f"{setting}: error {error:.1e}")
                    return error / eps
                self.least_trial = min(self.least_trial, trial)
                looser = takewhile(lambda slack: work.error(solver(slack * eps)) <= eps, _SLACKS[1:])
                tolerance = max(looser, default=_SLACKS[0]) * eps
                seconds = least_seconds(lambda: solver(tolerance)(range(BLOCK)), 1, _TIMING_SECONDS) / BLOCK
        except SolveError as failure:  # as when a coarse mesh has inverted cells at this degree
            self.log.append(f"{setting}: {failure}")
            return math.inf
        self.log.append(f"{setting}: error {error:.1e}, {1e3 * seconds:.3g} ms")
        self.least_unknowns = min(self.least_unknowns, unknowns)
        if seconds < self.least_seconds:
            self.least_seconds, self.fastest = seconds, replace(setting, tolerance=tolerance)
        return error / eps

    def through[Mesh](self, levels: Levels[Mesh]) -> None:
        """From the highest degree down, each degree's least mesh that meets eps."""
        fruitless = 0
        for degree in sorted(levels.degrees, reverse=True):
            errors: dict[int, tuple[int, float]] = {}
            # The first degree climbs from its coarsest mesh. The others start at the largest that could be faster.
            level = self._next(levels, degree, errors) if self.log else 0
            while level is not None and (size := levels.unknowns(levels[level], degree)) <= MAX_UNKNOWNS:
                errors[level] = size, self.attempt(levels.setting(levels[level], degree), size)
                level = self._next(levels, degree, errors)
            if errors:
                fruitless = 0 if any(error <= 1 for _, error in errors.values()) else fruitless + 1
            if fruitless == _PATIENCE:
                break

    def _next[Mesh](
        self, levels: Levels[Mesh], degree: int, errors: dict[int, tuple[int, float]]
    ) -> int | None:
        sizes = (levels.unknowns(levels[level], degree) for level in count())
        small_enough = takewhile(lambda size: size <= self.most_unknowns, sizes)
        return next_level(small_enough, errors, (degree + 1) / levels.dimension)


def fastest(kind: type[FiniteElements], work: Workload, eps: float) -> tuple[Arrays, list[str]]:
    """The fastest setting's arrays, which are none if no setting meets eps, and a line for each one tried."""
    kind.offer(search := Search(work, eps))
    arrays = search.fastest.arrays() if search.fastest else {}
    return {name: np.asarray(value) for name, value in arrays.items()}, search.log
