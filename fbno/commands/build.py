"""fbno build"""

from pathlib import Path
from typing import Annotated

import typer

import fbno

from . import options
from .options import Build


def build(
    file: options.File,
    out: Annotated[Path, typer.Option(help="The file to write, such as OP.safetensors.", show_default=False)],
    kind: options.BuildOption = Build.adapted,
    eps: options.Eps = options.EPS,
    order: Annotated[int, typer.Option(help="The wavelets' order, for the paper build.")] = 6,
    lifting: Annotated[int, typer.Option(help="The k of the lifting to D^k, for the paper build.")] = 1,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Construct the neural operator for a problem or a family, and save it."""
    problem = fbno.load(file)
    options.require_output(out, ".safetensors")

    from fbno_operator.storage import OPERATOR_FILE

    OPERATOR_FILE.require_replaceable(out)
    operator = fbno.build(
        problem, eps, kind.value, order=order, lifting=lifting, progress=options.progress(), device=device
    )
    if operator.unsolved:
        raise fbno.SolveError(
            f"Picard's iteration does not converge to the solutions of the members {operator.unsolved}, so no "
            "operator solves this family; narrow its ranges"
        )
    fbno.save_operator(operator, out)
    options.report({**operator.details, "error_estimate": operator.error_estimate, "file": str(out)}, as_json)
