"""The timings as a table and plots."""

from collections.abc import Sequence
from pathlib import Path

from ..records import Cell, Plot, Series, Table
from ..report import Section, draw_plot, write_page
from .run import Timing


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
            r.speedup and (_digits(r.speedup) if r.speedup >= 0.1 else f"1/{1 / r.speedup:.0f}"),
            f"{r.setup_seconds:.1f}",
            round(r.peak_megabytes),
            r.break_even,
        ]
        for r in rows
    ]
    return Table("Time for one member, from its parameters to u at 1,000 points", columns, lines)


def _digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def write_timings(rows: Sequence[Timing], file: Path) -> None:
    def plot(case: str) -> Plot:
        series = []
        for method in dict.fromkeys(row.method for row in rows):
            own = [row for row in rows if (row.case, row.method) == (case, method)]
            series.append(
                Series(method, [row.error for row in own], [1e3 * row.seconds_per_member for row in own])
            )
        return Plot(f"Work against precision: {case}", "relative L2 error", "ms for a member", series)

    timings, images = table(rows), [draw_plot(plot(case)) for case in dict.fromkeys(row.case for row in rows)]
    write_page(file, "Work against precision", [Section(timings.title, tables=[timings], images=images)])
