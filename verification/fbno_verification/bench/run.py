"""Each method's cheapest setting that meets eps, timed, and its ratio to the method that does the same work."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from fbno_problem import AccuracyError, InputError, Problem, Progress, SolveError

from ..measure import Timing
from .cache import Cache
from .operator import OperatorSetting
from .peer import NGSolveSetting
from .search import FiniteElements, fastest
from .timing import (
    CHECKED_OPERATOR,
    CHECKED_REFERENCE,
    NEWTON,
    NGSOLVE,
    OPERATOR,
    REDUCED_BASIS,
    REFERENCE,
    Method,
    in_fresh_process,
    measure,
)
from .workload import BATCH, FINER, Setting, Workload

# The operator's estimate is cautious, so a build for this many times eps may do.
_SLACKS = (10, 5, 2, 1)
_HOPE = 2  # a build is tried if its error, taken to fall with its eps, is at most this many times eps
_RESIDUALS = (0.03, 0.001)  # of eps. Newton's tolerance is on the residual, which understates the error


@dataclass
class Race:
    """All methods on one case at one eps."""

    case: str
    work: Workload
    eps: float
    threads: int
    cache: Cache
    progress: Progress
    warn: Progress
    """For each row that is left out."""
    rows: dict[Method, Timing] = field(default_factory=dict)

    def run(self, newton: bool = False) -> list[Timing]:
        from .reference import CheckedReferenceSetting, NewtonSetting, ReferenceSetting

        with self._entry(REFERENCE):
            mesh = self._finite_elements(REFERENCE, ReferenceSetting)
            if newton:
                with self._entry(NEWTON):
                    self._first(NEWTON, [NewtonSetting(mesh, share * self.eps) for share in _RESIDUALS])
        with self._entry(NGSOLVE):
            if not find_spec("ngsolve"):
                raise SolveError("it is not installed; pip install ngsolve")
            self._finite_elements(NGSOLVE, NGSolveSetting)
        with self._entry(OPERATOR):
            slack = self._operator(OPERATOR, "unchecked", _SLACKS[0])
            # A reduced basis only adds to the error, so it starts from the build that the general form needed.
            with self._entry(REDUCED_BASIS):
                self._operator(REDUCED_BASIS, "reduced", slack)
        with self._entry(CHECKED_REFERENCE):
            self._first(CHECKED_REFERENCE, [CheckedReferenceSetting(self.eps)])
        with self._entry(CHECKED_OPERATOR):
            self._first(CHECKED_OPERATOR, [OperatorSetting(self.eps, "checked")])
        return with_ratios(self.rows)

    @contextmanager
    def _entry(self, method: Method) -> Iterator[None]:
        try:
            yield
        except SolveError as error:
            self.warn(f"{self.case}, {self.eps:.0e}: {method.name} is left out: {error}")

    def _say(self, method: Method, line: object) -> None:
        self.progress(f"{self.case}, {self.eps:.0e}: {method.name}, {line}")

    def _error(self, method: Method, setting: Setting) -> float:
        """If it meets eps, its row is kept."""
        self._say(method, setting)
        job = partial(measure, self.case, self.work, self.eps, method, setting, self.threads)
        if not isinstance(found := in_fresh_process(self.threads, job), Timing):
            return found
        self.rows[method] = found
        return found.error

    def _first(self, method: Method, settings: Sequence[Setting]) -> None:
        for setting in settings:
            if (error := self._error(method, setting)) <= self.eps:
                return
        raise SolveError(f"its error is {error:.1e}")

    def _operator(self, method: Method, form: Literal["unchecked", "reduced"], loosest: int) -> int:
        """The slack of the cheapest build that meets eps."""
        most = float(loosest)
        for slack in _SLACKS[:-1]:
            if slack <= most:
                if (error := self._error(method, OperatorSetting(slack * self.eps, form))) <= self.eps:
                    return slack
                most = slack * _HOPE * self.eps / error
        self._first(method, [OperatorSetting(_SLACKS[-1] * self.eps, form)])
        return _SLACKS[-1]

    def _finite_elements[S: FiniteElements](self, method: Method, kind: type[S]) -> S:
        """The setting that an earlier run chose if it still meets eps, or else the fastest of a new search."""
        kept = self.cache.read(method.name, self.eps)
        if kept and self._error(method, setting := kind.from_arrays(kept)) <= self.eps:
            return setting
        if kept != {}:  # which records that the search found none
            self._say(method, "seeking the fastest mesh")
            found, log = in_fresh_process(self.threads, partial(fastest, kind, self.work, self.eps))
            for line in log:
                self._say(method, f"tried {line}")
            self.cache.write(method.name, self.eps, found)
            if found:
                self._first(method, [setting := kind.from_arrays(found)])
                return setting
        raise SolveError("no mesh within the search's limit on unknowns meets eps")


def with_ratios(rows: Mapping[Method, Timing]) -> list[Timing]:
    """A checked method is set against the checked reference, and any other against the fastest finite elements."""
    unchecked = [rows[method] for method in (REFERENCE, NGSOLVE) if method in rows]
    best, reference = (
        min(unchecked, key=lambda row: row.seconds_per_member, default=None),
        rows.get(REFERENCE),
    )
    ratios = []
    for method, row in rows.items():
        if reference:
            row = replace(row, over_reference=reference.seconds_per_member / row.seconds_per_member)
        base = rows.get(CHECKED_REFERENCE) if method.checked else best
        ratios.append(_against(row, base) if base else row)
    return ratios


def _against(row: Timing, base: Timing) -> Timing:
    saved, extra = base.seconds_per_member - row.seconds_per_member, row.setup_seconds - base.setup_seconds
    break_even = max(math.ceil(extra / saved), 1) if saved > 0 else None
    speedup = base.seconds_per_member / row.seconds_per_member
    return replace(row, against=base.method, speedup=speedup, break_even=break_even)


def _workload(
    case: str, cache: Cache, targets: Sequence[float], progress: Progress, warn: Progress
) -> Iterator[tuple[float, Workload]]:
    """Each eps that has a finer reference, from the largest down. One truth serves them all."""
    for least in sorted(targets):
        progress(f"{case}: a finer reference, to {least / FINER:.0e}")
        try:
            work = Workload.of(cache.problem, least, cache)
        except AccuracyError as error:
            warn(f"{case}, {least:.0e} is left out, since it needs a finer reference: {error}")
            continue
        yield from ((eps, work) for eps in sorted(targets, reverse=True) if eps >= least)
        return


def bench(
    cases: Mapping[str, tuple[Problem, Sequence[float]]],
    threads: int,
    progress: Progress,
    warn: Progress,
    *,
    newton: bool = False,
    cache: Path | None = None,
) -> Iterator[list[Timing]]:
    """The rows so far, after each eps. Each case is a family with its values of eps."""
    rows: list[Timing] = []
    for case, (problem, targets) in cases.items():
        if problem.family is None:
            raise InputError(f"{case}: has no [family], and the benchmark times a family's members; add one")
        kept = Cache(cache, problem.replace(family=problem.family.model_copy(update={"size": BATCH})))
        for eps, work in _workload(case, kept, targets, progress, warn):
            rows = rows + Race(case, work, eps, threads, kept, progress, warn).run(newton)
            yield rows
    if not rows:
        raise InputError("every eps is below what these cases can be checked to; ask for a larger one")
