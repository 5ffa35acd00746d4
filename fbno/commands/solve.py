"""fbno solve"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fbno

from . import options
from .options import Build, Solver

if TYPE_CHECKING:
    from fbno_problem import AnySolutions

DIGITS = 15  # all that a double holds, since an offset in u or in its gradient takes up the first ones


def solve(
    file: options.File,
    solver: Annotated[
        Solver | None,
        typer.Option(
            "--with", case_sensitive=False, help="FEniCSx, or the neural operator. [default: reference]"
        ),
    ] = None,
    build: Annotated[
        Build | None, typer.Option(case_sensitive=False, help="The operator's frame. [default: adapted]")
    ] = None,
    eps: options.Eps = options.EPS,
    at: Annotated[
        Path | None, typer.Option(help="A CSV file with a point in each row. By default, the middle.")
    ] = None,
    member: options.Member = 0,
    saved: Annotated[
        Path | None, typer.Option("--load", help="Use an operator that `fbno build` saved.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write u for ParaView, as U.vtkhdf.")] = None,
    picture: Annotated[
        Path | None, typer.Option("--slice", help="Draw a slice of u, as PNG, SVG or PDF.")
    ] = None,
    device: options.Device = "cpu",
    as_json: options.Json = False,
) -> None:
    """Solve one problem, and print u and its gradient. Under mpiexec the reference's mesh is partitioned."""
    from fbno_problem import require_eps
    from fbno_problem.ranks import on_every_rank, on_first_rank
    from fbno_verification import report

    require_eps(eps)
    problem, ranks = options.read_problem(file), options.ranks()
    domain = problem.domain
    points = on_every_rank(ranks, lambda: domain.middle[None] if at is None else fbno.read_points(at, domain))
    on_first_rank(ranks, lambda: options.require_output(out, ".vtkhdf"))
    on_first_rank(ranks, lambda: options.require_output(picture, *options.PICTURES))
    if saved is None:
        solver, build = solver or Solver.reference, build or Build.adapted
        solutions = fbno.solve(
            problem,
            solver.value,
            eps,
            members=[member],
            build=build.value,
            progress=options.progress(),
            device=device,
        )
    elif solver == Solver.reference:
        raise fbno.InputError(
            "--load uses a saved operator, and --with reference uses none; leave out one of them"
        )
    else:
        solutions = on_every_rank(ranks, lambda: _with_saved(saved, problem, member, eps, build, device))
    if not options.first_rank():
        return
    if out:
        report.write_vtkhdf(out, domain, solutions)
    if picture:
        report.draw_slice(picture, domain, solutions)

    summary: dict[str, Any] = {
        "error_estimate": float(solutions.error_estimate[0]),
        "grad_error_estimate": float(solutions.grad_error_estimate[0]),
        "stable": bool(solutions.stable[0]),
        "picard_steps": int(solutions.picard_steps[0]),
        "contraction": float(solutions.contraction[0]),
        **{key: value for key, value in solutions.details.items() if key != "picard_steps"},
    }
    values = {"points": points, "u": solutions.evaluate(points)[0], "grad": solutions.evaluate(points, 1)[0]}
    columns = {key: array.tolist() for key, array in values.items()}
    options.report(summary | columns if as_json else summary, as_json)
    if not as_json:
        print()
        for point, u, gradient in zip(*columns.values(), strict=True):
            where, value, slope = (options.show(item, DIGITS) for item in (point, u, gradient))
            print(f"u{where} = {value}   grad u = {slope}")


def _with_saved(
    path: Path, problem: fbno.Problem, member: int, eps: float, build: Build | None, device: str
) -> AnySolutions:
    operator = fbno.load_operator(path, device)
    if build not in (None, operator.build):
        raise fbno.InputError(
            f"{path}: holds the {operator.build} build; leave out --build {build}, or build that"
        )
    solutions = operator.replace(eps=eps).solve_members(problem, [member])
    solutions.require_accurate()
    return solutions
