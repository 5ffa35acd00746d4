"""One study from start to end: ground truth, rate tables, checks, verdicts and the report."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from fbno_problem import InputError, Problem, Progress
from fbno_problem.ranks import on_first_rank

from .claims import TRIALS, Evidence
from .measure import NORMS, Claim, Study, norm_name
from .mpi import world
from .report import require_ours, study_files, write_study
from .study import (
    SEPARATION,
    StudySetup,
    best_truth,
    check_assumptions,
    check_study,
    choose,
    half_decades,
    path_rows,
    rate_row,
    reference_errors,
    sample_pictures,
    worst_members,
)

REPORT_FILES = study_files(title for trial in TRIALS for title in trial.plots)
ALWAYS = ("L2", "Linf", "W1p")  # the verdicts need these
DEFAULT_MEMBERS, MAX_MEMBERS = 32, 512
_LEAST_EPS, _MOST_EPS = 1e-9, 1e-2
# Unless a study is thorough, the other norms stop this factor short of L2, once they have got this far.
_OTHER_NORMS, _ENOUGH_IN_OTHERS = 100, 1e-4
_SEARCHED_EPS = 1e-3  # the row whose worst member is sought

Remember = Callable[[str, Callable[[], Claim]], Claim]
"""Given a name and how to compute a claim, gives the claim: perhaps one that an interrupted run left."""


def default_eps(problem: Problem) -> float:
    """As far down as both solvers get within minutes."""
    if problem.dimension > 3:
        return 1e-4
    return {"smooth": 1e-6, "C1": 1e-4, "not C1": 1e-3}[problem.domain.regularity]


def first_members(problem: Problem, count: int) -> range:
    """So many, or all of a smaller family."""
    if not 1 <= count <= MAX_MEMBERS:
        raise InputError(f"members = {count}: must be 1 to {MAX_MEMBERS}")
    return range(min(problem.size, count))


def verify(
    problem: Problem,
    out: str | PathLike[str] | None = None,
    eps: float | None = None,
    *,
    norms: Sequence[str] = (),
    members: int = DEFAULT_MEMBERS,
    thorough: bool = False,
    stored: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    remember: Remember = lambda _, compute: compute(),
) -> Study | None:
    """Table the smallest networks from 0.1 down to `eps`, judge the paper's claims, and report in `out`.

    `norms` are tabled beside L2, Linf and W1p. `thorough` adds every norm, the sweeps and the slow claims.
    `stored` is a batch file of ground truth. Under MPI the ranks share the reference's work, and all but
    the first return None.
    """
    start, ranks = time.perf_counter(), world()
    eps = default_eps(problem) if eps is None else eps
    if not _LEAST_EPS <= eps <= _MOST_EPS:
        raise InputError(f"eps = {eps:g}: a study goes down to between {_MOST_EPS:g} and {_LEAST_EPS:g}")
    indices, targets = first_members(problem, members), half_decades(eps)
    names = list(dict.fromkeys([*ALWAYS, *map(norm_name, norms)]))
    suitable = [name for name, norm in NORMS.items() if norm.applies_on(problem.domain)]
    if unsuitable := [name for name in names if name not in suitable]:
        raise InputError(
            f"{unsuitable[0]}: the boundary is {problem.domain.regularity}, so second derivatives may be "
            "unbounded; leave this norm out"
        )
    names = suitable if thorough else names
    say = progress if progress and ranks.Get_rank() == 0 else lambda _: None
    if out is not None:
        on_first_rank(ranks, lambda: require_ours(Path(out), REPORT_FILES))

    truth = best_truth(problem, indices, targets[-1] / SEPARATION, stored, say)
    if ranks.Get_rank() != 0:
        return None
    with torch.no_grad():
        setup = StudySetup(problem, indices, truth, targets[-1], say)
        setup.reference_errors.update(reference_errors(setup, names))
        evidence = _tabulate(setup, names, targets, thorough)
        finest = {build: evidence.finest(build) for build in setup.levels}
        searched = min(targets, key=lambda target: abs(target - _SEARCHED_EPS))
        chosen = {build: evidence.choices[build, "L2"][targets.index(searched)] for build in setup.levels}
        found = check_study(setup, finest, chosen)
        claims = []
        for trial in TRIALS:
            if thorough or not trial.thorough_only:
                say(f"judging the paper's claim on {trial.topic}")
                claims.append(remember(trial.judge.__name__, partial(trial.judge, evidence)))
        worst = worst_members(setup, chosen, searched)
        drawn = sample_pictures(setup, {f"{b}, rank {c.operator().rank}": c for b, c in finest.items()})

    if not all(check.passed for check in found):
        claims = [
            replace(c, verdict="undecided", evidence=f"A check of the study failed. {c.evidence}")
            for c in claims
        ]
    study = Study(
        problem=problem.for_report(),
        claims=claims,
        checks=found,
        rows=evidence.rows,
        worst_members=worst,
        assumptions=evidence.assumptions,
        reference={**truth.details, "errors": setup.reference_errors, "contraction": setup.contraction},
        members={name: list(setup.part(name)) for name in setup.parts},
        run=_circumstances(eps, names, len(indices), thorough, time.perf_counter() - start),
    )
    if out is not None:
        write_study(study, drawn, Path(out))
    return study


def _tabulate(setup: StudySetup, norms: Sequence[str], targets: Sequence[float], thorough: bool) -> Evidence:
    choices, rows = {}, []
    least = targets[-1] if thorough else max(targets[-1], min(_OTHER_NORMS * targets[-1], _ENOUGH_IN_OTHERS))
    fewer = half_decades(least)
    for build in setup.levels:
        for norm in norms:
            own = targets if norm == "L2" else fewer
            choices[build, norm] = choose(setup, build, norm, own)
            rows += [
                rate_row(choice, norm, eps) for choice, eps in zip(choices[build, norm], own, strict=True)
            ]
        setup.progress(f"{build} build: measuring the errors of Y and Z along paths")
        rows += path_rows(setup, list(dict.fromkeys(choices[build, "W1p"])), fewer)
    met = check_assumptions(setup.problem, setup.problem.parameters(setup.members), setup.contraction)
    return Evidence(setup, choices, rows, met, thorough)


def _circumstances(
    eps: float, norms: Sequence[str], members: int, thorough: bool, seconds: float
) -> dict[str, Any]:
    extra = "".join(f" --norm {norm}" for norm in norms if norm not in ALWAYS)
    return {
        "command": f"fbno verify problem.toml --eps {eps:g} --members {members}{' --thorough' if thorough else extra}",
        "seconds": round(seconds),
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads",
        "versions": {name: version(name) for name in ("fbno", "torch", "fenics-dolfinx", "numpy", "scipy")},
    }
