"""fbno bench"""

from pathlib import Path
from typing import Annotated

import typer

from ..gallery import example
from . import options


def bench(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="A problem file with a family, in place of the built-in cases."
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Smooth data on the ball and the torus, to 1e-6.")
    ] = False,
    case: Annotated[
        list[str] | None, typer.Option(help="Only this case, such as torus. May be repeated.")
    ] = None,
    eps: Annotated[list[float] | None, typer.Option(help="Only this error. May be repeated.")] = None,
    threads: Annotated[int, typer.Option(min=1, help="For every method.")] = 1,
    newton: Annotated[
        bool, typer.Option("--newton", help="Also time Newton's method as in the tutorials, which is slow.")
    ] = False,
    cache: Annotated[
        Path | None,
        typer.Option(help="A folder that keeps the finer reference and the best meshes for later runs."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the tables, the plots and JSON.")] = None,
    as_json: options.Json = False,
) -> None:
    """Time the operator against finite elements at equal error, both without and with their checks."""
    from fbno_problem import InputError, require_eps
    from fbno_verification.bench import CASES, QUICK, bench
    from fbno_verification.report import (
        bench_files,
        markdown_table,
        require_ours,
        timings_table,
        write_timings,
    )

    if file is not None and (case or quick):
        raise InputError("--case and --quick choose among the built-in cases; leave them out, or FILE")
    if unknown := [name for name in case or () if name not in CASES]:
        raise InputError(f"there is no case {unknown[0]!r}; the cases are {', '.join(CASES)}")
    targets = sorted(set(eps or ([1e-4, 1e-6] if quick or file else [1e-4, 1e-6, 1e-8])))
    for target in targets:
        require_eps(target)
    options.require_output(out and out / "bench.json", ".json")
    options.require_output(cache and cache / "truth.npz", ".npz")
    cases = {} if file is None else {file.stem: (options.read_problem(file), targets)}
    for name in () if file else case or (QUICK if quick else CASES):
        least = CASES[name].least_eps
        if eps and targets[0] < least:
            options.warn(f"{name}: eps below {least:.0e} is left out, since no finer reference is to be had")
        cases[name] = CASES[name].problem(example("benchmark-family")), [t for t in targets if t >= least]
    if out is not None:
        require_ours(out, bench_files(cases))
    for rows in bench(cases, threads, options.progress(), options.warn, newton=newton, cache=cache):
        if out is not None:  # each time, so that a run that is stopped keeps what it measured
            write_timings(rows, threads, out)
    if as_json:
        options.report({"threads": threads, "rows": rows}, as_json)
    else:
        print(*(markdown_table(timings_table(rows, headline)) for headline in (True, False)), sep="\n\n")
