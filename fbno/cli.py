"""The `fbno` command. Exit 1: it ran but could not do what was asked. Exit 2: bad input. Exit 130: Ctrl-C."""

import sys
import traceback

import typer

from .commands.batch import batch
from .commands.bench import bench
from .commands.build import build
from .commands.examples import examples
from .commands.paths import paths
from .commands.solve import solve
from .commands.train import train
from .commands.verify import verify
from .ending import Outcome, collective, end_together, interruptible

_FROM_CONDA = ("dolfinx", "basix", "ufl", "petsc4py", "mpi4py", "gmsh")
_NO_MPI_LIBRARY = ("cannot load MPI library", "libmpi")  # as mpi4py's wheels and its other builds put it

app = typer.Typer(
    help="Solve families of semilinear Dirichlet problems with a constructed neural operator, "
    "and check it against FEniCSx.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (solve, verify, batch, build, paths, train, bench, examples):
    app.command()(command if command in (build, paths, examples) else collective(command))


def main() -> None:
    with interruptible():
        sys.exit(end_together(_run()))


def _run() -> Outcome:
    try:
        app()
    except SystemExit as ended:
        if isinstance(ended.code, int | None):
            return Outcome(ended.code or 0)
        return Outcome(1, str(ended.code))
    except Exception as error:
        return _explain(error)
    return Outcome(0)


def _explain(error: Exception) -> Outcome:
    from fbno_problem import InputError, SolveError

    if isinstance(error, InputError | SolveError):
        return Outcome(2 if isinstance(error, InputError) else 1, str(error))
    if isinstance(error, MemoryError):
        return Outcome(1, "there is not enough memory; ask for a larger eps, or for fewer members or points")
    names_mpi = any(text in str(error) for text in _NO_MPI_LIBRARY)
    if isinstance(error, ModuleNotFoundError) and error.name in _FROM_CONDA:
        missing = error.name
    elif isinstance(error, ImportError | RuntimeError) and names_mpi:
        missing = "an MPI library"
    else:
        return Outcome(1, "".join(traceback.format_exception(error)).rstrip())
    return Outcome(
        2,
        f"this needs {missing}, which is not installed. Use the environment of environment.yml, as "
        "./run does. Without FEniCSx, `fbno build`, `fbno paths` and `--with operator` still work",
    )
