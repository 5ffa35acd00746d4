"""fbno bench"""

from pathlib import Path
from typing import Annotated

import typer

from ..gallery import example
from . import options


def bench(
    quick: Annotated[
        bool, typer.Option("--quick", help="Smooth data on the ball and the torus, to 1e-6.")
    ] = False,
    case: Annotated[
        list[str] | None, typer.Option(help="Only this case, such as torus. May be repeated.")
    ] = None,
    eps: Annotated[list[float] | None, typer.Option(help="Only this error. May be repeated.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="For every method.")] = 1,
    out: Annotated[Path | None, typer.Option(help="A folder for the table, the plots and JSON.")] = None,
    as_json: options.Json = False,
) -> None:
    """Time the operator against the batched reference and tutorial Newton, at equal error."""
    from fbno_problem import InputError, require_eps
    from fbno_verification.bench import CASES, QUICK, bench
    from fbno_verification.report import (
        bench_files,
        markdown_table,
        require_ours,
        timings_table,
        write_timings,
    )

    if unknown := [name for name in case or () if name not in CASES]:
        raise InputError(f"there is no case {unknown[0]!r}; the cases are {', '.join(CASES)}")
    targets = eps or ([1e-4, 1e-6] if quick else [1e-4, 1e-6, 1e-8])
    for target in targets:
        require_eps(target)
    options.require_output(out and out / "bench.json", ".json")
    cases = case or (QUICK if quick else [*CASES])
    if out is not None:
        require_ours(out, bench_files(cases))
    for rows in bench(example("benchmark-family"), cases, targets, threads, options.progress()):
        if out is not None:  # each time, so that a run that is stopped keeps what it measured
            write_timings(rows, threads, out)
    if as_json:
        options.report({"threads": threads, "rows": rows}, as_json)
    else:
        print(markdown_table(timings_table(rows)))
