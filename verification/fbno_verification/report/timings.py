"""The timings as a table and plots."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..measure import Cell, Plot, Series, Table, Timing
from .figures import draw_plot
from .files import Section, write_json, write_page


def timings_table(rows: Sequence[Timing]) -> Table:
    columns: dict[str, Callable[[Timing], Cell]] = {
        "case": lambda row: row.case,
        "eps": lambda row: f"{row.eps:.0e}",
        "method": lambda row: row.method,
        "setting": lambda row: row.setting,
        "error": lambda row: row.error,
        "ms, in 1,024": lambda row: _digits(1e3 * row.seconds_per_member),
        "ms, alone": lambda row: _digits(1e3 * row.seconds_alone),
        "speed-up": lambda row: _ratio(row.speedup) if row.speedup else None,
        "set-up, s": lambda row: f"{row.setup_seconds:.1f}",
        "peak MB": lambda row: round(row.peak_megabytes),
        "breaks even at": lambda row: row.break_even,
    }
    return Table.of("Time for one member, from its parameters to u at 1,000 points", rows, columns)


def _digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def _ratio(value: float) -> str:
    return _digits(value) if value >= 0.1 else f"1/{1 / value:.0f}"


def _plot(case: str, rows: Sequence[Timing]) -> Plot:
    series = []
    for method in dict.fromkeys(row.method for row in rows):
        own = [row for row in rows if (row.case, row.method) == (case, method)]
        series.append(Series(method, [r.error for r in own], [1e3 * r.seconds_per_member for r in own]))
    return Plot(f"Work against precision: {case}", "relative L2 error", "ms for a member", series)


def write_timings(rows: Sequence[Timing], threads: int, out: Path) -> None:
    """Write bench.json, bench.md and its figures into a folder."""
    table, cases = timings_table(rows), dict.fromkeys(row.case for row in rows)
    images = [draw_plot(_plot(case, rows)) for case in cases]
    write_json(out / "bench.json", {"threads": threads, "rows": rows})
    write_page(out / "bench.md", "Work against precision", [Section(table.title, [], [table], images)])
