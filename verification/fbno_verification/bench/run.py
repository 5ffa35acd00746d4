"""The cases, and the timing of each method in a process of its own."""

import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from fbno_problem import Array, Ball, Capsule, Domain, InputError, Problem, Progress, SolveError, Torus
from fbno_reference import solve

from .methods import Setting, Solver, Work, cheapest_reference, operators


class Case(NamedTuple):
    domain: Domain
    k: tuple[float, float]
    least_eps: float
    """For a smaller eps, no finer reference is to be had within the limit on unknowns."""


_BALL, _SMOOTH, _OSCILLATORY = Ball(radius=1), (1.0, 3.0), (6.0, 10.0)
_TORUS, _CAPSULE = Torus(major_radius=0.7, minor_radius=0.35), Capsule(radius=0.6, length=1)
CASES = {
    "ball": Case(_BALL, _SMOOTH, 1e-8),
    "ball-oscillatory": Case(_BALL, _OSCILLATORY, 1e-6),
    "torus": Case(_TORUS, _SMOOTH, 1e-6),
    "torus-oscillatory": Case(_TORUS, _OSCILLATORY, 1e-6),
    "capsule": Case(_CAPSULE, _SMOOTH, 1e-6),
    "capsule-oscillatory": Case(_CAPSULE, _OSCILLATORY, 1e-6),
}
QUICK = ["ball", "torus"]
BATCH, POINTS = 1024, 1000
_CHECKED = range(BATCH - 16, BATCH)  # none of the first members, which an operator is built from
_FINER = 5  # the truth's estimate is this many times below the least eps
_RESIDUALS = (0.03, 0.001)  # of eps. Newton's tolerance is on the residual, which understates the error
_TIMING_SECONDS = 1.0  # a call is repeated for this long, and its least time is taken


@dataclass(frozen=True)
class Timing:
    case: str
    eps: float
    method: str
    setting: str
    error: float
    """The largest relative L2 error among the checked members."""
    seconds_per_member: float
    """In a batch of 1,024. Newton's method has no batches, and is timed on one member."""
    seconds_alone: float
    setup_seconds: float
    peak_megabytes: float
    speedup: float | None = None
    """The batched reference's time for a member over this method's."""
    break_even: int | None = None
    """The size of family from which this method's total time is below the batched reference's."""


def _seconds(solver: Solver, rows: Array) -> float:
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS:
        start = time.perf_counter()
        solver(rows)
        times.append(time.perf_counter() - start)
    return min(times) / len(rows)


def _measure(case: str, work: Work, eps: float, method: str, setting: Setting, threads: int) -> Timing | None:
    """None if this setting misses eps."""
    if method.startswith("operator"):
        import torch

        torch.set_num_threads(threads)
    with threadpool_limits(threads):
        start = time.perf_counter()
        solver = setting.solver(work.problem, work.points)
        ready = time.perf_counter()
        if (error := work.error(solver, 1 if method == "newton" else None)) > eps:
            return None
        if method == "newton":
            batched = alone = time.perf_counter() - ready
        else:
            rows = work.problem.parameters(range(BATCH))
            batched, alone = _seconds(solver, rows), _seconds(solver, rows[:1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Timing(case, eps, method, str(setting), error, batched, alone, ready - start, peak)


def compare(case: str, work: Work, eps: float, threads: int, progress: Progress) -> list[Timing]:
    """A row for each method that meets eps, with the first of its settings that does."""

    def timed(method: str, settings: Sequence[Setting]) -> Timing | None:
        for setting in settings:
            progress(f"{case}, {eps:.0e}: {method}, {setting}")
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                try:
                    if row := pool.submit(_measure, case, work, eps, method, setting, threads).result():
                        return row
                except SolveError as error:
                    progress(str(error))
                    break
        progress(f"{case}, {eps:.0e}: {method} is left out, since it does not get there")
        return None

    progress(f"{case}, {eps:.0e}: seeking the fastest mesh")
    meshes = [found] if (found := cheapest_reference(work, eps)) else []
    base = timed("reference", meshes)
    newton = timed(
        "newton", [replace(m, newton=True, tolerance=share * eps) for m in meshes for share in _RESIDUALS]
    )
    general = timed("operator-general", builds := operators(eps))
    # The specialised form only adds to the error, so it starts from the build that the general one needed.
    enough = dropwhile(lambda build: not general or str(build) != general.setting, builds)
    specialised = timed("operator", [replace(build, specialised=True) for build in enough])
    rows = [row for row in (newton, specialised, general) if row]
    return rows if base is None else [replace(base, speedup=1.0), *(_against(row, base) for row in rows)]


def _against(row: Timing, base: Timing) -> Timing:
    saved, extra = base.seconds_per_member - row.seconds_per_member, row.setup_seconds - base.setup_seconds
    break_even = max(math.ceil(extra / saved), 1) if saved > 0 else None
    return replace(row, speedup=base.seconds_per_member / row.seconds_per_member, break_even=break_even)


def bench(
    family: Problem, cases: Sequence[str], targets: Sequence[float], threads: int, progress: Progress
) -> Iterator[list[Timing]]:
    """The rows so far, after each eps. A case changes the benchmark `family`'s domain and its range of k."""
    assert family.family is not None
    rows: list[Timing] = []
    for case in cases:
        domain, k, least = CASES[case]
        reachable = sorted({eps for eps in targets if eps >= least}, reverse=True)
        if min(targets) < least:
            progress(f"{case}: eps below {least:.0e} is left out, since no finer reference is to be had")
        if not reachable:
            continue
        ranges = {"parameters": family.family.parameters | {"k": k}}
        problem = family.replace(domain=domain, family=family.family.model_copy(update=ranges))
        progress(f"{case}: a finer reference, to {reachable[-1] / _FINER:.0e}")
        points = domain.interior(POINTS)
        truth = solve(problem, reachable[-1] / _FINER, _CHECKED).evaluate(points)
        work = Work(problem, points, problem.parameters(_CHECKED), truth)
        for eps in reachable:
            yield (rows := rows + compare(case, work, eps, threads, progress))
    if not rows:
        raise InputError("every eps is below what these cases can be checked to; ask for a larger one")
