"""Which files a report may replace: those that fbno wrote, known by their contents."""

import re
from collections.abc import Iterable
from pathlib import Path

from fbno_problem import InputError

_READ_BYTES = 10**7  # far more than comes before the end of any signature
# How each file begins, in every release. `...` stands for any text.
_SIGNATURES = {
    "report.md": [
        "# Rates of the neural operator: ...\n\n## Verdicts\n...\n## To reproduce\n",
        "# The operator ...\n\n## Errors\n...| worst member |...\n## The problem\n",
    ],
    "report.html": ["<!DOCTYPE html>...<title>Rates of the neural operator: "],
    "tables.tex": ["% The tables of the report. This file compiles alone"],
    "rates.csv": ["build,norm,eps,reached,error,median_error,"],
    "rates.json": [
        '{\n "problem": {...\n "claims": [...\n "worst_members": [',
        '{\n "operator": "...\n "reference_error": ...\n "claims": [',
    ],
    "index.md": ["# Reports\n\n`fbno verify --all` makes these."],
    "comparison.json": ['{\n "rows": [...\n "fno_by_members": ['],
    "comparison.md": ["# Constructed, trained and FNO\n\n## Results\n...\n## How it was measured\n"],
    "bench.json": ['{\n "threads": ...\n "rows": [..."break_even": '],
    "bench.md": ["# Work against precision\n\n## Time for one member, "],
    # Matplotlib's SVG with neither a date nor a creator, and its PNG at 90 dots an inch: neither is its default.
    ".svg": [
        '<?xml ...StillImage"/>\n    <dc:format>image/svg+xml</dc:format>\n   </cc:Work>...id="figure_1"'
    ],
    ".png": ["\x89PNG...Software\0Matplotlib...pHYs\0\0\r\xd7\0\0\r\xd7"],
}


def figure_file(caption: str, suffix: str = "svg") -> str:
    return f"figures/{re.sub('[^a-z0-9]+', '-', caption.lower()).strip('-')}.{suffix}"


# What each kind of report may write, so that a folder can be refused before the work.
INDEX = ["index.md"]
SCORE = ["report.md", "rates.json"]
COMPARISON = [
    "comparison.md",
    "comparison.json",
    *map(figure_file, ["Held-out error during training", "The FNO with fewer members"]),
]
SLICES = "A held-out member, and two networks' errors, through the centre"
PATHS = "Sample paths of one member"


def study_files(plot_titles: Iterable[str]) -> list[str]:
    figures = [figure_file(SLICES, "png"), figure_file(PATHS, "png"), *map(figure_file, plot_titles)]
    return [*SCORE, "report.html", "rates.csv", "tables.tex", *figures]


def bench_files(cases: Iterable[str]) -> list[str]:
    return ["bench.md", "bench.json", *(figure_file(f"Work against precision: {case}") for case in cases)]


def require_ours(folder: Path, names: Iterable[str]) -> None:
    """Raise InputError if one of these files of the folder exists, and fbno did not write it."""
    for path in (folder / name for name in names):
        try:
            path.lstat()
            if path.is_file() and _is_ours(path):
                continue
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}; name another folder") from None
        raise InputError(
            f"{path}: was not written by fbno, and the report would replace it. It is left as it is; name "
            "another folder, or move this file"
        )


def _is_ours(path: Path) -> bool:
    with path.open(encoding="latin-1", newline="") as file:
        contents = file.read(_READ_BYTES)
    for signature in _SIGNATURES.get(path.name) or _SIGNATURES.get(path.suffix, []):
        first, *later = map(re.escape, signature.split("..."))
        if re.match(first + "".join(f"(?>.*?{part})" for part in later), contents, re.DOTALL):
            return True
    return False
