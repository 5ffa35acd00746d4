"""The timings as tables and plots."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..measure import Cell, Plot, Series, Table, Timing
from .figures import draw_plot
from .files import Section, write_json, write_page

_TITLE = "Time for one member, from its parameters to u at 1,000 points"
_READING = [
    "In the first table, unchecked is the operator's speed-up without its check, over the fastest finite elements "
    "without an estimate. Both are tuned until they just meet eps. Checked is the default build's speed-up with its "
    "check, over the checked reference. Both are only asked for eps, and may do much better: see their errors in the "
    "second table.",
    "The set-up and memory are the checked build's. Each break-even is the size of family from which the operator, "
    "with its set-up, takes less time in all. The last two columns set each checked solve against the unchecked "
    "reference: the operator's speed-up, and the multiple of that time which the reference takes.",
    "The reduced basis serves this one family, and the finite elements have none, so its ratio is not like with like.",
]
_Race = dict[str, Timing]
"""One case at one eps, by method."""


def timings_table(rows: Sequence[Timing], headline: bool = False) -> Table:
    """A line for each method or, as the headline, the general operator's ratios for each case."""
    if headline:
        return _headline(rows)
    columns: dict[str, Callable[[Timing], Cell]] = {
        "case": lambda row: row.case,
        "eps": lambda row: f"{row.eps:.0e}",
        "method": lambda row: row.method,
        "setting": lambda row: row.setting,
        "error": lambda row: row.error,
        "ms": lambda row: _digits(1e3 * row.seconds_per_member),
        "in a batch of": lambda row: row.timed_members,
        "refused": lambda row: row.refused or None,
        "ms, alone": lambda row: _digits(1e3 * row.seconds_alone),
        "set-up, s": lambda row: f"{row.setup_seconds:.1f}",
        "peak MB": lambda row: round(row.peak_megabytes),
        "speed-up": lambda row: _ratio(row.speedup) if row.against != row.method else None,
        "against": lambda row: row.against if row.against != row.method else None,
        "breaks even at": lambda row: row.break_even,
    }
    return Table.of("Every method", rows, columns)


def _headline(rows: Sequence[Timing]) -> Table:
    races: dict[tuple[str, float], _Race] = {}
    for row in rows:
        races.setdefault((row.case, row.eps), {})[row.method] = row

    def of(method: str, read: Callable[[Timing], Cell]) -> Callable[[_Race], Cell]:
        return lambda race: read(race[method]) if method in race else None

    def shared(read: Callable[[Timing], Cell]) -> Callable[[_Race], Cell]:
        return lambda race: read(next(iter(race.values())))

    columns = {
        "case": shared(lambda row: row.case),
        "eps": shared(lambda row: f"{row.eps:.0e}"),
        "contraction": shared(lambda row: f"{row.contraction:.2g}"),
        "unchecked": of("operator", lambda row: _ratio(row.speedup)),
        "against": of("operator", lambda row: row.against),
        "breaks even at": of("operator", lambda row: row.break_even),
        "checked": of("operator-checked", lambda row: _ratio(row.speedup)),
        "checked, breaks even at": of("operator-checked", lambda row: row.break_even),
        "set-up, s": of("operator-checked", lambda row: f"{row.setup_seconds:.1f}"),
        "peak MB": of("operator-checked", lambda row: round(row.peak_megabytes)),
        "checked against unchecked": of("operator-checked", lambda row: _ratio(row.over_reference)),
        "cost of the reference's check": of(
            "reference-checked", lambda row: _ratio(row.over_reference and 1 / row.over_reference)
        ),
    }
    return Table.of("The general operator's speed-up", races.values(), columns)


def _digits(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def _ratio(value: float | None) -> str | None:
    if value is None:
        return None
    return _digits(value) if value >= 0.1 else f"1/{1 / value:.0f}"


def _plot(case: str, rows: Sequence[Timing]) -> Plot:
    series = []
    for method in dict.fromkeys(row.method for row in rows):
        own = [row for row in rows if (row.case, row.method) == (case, method)]
        series.append(Series(method, [r.error for r in own], [1e3 * r.seconds_per_member for r in own]))
    return Plot(f"Work against precision: {case}", "relative L2 error", "ms for a member", series)


def write_timings(rows: Sequence[Timing], threads: int, out: Path) -> None:
    """Write bench.json, bench.md and its figures into a folder."""
    tables = [timings_table(rows, headline=True), timings_table(rows)]
    images = [draw_plot(_plot(case, rows)) for case in dict.fromkeys(row.case for row in rows)]
    write_json(out / "bench.json", {"threads": threads, "rows": rows})
    write_page(out / "bench.md", "Work against precision", [Section(_TITLE, _READING, tables, images)])
