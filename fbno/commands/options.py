"""The arguments and options that several commands share, and how they print."""

import json
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fbno

if TYPE_CHECKING:
    from fbno_problem.ranks import Ranks


class Solver(StrEnum):
    reference = "reference"
    operator = "operator"


class Build(StrEnum):
    adapted = "adapted"
    paper = "paper"


EPS = 1e-4
PICTURES = (".png", ".svg", ".pdf")

File = Annotated[Path, typer.Argument(metavar="FILE", help="The problem file (TOML).", show_default=False)]
With = Annotated[
    Solver, typer.Option("--with", case_sensitive=False, help="FEniCSx, or the neural operator.")
]
BuildOption = Annotated[
    Build, typer.Option("--build", case_sensitive=False, help="The operator's frame: ours, or wavelets.")
]
Eps = Annotated[float, typer.Option("--eps", help="The relative L2 error to reach.")]
Member = Annotated[int, typer.Option("--member", help="Which member of the file's family.")]
Device = Annotated[
    str, typer.Option("--device", help="Where torch runs the operator: cpu, cuda, cuda:1, ...")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_QUIET_SECONDS = 2  # work that ends sooner than this needs no progress lines


def first_rank() -> bool:
    """Whether this process speaks for its MPI job. The launcher's variable tells without starting MPI."""
    from fbno_problem.ranks import launched_rank

    return launched_rank() == 0


def ranks() -> Ranks:
    """Those of this command's job. Without a launcher, MPI is not started."""
    from fbno_problem.ranks import Alone, launched_size
    from fbno_verification.mpi import world

    return Alone() if launched_size() == 1 else world()


def read_problem(file: Path) -> fbno.Problem:
    """The file's problem, once every rank has read the same one."""
    from fbno_problem.ranks import on_every_rank

    problem = on_every_rank(ranks(), lambda: fbno.load(file))
    if len(set(ranks().allgather(json.dumps(problem.for_report())))) > 1:
        raise fbno.InputError(
            f"{file}: is not the same on all ranks; put it on a file system that they share"
        )
    return problem


def progress() -> Callable[[str], None]:
    """A callback that writes status lines to stderr, with the time since this call."""
    start = time.monotonic()

    def show(line: str) -> None:
        if (elapsed := time.monotonic() - start) > _QUIET_SECONDS:
            print(f"[{elapsed:4.0f} s] {line}", file=sys.stderr, flush=True)

    return show


def warn(message: str) -> None:
    print(f"fbno: warning: {message}", file=sys.stderr)


def require_output(path: Path | None, *suffixes: str) -> None:
    """Refuse a bad output path before the work. The suffix also keeps an input file from being overwritten."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise fbno.InputError(f"{path}: the output must be a file whose name ends in {' or '.join(suffixes)}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise fbno.InputError(
            f"{path}: cannot be written, because {folder} is not a folder that you may write to"
        )


def report(result: Mapping[str, Any], as_json: bool) -> None:
    """Print a command's result on stdout."""
    if as_json:
        from fbno_verification import measure

        print(measure.as_json(result).decode())
        return
    width = max(map(len, result))
    for key, value in result.items():
        print(f"{key.replace('_', ' '):{width}}  {show(value)}")


def show(value: Any, digits: int = 6) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, float):
        return f"{value:.{digits}g}" if math.isfinite(value) else "none"
    if isinstance(value, list | tuple):
        return f"({', '.join(show(item, digits) for item in value)})"
    if isinstance(value, Mapping):
        return ", ".join(f"{key.replace('_', ' ')} {show(item, digits)}" for key, item in value.items())
    return str(value)
