"""fbno train"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import fbno

from . import options


class Start(StrEnum):
    constructed = "constructed"
    random = "random"


def train(
    file: options.File,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The checkpoint to make or resume. [default: FILE's name, ending in .trained.safetensors]"
        ),
    ] = None,
    start: Annotated[
        Start, typer.Option(case_sensitive=False, help="The first weights.")
    ] = Start.constructed,
    data: Annotated[Path | None, typer.Option(help="Solutions from fbno batch, instead of new ones.")] = None,
    members: Annotated[
        int | None, typer.Option(help="How many to train on. [default: 128, or all in --data]")
    ] = None,
    held_out: Annotated[int | None, typer.Option(help="How many to judge on. [default: up to 32]")] = None,
    rank: Annotated[int, typer.Option(help="The number of wavelets.")] = 32,
    depth: Annotated[int | None, typer.Option(help="Layers, for a random start. [default: 5]")] = None,
    width: Annotated[int | None, typer.Option(help="Channels, for a random start. [default: 12]")] = None,
    steps: Annotated[int | None, typer.Option(help="Steps in all. [default: some 30 seconds' worth]")] = None,
    seconds: Annotated[float | None, typer.Option(help="CPU seconds in all, instead of steps.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Adam's largest. [default: by --start]")] = None,
    seed: Annotated[int, typer.Option(help="For the random weights and the batches.")] = 0,
    compare: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Instead, compare both starts with an FNO, and write the report here."
        ),
    ] = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Fit the neural operator to reference solutions. Resumes if it was stopped."""
    problem = options.read_problem(file)
    if compare is None:
        out = out or Path(f"{file.stem}.trained.safetensors")
        options.require_output(out, ".safetensors")
    elif (
        out or steps is not None or learning_rate is not None or start != Start.constructed or device != "cpu"
    ):
        raise fbno.InputError(
            "--compare trains from both starts for equal --seconds of one core, and keeps no checkpoint; "
            "leave out --out, --start, --steps, --learning-rate and --device"
        )
    else:
        options.require_output(compare / "comparison.json", ".json")

    from fbno_verification import report, training

    shared = {
        "members": members,
        "held_out": held_out,
        "rank": rank,
        "depth": depth,
        "width": width,
        "seed": seed,
    }
    if compare is None:
        trained = training.train(
            problem,
            out,
            steps=steps,
            seconds=seconds,
            data=data,
            progress=options.progress(),
            device=device,
            start=start.value,
            learning_rate=learning_rate,
            **shared,
        )
        options.report({**trained.summary, "file": str(out)}, as_json)
    else:
        report.require_ours(compare, report.COMPARISON)
        comparison = training.compare(problem, seconds, data=data, progress=options.progress(), **shared)
        report.write_comparison(comparison, compare)
        errors = {row.name: {"error": row.error, "rough_error": row.rough_error} for row in comparison.rows}
        options.report({**errors, "report": str(compare / "comparison.md")}, as_json)
