"""The `fbno` command."""

import sys
from typing import NoReturn

import typer

app = typer.Typer(
    help="Solve families of semilinear Dirichlet problems with a constructed neural operator, "
    "and check it against FEniCSx.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app()
    except (ValueError, RuntimeError) as error:
        from fbno_problem import InputError, SolveError

        if not isinstance(error, InputError | SolveError):
            raise
        _fail(str(error), 2 if isinstance(error, InputError) else 1)


def _fail(message: str, code: int) -> NoReturn:
    print(f"fbno: {message}", file=sys.stderr)
    sys.exit(code)
