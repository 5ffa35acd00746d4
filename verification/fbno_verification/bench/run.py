"""The cases, and the timing of each method in a process of its own."""

import math
import multiprocessing
import resource
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import dropwhile
from time import perf_counter
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from fbno_problem import Array, Ball, Capsule, Domain, InputError, Problem, Progress, SolveError, Torus
from fbno_reference import solve

from ..measure import Timing, least_seconds, timed
from .methods import Setting, Solver, Workload, cheapest_reference, operators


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


def _seconds(solver: Solver, rows: Array) -> float:
    return least_seconds(lambda: solver(rows), 1, _TIMING_SECONDS, perf_counter) / len(rows)


def _measure(
    case: str, work: Workload, eps: float, method: str, setting: Setting, threads: int
) -> Timing | None:
    """None if this setting misses eps."""
    if method.startswith("operator"):
        import torch

        torch.set_num_threads(threads)
    with threadpool_limits(threads):
        solver, setup = timed(lambda: setting.solver(work.problem, work.points), perf_counter)
        error, alone = timed(lambda: work.error(solver, 1 if method == "newton" else None), perf_counter)
        if error > eps:
            return None
        batched = alone
        if method != "newton":
            rows = work.problem.parameters(range(BATCH))
            batched, alone = _seconds(solver, rows), _seconds(solver, rows[:1])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Timing(case, eps, method, str(setting), error, batched, alone, setup, peak)


def compare(case: str, work: Workload, eps: float, threads: int, progress: Progress) -> list[Timing]:
    """A row for each method that meets eps, with the first of its settings that does."""

    def first_within_eps(method: str, settings: Sequence[Setting]) -> Timing | None:
        for setting in settings:
            progress(f"{case}, {eps:.0e}: {method}, {setting}")
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                try:
                    if row := pool.submit(_measure, case, work, eps, method, setting, threads).result():
                        return row
                except SolveError as error:
                    progress(str(error))
                    break
        progress(f"{case}, {eps:.0e}: {method} is left out, since none of its settings reaches eps")
        return None

    progress(f"{case}, {eps:.0e}: seeking the fastest mesh")
    meshes = [found] if (found := cheapest_reference(work, eps)) else []
    base = first_within_eps("reference", meshes)
    newton = first_within_eps(
        "newton", [replace(m, newton=True, tolerance=share * eps) for m in meshes for share in _RESIDUALS]
    )
    general = first_within_eps("operator-general", builds := operators(eps))
    # The specialised form only adds to the error, so it starts from the build that the general one needed.
    enough = dropwhile(lambda build: not general or str(build) != general.setting, builds)
    specialised = first_within_eps("operator", [replace(build, specialised=True) for build in enough])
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
        work = Workload(problem, points, problem.parameters(_CHECKED), truth)
        for eps in reachable:
            rows = rows + compare(case, work, eps, threads, progress)
            yield rows
    if not rows:
        raise InputError("every eps is below what these cases can be checked to; ask for a larger one")
