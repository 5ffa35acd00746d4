"""`fbno batch`: a whole family into one HDF5 file."""

from pathlib import Path
from typing import Annotated

import typer

import fbno

from . import options


def batch(
    file: options.File,
    out: Annotated[Path, typer.Option(help="The HDF5 file to make, or to resume.", show_default=False)],
    solver: options.With = options.Solver.reference,
    build: options.BuildOption = options.Build.adapted,
    eps: options.Eps = options.EPS,
    points: Annotated[int, typer.Option(help="How many points to store values at.")] = 1024,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Solve a whole family into one HDF5 file. Runs under mpiexec too, and resumes if it was stopped."""
    from fbno_verification.batch import FamilyFile, run_batch

    problem = options.read_problem(file)
    counts = run_batch(
        problem, out, solver.value, eps, build.value, options.progress(), points=points, device=device
    )
    if options.first_rank():
        options.report(counts._asdict(), as_json)
        if counts.failed:
            raise fbno.SolveError(f"{out}: {FamilyFile(out).failures()}. The others are stored")
