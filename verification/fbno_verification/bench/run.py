"""The cases, the timing of each method in a process of its own, and the table and plot."""

import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from fbno_problem import AccuracyError, Array, Ball, Capsule, Problem, Progress, Torus
from fbno_reference import solve

from ..records import Cell, Plot, Series, Table
from .methods import Setting, Solver, Work, cheapest_operator, cheapest_reference

if TYPE_CHECKING:
    from ..report.figures import Image

_DOMAINS = {
    "ball": (Ball(radius=1), 1e-8),
    "torus": (Torus(major_radius=0.7, minor_radius=0.35), 1e-6),
    "capsule": (Capsule(radius=0.6, length=1), 1e-4),
}
"""Each with the least eps for which a finer reference of 16 members is to be had in minutes."""
_WAVES = {"": (1.0, 3.0), "-oscillatory": (6.0, 10.0)}
CASES = [shape + waves for shape in _DOMAINS for waves in _WAVES]
QUICK = ["ball", "torus"]
BATCH, POINTS = 1024, 1000
_CHECKED = range(BATCH - 16, BATCH)  # none of the first members, which an operator is built from
_FINER = 5  # the truth's estimate is this many times below the least eps
_RESIDUAL = 0.03  # Newton's tolerance is on the residual, which understates the error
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
    speedup: float = 1.0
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


def _measure(work: Work, setting: Setting, method: str, threads: int) -> tuple[float, ...]:
    if method.startswith("operator"):
        import torch

        torch.set_num_threads(threads)
    with threadpool_limits(threads):
        start = time.perf_counter()
        solver = setting.solver(work.problem, work.points)
        setup, rows = time.perf_counter() - start, work.problem.parameters(range(BATCH))
        error, alone = work.error(solver, 1 if method == "newton" else None), _seconds(solver, rows[:1])
        if method == "operator-general":
            solver(rows)  # its first large batch forms the dense Green matrix
        batched = alone if method == "newton" else _seconds(solver, rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return error, batched, alone, setup, peak


def compare(case: str, work: Work, eps: float, threads: int, progress: Progress) -> list[Timing]:
    progress(f"{case}, {eps:.0e}: each method's cheapest setting")
    reference, operator = cheapest_reference(work, eps), cheapest_operator(work, eps)
    settings: dict[str, Setting] = {}
    if reference:
        settings |= {
            "reference": reference,
            "newton": replace(reference, newton=True, tolerance=_RESIDUAL * eps),
        }
    if operator:
        settings |= {"operator": operator, "operator-general": replace(operator, specialised=False)}
    rows: list[Timing] = []
    for method, setting in settings.items():
        progress(f"{case}, {eps:.0e}: timing {method}, {setting}")
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            error, batched, alone, setup, peak = pool.submit(
                _measure, work, setting, method, threads
            ).result()
        row = Timing(case, eps, method, str(setting), error, batched, alone, setup, peak)
        if reference and rows:
            base = rows[0]
            saved, extra = base.seconds_per_member - batched, setup - base.setup_seconds
            break_even = max(math.ceil(extra / saved), 1) if saved > 0 else None
            row = replace(row, speedup=base.seconds_per_member / batched, break_even=break_even)
        rows.append(row)
    return rows


def bench(
    family: Problem, cases: Sequence[str], targets: Sequence[float], threads: int, progress: Progress
) -> list[Timing]:
    """`family` is the benchmark family, of which each case changes the domain and the range of k."""
    assert family.family is not None
    rows = []
    for case in cases:
        shape = case.partition("-")[0]
        domain, least = _DOMAINS[shape]
        ranges = family.family.parameters | {"k": _WAVES[case.removeprefix(shape)]}
        problem = family.replace(
            domain=domain, family=family.family.model_copy(update={"parameters": ranges})
        )
        reachable, points = (
            sorted((eps for eps in targets if eps >= least), reverse=True),
            domain.interior(POINTS),
        )
        while reachable:
            progress(f"{case}: a finer reference, to {reachable[-1] / _FINER:.0e}")
            try:
                truth = solve(problem, reachable[-1] / _FINER, _CHECKED).evaluate(points)
            except AccuracyError as error:
                progress(f"{case}: {reachable.pop():.0e} is left out: {error}")
                continue
            work = Work(problem, points, problem.parameters(_CHECKED), truth)
            rows += [row for eps in reachable for row in compare(case, work, eps, threads, progress)]
            break
    return rows


def table(rows: Sequence[Timing]) -> Table:
    columns = [
        "case",
        "eps",
        "method",
        "setting",
        "error",
        "ms, in 1,024",
        "ms, alone",
        "speed-up",
        "set-up, s",
        "peak MB",
        "breaks even at",
    ]
    lines: list[list[Cell]] = [
        [
            r.case,
            f"{r.eps:.0e}",
            r.method,
            r.setting,
            r.error,
            _digits(1e3 * r.seconds_per_member),
            _digits(1e3 * r.seconds_alone),
            _digits(r.speedup) if r.speedup >= 0.1 else f"1/{1 / r.speedup:.0f}",
            f"{r.setup_seconds:.1f}",
            round(r.peak_megabytes),
            r.break_even,
        ]
        for r in rows
    ]
    return Table("Time for one member, from its parameters to u at 1,000 points", columns, lines)


def _digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def draw(rows: Sequence[Timing]) -> "list[Image]":
    from ..report.figures import draw_plot

    def series(case: str, method: str) -> Series:
        own = [row for row in rows if (row.case, row.method) == (case, method)]
        return Series(method, [row.error for row in own], [1e3 * row.seconds_per_member for row in own])

    methods = list(dict.fromkeys(row.method for row in rows))
    return [
        draw_plot(
            Plot(
                f"Work against precision: {case}",
                "relative L2 error",
                "ms for a member",
                [series(case, m) for m in methods],
            )
        )
        for case in dict.fromkeys(row.case for row in rows)
    ]
