"""fbno verify"""

from pathlib import Path
from typing import Annotated

import typer

import fbno

from . import options

STUDIES = ("ball", "torus", "capsule", "superellipsoid", "ball-4d")
"""The examples that --all reports on. The first is the built-in study."""


def verify(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="By default, the built-in study.")
    ] = None,
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path("reports"),
    eps: Annotated[
        float | None, typer.Option(help="The least eps to table, or the one that your operator must meet.")
    ] = None,
    norm: Annotated[
        list[str] | None,
        typer.Option(help="Table this norm too, such as W2p, or judge your operator in it. May be repeated."),
    ] = None,
    members: Annotated[
        int | None, typer.Option(help="How many of the family's first members to use. [default: 32]")
    ] = None,
    truth: Annotated[
        Path | None, typer.Option(help="Reuse the ground truth that `fbno batch` stored.")
    ] = None,
    operator: Annotated[
        str | None, typer.Option(metavar="MODULE:FACTORY", help="Score your operator.")
    ] = None,
    thorough: Annotated[bool, typer.Option("--thorough", help="Add every norm, sweep and claim.")] = False,
    all_studies: Annotated[
        bool, typer.Option("--all", help="Make every report. Resumes if stopped.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Measure depth, width and rank against eps, judge the paper's claims, and write a report."""
    options.require_output(out / "rates.json", ".json")
    if all_studies:
        if thorough or norm or any(given is not None for given in (file, operator, truth, eps, members)):
            raise fbno.InputError("--all runs the built-in studies as they are, so it takes only --out")
        return _all_studies(out, as_json)
    if thorough and operator is not None:
        raise fbno.InputError(
            "--thorough adds claims to the rate study, which --operator does not run; leave it out, "
            "and name the norms with --norm"
        )
    problem = fbno.example(STUDIES[0]) if file is None else options.read_problem(file)

    from fbno_verification.verify import DEFAULT_MEMBERS, first_members

    chosen = first_members(problem, DEFAULT_MEMBERS if members is None else members)
    if members and len(chosen) < members and options.first_rank():
        options.warn(f"--members {members}: the problem has only {len(chosen)}, and all are used")
    if operator is not None:
        return _score(
            problem, operator, out, options.EPS if eps is None else eps, norm, chosen, truth, as_json
        )

    study = fbno.verify(
        problem,
        out,
        eps,
        norms=norm or (),
        members=len(chosen),
        thorough=thorough,
        stored=truth,
        progress=options.progress(),
    )
    if study is None:
        return None
    summary: dict[str, object] = {
        claim.name: f"{claim.verdict}: {claim.measured}; scope: {claim.scope}" for claim in study.claims
    }
    for row in study.rows:
        if row.reached and row.norm == "L2":
            summary[f"{row.build}_build"] = (
                f"{row.eps:.0e} in L2 at depth {row.depth}, width {row.width}, rank {row.rank}"
            )
    options.report(summary | {"report": str(out / "report.md")}, as_json)
    for check in study.checks:
        if not check.passed:
            raise fbno.SolveError(
                f"a check of the study failed, so no verdict stands: "
                f"{check.name} ({check.value:.1e} > {check.bound:.1e})"
            )
    return None


def _score(
    problem: fbno.Problem,
    spec: str,
    out: Path,
    eps: float,
    norms: list[str] | None,
    members: range,
    truth: Path | None,
    as_json: bool,
) -> None:
    from fbno_problem import require_eps
    from fbno_problem.ranks import on_every_rank, on_first_rank
    from fbno_verification.mpi import world
    from fbno_verification.protocol import make_operator
    from fbno_verification.report import SCORE, require_ours, write_score

    require_eps(eps)
    on_first_rank(world(), lambda: require_ours(out, SCORE))
    operator = on_every_rank(world(), lambda: make_operator(spec, problem))
    result = fbno.score(operator, problem, eps, norms, truth, options.progress(), members=members)
    on_first_rank(world(), lambda: write_score(result, spec, problem, out))
    if options.first_rank():
        errors = {name: error.worst for name, error in result.errors.items()}
        options.report({"met": result.met, "errors": errors, "report": str(out / "report.md")}, as_json)
    if not result.met:
        raise fbno.SolveError(result.summary)


def _all_studies(out: Path, as_json: bool) -> None:
    from fbno_verification.all_studies import verify_all
    from fbno_verification.training import fno_installed

    if options.ranks().Get_size() > 1:
        raise fbno.InputError("--all runs in one process; under mpiexec, verify one problem file at a time")
    if not fno_installed():
        options.warn("the comparison with the FNO is left out, since neuraloperator is not installed")
    studies = verify_all(
        {name: fbno.example(name) for name in STUDIES}, out, options.progress(), fno_installed()
    )
    options.report({"index": str(out / "index.md")}, as_json)
    if failed := [name for name, study in studies.items() if not study.passed]:
        raise fbno.SolveError(f"a check failed in the studies {', '.join(failed)}; see their reports")
