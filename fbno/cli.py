"""The `fbno` command. Exit 1: it ran but could not do what was asked. Exit 2: bad input."""

import sys
from typing import NoReturn

import typer

from .commands.batch import batch
from .commands.bench import bench
from .commands.build import build
from .commands.examples import examples
from .commands.options import first_rank
from .commands.paths import paths
from .commands.solve import solve
from .commands.train import train
from .commands.verify import verify

_FROM_CONDA = ("dolfinx", "basix", "ufl", "petsc4py", "mpi4py", "gmsh")

app = typer.Typer(
    help="Solve families of semilinear Dirichlet problems with a constructed neural operator, "
    "and check it against FEniCSx.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (solve, verify, batch, build, paths, train, bench, examples):
    app.command()(command)


def main() -> None:
    try:
        app()
    except ModuleNotFoundError as error:
        if error.name not in _FROM_CONDA:
            raise
        _fail(
            f"this needs {error.name}, which is not installed. Use the environment of environment.yml, as "
            "./run does. Without FEniCSx, `fbno build`, `fbno paths` and `--with operator` still work",
            2,
        )
    except MemoryError:
        _fail("there is not enough memory; ask for a larger eps, or for fewer members or points", 1)
    except (ValueError, RuntimeError) as error:
        from fbno_problem import InputError, SolveError

        if not isinstance(error, InputError | SolveError):
            raise
        _fail(str(error), 2 if isinstance(error, InputError) else 1)


def _fail(message: str, code: int) -> NoReturn:
    if first_rank():
        print(f"fbno: {message}", file=sys.stderr)
    sys.exit(code)
